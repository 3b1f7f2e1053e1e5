"""Why a bound computed in float64 is a proof.

Take a formula of sums and products, in which no input passes through more than k roundings on its way to the result.
Its magnitude is the same formula with every input replaced by its absolute value and every minus by a plus. In any
order of summation, fused or not, the computed result is within k u / (1 - k u) of the magnitude from the exact one,
where u = 2^-53. The size limits of `fiw.proof.cones` keep k under 2^24, so that factor is about 2^-29. We allow
2^-28: the other half covers the rounding of the magnitude itself and of the addition that applies the allowance.

An underflow errs by less than 2^-1022, which a constant allowance covers. An overflow leaves an infinity or a NaN in
the result, and such a result proves nothing and is dropped.
"""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

MAX_FLOAT_BITS = 900  # a layer between tensors this wide has a bias that float64 can still hold
_RELATIVE = 2.0**-28
_ABSOLUTE = 2.0**-28


def round_up(computed: Floats, magnitude: Floats) -> Floats:
    """Numbers no less than the exact values of a formula; infinity where it overflowed."""
    bound = computed + (_RELATIVE * magnitude + _ABSOLUTE)
    return np.where(np.isfinite(bound), bound, np.inf)


def cap(known: NDArray[np.object_], bounds: Floats) -> NDArray[np.object_]:
    """The lesser of two upper bounds on integers, as Python ints.

    >>> cap(np.array([5, 5, 5], dtype=object), np.array([-2.5, 7.0, np.inf])).tolist()
    [-3, 5, 5]
    """
    pairs = zip(known.ravel().tolist(), bounds.ravel().tolist(), strict=True)  # Python compares int and float exactly
    return np.array([math.floor(new) if new < old else old for old, new in pairs], dtype=object).reshape(known.shape)
