"""Attention over short sequences, as two Pallas kernels for NVIDIA's Hopper GPUs.

A sequence's weights fit on the chip, so they never reach the GPU's memory. Queries, keys and
values are read where their dense layer left them, and their gradients are written likewise.
Sequences of 32 tokens or fewer share a tile, in which a mask keeps them apart.
"""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from einops import repeat
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu
from jaxtyping import Array, Float

gpu: Any = mosaic_gpu  # Its annotations differ among the versions of JAX.
Ref = Any
_BAND = 64  # The rows of every product on a tensor core.
_PROGRAMS = 1500  # Enough to fill a GPU several times. Past these, each takes more tiles in turn.


def attend(
    qkv: Float[Array, "sequences tokens 3*width"],
    heads: int,
    bias: Float[Array, "period heads tokens tokens"] | None = None,
) -> Float[Array, "sequences tokens width"]:
    """In bfloat16, for up to 128 tokens, or 64 with a bias, in heads of up to 64 channels."""
    sequences, tokens, depth = len(qkv), qkv.shape[1], qkv.shape[2] // 3 // heads
    packed = _largest_divisor(sequences, _BAND // tokens)
    padded = max(16, pl.next_power_of_2(depth))
    qkv = qkv.reshape(sequences // packed, packed * tokens, 3 * heads, depth)
    qkv = jnp.pad(qkv, [(0, 0)] * 3 + [(0, padded - depth)]).reshape(*qkv.shape[:2], -1)
    table = None if bias is None else _tiled(bias, packed)
    period = 0 if table is None else len(table)
    work = _Work(len(qkv), packed, tokens, heads, padded, depth**-0.5, period)
    mixed = _attend(work, qkv, table).reshape(sequences, tokens, heads, padded)
    return mixed[..., :depth].reshape(sequences, tokens, -1)


def _tiled(bias: Array, packed: int) -> Float[Array, "period heads band band"]:
    """Only the blocks on a tile's diagonal matter, since the others are masked."""
    bias = jnp.tile(bias.astype(jnp.float32), (packed // math.gcd(len(bias), packed), 1, 1, 1))
    bias = repeat(bias, "(n p) h q k -> n h (p q) (copies k)", p=packed, copies=packed)
    return jnp.pad(bias, [(0, 0)] * 2 + [(0, _BAND - bias.shape[-1])] * 2)


def _largest_divisor(number: int, most: int) -> int:
    return max(n for n in range(1, max(1, most) + 1) if number % n == 0)


@dataclasses.dataclass(frozen=True)
class _Work:
    """A program takes one head of one or more tiles."""

    tiles: int
    packed: int  # Sequences in a tile.
    tokens: int  # In a sequence.
    heads: int
    depth: int
    scale: float
    period: int  # The tiles after which the bias repeats, or 0 if there is none.

    @property
    def rows(self) -> int:
        return pl.cdiv(self.packed * self.tokens, _BAND) * _BAND

    @property
    def bands(self) -> list[Any]:
        return [pl.ds(start, _BAND) for start in range(0, self.rows, _BAND)]

    @property
    def turns(self) -> int:
        """A program's tiles have the same bias, so it loads one and sums one gradient."""
        if not self.period:
            return 1
        most = max(2, self.tiles * self.heads // _PROGRAMS)
        return _largest_divisor(self.tiles // self.period, most)

    @property
    def programs(self) -> int:
        return self.tiles // self.turns * self.heads

    def launch(self, body: Callable[..., None], outputs: Any, *scratch: Any) -> Any:
        return gpu.kernel(
            body,
            out_type=outputs,
            scratch_types=scratch,
            grid=(self.programs,),
            grid_names=("program",),
            compiler_params=gpu.CompilerParams(approx_math=True),
        )

    def matrix(self, columns: int) -> Any:
        """On the chip, as tensor cores read it."""
        layout = gpu.TilingTransform((8, self.depth)), gpu.SwizzleTransform(2 * self.depth)
        return gpu.SMEM((self.rows, columns), jnp.bfloat16, transforms=layout)

    def buffer(self) -> Any:
        """The same bytes for copies and for products. A tiled copy would stop at a whole tile."""
        swizzle = (gpu.SwizzleTransform(2 * self.depth),)
        untiled = gpu.SMEM((self.rows, self.depth), jnp.bfloat16, transforms=swizzle)
        return gpu.RefUnion(untiled, self.matrix(self.depth))

    def part(self, array: Ref, turn: Array, third: int = 0) -> Ref:
        """This head's columns of a tile. Rows past its end read as zeros, and are not written."""
        first, head = divmod(jax.lax.axis_index("program"), self.heads)
        columns = pl.ds((third * self.heads + head) * self.depth, self.depth)
        rows = pl.ds(0 * head, self.rows)  # A constant start would be checked against the end.
        return array.at[first + turn * (self.tiles // self.turns), rows, columns]

    def bias(self, table: Ref | None) -> Array | None:
        if table is None:
            return None
        first, head = divmod(jax.lax.axis_index("program"), self.heads)
        own = table.at[first % self.period, head]
        return gpu.load(own, layout=gpu.Layout.WGMMA, optimized=False)

    def weights(self, q: Ref, k: Ref, bias: Array | None) -> Float[Array, "band rows"]:
        scores = _product(q, k.transpose((1, 0))) * self.scale
        scores = scores if bias is None else scores + bias
        row, column = (
            gpu.broadcasted_iota(jnp.int32, scores.shape, axis, layout=gpu.Layout.WGMMA)
            for axis in (0, 1)
        )
        if self.packed > 1:
            own = jax.lax.div(row, self.tokens) == jax.lax.div(column, self.tokens)
        else:
            own = column < self.tokens
        scores = jnp.where(own, scores, -jnp.inf)
        powers = jnp.exp(scores - _spread(scores.max(axis=1), scores))
        return powers * _spread(1 / powers.sum(axis=1), scores)


def _product(left: Ref | Array, right: Ref) -> Array:
    def into(total: Ref) -> Array:
        gpu.wgmma(total, left, right)
        return total[...]

    return pl.run_scoped(into, gpu.ACC((_BAND, right.shape[1]), jnp.float32))


def _as_products_give(values: Array) -> Array:
    return gpu.layout_cast(values, gpu.Layout.WGMMA)


def _spread(of_rows: Array, like: Array) -> Array:
    return jax.lax.broadcast_in_dim(of_rows, like.shape, [0])


def _load(parts: list[Ref], buffers: Any, arrived: Ref) -> list[Ref]:
    for part, (untiled, _) in zip(parts, buffers, strict=True):
        gpu.copy_gmem_to_smem(part, untiled, arrived)
    gpu.barrier_wait(arrived)
    for untiled, tiled in buffers:
        tiled[...] = _as_products_give(untiled[...])
    gpu.commit_smem()
    return [tiled for _, tiled in buffers]


def _store(buffers: Any, parts: list[Ref]) -> None:
    for untiled, tiled in buffers:
        untiled[...] = _as_products_give(tiled[...])
    gpu.commit_smem()
    for (untiled, _), part in zip(buffers, parts, strict=True):
        gpu.copy_smem_to_gmem(untiled, part)
    gpu.wait_smem_to_gmem(0, wait_read_only=True)


@functools.partial(jax.jit, static_argnums=0)
def _forward(work: _Work, qkv: Array, table: Array | None) -> Array:
    def body(qkv: Ref, table: Ref | None, mixed: Ref, buffers: Any, arrived: Ref) -> None:
        bias = work.bias(table)

        @pl.loop(0, work.turns)
        def _(turn: Array) -> None:
            q, k, v = _load([work.part(qkv, turn, third) for third in range(3)], buffers, arrived)
            for band in work.bands:
                weights = work.weights(q.at[band], k, bias).astype(q.dtype)
                q[band] = _product(weights, v).astype(q.dtype)
            _store(buffers[:1], [work.part(mixed, turn)])

    mixed = jax.ShapeDtypeStruct((*qkv.shape[:2], qkv.shape[2] // 3), qkv.dtype)
    scratch = [work.buffer() for _ in range(3)], gpu.Barrier(num_arrivals=3)
    return work.launch(body, mixed, *scratch)(qkv, table)


@functools.partial(jax.jit, static_argnums=0)
def _backward(work: _Work, inputs: tuple[Array, Array | None], d_mixed: Array) -> Any:
    def body(qkv: Ref, table: Ref | None, d_mixed: Ref, d_qkv: Ref, *rest: Any) -> None:
        *d_table, buffers, square, arrived = rest
        bias = work.bias(table)

        def one_tile(turn: Array, d_bias: Array | None) -> Array | None:
            parts = [*(work.part(qkv, turn, third) for third in range(3)), work.part(d_mixed, turn)]
            (q, k, v, d_out), held = _load(parts, buffers, arrived), []
            for band in work.bands:
                weights = work.weights(q.at[band], k, bias)
                square[band] = weights.astype(q.dtype)
                d_weights = _product(d_out.at[band], v.transpose((1, 0)))
                centre = _spread((weights * d_weights).sum(axis=1), weights)
                d_scores = weights * (d_weights - centre)
                d_bias = None if d_bias is None else d_bias + d_scores
                held.append((d_scores * work.scale).astype(q.dtype))
            # Each gradient takes the place of something that is no longer needed.
            gpu.commit_smem()
            for band in work.bands:
                v[band] = _product(square.at[:, band].transpose((1, 0)), d_out).astype(q.dtype)
            for band, d_scores in zip(work.bands, held, strict=True):
                square[band] = d_scores
            gpu.commit_smem()
            for band in work.bands:
                d_out[band] = _product(square.at[:, band].transpose((1, 0)), q).astype(q.dtype)
            for band in work.bands:
                q[band] = _product(square.at[band], k).astype(q.dtype)
            found = buffers[0], buffers[3], buffers[2]
            _store(found, [work.part(d_qkv, turn, third) for third in range(3)])
            return d_bias

        zeros = None if bias is None else _as_products_give(jnp.zeros(bias.shape))
        d_bias = jax.lax.fori_loop(0, work.turns, one_tile, zeros)
        for sums in d_table:
            sums[jax.lax.axis_index("program")] = d_bias

    qkv, table = inputs
    outputs = [jax.ShapeDtypeStruct(qkv.shape, qkv.dtype)]
    outputs += [jax.ShapeDtypeStruct((work.programs, _BAND, _BAND), jnp.float32)] * bool(
        work.period
    )
    scratch = [work.buffer() for _ in range(4)], work.matrix(work.rows), gpu.Barrier(num_arrivals=4)
    d_qkv, *sums = work.launch(body, outputs, *scratch)(qkv, table, d_mixed)
    return d_qkv, None if table is None else sums[0].reshape(-1, *table.shape).sum(axis=0)


_attend = jax.custom_vjp(_forward, nondiff_argnums=(0,))
_attend.defvjp(lambda work, *inputs: (_forward(work, *inputs), inputs), _backward)
