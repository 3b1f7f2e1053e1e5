"""What a back end provides. Its ciphertexts and encoded diagonals are its own; it never changes one in place."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.schemes import BFV, Scheme
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.geometry import Rotation

Ciphertext = TypeVar("Ciphertext")
Diagonal = TypeVar("Diagonal")

Slots = NDArray[np.int64]
"""n integers, centred modulo t."""


class ScalarRows(NamedTuple):
    """The rows of a step of scalar sums, with the weights and the biases centred modulo t."""

    starts: NDArray[np.int64]
    columns: NDArray[np.int64]
    weights: NDArray[np.int64]
    biases: NDArray[np.int64]

    def each(self) -> Iterator[tuple[list[tuple[int, int]], int]]:
        """Each row's (column, weight) pairs, and its bias."""
        terms = list(zip(self.columns.tolist(), self.weights.tolist(), strict=True))
        for row, bias in enumerate(self.biases.tolist()):
            yield terms[self.starts[row] : self.starts[row + 1]], bias


class Evaluator(ABC, Generic[Ciphertext, Diagonal]):
    """Arithmetic on slots modulo one t. The operands of a call are at `level`. An empty sum is an encrypted zero."""

    @abstractmethod
    def load(self, residues: Residues) -> Ciphertext:
        """A ciphertext of a request. Raises MessageError if a residue is not below its modulus."""

    @abstractmethod
    def store(self, x: Ciphertext) -> Residues: ...

    @abstractmethod
    def encode(self, slots: Slots, level: int) -> Diagonal:
        """A diagonal, ready for products at `level`."""

    @abstractmethod
    def switch(self, x: Ciphertext, level: int) -> Ciphertext:
        """`x` with its primes dropped down to `level`, or `x` itself if it is there already."""

    @abstractmethod
    def rotations(self, babies: Sequence[tuple[Ciphertext, Rotation]], level: int) -> list[Ciphertext]:
        """Each ciphertext under its rotation, which is not 0."""

    @abstractmethod
    def diagonal_products(
        self, babies: Sequence[tuple[Ciphertext, Rotation]], rows: Sequence[Sequence[tuple[int, Diagonal]]], level: int
    ) -> list[Ciphertext]:
        """For each row, the sum of its products of a rotated ciphertext (by index) and a diagonal."""

    @abstractmethod
    def rotate_sum(self, terms: Sequence[tuple[Ciphertext, Rotation]], level: int) -> Ciphertext: ...

    @abstractmethod
    def combine(self, sources: Sequence[Ciphertext], rows: ScalarRows, level: int) -> list[Ciphertext]: ...

    @abstractmethod
    def square_sums(self, sources: Sequence[Ciphertext], rows: ScalarRows, level: int) -> list[Ciphertext]:
        """`combine` on the square of each source, with one relinearisation for each row."""

    @abstractmethod
    def add_plain(self, x: Ciphertext, slots: Slots) -> Ciphertext: ...

    @abstractmethod
    def square(self, x: Ciphertext) -> Ciphertext: ...

    def encode_for_one_use(self, slots: Slots, level: int) -> Diagonal:
        """`encode`, for a diagonal that is not stored."""
        return self.encode(slots, level)

    def squares(self, sources: Sequence[Ciphertext], level: int) -> list[Ciphertext]:
        return list(map(self.square, sources))


class Backend(ABC):
    """One key set, and an evaluator under it for each plaintext modulus."""

    name: ClassVar[str]
    scheme: ClassVar[Scheme] = BFV
    holds_gil: ClassVar[bool] = False
    """Whether the back end holds Python's global lock. Its workers are then processes, and not threads."""

    def __init__(self, params: BfvParams, keys: Mapping[Rotation, Residues], threads: int = 1) -> None:
        """A back end that can split one operation keeps up to `threads` cores busy."""
        self.params, self.keys = params, keys

    def with_keys(self, keys: Mapping[Rotation, Residues]) -> Self:
        """This back end under another key set. Its evaluators take the diagonals that this one's have encoded."""
        return type(self)(self.params, dict(keys))  # seeded keys are made whole once

    def occupied(self) -> AbstractContextManager[None]:
        """Held by each thread while it runs an instance, so that operations are split over the other cores only."""
        return nullcontext()

    @abstractmethod
    def evaluator(self, t: int) -> Evaluator[Any, Any]: ...
