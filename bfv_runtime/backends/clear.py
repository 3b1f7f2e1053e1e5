"""A simulation on slots modulo t, with no encryption and no noise. It counts the operations that it stands for."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from bfv_runtime.backends.base import Backend, Evaluator, ScalarRows, Slots
from bfv_runtime.messages import Residues
from bfv_runtime.program import Rotation
from bfv_runtime.residues import multiply


class ClearBackend(Backend):
    name = "clear"
    encrypted = False

    def evaluator(self, t: int) -> "ClearEvaluator":
        return ClearEvaluator(self.params.n, t)


class ClearEvaluator(Evaluator[Slots, Slots]):
    """Its "ciphertexts" are slots in [0, t)."""

    def __init__(self, n: int, t: int) -> None:
        self.n, self.t = n, t
        self.counts: Counter[str] = Counter()

    def load(self, residues: Residues) -> Slots:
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
        rotated = [self._rotate(x, rotation) for x, rotation in babies]
        self.counts["plaintext products"] += sum(map(len, rows))
        return [self._sum([multiply(rotated[baby], diagonal, self.t) for baby, diagonal in row]) for row in rows]

    def rotate_sum(self, terms: Sequence[tuple[Slots, Rotation]], level: int) -> Slots:
        return self._sum([self._rotate(x, rotation) for x, rotation in terms])

    def combine(self, sources: Sequence[Slots], rows: ScalarRows, level: int) -> list[Slots]:
        self.counts["scalar products"] += int(np.count_nonzero(np.abs(rows.weights) != 1))
        return [
            (self._sum([sources[i] * w if abs(w) <= 1 else multiply(sources[i], w, self.t) for i, w in terms]) + bias)
            % self.t
            for terms, bias in rows.each()
        ]

    def square_sums(self, sources: Sequence[Slots], rows: ScalarRows, level: int) -> list[Slots]:
        self.counts.update({"squares": len(sources), "relinearisations": len(rows.biases)})
        return self.combine([multiply(x, x, self.t) for x in sources], rows, level)

    def add_plain(self, x: Slots, slots: Slots) -> Slots:
        self.counts["plaintext additions"] += 1
        return (x + slots) % self.t

    def square(self, x: Slots) -> Slots:
        self.counts.update(["squares", "relinearisations"])
        return multiply(x, x, self.t)

    def _rotate(self, x: Slots, rotation: Rotation) -> Slots:
        self.counts["rotations"] += rotation != 0
        rows = x.reshape(2, -1)
        return (rows[::-1] if rotation == self.n // 2 else np.roll(rows, -rotation, axis=1)).ravel()

    def _sum(self, terms: Sequence[Slots]) -> Slots:
        self.counts["additions"] += max(len(terms) - 1, 0)
        total = np.zeros(self.n, dtype=np.int64)
        for term in terms:
            total = (total + term) % self.t
        return total
