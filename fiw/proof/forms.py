"""Weighted sums of the squares of a linear layer's outputs, as quadratic forms over a unit box."""

from dataclasses import dataclass

import numpy as np

from fiw.proof.cones import Indices, Reach, Stencil
from fiw.proof.rounding import Floats


@dataclass(frozen=True, eq=False)
class Terms:
    """Linear terms z[window, row] = sum over taps of matrix[window, row, tap] * w[variables[window, tap]].

    Each w lies in [-1, 1]. The last tap of every window reads variable `size - 1`, which stands for the constant 1.
    Taps that cannot vary read `size`, which is no variable, with a weight of zero. Given weights c on the terms,
    the sum of c z^2 is the quadratic form w' Q w with Q = B' diag(c) B, where z = B w.
    """

    matrix: Floats
    variables: Indices
    size: int
    magnitudes: Floats  # [windows, rows], in the sense of fiw.proof.rounding

    @property
    def front(self) -> int:
        """The bandwidth of Q, the constant aside."""
        varies = self.variables < self.size - 1
        highest = np.where(varies, self.variables, 0).max(axis=1)
        lowest = np.where(varies, self.variables, self.size).min(axis=1)
        return max(int((highest - lowest).max()), 0) + 1


def terms_over_box(stencil: Stencil, reach: Reach, low: Floats, high: Floats) -> Terms:
    """The outputs of the reach's windows when the inputs that its taps name lie between `low` and `high`."""
    middle, radius = (high + low) / 2, (high - low) / 2
    matrix, bias = stencil.matrix[reach.groups], stencil.bias[reach.groups][..., None]
    centre = matrix @ middle[reach.taps][..., None] + bias
    magnitudes = np.abs(matrix) @ (np.abs(low) + np.abs(high))[reach.taps][..., None] + np.abs(bias)

    # Numbering the variables by the windows that read them keeps Q banded, and a window's variables in few runs.
    windows = len(reach.groups)
    first_reader, last_reader = np.full(len(low), windows), np.full(len(low), 0)
    np.minimum.at(first_reader, reach.taps, np.arange(windows)[:, None])
    np.maximum.at(last_reader, reach.taps, np.arange(windows)[:, None])
    free = np.flatnonzero(radius)
    numbers = np.full(len(low), len(free) + 1)
    numbers[free[np.lexsort((first_reader[free], last_reader[free]))]] = np.arange(len(free))
    return Terms(
        matrix=np.concatenate([matrix * radius[reach.taps][:, None], centre], axis=2),
        variables=np.concatenate([numbers[reach.taps], np.full((windows, 1), len(free))], axis=1),
        size=len(free) + 1,
        magnitudes=magnitudes[..., 0],
    )
