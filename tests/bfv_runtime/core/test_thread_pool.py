"""A ring with several cores gives the residues that one core gives, which test_exact.py holds against the formulas."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import rings

from bfv_runtime import _core

N, LEVEL = 2048, 3
*Q, T = rings.largest_primes(LEVEL + 2, N)


def every_operation(ring):
    rng, encoder = np.random.default_rng(0), _core.Encoder(ring, T)
    x = [ring.load(rings.residues(rng, "random", Q[:LEVEL], N, 2)) for _ in range(20)]
    relin, *keys = (ring.load_key(g, rings.residues(rng, "random", Q, N, LEVEL, 2)) for g in (1, 3, 9, 2 * N - 1))
    babies = [(source, key) for source in x[:2] for key in (None, *keys)]
    rows = [[(b, encoder.encode(rng.integers(-9, 9, N), LEVEL)) for b in range(len(babies))] for _ in range(3)]
    scalars = np.arange(0, 101, 20), np.tile(np.arange(20), 5), rng.integers(-1, 2, 100), np.arange(5)
    results = [
        *ring.diagonal_products(LEVEL, babies, rows),
        *ring.hoisted_rotations(LEVEL, babies[1:4]),
        ring.rotate_sum(LEVEL, babies),
        *encoder.combine(LEVEL, x, *scalars),
        *encoder.square_sums(LEVEL, x, *scalars, relin),
        *encoder.squares(LEVEL, x[:3], relin),
        x[0].switch_modulus(1),
    ]
    stored = [np.empty((2, each.level, N), dtype=np.uint64) for each in results]
    for each, residues in zip(results, stored, strict=True):
        each.store(residues)
    return [residues.tobytes() for residues in stored]


def ring_with(cores):
    return _core.Ring(N, Q, _core.instruction_sets()[0], cores)


@pytest.mark.parametrize("cores", [2, 5])
def test_split_operations_give_the_same_residues(cores):
    assert every_operation(ring_with(cores)) == every_operation(ring_with(1))


def test_callers_and_threads_share_a_ring():
    ring = ring_with(3)

    def work(_):
        with ring:
            return every_operation(ring)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, range(5))) == [every_operation(ring_with(1))] * 5


def test_an_error_on_any_thread_reaches_the_caller():
    ring = ring_with(4)
    for limb in list(np.ndindex(2, LEVEL)) * 20:
        residues = np.zeros((2, LEVEL, N), dtype=np.uint64)
        residues[limb][-1] = Q[limb[1]]
        with pytest.raises(ValueError, match="not below its modulus"):
            ring.load(residues)


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="it counts threads as Linux lists them")
def test_the_threads_end_with_their_ring():
    before = set(os.listdir("/proc/self/task"))
    ring = ring_with(4)
    threads = set(os.listdir("/proc/self/task")) - before
    assert len(threads) == 3
    del ring
    # A thread that has been joined may stay listed for a moment.
    assert any(not threads & set(os.listdir("/proc/self/task")) for _ in range(100_000))


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="it reads signal masks as Linux lists them")
def test_the_threads_leave_signals_to_the_callers():
    before, mask = set(os.listdir("/proc/self/task")), signal.pthread_sigmask(signal.SIG_BLOCK, [])
    ring = ring_with(2)
    (thread,) = set(os.listdir("/proc/self/task")) - before
    every_operation(ring)
    blocked = int(re.search(r"SigBlk:\s*(\w+)", Path(f"/proc/self/task/{thread}/status").read_text())[1], 16)
    assert all(blocked >> (number - 1) & 1 for number in (signal.SIGINT, signal.SIGTERM))
    assert signal.pthread_sigmask(signal.SIG_BLOCK, []) == mask


@pytest.mark.parametrize("cores", [0, 4097])
def test_an_unusable_number_of_cores_is_refused(cores):
    with pytest.raises(ValueError, match="number of threads"):
        ring_with(cores)
