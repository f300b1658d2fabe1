"""The subnets that a supernet holds, and what each costs."""

import math
from typing import Any, NamedTuple

import numpy as np

from research.models.subnet import LOCAL_REACH

# Places in a space's lists: of the patch size, the width and the depth; and then, block by block,
# of the heads, the local heads and the MLP ratio.
Genome = Any
_OF_THE_WHOLE = _OF_A_BLOCK = 3


class Cost(NamedTuple):
    parameters: int
    flops: int


class Space(NamedTuple):
    """Each list of choices rises."""

    patch_sizes: tuple[int, ...]
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    heads: tuple[int, ...]
    local_heads: tuple[int, ...]
    mlp_ratios: tuple[float, ...]
    head_width: int

    def gene_sizes(self) -> np.ndarray:
        lists: Any = self[:_OF_THE_WHOLE] + self[_OF_THE_WHOLE:-1] * self.depths[-1]
        return np.array([len(choices) for choices in lists], np.int32)

    def largest(self) -> Genome:
        """With the most tokens, channels and blocks, and the most heads that attend."""
        return self.corners()[len(self.patch_sizes) * len(self.local_heads)].astype(np.int32)

    def corners(self) -> list[Genome]:
        """By either cost, the cheapest subnet and the costliest are among these."""
        found = []
        for top, size, local in np.ndindex(2, len(self.patch_sizes), len(self.local_heads)):
            found.append(genome := top * (self.gene_sizes() - 1))
            genome[0], self._blocks(genome)[:, 1] = size, local
        return found

    def keys(self, genome: Genome) -> dict[str, Any]:
        """The `model.*` keys of its `Subnet`."""
        blocks = self._blocks(genome)[: self.depths[genome[2]]].T
        heads, local_heads, ratios = (
            tuple(choices[place] for place in places)
            for choices, places in zip(
                (self.heads, self.local_heads, self.mlp_ratios), blocks, strict=True
            )
        )
        whole = {"patch_size": self.patch_sizes[genome[0]], "width": self.widths[genome[1]]}
        by_block = {"heads": heads, "local_heads": local_heads, "mlp_ratio": ratios}
        return whole | {"head_width": self.head_width} | by_block

    def counts(self, genome: Genome, arrays: Any = np) -> dict[str, Any]:
        """Channels of each kind in each block, with none past the depth. `arrays` may be JAX's."""

        def chosen(choices: Any, places: Any) -> Any:
            return arrays.asarray(choices)[places]

        heads, local, ratio = self._blocks(genome).T
        heads, local = chosen(self.heads, heads), chosen(self.local_heads, local)
        hidden = np.maximum(np.outer(self.widths, self.mlp_ratios).astype(int), 1)
        present = np.arange(self.depths[-1]) < chosen(self.depths, genome[2])
        return {
            "width": present * chosen(self.widths, genome[1]),
            "attending": present * (heads - local) * self.head_width,
            "local": present * local * self.head_width,
            "hidden": present * chosen(hidden, (genome[1], ratio)),
        }

    def cost(self, genome: Genome, image: tuple[int, ...], outputs: int) -> Cost:
        """As the shape check counts it, and thousands of times sooner."""
        widths, attending, local, hidden = self.counts(genome).values()
        width, size = self.widths[genome[1]], self.patch_sizes[genome[0]]
        tokens = 1 + math.ceil(image[0] / size) * math.ceil(image[1] / size)
        stem = size**2 * image[2] * width
        kernels = (width * (4 * attending + 3 * local + 2 * hidden) + LOCAL_REACH * local).sum()
        biases_and_norms = (6 * widths + 3 * attending + 3 * local + hidden).sum() + 3 * width
        parameters = (
            stem + (tokens + 1) * width + kernels + biases_and_norms + (width + 1) * outputs
        )
        flops = (tokens - 1) * stem + tokens * (kernels + 2 * tokens * attending.sum())
        return Cost(int(parameters), int(flops) + width * outputs)

    def _blocks(self, genome: Genome) -> Any:
        return genome[_OF_THE_WHOLE:].reshape(-1, _OF_A_BLOCK)
