"""Parameters as counted in the authors' code, and FLOPs as their papers give them."""

import jax
import pytest

from research import models
from research.models.summary import summarize

SIZES = {
    "vit_tiny": (5_717_416, 1.3),
    "vit_small": (22_050_664, 4.6),
    "vit_base": (86_567_656, 17.6),
    "tnt_small": (23_768_584, 5.2),
    "tnt_base": (65_428_680, 14.1),
    "swin_tiny": (28_288_354, 4.5),
    "swin_small": (49_606_258, 8.7),
    "swin_base": (87_768_224, 15.4),
    "shuffle_tiny": (28_532_482, None),
    "shuffle_small": (50_076_178, None),
    "shuffle_base": (88_398_560, None),
    "regionvit_tiny": (13_842_676, 2.4),
    "regionvit_small": (30_586_618, 5.3),
    "regionvit_medium": (41_215_906, 7.4),
    "regionvit_base": (72_747_232, 13.0),
    "deepvit_16": (24_426_664, None),
    "deepvit_24": (36_261_448, None),
    "deepvit_32": (48_096_232, None),
    "kvt_tiny": (5_717_416, 1.3),
    "kvt_small": (22_050_664, 4.6),
    "refiner_small": (25_408_656, None),
    "refiner_medium": (55_450_932, None),
    "refiner_large": (81_150_192, None),
    "resnet18": (11_689_512, 1.81),
    "resnet34": (21_797_672, 3.66),
    "resnet50": (25_557_032, 4.09),
    "hybrid_vit_base": (98_659_112, None),
    "crossvit_tiny": (7_014_800, None),
    "crossvit_small": (26_856_272, None),
    "crossvit_base": (105_025_232, None),
    "mixer_small": (18_528_264, None),
    "mixer_base": (59_880_472, None),
    "resmlp_12": (15_350_872, None),
    "poolformer_s12": (11_915_176, None),
    # Those of iGPT are at 32 pixels, and have a classifier added.
    "igpt_small": (76_571_648 + 513_000, None),
    "igpt_medium": (455_157_760 + 1_025_000, None),
    "igpt_large": (1_362_250_752 + 1_537_000, None),
}
# Tracing takes a second or two, so only the first of each family is among the quick tests.
FIRSTS = {type(models.create(name, 1)): name for name in reversed(SIZES)}.values()


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in FIRSTS)) for name in SIZES]
)
def test_sizes_are_the_papers(name):
    parameters, giga_flops = SIZES[name]
    side = 32 if "igpt" in name else 224
    found = summarize(models.create(name, num_classes=1000), (side, side, 3))
    held = sum(leaf.size for leaf in jax.tree.leaves(found.variables["params"]))
    assert found.parameters == held == parameters
    assert giga_flops is None or found.flops / 1e9 == pytest.approx(giga_flops, abs=0.06)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "keys", "parameters"),
    [
        ("vit_small", {"shortcut": "augmented"}, 22_142_824),
        ("refiner_small", {"patch_head": False}, 25_023_656),
    ],
)
def test_so_are_those_of_their_variants(name, keys, parameters):
    assert summarize(models.create(name, 1000, **keys), (224, 224, 3)).parameters == parameters
