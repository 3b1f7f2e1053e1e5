"""The program that the server runs: under BFV once per plaintext modulus, and under CKKS once.

A value is a list of ciphertexts. Value 0 is the request, and step i makes value i + 1; the last is the response.
A step reads the ciphertexts of its `sources`, one value after the other, once they are switched down to its `level`.
Steps are coarse, so that a back end can share work inside each. Plaintexts are integers that repeat to fill the slots.

A step says here all that holds under every scheme: what it reads, its keys, its operations, and when it is sound.
Its cost, noise, memory and execution each have one `match` over `Step`, which the type check holds to be exhaustive.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, Self, final

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program.approximate_steps import Bootstrap, Chebyshev, Fourier, Product
from bfv_runtime.program.base import BaseStep, CkksOnly, OneForOne
from bfv_runtime.schemes.geometry import Rotation
from bfv_runtime.schemes.keyswitch import RELINEARISATION
from fewbits_base.arrays import Integers, within
from fiw.tables import MAX_DIGIT_BITS, MAX_GATED_BITS, MAX_PLAIN_BITS

DEGREES = tuple(2**bits for bits in range(5, MAX_PLAIN_BITS + 1))
MAX_PERIOD = 2**MAX_DIGIT_BITS

Hoisting = Literal["double", "single", "none"]
"""The rotations of one ciphertext share their first half (single), and the products of one sum their last (double)."""


class Round(NamedTuple):
    """Some products of a Diagonals step: the babies that they need, and by output (index into those, diagonal)."""

    babies: list[int]
    rows: dict[int, list[tuple[int, int]]]


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Diagonals(BaseStep):
    """Each output is a sum of rotated sources, each times a plaintext. The rotations (baby steps) are shared."""

    babies: tuple[tuple[int, Rotation], ...] = field(repr=False)  # (source ciphertext, rotation)
    rows: tuple[tuple[tuple[int, int], ...], ...] = field(repr=False)  # per output: indices of (baby, diagonal)
    diagonals: Integers = field(repr=False)
    polynomials: bool = False  # whether a diagonal holds a plaintext's coefficients, and not its slots
    shift: int = 0  # in an approximate program, the diagonals are fractions with so many bits behind the point

    # These change the time and the memory, and never the result.
    hoisting: Hoisting = "double"
    round_size: int | None = None  # the most products at a time; each round makes the rotations that it needs
    stored: bool = True  # whether the diagonals are encoded ahead of all requests, or else round by round

    @property
    def outputs(self) -> int:
        return len(self.rows)

    @property
    def keys(self) -> set[Rotation]:
        return {rotation for _, rotation in self.babies if rotation}

    def reads(self, tile: range) -> NDArray[np.int64]:
        return np.array([source for source, _ in self.babies], dtype=np.int64)

    def counts(self, tile: range) -> dict[str, int]:
        lengths = [len(self.rows[output]) for output in tile]
        rotations = [baby for each in self.rounds[tile.start] for baby in each.babies if self.babies[baby][1]]
        return {"rotations": len(rotations), "plaintext products": sum(lengths), "additions": _additions(lengths)}

    def is_sound(self, available: int) -> bool:
        terms = [term for row in self.rows for term in row]
        return (
            within((source for source, _ in self.babies), 0, available)
            and within((baby for baby, _ in terms), 0, len(self.babies))
            and within((diagonal for _, diagonal in terms), 0, len(self.diagonals))
            and (self.round_size is None or self.round_size > 0)
        )

    @cached_property
    def rounds(self) -> dict[int, list[Round]]:
        """The rounds of each tile, keyed by the tile's first output."""
        return {tile.start: list(self._rounds(tile)) for tile in self.tiles}

    def _rounds(self, outputs: range) -> Iterator[Round]:
        terms = [(output, baby, diagonal) for output in outputs for baby, diagonal in self.rows[output]]
        size = self.round_size or len(terms) or 1
        for start in range(0, len(terms), size):
            found = Round(sorted({baby for _, baby, _ in terms[start : start + size]}), {})
            place = {baby: index for index, baby in enumerate(found.babies)}
            for output, baby, diagonal in terms[start : start + size]:
                found.rows.setdefault(output, []).append((place[baby], diagonal))
            yield found


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class RotateSum(BaseStep):
    """Each output is a sum of rotated sources: giant steps, a fold, or a pool."""

    rows: tuple[tuple[tuple[int, Rotation], ...], ...] = field(repr=False)  # per output: (source ciphertext, rotation)

    @property
    def outputs(self) -> int:
        return len(self.rows)

    @property
    def keys(self) -> set[Rotation]:
        return {rotation for row in self.rows for _, rotation in row if rotation}

    def reads(self, tile: range) -> NDArray[np.int64]:
        return np.array([source for output in tile for source, _ in self.rows[output]], dtype=np.int64)

    def counts(self, tile: range) -> dict[str, int]:
        rows = self.rows[tile.start : tile.stop]
        rotations = [rotation for row in rows for _, rotation in row if rotation]
        return {"rotations": len(rotations), "additions": _additions(map(len, rows))}

    def is_sound(self, available: int) -> bool:
        return within((source for row in self.rows for source, _ in row), 0, available)


@dataclass(frozen=True, eq=False, kw_only=True)
class ScalarSums(BaseStep):
    """Output i is biases[i] plus the sum of operands[columns[k]] * weights[k], for starts[i] <= k < starts[i + 1]."""

    starts: NDArray[np.int64] = field(repr=False)
    columns: NDArray[np.int64] = field(repr=False)
    weights: NDArray[np.int64] = field(repr=False)
    biases: Integers = field(repr=False)

    @classmethod
    def of(cls, entries: NDArray[np.int64], biases: Integers, layer: str, sources: tuple[int, ...]) -> Self:
        """The step with three rows of entries, in any order: outputs, columns and weights."""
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

    def reads(self, tile: range) -> NDArray[np.int64]:
        return self.columns[self.starts[tile.start] : self.starts[tile.stop]]

    def counts(self, tile: range) -> dict[str, int]:
        starts = self.starts[tile.start : tile.stop + 1]
        products = int(np.count_nonzero(np.abs(self.weights[starts[0] : starts[-1]]) != 1))
        return {"scalar products": products, "additions": _additions(np.diff(starts).tolist())}

    def is_sound(self, available: int) -> bool:
        return (
            self.biases.ndim == 1
            and self.starts.shape == (len(self.biases) + 1,)
            and self.starts[0] == 0
            and bool((np.diff(self.starts) >= 0).all())
            and self.columns.shape == self.weights.shape == (self.starts[-1],)
            and within(self.columns, 0, available)
        )


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Combine(ScalarSums):
    """Scalar sums of the sources."""

    @property
    def keys(self) -> set[Rotation]:
        return set()


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class SquareSums(ScalarSums):
    """Scalar sums of the squares of the sources. Only the outputs are relinearised."""

    @property
    def keys(self) -> set[Rotation]:
        return {RELINEARISATION}

    def counts(self, tile: range) -> dict[str, int]:
        return super().counts(tile) | {"squares": len(np.unique(self.reads(tile))), "relinearisations": len(tile)}


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class AddPlain(OneForOne):
    """Adds one plaintext to each source. It holds slots or coefficients, as the plan's packing does."""

    plaintexts: Integers = field(repr=False)
    shift: int = 0  # as that of Diagonals

    @property
    def outputs(self) -> int:
        return len(self.plaintexts)

    @property
    def keys(self) -> set[Rotation]:
        return set()

    def counts(self, tile: range) -> dict[str, int]:
        return {"plaintext additions": len(tile)}


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Square(OneForOne):
    """Squares and relinearises each source."""

    count: int

    @property
    def outputs(self) -> int:
        return self.count

    @property
    def keys(self) -> set[Rotation]:
        return {RELINEARISATION}

    def counts(self, tile: range) -> dict[str, int]:
        return {"squares": len(tile), "relinearisations": len(tile)}


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Lookup(CkksOnly):
    """One table call for each source, under CKKS alone. A slot's integer x gives the entry of that slot's table at

        x * degree / period, modulo the degree     in a plain table, whose `guard` is 0;
        x, or the table's nearer end               in a gated one, which uses only even slots and needs zeros between.

    A gated table changes nowhere within `guard` of its ends, and its inputs leave twice that free in the period.
    """

    tables: Integers = field(repr=False)  # [table, degree]
    ends: NDArray[np.int64] = field(repr=False)  # [table, 2]: its least and its greatest input
    places: NDArray[np.int64] = field(repr=False)  # [source, slot] -> a table, or -1; it repeats to fill the slots
    period: int
    guard: int = 0
    out_level: int = 0

    @property
    def degree(self) -> int:
        return int(self.tables.shape[1])

    @property
    def outputs(self) -> int:
        return len(self.places)

    def counts(self, tile: range) -> dict[str, int]:
        return {"table calls": len(tile)}

    def is_sound(self, available: int) -> bool:
        if not (self.tables.ndim == self.places.ndim == 2 and self.ends.shape == (len(self.tables), 2)):
            return False
        fits = self.degree in DEGREES and self.period.bit_count() == 1 and self.degree <= self.period <= MAX_PERIOD
        room = self.period - 2 * self.guard
        gate_fits = 2 * self.guard < self.degree < self.period <= 2**MAX_GATED_BITS and self.places.shape[1] > 1
        return (
            super().is_sound(available)
            and fits
            and (self.guard == 0 or (self.guard > 0 and gate_fits and bool((self.places[:, 1::2] < 0).all())))
            and len(self.tables) > 0
            and within(self.places, -1, len(self.tables))
            and within(self.ends, self.degree - self.period, self.period)
            and within(np.diff(self.ends), 0, room)
        )


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Conceal(OneForOne):
    """Leaves only fresh randomness in every slot that holds no logit. Every program ends with this step."""

    count: int

    @property
    def outputs(self) -> int:
        return self.count

    @property
    def keys(self) -> set[Rotation]:
        return set()

    def counts(self, tile: range) -> dict[str, int]:
        return {"plaintext additions": len(tile)}


Step = (
    Diagonals
    | RotateSum
    | Combine
    | SquareSums
    | AddPlain
    | Square
    | Lookup
    | Conceal
    | Bootstrap
    | Fourier
    | Chebyshev
    | Product
)
"""Every kind of step. None is a subclass of another, so a `match` never takes one for another."""


def key_levels(steps: tuple[Step, ...]) -> dict[Rotation, int]:
    """Each key that the program uses, and the highest level at which it does."""
    levels: dict[Rotation, int] = {}
    for step in steps:
        for rotation in step.keys:
            levels[rotation] = max(step.level, levels.get(rotation, 0))
    return dict(sorted(levels.items()))


def has_keys(steps: tuple[Step, ...], levels: dict[Rotation, int]) -> bool:
    """Whether keys up to these levels serve the program."""
    return all(levels.get(rotation, 0) >= level for rotation, level in key_levels(steps).items())


def _additions(lengths: Iterable[int]) -> int:
    """How many additions make sums with these numbers of terms."""
    return sum(max(length - 1, 0) for length in lengths)
