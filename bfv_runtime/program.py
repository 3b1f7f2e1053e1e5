"""The program that the server runs once per plaintext modulus.

A value is a list of ciphertexts. Value 0 is the request, and step i makes value i + 1; the last is the response.
A step reads the ciphertexts of its `sources`, one value after the other, once they are switched down to its `level`.
Steps are coarse, so that a back end can share work inside each. Plaintexts are integers that repeat to fill the slots.
"""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from fiw.checks import Integers

Rotation = int
"""0 is none; r < n / 2 moves both rows of slots left by r; n / 2 swaps the rows."""

RELINEARISATION = 0
"""Stands for the relinearisation key, where keys are listed by their rotation."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    layer: str  # the node of the network that this step belongs to
    sources: tuple[int, ...]
    level: int = 0  # set once the parameters are chosen

    @property
    def outputs(self) -> int:
        """How many ciphertexts the step makes."""
        raise NotImplementedError

    @property
    def keys(self) -> set[Rotation]:
        """The keys that the step needs."""
        return set()


@dataclass(frozen=True, eq=False, kw_only=True)
class Diagonals(Step):
    """Each output is a sum of rotated sources, each times a plaintext. The rotations (baby steps) are shared."""

    babies: tuple[tuple[int, Rotation], ...]  # (source ciphertext, rotation), sorted
    rows: tuple[tuple[tuple[int, int], ...], ...]  # per output: (index of a baby, index of a diagonal)
    diagonals: Integers = field(repr=False)

    @property
    def outputs(self) -> int:
        return len(self.rows)

    @property
    def keys(self) -> set[Rotation]:
        return {rotation for _, rotation in self.babies if rotation}


@dataclass(frozen=True, eq=False, kw_only=True)
class RotateSum(Step):
    """Each output is a sum of rotated sources: giant steps, or a fold."""

    rows: tuple[tuple[tuple[int, Rotation], ...], ...]  # per output: (source ciphertext, rotation)

    @property
    def outputs(self) -> int:
        return len(self.rows)

    @property
    def keys(self) -> set[Rotation]:
        return {rotation for row in self.rows for _, rotation in row if rotation}


@dataclass(frozen=True, eq=False, kw_only=True)
class Combine(Step):
    """Output i is the sum of sources[columns[k]] * weights[k], for k from starts[i] up to starts[i + 1]."""

    starts: NDArray[np.int64] = field(repr=False)
    columns: NDArray[np.int64] = field(repr=False)
    weights: NDArray[np.int64] = field(repr=False)

    @property
    def outputs(self) -> int:
        return len(self.starts) - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class AddPlain(Step):
    """Adds one plaintext to each source."""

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


def last_readers(steps: tuple[Step, ...]) -> dict[int, int]:
    """For each value that is read, the index of the last step that reads it."""
    return {source: index for index, step in enumerate(steps) for source in step.sources}
