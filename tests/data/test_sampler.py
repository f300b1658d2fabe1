import numpy as np
import pytest

from research.data.sampler import Sampler


@pytest.mark.parametrize(("examples", "batch"), [(10, 4), (16, 8), (3, 8)])
def test_each_example_counts_once_an_epoch(examples, batch):
    sampler = Sampler(examples, batch, seed=0)
    for epoch in sampler.batches(0, 3 * sampler.steps_per_epoch).reshape(3, -1):
        assert sorted(epoch[epoch >= 0]) == list(range(examples))
        assert np.all(~epoch[epoch < 0] < examples)


def test_a_batch_depends_on_seed_and_step_alone():
    whole = Sampler(100, 8, seed=1).batches(0, 40)
    assert np.array_equal(Sampler(100, 8, seed=1).batches(17, 5), whole[17:22])
    assert not np.array_equal(whole[:13], whole[13:26])
    assert not np.array_equal(Sampler(100, 8, seed=2).batches(0, 40), whole)
