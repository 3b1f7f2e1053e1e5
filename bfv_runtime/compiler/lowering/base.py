"""What all ways to run a linear layer on one input share: their context, their interface and their edges."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from bfv_runtime.compiler.frontend.stages import Affine, Indices, Matrix
from bfv_runtime.compiler.layouts import Layout
from bfv_runtime.compiler.lowering.draft import Writer
from bfv_runtime.program import Hoisting
from bfv_runtime.schemes.geometry import SlotGeometry

_PAIRING = 0.5  # the folds that two at once save
_MAX_SOURCES = 2**22  # ciphertexts that one layer reads


class Products(NamedTuple):
    """The counts of a Diagonals step."""

    sources: int
    decomposed: int  # the sources that are rotated at all
    rotations: int
    products: int
    outputs: int


class RotationCosts(Protocol):
    """What a scheme's linear operations cost at one level. bfv/costs.py explains each."""

    @property
    def level(self) -> int: ...
    def diagonals(self, counts: Products, hoisting: Hoisting) -> float: ...
    def rotate_sum(self, rotations: int, outputs: int) -> float: ...


class Costs(RotationCosts, Protocol):
    """The same, with all else that the methods for BFV compare."""

    def at(self, level: int) -> "Costs": ...
    def scalars(self, weights: Indices, moved: int) -> float: ...
    def squares(self, count: int, outputs: int) -> float: ...
    def square_sums(self, count: int, weights: Indices, outputs: int) -> float: ...
    def transfer(self, ciphertexts: int) -> float: ...


class KeyPolicy(NamedTuple):
    """How far a program goes to save evaluation keys, which take memory and set-up but no time per request."""

    price: float  # of a key, for each level
    bitwise: bool  # whether giant steps are split into powers of two
    pairs: bool = False  # whether the automatic plan does two folds at once, which takes a third key


USUAL_KEYS = KeyPolicy(price=1.5, bitwise=False, pairs=True)  # its price only tips near ties towards fewer
UNPAIRED_KEYS = USUAL_KEYS._replace(pairs=False)
FEW_KEYS = KeyPolicy(price=1000.0, bitwise=True)


@dataclass(frozen=True)
class RotationContext:
    """What a search for layouts holds fixed. The parameters come later, so `costs` is for a typical level."""

    geometry: SlotGeometry
    costs: RotationCosts
    hoisting: Hoisting = "double"
    keys: KeyPolicy = USUAL_KEYS

    @property
    def slots(self) -> int:
        """How many slots a ciphertext has."""
        return self.geometry.slots

    n = slots  # its released name

    def key_cost(self, count: int) -> float:
        return count * self.costs.level * self.keys.price

    def fold_cost(self, rounds: int, ciphertexts: int) -> float:
        """That of folding each ciphertext so many times, without the keys."""
        return (rounds - self.keys.pairs * _PAIRING * (rounds // 2)) * self.costs.rotate_sum(ciphertexts, ciphertexts)


@dataclass(frozen=True)
class Context(RotationContext):
    """The context of a method for BFV."""

    costs: Costs
    copies: int | None = None


class Source(Protocol):
    """Ciphertexts that a layer reads: a tensor in some layout, or an input that the client packed for that layer."""

    @property
    def ciphertexts(self) -> int: ...

    @property
    def period(self) -> int: ...

    def locate(self, matrix: Matrix, outputs: Indices) -> Indices:
        """For each weight, an address that holds its operand. `outputs` gives the address of its output."""


@dataclass(frozen=True, eq=False)
class Lowering(ABC):
    """A way to run one linear layer. It is chosen on a sample of the weights, and is right for all of them."""

    layout: Layout  # of the output
    cost: float
    depth: int  # how many plaintext products it takes, one after the other; each spends noise budget

    @abstractmethod
    def write(self, writer: Writer, stage: Affine, sources: Sequence[Source], values: tuple[int, ...]) -> int:
        """Add the steps, which read `values`, and give the value of the result. The bias is left out."""

    def products(self, stage: Affine, sources: Sequence[Source]) -> int:
        """How many products of a ciphertext these weights would take."""
        return 0


@dataclass(frozen=True, eq=False)
class Edges:
    """For each weight, the address of its operand and of its output, and the period of its operand's layout."""

    geometry: SlotGeometry
    source: Indices
    output: Indices
    period: Indices

    @classmethod
    def of(cls, stage: Affine, sources: Sequence[Source], target: Layout, geometry: SlotGeometry) -> "Edges":
        ends = np.cumsum([0, *(len(matrix.rows) for matrix in stage.matrices)])
        rows, first = np.empty((3, ends[-1]), dtype=np.int64), 0
        for matrix, source, (start, stop) in zip(stage.matrices, sources, pairwise(ends), strict=True):
            operands, outputs, periods = rows[:, start:stop]
            outputs[:], periods[:] = target.address[matrix.rows], source.period
            np.add(source.locate(matrix, outputs), first * geometry.slots, out=operands)
            first += source.ciphertexts
        return cls(geometry, *rows)

    def distances(self, landing: Indices) -> Indices:
        """The amounts that bring the nearest copy of each operand to its `landing`: the distance modulo the period."""
        return self.geometry.distance(landing, self.source) & (self.period - 1)

    def diagonal_ids(self, distances: Indices) -> Indices:
        """A number for each weight's output ciphertext, source ciphertext and distance, which sorts by those."""
        slots = self.geometry.slots
        return (self.output // slots * _MAX_SOURCES + self.source // slots) * slots + distances

    def decode(self, ids: Indices) -> tuple[Indices, Indices, Indices]:
        """The output ciphertext, source ciphertext and distance of each diagonal."""
        ciphertexts, distances = np.divmod(ids, self.geometry.slots)
        return *np.divmod(ciphertexts, _MAX_SOURCES), distances
