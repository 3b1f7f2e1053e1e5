"""Expand the steps of a CKKS program into its circuit, and say what each takes of the levels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program import steps as program
from bfv_runtime.program.bootstrap import LOOKUP_LEVEL, TableCalls, raised_level
from bfv_runtime.program.circuit import Circuit, Conceal, Plaintexts, Products, Wire
from bfv_runtime.program.schedule import Schedule, Task
from bfv_runtime.program.steps import Step
from bfv_runtime.schemes.ckks import RESPONSE_LEVEL, SCALE, CkksParams, KeyName

MAX_CALLS = 2**12
"""The most table calls in a program. They would take hours, and their circuit a tenth of a gigabyte."""


def with_levels(steps: tuple[Step, ...]) -> tuple[tuple[Step, ...], int]:
    """The steps, each at the lowest level that serves its readers; and the level that this asks of the request."""
    needed, placed = [RESPONSE_LEVEL] * (len(steps) + 1), []
    for value, step in reversed(list(enumerate(steps, 1))):
        if isinstance(step, program.Lookup):
            step = replace(step, level=LOOKUP_LEVEL, out_level=needed[value])
        else:
            is_product = isinstance(step, program.Diagonals | program.Square | program.Conceal)
            step = replace(step, level=needed[value] + is_product)
        for source in step.sources:
            needed[source] = max(needed[source], step.level)
        placed.append(step)
    return tuple(reversed(placed)), needed[0]


def highest_level(steps: tuple[Step, ...]) -> int:
    """The highest level that a table call is raised to, or 0."""
    return max((raised_level(step) for step in steps if isinstance(step, program.Lookup)), default=0)


def circuit_of(
    steps: tuple[Step, ...], schedule: Schedule, params: CkksParams, held: Sequence[KeyName] = ()
) -> Circuit:
    """The circuit, on the keys `held` as far as they serve. With none it takes the smallest that it can."""
    circuit = Circuit(params, held)
    calls = TableCalls(circuit, max([highest_level(steps), *(key.level for key in held if key.kind == "from sparse")]))

    def expand(task: Task, operands: list[Wire]) -> list[Wire]:
        step, start, stop = steps[task.step], task.tile.start, task.tile.stop
        circuit.layer, level = step.layer, step.level
        match step:
            case program.Diagonals():
                return _diagonals(circuit, step, task.tile, operands)
            case program.RotateSum():
                sources = iter(operands)
                rows = ([(next(sources), rotation) for _, rotation in row] for row in step.rows[start:stop])
                return [circuit.rotate_sum(terms, level, terms[0][0].scale) for terms in rows]
            case program.AddPlain():
                biases = step.plaintexts[start:stop].astype(np.float64)
                return [circuit.add_plain(x, row, level) for x, row in zip(operands, biases, strict=True)]
            case program.Square():
                return [circuit.multiply(x, x, level) for x in operands]
            case program.Lookup():
                return [calls.look_up(x, step, index) for index, x in enumerate(operands, start)]
            case program.Conceal():
                wanted = SCALE * circuit.dropped(level)
                masked = (Conceal(level, [x], index, wanted / x.scale) for index, x in enumerate(operands, start))
                return [circuit.add(each, wanted, drops=1)[0] for each in masked]
            case program.Combine() | program.SquareSums():
                raise AssertionError("scalar sums are BFV's alone")
            case _:
                assert_never(step)

    circuit.request = [circuit.wire(params.top_level, SCALE) for _ in range(schedule.offsets[1])]
    circuit.response = schedule.walk(circuit.request, expand)
    return circuit


def _diagonals(circuit: Circuit, step: program.Diagonals, tile: range, operands: list[Wire]) -> list[Wire]:
    """Each diagonal takes the scale that brings its product back to SCALE, whatever its source had."""
    terms = [term for output in tile for term in step.rows[output]]
    place = {baby: index for index, baby in enumerate(sorted({baby for baby, _ in terms}))}
    wanted = SCALE * circuit.dropped(step.level)
    scales = np.array([wanted / operands[baby].scale for baby, _ in terms])
    slots = partial(_scaled, step, [diagonal for _, diagonal in terms], scales)
    products = Products(
        step.level,
        [operands[baby] for baby in place],
        [circuit.rotation_key(step.babies[baby][1], step.level) for baby in place],
        [[place[baby] for baby, _ in step.rows[output]] for output in tile],
        Plaintexts(len(terms), step.diagonals.shape[1], slots),
    )
    return circuit.add(products, wanted, drops=1, count=len(tile))


def _scaled(step: program.Diagonals, chosen: list[int], scales: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(step.diagonals[chosen] * scales[:, None], dtype=np.float64)
