import copy
import dataclasses
import pickle
from pathlib import Path

import numpy as np
import pytest

from research.base.config import override, settings
from research.base.errors import UserError
from research.experiments.configs import KNNExperiment


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("k", 5, (5,)),
        ("k", "1,3, 5", (1, 3, 5)),
        ("k", "(1, 3)", (1, 3)),
        ("k", np.array([3, 1, 3]), (3, 1)),
        ("metric", "L1,l2", ("l1", "l2")),
        ("metric", "('l1', 'l2')", ("l1", "l2")),
        ("temperature", "1e-2", 0.01),
        ("data.train_limit", "100", 100),
        ("data.train_limit", "None", None),
        ("data.source", Path("a/b"), "a/b"),
        ("data.classes", "007,1e3", ("007", "1e3")),
        ("data.positive_class", 3, "3"),
    ],
)
def test_values_take_their_fields_type(key, given, expected):
    config = KNNExperiment()
    override(config, key, given)
    assert {setting.key: setting.value for setting in settings(config)}[key] == expected


@pytest.mark.parametrize(
    ("key", "given", "message"),
    [
        ("k", "0", "k must be at least 1"),
        ("k", 2.5, "whole number"),
        ("k", True, "whole number"),
        ("k", "", "at least one value"),
        ("temperature", "nan", "must be a number"),
        ("vote", "wieghted", "Did you mean 'weighted'"),
        ("data.test_fraction", 1, "data.test_fraction must be below 1"),
        ("data", "sample", "must be a DataConfig"),
        ("temprature", 1, "Did you mean 'temperature'"),
        ("data.sorce", "x", "Did you mean 'data.source'"),
        ("dta.source", "x", "Did you mean 'data'"),
    ],
)
def test_wrong_keys_and_values_are_refused_as_they_are_set(key, given, message):
    with pytest.raises(UserError, match=message):
        override(KNNExperiment(), key, given)


def test_a_mistyped_constructor_argument_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean 'metric'"):
        KNNExperiment(metrc="l1")


def test_configs_copy_like_any_dataclass():
    config = KNNExperiment(k=(1, 2))
    assert copy.deepcopy(config) == pickle.loads(pickle.dumps(config)) == config
    assert dataclasses.replace(config, k=3).k == (3,)
