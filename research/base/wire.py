"""Encoding what hosts send each other. Unlike a pickle, a message can hold only data."""

import io
from typing import Any

import msgpack
import numpy as np

_TUPLE, _ARRAY, _SCALAR = range(3)
_TEXT = {"unicode_errors": "surrogatepass"}  # File names need not be Unicode.


def encode(value: Any) -> bytes:
    """None, numbers, text, bytes and NumPy arrays, in lists, tuples and dicts."""
    return msgpack.packb(value, default=_encode_other, strict_types=True, **_TEXT)


def decode(content: bytes | bytearray) -> Any:
    return msgpack.unpackb(content, ext_hook=_decode_other, strict_map_key=False, **_TEXT)


def _encode_other(value: Any) -> msgpack.ExtType:
    if isinstance(value, tuple):
        return msgpack.ExtType(_TUPLE, encode(list(value)))
    if not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"Hosts cannot exchange a {type(value).__name__}.")
    np.save(file := io.BytesIO(), value, allow_pickle=False)
    return msgpack.ExtType(_ARRAY if isinstance(value, np.ndarray) else _SCALAR, file.getvalue())


def _decode_other(kind: int, content: bytes) -> Any:
    if kind == _TUPLE:
        return tuple(decode(content))
    array = np.load(io.BytesIO(content), allow_pickle=False)
    return array if kind == _ARRAY else array[()]
