"""The program that the server runs once per plaintext modulus.

A value is a list of ciphertexts. Value 0 is the request, and step i makes value i + 1; the last is the response.
A step reads the ciphertexts of its `sources`, one value after the other, once they are switched down to its `level`.
Steps are coarse, so that a back end can share work inside each. Plaintexts are integers that repeat to fill the slots.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fiw.checks import Integers

Rotation = int
"""0 is none; r < n / 2 moves both rows of slots left by r; n / 2 swaps the rows."""

RELINEARISATION = 0
"""Stands for the relinearisation key, where keys are listed by their rotation."""

Hoisting = Literal["double", "single", "none"]
"""The rotations of one ciphertext share their first half (single), and the products of one sum their last (double)."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    layer: str  # the nodes of the network that this step belongs to
    sources: tuple[int, ...]
    level: int = 0  # set once the parameters are chosen
    cuts: tuple[int, ...] = field(default=(), repr=False)  # the outputs at which a new tile starts; see tasks.py

    @property
    def outputs(self) -> int:
        """How many ciphertexts the step makes."""
        raise NotImplementedError

    @property
    def keys(self) -> set[Rotation]:
        """The keys that the step needs."""
        return set()

    def reads(self, rows: range) -> NDArray[np.int64]:
        """The source ciphertext of each operand of these outputs."""
        return np.arange(rows.start, rows.stop)


class Round(NamedTuple):
    """Some products of a Diagonals step: the babies that they need, and by output (index into those, diagonal)."""

    babies: list[int]
    rows: dict[int, list[tuple[int, int]]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Diagonals(Step):
    """Each output is a sum of rotated sources, each times a plaintext. The rotations (baby steps) are shared."""

    babies: tuple[tuple[int, Rotation], ...] = field(repr=False)  # (source ciphertext, rotation)
    rows: tuple[tuple[tuple[int, int], ...], ...] = field(repr=False)  # per output: indices of (baby, diagonal)
    diagonals: Integers = field(repr=False)
    hoisting: Hoisting = "double"
    polynomials: bool = False  # whether a diagonal holds a plaintext's coefficients, and not its slots
    round_size: int | None = None  # the most products at a time; each round makes the rotations that it needs
    stored: bool = True  # whether the diagonals are encoded ahead of all requests, or else round by round

    @property
    def outputs(self) -> int:
        return len(self.rows)

    @property
    def keys(self) -> set[Rotation]:
        return {rotation for _, rotation in self.babies if rotation}

    def reads(self, rows: range) -> NDArray[np.int64]:
        return np.array([source for source, _ in self.babies], dtype=np.int64)

    @cached_property
    def rounds(self) -> dict[int, list[Round]]:
        """Those of each tile, by its first output."""
        tiles = pairwise((0, *self.cuts, self.outputs))
        return {start: list(self._rounds(range(start, stop))) for start, stop in tiles}

    def _rounds(self, outputs: range) -> Iterator[Round]:
        terms = [(output, baby, diagonal) for output in outputs for baby, diagonal in self.rows[output]]
        size = self.round_size or len(terms) or 1
        for start in range(0, len(terms), size):
            found = Round(sorted({baby for _, baby, _ in terms[start : start + size]}), {})
            place = {baby: index for index, baby in enumerate(found.babies)}
            for output, baby, diagonal in terms[start : start + size]:
                found.rows.setdefault(output, []).append((place[baby], diagonal))
            yield found


@dataclass(frozen=True, eq=False, kw_only=True)
class RotateSum(Step):
    """Each output is a sum of rotated sources: giant steps, a fold, or a pool."""

    rows: tuple[tuple[tuple[int, Rotation], ...], ...] = field(repr=False)  # per output: (source ciphertext, rotation)

    @property
    def outputs(self) -> int:
        return len(self.rows)

    @property
    def keys(self) -> set[Rotation]:
        return {rotation for row in self.rows for _, rotation in row if rotation}

    def reads(self, rows: range) -> NDArray[np.int64]:
        return np.array([source for row in rows for source, _ in self.rows[row]], dtype=np.int64)


@dataclass(frozen=True, eq=False, kw_only=True)
class Combine(Step):
    """Output i is biases[i] plus the sum of sources[columns[k]] * weights[k], for starts[i] <= k < starts[i + 1]."""

    starts: NDArray[np.int64] = field(repr=False)
    columns: NDArray[np.int64] = field(repr=False)
    weights: NDArray[np.int64] = field(repr=False)
    biases: Integers = field(repr=False)

    @classmethod
    def of(cls, entries: NDArray[np.int64], biases: Integers, layer: str, sources: tuple[int, ...]) -> "Combine":
        """From three rows of entries, in any order: outputs, columns and weights."""
        outputs, columns, weights = entries[:, np.argsort(entries[0], kind="stable")]
        starts = np.searchsorted(outputs, np.arange(len(biases) + 1))
        return cls(layer=layer, sources=sources, starts=starts, columns=columns, weights=weights, biases=biases)

    @property
    def outputs(self) -> int:
        return len(self.biases)

    @property
    def gain(self) -> float:
        """The largest sum of the magnitudes of one output's weights."""
        sums = np.concatenate([[0], np.cumsum(np.abs(self.weights.astype(np.float64)))])
        return float(np.diff(sums[self.starts]).max())

    def reads(self, rows: range) -> NDArray[np.int64]:
        return self.columns[self.starts[rows.start] : self.starts[rows.stop]]


@dataclass(frozen=True, eq=False, kw_only=True)
class SquareSums(Combine):
    """The same on the square of each source. Only the outputs are relinearised."""

    @property
    def keys(self) -> set[Rotation]:
        return {RELINEARISATION}


@dataclass(frozen=True, eq=False, kw_only=True)
class AddPlain(Step):
    """Adds one plaintext to each source. It holds slots or coefficients, as the plan's packing does."""

    plaintexts: Integers = field(repr=False)

    @property
    def outputs(self) -> int:
        return len(self.plaintexts)


@dataclass(frozen=True, eq=False, kw_only=True)
class Square(Step):
    """Squares and relinearises each source."""

    count: int

    @property
    def outputs(self) -> int:
        return self.count

    @property
    def keys(self) -> set[Rotation]:
        return {RELINEARISATION}


@dataclass(frozen=True, eq=False, kw_only=True)
class Conceal(Step):
    """Adds fresh uniform randomness to every slot that holds no logit. Every program ends with this step."""

    count: int

    @property
    def outputs(self) -> int:
        return self.count


def key_levels(steps: tuple[Step, ...]) -> dict[Rotation, int]:
    """Each key that the program uses, and the highest level at which it does."""
    levels: dict[Rotation, int] = {}
    for step in steps:
        for rotation in step.keys:
            levels[rotation] = max(step.level, levels.get(rotation, 0))
    return dict(sorted(levels.items()))
