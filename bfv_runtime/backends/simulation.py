"""Run a CKKS program on plain real slots. Tables are the very series that the core evaluates, so errors grow and
shrink here as they do there.
"""

from functools import cache
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from bfv_runtime import program
from bfv_runtime.plan.ckks import CkksPlan
from bfv_runtime.plan.messages import Watch
from bfv_runtime.program import reals, series
from bfv_runtime.program.coefficients import convolved
from bfv_runtime.program.powers import Spectra
from bfv_runtime.program.reals import Reals
from bfv_runtime.program.schedule import Task
from bfv_runtime.program.table_calls import shortest_period


class Simulation:
    """With `noise`, each step adds errors of that many times the model's deviation, drawn with heavy tails."""

    def __init__(self, plan: CkksPlan, noise: float = 0) -> None:
        self._plan, self._noise = plan, noise
        self._spectra, self._stray_bound = cache(series.spectra), cache(series.stray_bound)

    def run(self, request: list[Reals], count: int, watch: Watch) -> list[Reals]:
        """The response to `count` inputs. Slots past theirs are left out of the tables, to save time."""
        plan, rng = self._plan, np.random.default_rng()

        def apply(task: Task, operands: list[Reals]) -> list[Reals]:
            watch(plan.steps[task.step].layer)
            made = self._step(plan.steps[task.step], task.tile, operands, count)
            for x, deviations in zip(made, plan.deviations.fresh[task], strict=True) if self._noise else ():
                x += rng.laplace(scale=self._noise / np.sqrt(2), size=x.shape) * np.resize(deviations, x.shape)
            return made

        with np.errstate(over="ignore", invalid="ignore"):  # as an input that has left a range may
            return plan.schedule.walk(request, apply)

    def _step(self, step: program.Step, tile: range, operands: list[Reals], count: int) -> list[Reals]:
        packing, slots = self._plan.client_spec.packing, self._plan.params.geometry.slots
        match step:
            case program.Diagonals():
                return reals.diagonal_products(step, tile, operands, (slots,), lambda diagonal: diagonal)
            case program.RotateSum():
                return reals.rotated_sums(step, tile, operands)
            case program.AddPlain():
                return [
                    x + np.resize(step.plaintexts[at] * 2.0**-step.shift, slots)
                    for at, x in zip(tile, operands, strict=True)
                ]
            case program.Square():
                return [x * x for x in operands]
            case program.Lookup():
                used = count * packing.inputs.shape[1]
                return [self._look_up(step, at, x, used) for at, x in zip(tile, operands, strict=True)]
            case program.Bootstrap():  # its value is the phase's angle, in turns
                bias = np.ldexp(step.bias, -step.shift)
                return [(convolved(step, x) + bias if step.lanes else x) / step.period for x in operands]
            case program.Fourier():
                rows = (np.resize(shortest_period(step.places[at]), slots) for at in tile)
                return [_series(step.coefficients(), each, x) for each, x in zip(rows, operands, strict=True)]
            case program.Chebyshev():
                return [np.polynomial.Chebyshev(np.ldexp(step.terms, -step.shift))(x / 2) for x in operands]
            case program.Product():
                return [a * b for a, b in zip(operands[::2], operands[1::2], strict=True)]
            case program.Conceal():
                return [
                    np.where(shown, x, 0) for x, shown in zip(operands, packing.logit_mask(count)[tile], strict=True)
                ]
            case program.Combine() | program.SquareSums():
                raise AssertionError("scalar sums are BFV's alone")
            case _:
                assert_never(step)

    def _look_up(self, step: program.Lookup, index: int, x: Reals, used: int) -> Reals:
        places, spectra = np.resize(step.places[index], used), self._spectra(step)
        at = np.flatnonzero(places >= 0)
        output = np.full_like(x, self._stray_bound(step))
        if not step.guard:
            output[at] = _series(spectra, places[at], x[at] / step.period)
            return output
        ramp = _series(spectra, places[at], x[at] / step.period + x[at - 1] / step.degree)
        fine = -_series(spectra, places[at] + len(step.tables), x[at] / step.degree + x[at + 1] / step.period)
        first, height = (terms[places[at]] for terms in series.gate_terms(step))
        output[at] = first + ramp * (height + (1 - ramp) * fine)
        return output


def _series(spectra: Spectra, rows: NDArray[np.int64], turns: Reals) -> Reals:
    phase, total = np.exp(2j * np.pi * turns), np.zeros(len(turns), dtype=np.complex128)
    for terms in spectra.T[::-1]:
        total *= phase
        total += terms[rows]
    return 2 * total.real
