"""Typed configs that check every assignment, whether it comes from a file or a flag."""

import dataclasses
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Iterator
from typing import Any, ClassVar, Literal, NamedTuple, Self

from research.base.errors import UserError, check_choice, suggestion


def option(default: Any, doc: str, **bounds: float) -> Any:
    """A config field. A number may be bounded by `least`, `above` and `below`."""
    return dataclasses.field(default=default, metadata={"doc": doc, **bounds})


class UnknownKeyError(UserError, AttributeError):
    pass


class Section:
    """The base of config dataclasses.

    A value is converted to its field's type as it is set: "5" becomes 5, and for a tuple field
    both 5 and "1,5" become tuples. A wrong key or value raises `UserError` there and then.
    """

    prefix: ClassVar[str] = ""  # Where users meet this section, such as "data."
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __new__(cls, *_: Any, **values: Any) -> Self:
        for name in values:
            _field(cls, name)
        return super().__new__(cls)

    def __setattr__(self, name: str, value: Any) -> None:
        field, kind = _field(type(self), name)
        super().__setattr__(name, _convert(value, kind, self.prefix + name, field))

    if not typing.TYPE_CHECKING:  # A type checker would take this to allow any name.

        def __getattr__(self, name: str) -> Any:
            _field(type(self), name)
            raise AttributeError(name)


class Setting(NamedTuple):
    key: str
    value: Any
    doc: str


def settings(config: Section, prefix: str = "") -> Iterator[Setting]:
    """Every leaf of the config, under its dotted key."""
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if isinstance(value, Section):
            yield from settings(value, f"{prefix}{field.name}.")
        else:
            yield Setting(prefix + field.name, value, field.metadata.get("doc", ""))


def override(config: Section, key: str, value: Any) -> None:
    *sections, name = key.split(".")
    setattr(functools.reduce(getattr, sections, config), name, value)


def as_flag_text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


@functools.cache
def _fields(section: Any) -> dict[str, tuple[dataclasses.Field, Any]]:
    kinds = typing.get_type_hints(section)
    return {field.name: (field, kinds[field.name]) for field in dataclasses.fields(section)}


def _field(section: type[Section], name: str) -> tuple[dataclasses.Field, Any]:
    fields = _fields(typing.cast(Any, section))
    if name not in fields:
        key, keys = section.prefix + name, [section.prefix + known for known in fields]
        raise UnknownKeyError(f"Unknown config key {key!r}. {suggestion(key, keys)}")
    return fields[name]


def _convert(value: Any, kind: Any, key: str, field: dataclasses.Field) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # Only `X | None` is used.
        unset = value is None or (isinstance(value, str) and value in ("None", ""))
        return None if unset else _convert(value, arguments[0], key, field)
    if origin is tuple:
        items = tuple(dict.fromkeys(_convert(v, arguments[0], key, field) for v in _items(value)))
        if not items:
            raise UserError(f"{key} needs at least one value.")
        return items
    if origin is Literal:
        value = value.lower() if isinstance(value, str) else value
        check_choice(key, value, arguments)
    elif kind in (int, float):
        value = _number(value, kind, key, field)
    elif kind is str and isinstance(value, os.PathLike | numbers.Integral):
        value = str(value)
    elif not isinstance(value, kind):
        raise UserError(f"{key} must be a {kind.__name__}, not {value!r}.")
    return value


def _items(value: Any) -> list[Any]:
    """`5`, `[1, 5]`, `"1,5"` and `"(1, 5)"` as lists."""
    if not isinstance(value, str):
        return list(value) if hasattr(value, "__iter__") else [value]
    if value[:1] + value[-1:] in ("()", "[]"):
        return [item.strip("'\"") for item in _items(value[1:-1])]
    return [item.strip() for item in value.split(",") if item.strip()]


def _number(value: Any, kind: type, key: str, field: dataclasses.Field) -> float:
    allowed = str | (numbers.Integral if kind is int else numbers.Real)
    try:
        number = kind(value) if isinstance(value, allowed) and value is not True else math.nan
    except ValueError:
        number = math.nan
    if value is False or not -math.inf < number < math.inf:
        raise UserError(f"{key} must be a {'whole ' * (kind is int)}number, not {value!r}.")
    bounds = field.metadata
    for name, words, holds in (
        ("least", "at least", number >= bounds.get("least", -math.inf)),
        ("above", "above", number > bounds.get("above", -math.inf)),
        ("below", "below", number < bounds.get("below", math.inf)),
    ):
        if not holds:
            raise UserError(f"{key} must be {words} {bounds[name]}, not {number}.")
    return number
