"""A simulation on slots modulo t, with no encryption and no noise."""

from collections.abc import Sequence

import numpy as np

from bfv_runtime.backends.base import Backend, Evaluator, ScalarRows, Slots
from bfv_runtime.plan.messages import check_ranges
from bfv_runtime.schemes import CLEAR
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.bfv import bfv_geometry
from bfv_runtime.schemes.geometry import Rotation
from bfv_runtime.schemes.residues import multiply


class ClearBackend(Backend):
    name = "clear"
    scheme = CLEAR

    def evaluator(self, t: int) -> "ClearEvaluator":
        return ClearEvaluator(self.params.n, t)


class ClearEvaluator(Evaluator[Slots, Slots]):
    """An evaluator whose "ciphertexts" are slots in [0, t)."""

    def __init__(self, n: int, t: int) -> None:
        self.geometry, self.t = bfv_geometry(n), t

    def load(self, residues: Residues) -> Slots:
        check_ranges(residues, (self.t,), "the request")
        return residues.ravel().astype(np.int64)

    def store(self, x: Slots) -> Residues:
        return x.astype(np.uint64)[None, None]

    def encode(self, slots: Slots, level: int) -> Slots:
        return slots

    def switch(self, x: Slots, level: int) -> Slots:
        return x

    def rotations(self, babies: Sequence[tuple[Slots, Rotation]], level: int) -> list[Slots]:
        return [self._rotate(x, rotation) for x, rotation in babies]

    def diagonal_products(
        self, babies: Sequence[tuple[Slots, Rotation]], rows: Sequence[Sequence[tuple[int, Slots]]], level: int
    ) -> list[Slots]:
        rotated = self.rotations(babies, level)
        return [self._sum([multiply(rotated[baby], diagonal, self.t) for baby, diagonal in row]) for row in rows]

    def rotate_sum(self, terms: Sequence[tuple[Slots, Rotation]], level: int) -> Slots:
        return self._sum(self.rotations(terms, level))

    def combine(self, sources: Sequence[Slots], rows: ScalarRows, level: int) -> list[Slots]:
        return [
            (self._sum([sources[i] * w if abs(w) <= 1 else multiply(sources[i], w, self.t) for i, w in terms]) + bias)
            % self.t
            for terms, bias in rows.each()
        ]

    def square_sums(self, sources: Sequence[Slots], rows: ScalarRows, level: int) -> list[Slots]:
        return self.combine([multiply(x, x, self.t) for x in sources], rows, level)

    def add_plain(self, x: Slots, slots: Slots) -> Slots:
        return (x + slots) % self.t

    def square(self, x: Slots) -> Slots:
        return multiply(x, x, self.t)

    def _rotate(self, x: Slots, rotation: Rotation) -> Slots:
        return self.geometry.rotated(x, rotation)

    def _sum(self, terms: Sequence[Slots]) -> Slots:
        total = np.zeros(self.geometry.slots, dtype=np.int64)
        for term in terms:
            total = (total + term) % self.t
        return total
