"""Time the native core, so that predicted times are this machine's."""

from functools import cache
from itertools import islice
from statistics import median
from time import perf_counter, thread_time
from typing import TYPE_CHECKING

from bfv_runtime.plan import speed
from bfv_runtime.schemes.bfv import NATIVE_PRIME_BITS
from bfv_runtime.schemes.core import instruction_set
from fiw.primes import primes_below

if TYPE_CHECKING:
    from bfv_runtime._core import Ring

_REPEATS = 32
_WATCH_SECONDS = 0.5  # long enough to see a shared machine at its usual speed


@cache
def calibrate() -> None:
    """Make every `predicted_seconds` this machine's. The first call takes half a second, and later ones no time.

    An install without the native core keeps the times of the reference machine.
    """
    try:
        times, end = [ntt_seconds(speed.REFERENCE_DEGREE)], perf_counter() + _WATCH_SECONDS
    except ImportError:
        return
    while perf_counter() < end:
        times.append(ntt_seconds(speed.REFERENCE_DEGREE))
    speed.predict_by(median(times))


def ntt_seconds(n: int) -> float:
    """The CPU time of one NTT on the native core, just now."""
    ring = _ring(n)
    ring.run_ntts(1)
    start = thread_time()
    ring.run_ntts(_REPEATS)
    return (thread_time() - start) / _REPEATS


@cache
def _ring(n: int) -> "Ring":
    from bfv_runtime import _core

    return _core.Ring(n, list(islice(primes_below(2**NATIVE_PRIME_BITS, n), 2)), instruction_set())
