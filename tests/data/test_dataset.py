import numpy as np
import pytest

from research.base.errors import UserError
from research.data.dataset import load_dataset
from research.experiments.catalog import shipped
from tests.helpers import label_names, load, write_tree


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


def test_validation_is_the_usual_cut_whatever_the_train_limit(sample):
    for limit in (None, 100, 1000):
        data = load("sample", hold_out=limit is None, train_limit=limit)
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
    assert len(load("data.npz", validation_limit=4).validation) == 4


def test_what_a_limit_leaves_of_streamed_images_is_held_in_memory():
    write_tree("data", ["train/a", "train/b", "test/a"], count=40)
    whole, tight = (load("data", train_limit=4, test_limit=2, memory_gb=gb) for gb in (1, 3e-6))
    assert tight.train.store.nbytes == (4 + 8 + 2) * 6 * 6 * 3
    assert tight.describe() == whole.describe()
    np.testing.assert_array_equal(tight.validation.load(), whole.validation.load())


@pytest.mark.parametrize("name", ["vit", "tnt", "swin"])
@pytest.mark.parametrize("official", ["val", "test"])
def test_the_imagenet_recipes_test_on_val_and_choose_on_a_cut_of_train(name, official):
    write_tree("data", ["train/a", "train/b"], count=60)
    write_tree("data", [f"{official}/a", f"{official}/b"], count=3)
    config = shipped(f"imagenet/{name}").data
    config.source, config.image_size = "data", 6
    data = load_dataset(config)
    assert [name.partition("/")[0] for name in data.test.names] == [official] * 6
    assert {name.partition("/")[0] for name in data.hold_out()[1].names} == {"train"}
