"""Turn the compiler's costs into seconds, by timing the native core on this machine."""

import math
from functools import cache
from itertools import cycle
from time import perf_counter

import numpy as np

from bfv_runtime.params import NATIVE_PRIME_BITS
from fiw.primes import primes_below

_N, _REPEATS = 8192, 32
_WATCH_SECONDS = 0.5  # long enough to see a shared machine at its full speed
_WITHOUT_THE_CORE = 30e-6


def seconds(cost: float, n: int) -> float:
    """The time on one thread for `cost` NTTs of degree `n`."""
    return cost * _ntt_seconds() * n * math.log2(n) / (_N * math.log2(_N))


@cache
def _ntt_seconds() -> float:
    try:
        from bfv_runtime import _core
        from bfv_runtime.backends.native import instruction_set
    except ImportError:
        return _WITHOUT_THE_CORE
    prime, times = next(primes_below(2**NATIVE_PRIME_BITS, _N)), dict[int, float]()
    end = perf_counter() + _WATCH_SECONDS
    for count in cycle((0, _REPEATS)):  # a call on no rows only makes the tables
        if len(times) == 2 and perf_counter() > end:
            break
        rows, start = np.ones((count, _N), dtype=np.uint64), perf_counter()
        _core.ntt(prime, instruction_set(), rows, False)
        times[count] = min(perf_counter() - start, times.get(count, math.inf))
    return (times[_REPEATS] - times[0]) / _REPEATS
