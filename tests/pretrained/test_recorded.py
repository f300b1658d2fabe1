"""Swin and DINOv2 against outputs of timm and transformers that record.py saved."""

from pathlib import Path

import jax
import numpy as np
import pytest

from research import pretrained

FOLDER = Path(__file__).with_name("recorded")


@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize("family", ["swin", "dinov2"])
@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_checkpoint_gives_its_librarys_outputs_from_the_image_file_on(library, family):
    loaded = pretrained.load(FOLDER / f"{library}_{family}")
    inputs = loaded.preprocess([FOLDER / "wide.png", FOLDER / "tall.png"])
    expected = np.load(FOLDER / "outputs.npz")[f"{library}_{family}"]
    assert np.abs(expected[0] - expected[1]).max() > 0.01
    found = jax.jit(loaded.model.apply)(loaded.variables, inputs)
    np.testing.assert_allclose(found, expected, rtol=0, atol=5e-6)
