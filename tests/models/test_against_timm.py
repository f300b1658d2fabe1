"""With the same random weights, our logits are timm's."""

import re

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

from research import models

pytestmark = pytest.mark.slow

_BLOCK = [
    ("mixer_norm", "norm1"),
    ("mlp_norm", "norm2"),
    ("mlp/up", "mlp.fc1"),
    ("mlp/down", "mlp.fc2"),
    ("mixer/(attention/)?qkv", "attn.qkv"),
    ("mixer/(attention/)?out", "attn.proj"),
]
NAMES = {
    "vit": [("^stem", "patch_embed.proj"), (r"block(\d+)", r"blocks.\1"), *_BLOCK],
    "swin": [
        ("^stem_norm", "patch_embed.norm"),
        ("^stem", "patch_embed.proj"),
        (r"stage(\d)_block(\d+)", r"layers.\1.blocks.\2"),
        (r"merge(\d)", r"layers.\1.downsample"),
        ("project", "reduction"),
        ("mixer/relative_bias", "attn.relative_position_bias_table"),
        ("^head", "head.fc"),
        *_BLOCK,
    ],
    "tnt": [
        ("words/stem", "pixel_embed.proj"),
        (r"^sentences/", ""),
        (r"join(\d+)/norm", r"blocks.\1.norm2_proj"),
        (r"join(\d+)", r"blocks.\1"),
        ("words_norm", "norm1_proj"),
        ("project", "proj"),
        (r"(in|out)n?er(\d+)/mixer_norm", r"blocks.\2.norm_\1"),
        (r"(in|out)n?er(\d+)/mixer", r"blocks.\2.attn_\1"),
        (r"inner(\d+)/mlp_norm", r"blocks.\1.norm_mlp_in"),
        (r"outer(\d+)/mlp_norm", r"blocks.\1.norm_mlp"),
        (r"inner(\d+)/mlp", r"blocks.\1.mlp_in"),
        (r"outer(\d+)/mlp", r"blocks.\1.mlp"),
        ("/out/", "/proj/"),
        ("/up/", "/fc1/"),
        ("/down/", "/fc2/"),
    ],
}


def ported(family, theirs, shapes):
    """Each of timm's tensors is used exactly once."""
    table = theirs.pop("patch_pos" if family == "tnt" else "pos_embed", None)
    ours = {}
    for path, like in flatten_dict(shapes["params"], sep="/").items():
        name = path.replace("sentences/norm", "norm2_proj")
        for pattern, replacement in NAMES[family]:
            name = re.sub(pattern, replacement, name)
        name = re.sub("(kernel|scale)$", "weight", name).replace("/", ".")
        if path == "tokens/class_token":
            value = theirs.pop("cls_token")
        elif path.startswith("tokens/"):
            value = table[0, 0] if path == "tokens/class_position" else table[0, 1:]
        elif path == "words/positions":
            value = theirs.pop("pixel_pos")[0].transpose(1, 2, 0)
        elif family == "tnt" and "qkv" in name:
            value = np.vstack([theirs.pop(name.replace("qkv", part)) for part in ("qk", "v")]).T
        else:
            value = theirs.pop(name)
            if path.endswith("kernel"):
                value = value.T if value.ndim == 2 else value.transpose(2, 3, 1, 0)
        ours[path] = value.reshape(like.shape)
    assert not theirs
    return {"params": unflatten_dict(ours, sep="/")}


@pytest.mark.parametrize(
    ("name", "their_name", "size", "channels"),
    [
        ("vit_tiny", "vit_tiny_patch16_224", (224, 224), 3),
        ("vit_small", "vit_small_patch16_224", (64, 96), 1),
        ("vit_base", "vit_base_patch16_224", (224, 224), 3),
        ("tnt_small", "tnt_s_patch16_224", (224, 224), 3),
        ("tnt_base", "tnt_b_patch16_224", (48, 96), 1),
        ("swin_tiny", "swin_tiny_patch4_window7_224", (224, 224), 3),
        ("swin_small", "swin_small_patch4_window7_224", (224, 448), 1),
        ("swin_base", "swin_base_patch4_window7_224", (224, 224), 3),
    ],
)
def test_logits_match(name, their_name, size, channels):
    timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")
    torch.manual_seed(0)
    theirs = timm.create_model(their_name, img_size=size, in_chans=channels).eval()
    images = np.random.default_rng(0).normal(size=(2, *size, channels)).astype(np.float32)
    with torch.no_grad():
        # Initial biases are 0 and attention is nearly uniform, which would hide mistakes.
        for key, tensor in theirs.named_parameters():
            tensor += torch.randn_like(tensor) * (0.5 if "bias_table" in key else 0.04)
        expected = theirs(torch.tensor(images).permute(0, 3, 1, 2)).numpy()
    model = models.create(name, num_classes=1000)
    weights = {key: tensor.detach().numpy() for key, tensor in theirs.named_parameters()}
    variables = ported(
        name.split("_")[0], weights, jax.eval_shape(model.init, jax.random.key(0), images)
    )
    found = jax.jit(model.apply)(variables, images)
    assert np.abs(expected[0] - expected[1]).max() > 0.01
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)
