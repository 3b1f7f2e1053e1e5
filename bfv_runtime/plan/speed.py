"""Turn the compiler's costs, which count NTTs, into seconds."""

import math

REFERENCE_DEGREE = 8192
REFERENCE_NTT_SECONDS = 22e-6
"""One NTT of that degree on the reference machine: the native core on an AMD EPYC with AVX2."""

_WAITING = 0.35  # the share of the reference machine's time that memory takes, and that a faster NTT does not shorten

_ntt_seconds = REFERENCE_NTT_SECONDS


def seconds(cost: float, n: int) -> float:
    """The time on one thread for `cost` NTTs of degree `n`."""
    return _ntts(cost, n) * _ntt_seconds


def reference_seconds(cost: float, n: int) -> float:
    """The same on the reference machine. The planner goes by that, so that every machine compiles the same plan."""
    return _ntts(cost, n) * REFERENCE_NTT_SECONDS


def predict_by(ntt_seconds: float) -> None:
    """From now on, predict for a machine that takes this long for one NTT of the reference degree."""
    global _ntt_seconds
    _ntt_seconds = ntt_seconds + _WAITING * max(REFERENCE_NTT_SECONDS - ntt_seconds, 0)


def _ntts(cost: float, n: int) -> float:
    return cost * n * math.log2(n) / (REFERENCE_DEGREE * math.log2(REFERENCE_DEGREE))
