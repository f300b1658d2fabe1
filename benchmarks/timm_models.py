"""timm's form of our models, and its fastest ways to run them. Nothing here imports JAX."""

from collections.abc import Callable
from typing import Any

import torch
from timm.layers import Mlp, set_fused_attn
from timm.models import swin_transformer, tnt, vision_transformer


def create(keys: dict[str, Any], shape: tuple[int, ...], classes: int) -> torch.nn.Module:
    """With fused attention, except for TNT, which has none. `keys` are our own `model.*` keys."""
    set_fused_attn(True, experimental=True)
    common = {
        "img_size": shape[:2],
        "in_chans": shape[2],
        "num_classes": classes,
        "patch_size": keys["patch_size"],
        "embed_dim": keys["width"],
        "mlp_ratio": keys["mlp_ratio"],
        "drop_path_rate": keys["stochastic_depth"],
    }
    if keys["name"].startswith("vit"):
        own = {"depth": keys["depth"], "num_heads": keys["heads"]}
        return vision_transformer.VisionTransformer(**common, **own)
    if keys["name"].startswith("swin"):
        own = {"depths": keys["depths"], "num_heads": keys["heads"], "window_size": keys["window"]}
        return swin_transformer.SwinTransformer(**common, **own)
    width, step = keys["inner_width"], keys["word_size"]
    own = {"num_heads_outer": keys["heads"], "num_heads_inner": keys["inner_heads"]}
    model = tnt.TNT(**common, **own, depth=keys["depth"], inner_dim=width, first_stride=step)
    # timm has no arguments for these two sizes.
    model.pixel_embed.proj = torch.nn.Conv2d(shape[2], width, 2 * step - 1, step, step - 1)
    for block in model.blocks:
        block.mlp_in = Mlp(width, int(width * keys["mlp_ratio"]))
    return model


def as_cuda_graph(work: Callable[[], Any]) -> Callable[[], Any]:
    """All of its kernels in one launch. It must read and write the same tensors in each call."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph):
        work()
    return graph.replay
