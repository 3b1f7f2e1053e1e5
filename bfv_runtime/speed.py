"""Turn the compiler's costs into seconds, by timing the native core on this machine."""

import math
from functools import cache
from itertools import islice
from statistics import median
from time import perf_counter, thread_time
from typing import TYPE_CHECKING

from bfv_runtime.params import NATIVE_PRIME_BITS
from fiw.primes import primes_below

if TYPE_CHECKING:
    from bfv_runtime._core import Ring

_N, _REPEATS = 8192, 32
_WATCH_SECONDS = 0.5  # long enough to see a shared machine at its usual speed
_WITHOUT_THE_CORE = 30e-6


def seconds(cost: float, n: int) -> float:
    """The time on one thread for `cost` NTTs of degree `n`."""
    return cost * _usual_ntt_seconds() * n * math.log2(n) / (_N * math.log2(_N))


def ntt_seconds(n: int) -> float:
    """The CPU time of one NTT on the native core, just now."""
    ring = _ring(n)
    ring.run_ntts(1)
    start = thread_time()
    ring.run_ntts(_REPEATS)
    return (thread_time() - start) / _REPEATS


@cache
def _usual_ntt_seconds() -> float:
    try:
        times, end = [ntt_seconds(_N)], perf_counter() + _WATCH_SECONDS
    except ImportError:
        return _WITHOUT_THE_CORE
    while perf_counter() < end:
        times.append(ntt_seconds(_N))
    return median(times)


@cache
def _ring(n: int) -> "Ring":
    from bfv_runtime import _core
    from bfv_runtime.backends.native import instruction_set

    return _core.Ring(n, list(islice(primes_below(2**NATIVE_PRIME_BITS, n), 2)), instruction_set())
