"""Turn loosely typed arguments into exact values, or refuse them."""

import math
import operator
from collections.abc import Iterable, Sequence
from numbers import Integral, Real

import numpy as np

from fewbits_base.errors import FewbitsError, NetworkError


def int_tuple(value: int | Iterable[int], what: str, *, least: int, length: int | None = None) -> tuple[int, ...]:
    """`value` as a tuple of ints. A lone int stands for `length` equal ones."""
    try:
        items = tuple(map(operator.index, value if isinstance(value, Iterable) else [value] * (length or 1)))
    except TypeError:
        items = ()
    if not items or min(items) < least or length not in (None, len(items)):
        raise NetworkError(f"{what} is {value!r}; give {length or 'one or more'} whole number(s) of {least} or more")
    return items


def name_tuple(names: Iterable[str] | None, what: str) -> tuple[str, ...] | None:
    """`names` as a tuple of strings that are safe to show on a terminal."""
    if names is None:
        return None
    items = (names,) if isinstance(names, str) or not isinstance(names, Iterable) else tuple(names)
    for name in items:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise NetworkError(f"{name!r} cannot be one of the {what}; use text without control characters")
    return items


def check_one_of(name: str, value: object, choices: Sequence[object], error: type[FewbitsError]) -> None:
    """Raise `error` unless the option `name` is one of its choices, which are words or whole numbers."""
    is_stray_bool = isinstance(value, bool) and not any(choice is value for choice in choices)
    if not isinstance(value, str | Integral) or value not in choices or is_stray_bool:
        raise error(f"{name}={value!r} is unknown; pick one of {', '.join(map(str, choices))}")


def check_within(name: str, value: object, low: float, high: float, error: type[FewbitsError]) -> None:
    """Raise `error` unless the option `name` lies from `low` to `high`. A whole `low` asks for a whole value."""
    kind, noun = (Integral, "whole number") if isinstance(low, int) else (Real, "number")
    if isinstance(value, bool) or not isinstance(value, kind) or not low <= value <= high:  # type: ignore[operator]
        limits = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
        raise error(f"{name}={value!r} is unsupported; give a {noun} {limits}")


def store_checked(instance: object, **fields: object) -> None:
    """Store the checked fields of a frozen dataclass. Arrays among them become read-only."""
    for name, value in fields.items():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
        object.__setattr__(instance, name, value)
