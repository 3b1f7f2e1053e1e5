"""Expand the steps of a CKKS program into its circuit, and say what each takes of the levels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import assert_never

import numpy as np

from bfv_runtime.program import approximate_steps as approximate
from bfv_runtime.program import coefficients, powers, table_calls
from bfv_runtime.program import steps as program
from bfv_runtime.program.bootstrap import Bootstraps, TableBootstraps
from bfv_runtime.program.circuit import Circuit, Conceal, Wire
from bfv_runtime.program.pairing import paired_outputs
from bfv_runtime.program.products import RotatedSums, diagonal_products
from bfv_runtime.program.schedule import Schedule, Task
from bfv_runtime.program.steps import Step
from bfv_runtime.schemes.ckks import RESPONSE_LEVEL, CkksParams, KeyName

MAX_CALLS = 2**12
"""The most bootstraps in a program. They would take hours, and their circuit a tenth of a gigabyte."""


def with_levels(steps: tuple[Step, ...]) -> tuple[tuple[Step, ...], int]:
    """The steps, each at the lowest level that serves its readers; and the level that this asks of the request."""
    needed, placed = [RESPONSE_LEVEL] * (len(steps) + 1), []
    for value, step in reversed(list(enumerate(steps, 1))):
        step = at_level(step, needed[value])
        for source in step.sources:
            needed[source] = max(needed[source], step.level)
        placed.append(step)
    return tuple(reversed(placed)), needed[0]


def at_level(step: Step, out_level: int) -> Step:
    """The step as it must be to give its outputs at this level."""
    match step:
        case program.Lookup():
            return replace(step, level=TableBootstraps.LEVEL, out_level=out_level)
        case approximate.Bootstrap():
            return replace(step, level=Bootstraps.LEVEL + bool(step.lanes), out_level=out_level)
        case approximate.Fourier():
            return replace(step, level=out_level + powers.series_levels(step.terms))
        case approximate.Chebyshev():
            return replace(step, level=out_level + powers.series_levels(len(step.terms)))
        case program.Diagonals() | program.Square() | approximate.Product() | program.Conceal():
            return replace(step, level=out_level + 1)
        case program.RotateSum() | program.AddPlain() | program.Combine() | program.SquareSums():
            return replace(step, level=out_level)
        case _:
            assert_never(step)


def raised_level(step: Step) -> int:
    """The level that a step's bootstraps are raised to, or 0 if it has none."""
    if isinstance(step, program.Lookup):
        return table_calls.phase_level(step) + TableBootstraps.PHASE_LEVELS
    return step.out_level + Bootstraps.PHASE_LEVELS if isinstance(step, approximate.Bootstrap) else 0


def highest_level(steps: tuple[Step, ...]) -> int:
    """The highest level that a bootstrap is raised to, or 0."""
    return max(map(raised_level, steps), default=0)


def circuit_of(
    steps: tuple[Step, ...], schedule: Schedule, params: CkksParams, held: Sequence[KeyName] = ()
) -> Circuit:
    """The circuit, on the keys `held` as far as they serve. With none it takes the smallest that it can."""
    circuit = Circuit(params, held)
    top_level = max([highest_level(steps), *(key.level for key in held if key.kind == "from sparse")])
    bootstraps, for_tables = Bootstraps(circuit, top_level), TableBootstraps(circuit, top_level)
    pairs, rotated_sum = paired_outputs(steps), RotatedSums(circuit)

    def expand(task: Task, operands: list[Wire]) -> list[Wire]:
        step, start, stop = steps[task.step], task.tile.start, task.tile.stop
        circuit.layer, level = step.layer, step.level
        match step:
            case program.Diagonals():
                return diagonal_products(circuit, step, task.tile, operands, pairs.get(task.step, {}))
            case program.RotateSum():
                sources = iter(operands)
                rows = ([(next(sources), rotation) for _, rotation in row] for row in step.rows[start:stop])
                return [rotated_sum(terms, level) for terms in rows]
            case program.AddPlain():
                biases = np.ldexp(step.plaintexts[start:stop].astype(np.float64), -step.shift)
                return [circuit.add_plain(x, row, level) for x, row in zip(operands, biases, strict=True)]
            case program.Square():
                return [circuit.multiply(x, x, level) for x in operands]
            case program.Lookup():
                return [table_calls.look_up(circuit, for_tables, x, step, at) for at, x in enumerate(operands, start)]
            case approximate.Bootstrap():
                return [_phase(circuit, bootstraps, step, x) for x in operands]
            case approximate.Fourier():
                return [_fourier(circuit, step, at, x._replace(level=level)) for at, x in enumerate(operands, start)]
            case approximate.Chebyshev():
                return [_chebyshev(circuit, step, x._replace(level=level)) for x in operands]
            case approximate.Product():
                return [circuit.multiply(a, b, level) for a, b in zip(operands[::2], operands[1::2], strict=True)]
            case program.Conceal():
                wanted = params.scale * circuit.dropped(level)
                masked = (Conceal(level, [x], index, wanted / x.scale) for index, x in enumerate(operands, start))
                return [circuit.add(each, wanted, drops=1)[0] for each in masked]
            case program.Combine() | program.SquareSums():
                raise AssertionError("scalar sums are BFV's alone")
            case _:
                assert_never(step)

    circuit.request = [circuit.wire(params.top_level, params.scale) for _ in range(schedule.offsets[1])]
    circuit.response = schedule.walk(circuit.request, expand)
    return circuit


def _phase(circuit: Circuit, bootstraps: Bootstraps, step: approximate.Bootstrap, x: Wire) -> Wire:
    x = bootstraps.to_coefficients(x, step.period, spared=bool(step.lanes))
    if not step.lanes:
        return bootstraps.phase(x, step.out_level)
    turns = np.ldexp(step.bias, -step.shift) / step.period
    return bootstraps.phase(coefficients.convolve(circuit, x, step), step.out_level, turns)


def _fourier(circuit: Circuit, step: approximate.Fourier, index: int, x: Wire) -> Wire:
    rows = table_calls.shortest_period(step.places[index])
    shape, scale = (step.terms, len(rows)), circuit.params.scale
    return circuit.twice_real(powers.series(circuit, x, shape, lambda: step.coefficients()[rows].T, scale))


def _chebyshev(circuit: Circuit, step: approximate.Chebyshev, x: Wire) -> Wire:
    terms = partial(powers.interpolated, np.polynomial.Chebyshev(np.ldexp(step.terms, -step.shift)), len(step.terms))
    return powers.series(circuit, x, (len(step.terms), 1), terms, circuit.params.scale, chebyshev=True)
