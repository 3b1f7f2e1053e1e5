"""Frozen dataclasses to trees of JSON values and integer arrays, and back under the types that they declare."""

import math
import reprlib
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from fiw.checks import Integers

T = TypeVar("T")

_ROOM = 2**62  # in int64, a modulus can still be added to anything below this


def to_tree(instance: Any) -> dict[str, Any]:
    """The fields that differ from their defaults. So a new field with a default leaves older trees as they are."""
    values = ((each, getattr(instance, each.name)) for each in fields(instance))
    return {each.name: v for each, v in values if isinstance(v, np.ndarray) or v != each.default}


def from_tree(kind: type[T], tree: Any) -> T:
    """The dataclass whose fields are in `tree`. Raises ValueError or TypeError unless each has its declared type.

    >>> from fiw.bounds import Range
    >>> from_tree(Range, {"low": 0, "high": 7})
    Range(low=0, high=7)
    >>> from_tree(Range, {"low": 0, "high": 7.5})
    Traceback (most recent call last):
    ValueError: high holds 7.5, which is of the wrong type
    """
    hints = _hints(cast(type, kind))
    if not isinstance(tree, dict) or not tree.keys() <= hints.keys():
        raise ValueError(f"a {kind.__name__} has the keys {', '.join(hints)} and no others")
    return kind(**{name: typed(hints[name], value, name) for name, value in tree.items()})


def typed(hint: Any, value: Any, name: str) -> Any:
    """A value of a tree as the type `hint`. Text must be safe to show, and floats finite."""
    if hint in (int, bool, NoneType) and type(value) is hint:
        return value
    if hint is str and isinstance(value, str) and value.isprintable():
        return value
    if hint is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is tuple and isinstance(value, list):
        members = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        if len(members) == len(value):
            return tuple(typed(member, each, name) for member, each in zip(members, value, strict=True))
    if origin is dict and isinstance(value, dict):
        return {typed(arguments[0], k, name): typed(arguments[1], v, name) for k, v in value.items()}
    if origin is Literal and isinstance(value, str) and value in arguments:
        return value
    if origin in (Union, UnionType):  # only X | None occurs
        return None if value is None else typed(arguments[0], value, name)
    if isinstance(hint, type) and is_dataclass(hint):
        return from_tree(hint, value)
    if isinstance(value, np.ndarray):
        is_narrow = not value.size or -_ROOM < int(value.min()) <= int(value.max()) < _ROOM
        if hint == Integers:
            return value if is_narrow else value.astype(object)
        if hint == NDArray[np.int64] and is_narrow:
            return value.astype(np.int64)
    raise ValueError(f"{name} holds {reprlib.repr(value)}, which is of the wrong type")


@cache
def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind)
