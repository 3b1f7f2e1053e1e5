"""Run a plan's program on one back end, under one plaintext modulus."""

import os
from copy import copy
from typing import Any, Self, assert_never

import numpy as np
from numpy.typing import NDArray

from bfv_runtime import program
from bfv_runtime.backends.base import Evaluator, ScalarRows, Slots
from bfv_runtime.plan import Plan
from bfv_runtime.plan.messages import Instance, part_members
from bfv_runtime.program.schedule import Task, held_levels
from bfv_runtime.schemes.residues import centred, to_slots
from fewbits_base.arrays import Integers


class Interpreter:
    """Encodes the weights once. After that it changes no state, so any number of threads may run it at once."""

    def __init__(self, plan: Plan, evaluator: Evaluator[Any, Any], t: int) -> None:
        self.plan, self.evaluator, self.t = plan, evaluator, t
        self._levels = held_levels(plan.steps)
        self._encoded = {
            step: [self._encode(step, index) for index in range(len(step.diagonals))]
            for step in plan.steps
            if isinstance(step, program.Diagonals) and step.stored
        }
        self._biases = {step: centred(step.plaintexts, t) for step in plan.steps if isinstance(step, program.AddPlain)}

    def on(self, evaluator: Evaluator[Any, Any]) -> Self:
        """The same encoded weights, under the keys of `evaluator`."""
        other = copy(self)
        other.evaluator = evaluator
        return other

    def run(self, request: Instance) -> Instance:
        """The response to one instance of a request. Empties `request`, and lets go of each part once it is read."""
        evaluator, schedule = self.evaluator, self.plan.schedule
        unread = dict(enumerate(residues for part in request.residues for residues in part))
        request.residues.clear()
        held: list[Any] = [None] * schedule.offsets[-1]
        for task in schedule.tasks:
            step = self.plan.steps[task.step]
            for number in unread.keys() & task.reads:
                held[number] = evaluator.switch(evaluator.load(unread.pop(number)), self._levels[0])
            made = self._run(step, task, [evaluator.switch(held[i], step.level) for i in task.reads], request.count)
            for number in task.writes:
                held[number] = evaluator.switch(made.pop(0), self._levels[task.step + 1])
            for number in task.frees:
                held[number] = None
                unread.pop(number, None)
        logits = held[schedule.offsets[-2] :]
        stored = [np.stack([evaluator.store(logits[i]) for i in members]) for members in part_members(len(logits))]
        return Instance(request.batch, request.modulus, request.count, stored)

    def _run(self, step: program.Step, task: Task, sources: list[Any], count: int) -> list[Any]:
        evaluator, start, stop = self.evaluator, task.tile.start, task.tile.stop
        operands = (sources[use] for use in task.uses)
        match step:
            case program.Diagonals():
                return self._diagonals(step, task.tile, list(operands))
            case program.RotateSum():
                sums = ([(next(operands), rotation) for _, rotation in row] for row in step.rows[start:stop])
                return [evaluator.rotate_sum(terms, step.level) for terms in sums]
            case program.Combine():
                return evaluator.combine(sources, self._scalar_rows(step, task), step.level)
            case program.SquareSums():
                return evaluator.square_sums(sources, self._scalar_rows(step, task), step.level)
            case program.AddPlain():
                return self._add(list(operands), self._biases[step][start:stop])
            case program.Square():
                return evaluator.squares(list(operands), step.level)
            case program.Conceal():
                masks = _uniform(len(task.tile) * self.plan.params.n, self.t)
                masks[self.plan.client_spec.packing.logit_slots(count)] = 0
                return self._add(list(operands), masks.reshape(len(task.tile), -1))
            case program.CkksOnly():
                raise AssertionError("that step is CKKS's alone")
            case _:
                assert_never(step)

    def _scalar_rows(self, step: program.Combine | program.SquareSums, task: Task) -> ScalarRows:
        starts = step.starts[task.tile.start : task.tile.stop + 1]
        weights, biases = step.weights[starts[0] : starts[-1]], step.biases[task.tile.start : task.tile.stop]
        return ScalarRows(starts - starts[0], task.uses, centred(weights, self.t), centred(biases, self.t))

    def _diagonals(self, step: program.Diagonals, outputs: range, operands: list[Any]) -> list[Any]:
        evaluator, level = self.evaluator, step.level
        diagonal = self._encoded[step].__getitem__ if step.stored else lambda index: self._encode(step, index)
        sums: dict[int, Any] = {}
        for used, rows in step.rounds[outputs.start]:
            babies = self._hoisted([(operands[baby], step.babies[baby][1]) for baby in used], step)
            terms = ([(baby, diagonal(index)) for baby, index in row] for row in rows.values())
            for output, x in zip(rows, evaluator.diagonal_products(babies, list(terms), level), strict=True):
                sums[output] = evaluator.rotate_sum([(sums[output], 0), (x, 0)], level) if output in sums else x
        return [sums[output] if output in sums else evaluator.rotate_sum([], level) for output in outputs]

    def _hoisted(self, babies: list[tuple[Any, int]], step: program.Diagonals) -> list[tuple[Any, int]]:
        """The babies, ready for their products. Only double hoisting leaves the rotations still to be done."""
        turning = [baby for baby in babies if baby[1]]
        match step.hoisting:
            case "double":
                return babies
            case "single":
                batches = [turning]
            case "none":
                batches = [[baby] for baby in turning]
            case _:
                assert_never(step.hoisting)
        rotated = (x for batch in batches for x in self.evaluator.rotations(batch, step.level))
        return [(next(rotated) if rotation else x, 0) for x, rotation in babies]

    def _encode(self, step: program.Diagonals, index: int) -> Any:
        encode = self.evaluator.encode if step.stored else self.evaluator.encode_for_one_use
        return encode(self._slots(step.diagonals[index], step.polynomials), step.level)

    def _add(self, operands: list[Any], plaintexts: Integers) -> list[Any]:
        slots = (self._slots(each, self.plan.client_spec.packing.coefficients) for each in plaintexts)
        return list(map(self.evaluator.add_plain, operands, slots))

    def _slots(self, plaintext: Integers, is_polynomial: bool) -> Slots:
        values = centred(plaintext, self.t)
        return to_slots(values, self.t) if is_polynomial else np.tile(values, self.plan.params.n // len(values))


def _uniform(count: int, t: int) -> NDArray[np.int64]:
    """Exactly uniform residues modulo t, from the operating system's generator."""
    residues = np.zeros(0, dtype=np.uint64)
    while len(residues) < count:
        words = np.frombuffer(os.urandom(8 * (count - len(residues))), dtype=np.uint64)
        residues = np.concatenate([residues, words[words < 2**64 - 2**64 % t] % np.uint64(t)])
    return residues.astype(np.int64)
