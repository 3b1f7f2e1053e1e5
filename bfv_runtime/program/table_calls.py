"""A table call as a circuit: a bootstrap, the table's series in its phase, and the gate."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program import series
from bfv_runtime.program.bootstrap import Bootstraps
from bfv_runtime.program.circuit import Circuit, Combine, Wire
from bfv_runtime.program.powers import Spectra, series_levels
from bfv_runtime.program.powers import series as sum_of_powers
from bfv_runtime.program.steps import Lookup


def phase_level(step: Lookup) -> int:
    """The level of the phase from which a table call ends at the step's `out_level`."""
    return step.out_level + 2 * bool(step.guard) + series_levels(step.degree)


def look_up(circuit: Circuit, bootstraps: Bootstraps, x: Wire, step: Lookup, index: int) -> Wire:
    """The step's output `index`, from its source `x`."""
    places = shortest_period(step.places[index], 1 + bool(step.guard))
    if step.guard:  # a gate puts x / degree beside x / period
        (fine,) = circuit.add(Combine(step.level, [x], [step.period / step.degree]), x.scale)
        x = circuit.rotate_sum([(x, 0), (fine, -1)], step.level, x.scale)
    phase = bootstraps.phase(bootstraps.to_coefficients(x, step.period), phase_level(step))

    def table(rows: NDArray[np.int64], scale: float) -> Wire:
        terms = partial(_columns, step, rows)
        return circuit.twice_real(sum_of_powers(circuit, phase, (step.degree, rows.size), terms, scale))

    if not step.guard:
        return table(places, circuit.params.scale)
    twins = np.stack([places, places + len(step.tables)], axis=1).ravel()
    ramp = table(twins, (circuit.params.scale * circuit.dropped(step.out_level + 2, 2)) ** (1 / 3))
    first, height = (terms[places].repeat(2) for terms in series.gate_terms(step))
    fine = circuit.rotate_sum([(ramp, 1)], ramp.level, ramp.scale)
    inner = circuit.add_plain(circuit.multiply(ramp, fine, ramp.level, minus=fine), height, ramp.level - 1)
    return circuit.add_plain(circuit.multiply(ramp, inner, inner.level), first, step.out_level)


def shortest_period(places: NDArray[np.int64], spacing: int = 1) -> NDArray[np.int64]:
    """The shortest row of tables that, repeated, gives every `spacing`-th slot its own. Unused slots may have any.

    >>> shortest_period(np.array([3, 4, 3, -1, -1, -1, -1, 4])).tolist()
    [3, 4]
    """
    row = places[::spacing]
    while len(row) > 1:
        left, right = np.split(row, 2)
        if ((left != right) & (left >= 0) & (right >= 0)).any():
            break
        row = np.maximum(left, right)
    return np.maximum(row, 0)


def _columns(step: Lookup, rows: NDArray[np.int64]) -> Spectra:
    return series.spectra(step)[rows].T
