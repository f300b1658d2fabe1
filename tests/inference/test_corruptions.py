import json

import numpy as np
import pytest

from research import evaluate
from research.inference.corruptions import CORRUPTIONS, SEVERITIES, corrupt, random_draws


@pytest.mark.parametrize("kind", CORRUPTIONS)
@pytest.mark.parametrize("channels", [1, 3])
def test_severity_starts_at_the_image_and_moves_further_from_it(sample, kind, channels):
    images, draws = (
        np.repeat(sample.test.load()[:30, :, 2:], channels, 3),
        random_draws(sample.test.digests[:30]),
    )
    changes = [
        np.abs(corrupt(images, draws, kind, s).astype(int) - images).mean() for s in SEVERITIES
    ]
    assert changes[0] == 0
    assert np.all(np.diff(changes) > 0)
    alone = corrupt(images[7:8], random_draws(sample.test.digests[7:8]), kind, 3)
    assert np.abs(alone.astype(int) - corrupt(images, draws, kind, 3)[7]).max() <= 1


def test_occlusion_covers_its_share_and_clutter_spares_the_object():
    images, draws = (
        np.zeros((20, 50, 60, 3), np.uint8),
        random_draws(np.arange(1, 21).astype("S16")),
    )
    assert corrupt(images, draws, "occlusion", 5).any(axis=3).mean() == pytest.approx(0.4, abs=0.01)
    images[:, 5:45, 10:30] = 200
    changed = (corrupt(images, draws, "clutter", 5) != images).any(axis=3)
    assert np.array_equal(changed, images[..., 0] == 0)


def test_any_finished_run_can_be_evaluated_under_corruption(command):
    command("--config=knn", "--config.k=3", "--config.data.train_limit=300", "--workdir=run")
    output = command(
        "--workdir=run", "sample", "--robustness", "--config.data.test_limit=100", module=evaluate
    )[1]
    scores = json.JSONDecoder().raw_decode(output)[0]
    assert (
        scores["robustness"]["deformation"][0]
        == scores["accuracy"]
        > scores["robustness"]["deformation"][5]
    )
