"""What a back end provides. Its ciphertexts and encoded diagonals are its own; it never changes one in place."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.messages import Residues
from bfv_runtime.params import BfvParams
from bfv_runtime.program import Rotation

Ciphertext = TypeVar("Ciphertext")
Diagonal = TypeVar("Diagonal")

Slots = NDArray[np.int64]
"""n integers, centred modulo t."""


class Evaluator(ABC, Generic[Ciphertext, Diagonal]):
    """Arithmetic on slots modulo one t. The operands of a call are at `level`. An empty sum is an encrypted zero."""

    @abstractmethod
    def load(self, residues: Residues) -> Ciphertext: ...

    @abstractmethod
    def store(self, x: Ciphertext) -> Residues: ...

    @abstractmethod
    def encode(self, slots: Slots, level: int) -> Diagonal:
        """Called once per diagonal, ahead of all requests, and never on all zeros."""

    @abstractmethod
    def switch(self, x: Ciphertext, level: int) -> Ciphertext:
        """Down to a lower level."""

    @abstractmethod
    def diagonal_products(
        self, babies: Sequence[tuple[Ciphertext, Rotation]], rows: Sequence[Sequence[tuple[int, Diagonal]]], level: int
    ) -> list[Ciphertext]:
        """For each row, the sum of its products of a rotated ciphertext (by index) and a diagonal."""

    @abstractmethod
    def rotate_sum(self, terms: Sequence[tuple[Ciphertext, Rotation]], level: int) -> Ciphertext: ...

    @abstractmethod
    def combine(self, sources: Sequence[Ciphertext], weights: NDArray[np.int64], level: int) -> Ciphertext:
        """The sum of each source times its weight, which is centred modulo t."""

    @abstractmethod
    def add_plain(self, x: Ciphertext, slots: Slots) -> Ciphertext: ...

    @abstractmethod
    def square(self, x: Ciphertext) -> Ciphertext: ...


class Backend(ABC):
    """One key set, and an evaluator under it for each plaintext modulus."""

    name: ClassVar[str]
    encrypted: ClassVar[bool] = True
    holds_gil: ClassVar[bool] = False
    """If so, workers are processes and not threads."""

    @abstractmethod
    def __init__(self, params: BfvParams, keys: Mapping[Rotation, Residues]) -> None: ...

    @abstractmethod
    def evaluator(self, t: int) -> Evaluator[Any, Any]: ...
