"""The error model of CKKS programs. It follows each slot's size, the variance of its error, and a bound on its bias.

The bias is the part of an error that equal inputs share, so that a sum does not average it out. The model is
statistical, and no proof: it takes the other errors to be independent, and each table to be at its worst input.
docs/tables.md gives its terms, and the tests hold it against measured errors.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program import reals, series
from bfv_runtime.program import steps as program
from bfv_runtime.program.approximate_steps import ApproximateStep
from bfv_runtime.program.bootstrap import TableBootstraps
from bfv_runtime.program.packing import EMPTY, Packing
from bfv_runtime.program.reals import Reals
from bfv_runtime.program.schedule import Schedule, Task
from bfv_runtime.schemes.ckks import CkksParams
from bfv_runtime.schemes.embedding import COEFFICIENT_BITS, LEAST_PERIOD
from fiw.tables import TAIL

_FRESH = 3.24  # the deviation of a coefficient of SEAL's error
PHASE = 200.0  # the deviation of E in roundings: that of its argument times 2 pi TURNS, and its series' own
_TABLE_PHASE = 230.0  # the same under TableBootstraps
_FOLDING = math.sqrt(2)  # a table call adds the imaginary part of one slot's error to the real part of another's
_SERIES = 2.0**-29  # how far the series for E is off, at most
_HUGE = 2.0**200  # keeps the figures of a hopeless program finite


@dataclass(frozen=True, eq=False)
class Deviations:
    """`fresh[task]` is what each task adds by itself: [output, lane]. The others are each step's greatest.

    Those count a bias as 1 / TAIL of it, so that TAIL times one of them is the most that an error is taken to reach.
    """

    fresh: dict[Task, list[Reals]]
    total: list[float]  # of its outputs
    read: list[float]  # of the integers that a Lookup tells apart, or of the logits that the last step shows; else 0

    def budget_bits(self, step: int) -> int:
        """How often the error, at TAIL deviations, could double before what a step reads rounds to another integer."""
        return math.floor(-math.log2(2 * TAIL * max(self.read[step], 2.0**-48)))


def slot_noise(n: int, scale: float) -> tuple[float, float]:
    """The deviation that a slot gains by a rounding, and by a key switch."""
    return n / 6 / scale, n * _FRESH / math.sqrt(12) / scale


def follow(
    steps: tuple[program.Step, ...], schedule: Schedule, params: CkksParams, packing: Packing, largest_input: int
) -> Deviations:
    """All inputs of a batch fare alike, so this follows one. A value is [size, variance and bias, lane]."""
    lanes, found = packing.inputs.shape[1], Deviations({}, [0.0] * len(steps), [0.0] * len(steps))
    real_rounding, _ = slot_noise(params.n, params.scale)
    rounding, switching = slot_noise(params.n, params.scale / _FOLDING)
    response, stray_bound = cache(series.response), cache(series.stray_bound)

    def encoding(period: int, largest: float) -> float:
        """The deviation of a slot of a plaintext, whose coefficients are rounded to 47 bits at most."""
        return (
            _FOLDING
            * math.sqrt(max(period, LEAST_PERIOD) / 12)
            * max(1 / params.scale, largest / 2.0 ** (COEFFICIENT_BITS - 1))
        )

    def look_up(step: program.Lookup, index: int, x: Reals, places: NDArray[np.int64]) -> tuple[Reals, Reals]:
        used, unit = places != EMPTY, 1 if step.guard else step.period // step.degree
        _, variance, bias = x * used
        found.read[index] = max(found.read[index], _greatest(x * used) / unit)
        way_down = TableBootstraps.way_down(params, params.scale * step.period)
        transform = math.sqrt(sum(each.period / 6 / scale**2 for each, scale in way_down))
        turns = x[0].max() / (step.degree if step.guard else step.period)
        phase = math.hypot(_TABLE_PHASE * real_rounding, _SERIES, 2 * math.pi * transform * turns)
        per_radian, per_square, per_series, leak = (each[places] * used for each in response(step))
        size = np.abs(step.tables.astype(np.float64)).max(axis=1)[places] * used
        own = 2 * switching + math.sqrt(step.degree) * encoding(lanes, size.max())
        # The tails are heavy, so the mean of e^4 is 6 variances squared.
        bent = per_square**2 * variance * (6 * variance + 4 * bias**2)
        made = np.stack([np.where(used, size, stray_bound(step)), bent, leak + per_square * (variance + bias**2)])
        return made, (per_radian * phase) ** 2 + (per_series * own) ** 2

    def results(task: Task, operands: list[Reals]) -> list[tuple[Reals, Reals | float]]:
        """Each output without what the task adds to it, and the variance of that."""
        step, tile = steps[task.step], task.tile
        match step:
            case program.Diagonals():
                largest = max((x[0].max() for x in operands), default=0)
                weight = max(-float(step.diagonals.min(initial=0)), float(step.diagonals.max(initial=0)))
                each = (encoding(step.diagonals.shape[1], weight) * largest) ** 2
                noisy = [x + np.array([[0], [switching**2], [0]]) for x in operands]
                sums = reals.diagonal_products(step, tile, noisy, (3, lanes), _weighed)
                return [(x, rounding**2 + each * len(step.rows[at])) for at, x in zip(tile, sums, strict=True)]
            case program.RotateSum():
                sums = reals.rotated_sums(step, tile, operands)
                return [(x, switching**2 * len(step.rows[at])) for at, x in zip(tile, sums, strict=True)]
            case program.AddPlain():
                biases = np.abs(step.plaintexts[tile.start : tile.stop].astype(np.float64))
                added = (x + np.resize(bias, lanes) * [[1], [0], [0]] for x, bias in zip(operands, biases, strict=True))
                return [(x, encoding(lanes, biases.max()) ** 2) for x in added]
            case program.Square():
                return [(_squared(*x), rounding**2) for x in operands]
            case program.Lookup():
                rows = (np.resize(step.places[at], lanes) for at in tile)
                return [look_up(step, task.step, x, places) for x, places in zip(operands, rows, strict=True)]
            case program.Conceal():
                shown = packing.logit_mask(1)[tile.start : tile.stop, :lanes]
                own = (
                    2 * rounding**2 + (encoding(params.n // 2, 1) * max(2.0**10, *(x[0].max() for x in operands))) ** 2
                )
                masked = [x * mask for x, mask in zip(operands, shown, strict=True)]
                found.read[task.step] = max(_greatest(x, own) for x in masked)
                return [(x, own) for x in masked]
            case program.Combine() | program.SquareSums():
                raise AssertionError("scalar sums are BFV's alone")
            case ApproximateStep():
                raise AssertionError("an approximate plan has a model of its own")
            case _:
                assert_never(step)

    def apply(task: Task, operands: list[Reals]) -> list[Reals]:
        made = results(task, operands)
        found.fresh[task] = [np.sqrt(np.atleast_1d(added)) for _, added in made]
        outputs = [np.minimum(np.stack([x[0], x[1] + added, x[2]]), _HUGE) for x, added in made]
        found.total[task.step] = max(found.total[task.step], *map(_greatest, outputs))
        return outputs

    # Encryption under a public key has the noise of a rounding, which is more than that under a secret key.
    encrypted = np.full(lanes, rounding**2 + encoding(params.n // 2, largest_input / 2**6) ** 2)
    sizes = (packing.inputs != EMPTY) * float(largest_input)
    schedule.walk([np.stack([row, encrypted, np.zeros(lanes)]) for row in sizes], apply)
    return found


def _greatest(x: Reals, added_variance: float = 0) -> float:
    return float((np.sqrt(x[1] + added_variance) + x[2] / TAIL).max())


def _weighed(weights: Reals) -> Reals:
    return np.stack([np.abs(weights), weights**2, np.abs(weights)])


def _squared(size: Reals, variance: Reals, bias: Reals) -> Reals:
    return np.stack([size**2, variance * (4 * (size + bias) ** 2 + 6 * variance), bias * (2 * size + bias) + variance])
