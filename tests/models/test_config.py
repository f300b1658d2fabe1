import copy
import pickle

import flax.linen as nn
import pytest

from research import models
from research.base.config import as_dict, from_dict
from research.base.errors import UserError
from research.models.config import ModelConfig


def test_the_name_gives_the_size_and_set_keys_stay_on_top_of_it():
    config = ModelConfig("vit_micro", depth=2, dropout=0.1)
    config.name = "vit_small"
    assert (config.width, config.depth, config.build(3).dropout) == (384, 2, 0.1)


def test_a_key_that_the_new_family_lacks_is_dropped_aloud(capsys):
    config = ModelConfig("vit_micro", depth=2, heads=2)
    config.name = "mlp"
    assert "Left out model.depth=2" in capsys.readouterr().err
    assert "depth" not in as_dict(config)


def test_a_config_survives_json_copying_and_pickling():
    config, again = (
        ModelConfig("swin_micro", depths="2,2,2", heads=[1, 1, 2], remat="true"),
        ModelConfig(),
    )
    from_dict(again, as_dict(config))
    assert again.build(3) == config.build(3)
    assert (again.depths, again.remat) == ((2, 2, 2), True)
    assert copy.deepcopy(config) == pickle.loads(pickle.dumps(config)) == config


def test_a_users_module_has_no_family_keys_and_gives_way_to_a_name():
    config = ModelConfig(module=lambda num_classes: nn.Dense(num_classes))
    assert config.build(4).features == 4
    with pytest.raises(UserError, match=r"model\.hidden"):
        config.hidden = 3
    config.name = "linear"
    assert config.is_linear


@pytest.mark.parametrize(
    ("name", "classes", "options", "message"),
    [
        ("swin_tinny", 2, {}, "Did you mean 'swin_tiny'"),
        ("vit_tiny", 2, {"widht": 8}, "Did you mean 'model.width'"),
        ("vit_tiny", 2, {"depth": 0}, "at least 1"),
        ("vit_tiny", 2, {"remat": "maybe"}, "true or false"),
        ("mlp", 2, {"initializer": "xaver"}, "Did you mean 'xavier'"),
        ("mlp", 0, {}, "num_classes"),
    ],
)
def test_create_refuses_mistakes(name, classes, options, message):
    with pytest.raises(UserError, match=message):
        models.create(name, classes, **options)
