import numpy as np
import pytest

from research.base.errors import UserError
from tests.helpers import label_names, load, write_image, write_tree


def test_the_sample_is_balanced_fashion_mnist(sample):
    assert np.bincount(sample.train.labels).tolist() == [400] * 10
    assert np.bincount(sample.test.labels).tolist() == [100] * 10
    assert label_names(sample, "test")[:3] == ["Ankle boot", "Pullover", "Trouser"]


def test_limits_are_stratified_and_follow_the_data_seed():
    first, again, other = (load("sample", train_limit=50, test_limit=20, seed=s) for s in (0, 0, 1))
    assert np.bincount(first.train.labels).tolist() == [5] * 10
    assert np.bincount(first.test.labels).tolist() == [2] * 10
    assert first.describe() == again.describe() != other.describe()


def test_duplicates_and_groups_never_cross_a_cut_or_a_fold():
    x = np.repeat(np.arange(150), 2)[:, None]
    groups = np.arange(300) // 5
    np.savez("data.npz", x=x, y=x // 50, groups=groups)
    data = load("data.npz")
    folds, held_out = data.folds(3), np.isin(data.train.rows, data.hold_out()[1].rows)
    pairs = [(data.train, data.test), (data.train.take(held_out), data.train.take(~held_out))]
    for a, b in [*pairs, (data.train.take(folds == 0), data.train.take(folds != 0))]:
        assert not set(a.load().ravel()) & set(b.load().ravel())
        assert not set(a.groups) & set(b.groups)
    assert (len(data.train), len(data.test)) == (240, 60)


def test_a_training_limit_does_not_move_the_cut_test_split():
    write_tree("data", "ab", count=20)
    assert list(load("data").test.names) == list(load("data", train_limit=6).test.names)


def test_a_subset_of_classes_and_one_against_the_rest():
    two = load("sample", classes="Bag,Coat")
    assert (two.class_names, len(two.train), len(two.test)) == (("Coat", "Bag"), 800, 200)
    bags = load("sample", positive_class="Bag")
    assert bags.class_names == ("not Bag", "Bag")
    np.testing.assert_array_equal(
        bags.test.take(bags.test.labels == 1).load(), two.test.take(two.test.labels == 1).load()
    )


def test_the_fingerprint_follows_pixels_and_labels():
    def fingerprint(x, y):
        np.savez("data.npz", x_train=x, y_train=y, x_test=[[9]], y_test=[0])
        return load("data.npz").describe()["fingerprint"]["train"]

    prints = [
        fingerprint(*arrays)
        for arrays in [([[1], [2]], [0, 1]), ([[1], [3]], [0, 1]), ([[1], [2]], [1, 0])]
    ]
    assert len(set(prints)) == 3


def test_leaks_in_a_sources_own_splits_are_announced(capsys):
    parts = {"train": ([[1], [2]], "pq"), "val": ([[1], [2]], "rs"), "test": ([[2], [3]], "tp")}
    arrays = {
        f"{role}_{split}": values
        for split, (x, groups) in parts.items()
        for role, values in (("x", x), ("y", [0, 1]), ("groups", list(groups)))
    }
    np.savez("data.npz", **arrays)
    load("data.npz")
    said = capsys.readouterr().err
    assert "2 validation examples are in the training split" in said
    assert "1 test examples are in the training split" in said
    assert "the training and the test split: p." in said


def test_16_bit_images_that_use_little_of_their_range_are_announced(capsys):
    for number in range(10):
        write_image(f"data/{number % 2}/{number}.png", np.full((4, 4), 300 * number, np.uint16))
    load("data")
    assert "nearly black" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ("sample", {"classes": "Bag,Cot"}, "no class 'Cot'. Did you mean 'Coat'"),
        ("sample", {"classes": "Bag"}, "one class"),
        ("sample", {"train_limit": 9}, "one example of each class"),
        ("sample", {"test_split": "train"}, "data.test_split does not apply"),
        ("tiny", {}, "too few to cut a test split"),
    ],
)
def test_impossible_requests_are_refused(source, keys, message):
    write_tree("tiny", "ab", count=1)
    with pytest.raises(UserError, match=message):
        load(source, **keys)


def test_held_out_validation_is_the_usual_cut_whatever_the_train_limit(sample):
    for limit in (None, 100):
        data = load("sample", hold_out=True, train_limit=limit)
        assert data.validation.names.tolist() == sample.hold_out()[1].names.tolist()
        assert len({*data.train.names} - {*data.validation.names}) == (limit or 3600)


def test_shots_take_as_many_of_each_class_and_nest():
    np.savez("data.npz", x=np.arange(100.0)[:, None], y=np.repeat([0, 1, 2], [70, 20, 10]))
    keys = {"hold_out": True, "validation_limit": 4}
    few, more = (load("data.npz", shots=shots, **keys) for shots in (2, 5))
    assert np.bincount(more.train.labels).tolist() == [5, 5, 5]
    assert {*few.train.names} < {*more.train.names}
    assert few.validation.names.tolist() == more.validation.names.tolist()
    assert len(few.validation) == 4
    with pytest.raises(UserError, match="more than the smallest class has: 7"):
        load("data.npz", shots=8, **keys)
    with pytest.raises(UserError, match=r"needs data\.hold_out"):
        load("data.npz", validation_limit=4)
