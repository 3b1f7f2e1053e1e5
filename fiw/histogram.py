"""How a layer's weights are spread."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fiw.bounds import Range

_BINS_EACH_SIDE = 16


@dataclass(frozen=True)
class Histogram:
    """Counts of weights in bins of equal width. The middle bin is centred on zero."""

    range: Range  # of the weights themselves
    bins: tuple[Range, ...]
    counts: tuple[int, ...]

    @classmethod
    def of(cls, weights: NDArray[np.int64]) -> "Histogram":
        """Weights of up to 5 bits get a bin for each value.

        >>> Histogram.of(np.array([1, 0, 1, -1, 1])).counts
        (1, 1, 3)
        """
        span = Range(int(weights.min()), int(weights.max()))
        largest = max(-span.low, span.high, 1)
        half = (largest + _BINS_EACH_SIDE) // (2 * _BINS_EACH_SIDE + 1)  # a bin is its centre -+ half
        width = 2 * half + 1
        side = (largest + half) // width
        counts = np.bincount((weights.ravel() + half) // width + side, minlength=2 * side + 1)
        bins = tuple(Range(k * width - half, k * width + half) for k in range(-side, side + 1))
        return cls(span, bins, tuple(counts.tolist()))
