"""The trees of version 1, field by field. These names, types and defaults never change: fingerprints rest on them."""

from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Integers
from fewbits_base.records import Finite, Record, require
from fiw.format_v1 import InputRecord, OutputRecord

Array = NDArray[Any]
Pairs = tuple[tuple[int, int], ...]

_ROOM = 2**62  # in int64, a modulus can still be added to anything below this


class Params(Record, frozen=True):
    n: int
    q: tuple[int, ...]
    moduli: tuple[int, ...]


class Packing(Record, frozen=True):
    batch_size: int
    inputs: Array
    outputs: Array
    coefficients: bool = False
    divisor: int = 1


class Range(Record, frozen=True):
    low: int
    high: int


class Width(Record, frozen=True):
    accepted: Range
    modulus_bits: int
    proven: bool


class Spec(Record, frozen=True):
    plan_id: str
    program_id: str
    params: Params
    keys: Pairs
    packing: Packing
    response_level: int
    input: InputRecord
    output: OutputRecord
    width: Width
    logits: Literal["int64", "unbounded"]


class Step(Record, frozen=True, kw_only=True, tag_field="kind"):
    layer: str
    sources: tuple[int, ...]
    level: int = 0
    tile_starts: tuple[int, ...] = msgspec.field(default=(), name="cuts")


class Diagonals(Step, frozen=True, tag="Diagonals"):
    babies: Pairs
    rows: tuple[Pairs, ...]
    diagonals: Array
    hoisting: Literal["double", "single", "none"] = "double"
    polynomials: bool = False
    round_size: int | None = None
    stored: bool = True


class RotateSum(Step, frozen=True, tag="RotateSum"):
    rows: tuple[Pairs, ...]


class Combine(Step, frozen=True, tag="Combine"):
    starts: Array
    columns: Array
    weights: Array
    biases: Array


class SquareSums(Combine, frozen=True, tag="SquareSums"):
    pass


class AddPlain(Step, frozen=True, tag="AddPlain"):
    plaintexts: Array


class Square(Step, frozen=True, tag="Square"):
    count: int


class Conceal(Step, frozen=True, tag="Conceal"):
    count: int


class Layer(Record, frozen=True):
    name: str
    layout: str
    skipped_products: int
    skipped_values: int
    operations: dict[str, int]
    level: int
    budget_bits: int
    cost: Finite
    n: int


class Plan(Record, frozen=True):
    spec: dict[str, Any]
    steps: tuple[dict[str, Any], ...]
    layers: tuple[Layer, ...]
    miss_chance: Finite


class SecretKey(Record, frozen=True):
    spec: dict[str, Any]
    key_id: str
    key: Array


class InputNames(Record, frozen=True):
    plan_id: str
    key_id: str
    request_id: str
    names: tuple[str, ...]


def int64(array: Array, name: str) -> NDArray[np.int64]:
    """A stored array of indices or of small weights, for use under `refusing`."""
    require(_is_narrow(array), f"{name} holds a value of over 62 bits")
    return array.astype(np.int64)


def integers(array: Array) -> Integers:
    """A stored array of any width, in a type that a modulus can be added in."""
    return array if _is_narrow(array) else array.astype(object)


def _is_narrow(array: Array) -> bool:
    return not array.size or -_ROOM < int(array.min()) <= int(array.max()) < _ROOM
