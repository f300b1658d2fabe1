"""Typed configs that check every assignment, whether it comes from a file or a flag."""

import dataclasses
import functools
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

from research.base.errors import UserError, check_choice, suggestion

Keys = dict[str, tuple[dataclasses.Field, Any]]  # Each name's field and type.


def option(default: Any, doc: str, **rules: float) -> Any:
    """A config field.

    A number may be bounded by `ge`, `le`, `gt` and `lt`, as in pydantic. A `distinct` tuple drops
    its repeats. A `first` key decides which other keys its section has.
    """
    return dataclasses.field(default=default, metadata={"doc": doc, **rules})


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
        section = super().__new__(cls)
        for name in values if "__dataclass_fields__" in dir(cls) else ():
            section._key(name)
        return section

    def __setattr__(self, name: str, value: Any) -> None:
        field, kind = self._key(name)
        super().__setattr__(name, _convert(value, kind, self.prefix + name, field))

    if not typing.TYPE_CHECKING:  # A type checker would take this to allow any name.

        def __getattr__(self, name: str) -> Any:
            if not name.startswith("_"):
                self._key(name)
            raise AttributeError(name)

    def _keys(self) -> Keys:
        return keys_of(typing.cast(Any, type(self)))

    def _key(self, name: str) -> tuple[dataclasses.Field, Any]:
        if name not in (keys := self._keys()):
            key, known = self.prefix + name, [self.prefix + known for known in keys]
            # A right key in the wrong place, such as `learning_rate`, is the likeliest slip.
            below = (
                [self.prefix + s.key for s in settings(self)]
                if keys.keys() <= vars(self).keys()
                else []
            )
            same_leaf = [other for other in below if other.endswith(f".{name}")]
            hint = f"Did you mean {same_leaf[0]!r}?" if same_leaf else suggestion(key, known)
            raise UnknownKeyError(f"Unknown config key {key!r}. {hint}")
        return keys[name]


class Setting(NamedTuple):
    key: str
    value: Any
    doc: str
    first: bool


def settings(config: Section, prefix: str = "") -> Iterator[Setting]:
    """Every leaf of the config, under its dotted key."""
    for name, (field, _) in config._keys().items():
        value, rules = getattr(config, name), field.metadata
        if isinstance(value, Section):
            yield from settings(value, f"{prefix}{name}.")
        else:
            yield Setting(prefix + name, value, rules.get("doc", ""), "first" in rules)


def as_dict(config: Section) -> dict[str, Any]:
    """The config as JSON holds it. A function or module is given by its name."""

    def plain(value: Any) -> Any:
        if isinstance(value, Section):
            return as_dict(value)
        return as_flag_text(value) if callable(value) else value

    return {name: plain(getattr(config, name)) for name in config._keys()}


def from_dict(config: Section, values: Mapping[str, Any]) -> None:
    """Undoes `as_dict`, except for functions and modules."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            from_dict(getattr(config, name), value)
        elif config._key(name)[1] != Callable | None:
            setattr(config, name, value)


def override(config: Section, key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for part in sections:
        if not isinstance(config := getattr(config, part), Section):
            raise UnknownKeyError(f"Unknown config key {key!r}: {part} has no keys of its own.")
    setattr(config, name, value)


def check_count(name: str, value: Any, least: int = 1) -> int:
    """For an argument of a public function."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise UserError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)


def resolve_path(name: str | None) -> str | None:
    """A path that exists, spelled to mean the same anywhere. Any other name stays as it is."""
    path = name and os.path.expanduser(name)
    return os.path.abspath(path) if path and os.path.exists(path) else name


def as_flag_text(value: Any) -> str:
    if callable(value):
        return _as_code(value)
    return ",".join(map(str, value)) if isinstance(value, tuple | list) else str(value)


def call_behind(code: Any) -> tuple[Any, dict[str, Any]] | None:
    """What was called, and with what, to make a partial function or a module."""
    if isinstance(code, functools.partial):
        return code.func, {
            f"_{place}": value for place, value in enumerate(code.args)
        } | code.keywords
    if dataclasses.is_dataclass(code) and not isinstance(code, type):
        names = (field.name for field in dataclasses.fields(code) if field.name != "parent")
        return type(code), {name: vars(code)[name] for name in names if name in vars(code)}
    return None


def _as_code(value: Any) -> str:
    """Like `repr`, but the same in every process: it has no memory addresses."""
    if call := call_behind(value):
        given = (f"{name}={_as_code(part)}" for name, part in call[1].items() if part is not None)
        return f"{_as_code(call[0])}({', '.join(given)})"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_as_code, value))}]"
    if callable(value):
        return getattr(value, "__name__", type(value).__name__)
    return re.sub(r" at 0x[0-9a-f]+", "", repr(value))


@functools.cache
def keys_of(section: Any) -> Keys:
    kinds = typing.get_type_hints(section)
    return {field.name: (field, kinds[field.name]) for field in dataclasses.fields(section)}


def _convert(value: Any, kind: Any, key: str, field: dataclasses.Field) -> Any:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # Only `X | None` is used.
        unset = value is None or (isinstance(value, str) and value in ("None", ""))
        return None if unset else _convert(value, arguments[0], key, field)
    if origin is tuple:
        items = tuple(_convert(item, arguments[0], key, field) for item in _items(value))
        if not items:
            raise UserError(f"{key} needs at least one value.")
        return tuple(dict.fromkeys(items)) if "distinct" in field.metadata else items
    if origin is Literal:
        value = value.lower() if isinstance(value, str) else value
        check_choice(key, value, arguments)
    elif kind is bool:
        if str(value).lower() not in ("true", "false", "1", "0"):
            raise UserError(f"{key} must be true or false, not {value!r}.")
        value = str(value).lower() in ("true", "1")
    elif kind is Callable and not callable(value):
        raise UserError(f"{key} takes Python code, not {value!r}. Set it in a config file.")
    elif kind in (int, float):
        value = _number(value, kind, key, field)
    elif kind is str and isinstance(value, os.PathLike | numbers.Real):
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
        ("ge", "at least", number >= bounds.get("ge", -math.inf)),
        ("le", "at most", number <= bounds.get("le", math.inf)),
        ("gt", "above", number > bounds.get("gt", -math.inf)),
        ("lt", "below", number < bounds.get("lt", math.inf)),
    ):
        if not holds:
            raise UserError(f"{key} must be {words} {bounds[name]}, not {number}.")
    return number
