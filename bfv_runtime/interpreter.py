"""Run a plan's program on one back end, under one plaintext modulus."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bfv_runtime import program
from bfv_runtime.backends.base import Evaluator, Slots
from bfv_runtime.messages import Instance, tiles
from bfv_runtime.plan import Plan
from fiw.checks import Integers

Operation = Callable[[list[Any], int], list[Any]]
"""A step's sources and the number of inputs in the batch -> its outputs."""


class Interpreter:
    """Encodes the weights once. After that it changes no state, so any number of threads may run it at once."""

    def __init__(self, plan: Plan, evaluator: Evaluator[Any, Any], t: int) -> None:
        self.plan, self.evaluator, self.t = plan, evaluator, t
        self._operations = [self._prepare(step) for step in plan.steps]
        self._last_readers = program.last_readers(plan.steps)

    def run(self, request: Instance) -> Instance:
        """The response to one instance of a request. Empties `request`, so that its memory is free meanwhile."""
        evaluator, loaded = self.evaluator, []
        while request.tiles:
            loaded += [evaluator.load(residues) for residues in request.tiles.pop(0)]
        values = {0: (loaded, self.plan.params.top_level)}
        for index, (step, operation) in enumerate(zip(self.plan.steps, self._operations, strict=True)):
            sources = []
            for number in step.sources:
                ciphertexts, level = values[number]
                if level > step.level:  # levels only fall, so no later step needs the higher one
                    for i, x in enumerate(ciphertexts):
                        ciphertexts[i] = evaluator.switch(x, step.level)
                    values[number] = ciphertexts, step.level
                sources += ciphertexts
                if self._last_readers[number] == index:
                    values.pop(number)[0].clear()
            values[index + 1] = operation(sources, request.count), step.level
        logits = values[len(self.plan.steps)][0]
        stored = [np.stack([evaluator.store(logits[i]) for i in members]) for members in tiles(len(logits))]
        return Instance(request.batch, request.modulus, request.count, stored)

    def _prepare(self, step: program.Step) -> Operation:
        evaluator, level = self.evaluator, step.level
        match step:
            case program.Diagonals():
                reduced = map(self._centred, step.diagonals)  # weights that are multiples of t vanish here
                encoded = [evaluator.encode(self._filled(d), level) if d.any() else None for d in reduced]
                rows = [[(baby, encoded[d]) for baby, d in row if encoded[d] is not None] for row in step.rows]
                return lambda x, _: evaluator.diagonal_products([(x[i], r) for i, r in step.babies], rows, level)
            case program.RotateSum():
                return lambda x, _: [evaluator.rotate_sum([(x[i], r) for i, r in row], level) for row in step.rows]
            case program.Combine():
                cuts = step.starts[1:-1]
                sums = list(zip(np.split(step.columns, cuts), np.split(self._centred(step.weights), cuts), strict=True))
                return lambda x, _: [evaluator.combine([x[i] for i in row], weights, level) for row, weights in sums]
            case program.AddPlain():
                plaintexts = self._centred(step.plaintexts)
                return lambda x, _: [evaluator.add_plain(x.pop(0), self._filled(slots)) for slots in plaintexts]
            case program.Square():
                return lambda x, _: [evaluator.square(x.pop(0)) for _ in range(step.count)]
        return self._conceal

    def _conceal(self, ciphertexts: list[Any], count: int) -> list[Any]:
        masks = _uniform(len(ciphertexts) * self.plan.params.n, self.t) - self.t // 2
        masks[self.plan.client_spec.packing.logit_slots(count)] = 0
        return list(map(self.evaluator.add_plain, ciphertexts, masks.reshape(len(ciphertexts), -1)))

    def _centred(self, values: Integers) -> NDArray[np.int64]:
        half = self.t // 2
        wide = values if values.dtype == object else values.astype(np.int64)
        return np.asarray((wide + half) % self.t - half, dtype=np.int64)

    def _filled(self, period: NDArray[np.int64]) -> Slots:
        return np.tile(period, self.plan.params.n // len(period))


def _uniform(count: int, t: int) -> NDArray[np.int64]:
    """Exactly uniform residues modulo t, from the operating system's generator."""
    residues = np.zeros(0, dtype=np.uint64)
    while len(residues) < count:
        words = np.frombuffer(os.urandom(8 * (count - len(residues))), dtype=np.uint64)
        residues = np.concatenate([residues, words[words < 2**64 - 2**64 % t] % np.uint64(t)])
    return residues.astype(np.int64)
