import io
import pickle

import msgpack
import numpy as np
import pytest

from research.base import wire


def test_plain_data_comes_back_with_its_types():
    arrays = [np.arange(6).reshape(2, 3).T, np.array([b"a\0b"], "S16"), np.array(0.5, "f4")]
    value = {"a": (1, [None, True, 2.5], b"\xff", "caf\udce9"), 3: arrays, "s": np.float32(2)}
    found = wire.decode(wire.encode(value))
    np.testing.assert_equal(found, value)
    assert repr(found) == repr(value)


def test_nothing_is_pickled_or_unpickled():
    for value in (print, np.array([print], object)):
        with pytest.raises((TypeError, ValueError)):
            wire.encode(value)
    np.save(file := io.BytesIO(), np.array([{}], object), allow_pickle=True)
    for message in (pickle.dumps({}), msgpack.packb(msgpack.ExtType(1, file.getvalue()))):
        with pytest.raises(ValueError, match="extra data|allow_pickle=False"):  # noqa: RUF043
            wire.decode(message)
