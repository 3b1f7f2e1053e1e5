"""Arrays of numbers: their types, and the checks that keep them exact."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fewbits_base.errors import InputError

Shape = tuple[int, ...]
Integers = NDArray[Any]
"""An array of int64, or of Python ints (dtype object) where 64 bits might not hold the values."""


def finite_numbers(values: ArrayLike, what: str) -> NDArray[Any]:
    """`values` as an array of real numbers, with no NaN and no infinity among them."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{what} is not an array of numbers ({error}); pass a NumPy array") from error
    if array.dtype == object and all(isinstance(v, int | np.integer) for v in array.flat):
        return array
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what} has dtype {array.dtype}; pass an array of integers or floats")
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        raise InputError(f"{what} holds {first_of(array, ~finite)}; replace or drop NaN and infinite values")
    return array


def whole_numbers(values: ArrayLike, what: str, remedy: str) -> NDArray[Any]:
    """`values` as an array of whole numbers, in the dtype that they came in."""
    if isinstance(values, list | tuple):  # NumPy would turn a mix of negative and 64-bit ints into floats
        exact = np.array(values, dtype=object) if len(values) else np.zeros(0, dtype=np.int64)
        if all(isinstance(v, int) for v in exact.flat):
            return exact
    array = finite_numbers(values, what)
    if array.dtype.kind == "f" and (fractional := array != np.rint(array)).any():
        raise InputError(f"{what} holds {first_of(array, fractional)}, which is not a whole number; {remedy}")
    return array


def python_ints(array: NDArray[Any]) -> NDArray[np.object_]:
    """A copy of an array of whole numbers in which arithmetic cannot overflow."""
    return np.array([int(v) for v in array.flat], dtype=object).reshape(array.shape)


def signed_bits(low: int, high: int) -> int:
    """The width of the narrowest two's-complement integer that holds all of [low, high].

    >>> signed_bits(-128, 127), signed_bits(0, 128), signed_bits(0, 0)
    (8, 9, 1)
    """
    return 1 + max((~v if v < 0 else v).bit_length() for v in (low, high))


def first_of(array: NDArray[Any], chosen: NDArray[np.bool_]) -> str:
    """The first chosen value and its place, for a message.

    >>> first_of(np.array([[1, 7]]), np.array([[False, True]]))
    '7 at index [0, 1]'
    """
    index = np.unravel_index(int(np.argmax(chosen)), array.shape)
    return f"{array[index]} at index {[int(i) for i in index]}"


def within(values: Iterable[int] | NDArray[Any], low: int, stop: int) -> bool:
    """Whether low <= v < stop for all the integers in an array or a list."""
    if isinstance(values, np.ndarray):
        return not values.size or low <= int(values.min()) <= int(values.max()) < stop
    return all(low <= value < stop for value in values)
