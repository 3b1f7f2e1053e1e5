"""The linear steps of a program on plain real slots, [..., slots], for the simulation and the error model."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program.steps import Diagonals, RotateSum

Reals = NDArray[np.float64]


def diagonal_products(
    step: Diagonals, tile: range, operands: list[Reals], shape: tuple[int, ...], weigh: Callable[[Reals], Reals]
) -> list[Reals]:
    """A tile's outputs, each of `shape`, with `weigh(diagonal)` in place of each diagonal."""
    in_periods = (*shape[:-1], -1, step.diagonals.shape[1])
    used = {baby for output in tile for baby, _ in step.rows[output]}
    babies = {baby: np.roll(operands[baby], -step.babies[baby][1], axis=-1).reshape(in_periods) for baby in used}
    sums = [np.zeros(shape).reshape(in_periods) for _ in tile]
    for total, output in zip(sums, tile, strict=True):
        for baby, diagonal in step.rows[output]:
            total += babies[baby] * weigh(step.diagonals[diagonal] * 2.0**-step.shift)[..., None, :]
    return [total.reshape(shape) for total in sums]


def rotated_sums(step: RotateSum, tile: range, operands: list[Reals]) -> list[Reals]:
    sources = iter(operands)
    return [np.sum([np.roll(next(sources), -by, axis=-1) for _, by in step.rows[output]], axis=0) for output in tile]
