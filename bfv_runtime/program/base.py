"""What all steps of a program have in common. steps.py has the kinds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.schemes.geometry import Rotation


@dataclass(frozen=True, eq=False, kw_only=True)
class BaseStep(ABC):
    """What every step has. Its outputs are made in tiles, which are runs of them; see schedule.py."""

    layer: str  # the nodes of the network that this step belongs to
    sources: tuple[int, ...]
    level: int = 0  # set once the parameters are chosen
    tile_starts: tuple[int, ...] = field(default=(), repr=False)  # the first output of each tile but the first

    @property
    def tiles(self) -> list[range]:
        """The outputs of each tile."""
        return [range(start, stop) for start, stop in pairwise((0, *self.tile_starts, self.outputs))]

    @property
    @abstractmethod
    def outputs(self) -> int:
        """How many ciphertexts the step makes."""

    @property
    @abstractmethod
    def keys(self) -> set[Rotation]:
        """The evaluation keys that the step needs."""

    @abstractmethod
    def reads(self, tile: range) -> NDArray[np.int64]:
        """The source ciphertext of each operand of a tile."""

    @abstractmethod
    def counts(self, tile: range) -> dict[str, int]:
        """The operations on ciphertexts that a tile takes."""

    @abstractmethod
    def is_sound(self, available: int) -> bool:
        """Whether every index points at something, if the sources hold `available` ciphertexts."""


@dataclass(frozen=True, eq=False, kw_only=True)
class OneForOne(BaseStep):
    """A step whose output i comes from source i alone."""

    def reads(self, tile: range) -> NDArray[np.int64]:
        return np.arange(tile.start, tile.stop)

    def is_sound(self, available: int) -> bool:
        return self.outputs <= available


@dataclass(frozen=True, eq=False, kw_only=True)
class CkksOnly(OneForOne):
    """A step that BFV does not have."""

    @property
    def keys(self) -> set[Rotation]:
        return set()  # they depend on the parameters, and are read off the circuit
