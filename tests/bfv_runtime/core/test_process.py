"""The core survives a fork, a lack of memory and a lack of threads. Each case runs in an interpreter of its own."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest
import rings

N = 2048
PRELUDE = f"""
import bisect, os, resource, signal, sys, threading
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # so that all threads are the core's
import numpy as np
from bfv_runtime import _core

def ring_with(cores):
    return _core.Ring({N}, {rings.largest_primes(4, N)}, _core.instruction_sets()[0], cores)

def round_trip(ring):
    residues = np.arange(2 * 3 * {N}, dtype=np.uint64).reshape(2, 3, {N})
    ring.load(residues).store(stored := np.empty_like(residues))
    assert (stored == residues).all()

def allow_only(spare_bytes):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare_bytes, resource.getrlimit(resource.RLIMIT_AS)[1]))
"""

sanitized = "libasan" in os.environ.get("LD_PRELOAD", "")
limits_memory = pytest.mark.skipif(
    sys.platform != "linux" or sanitized, reason="it needs Linux's limit on address space, and the usual allocator"
)


def output_of(script):
    done = subprocess.run([sys.executable, "-c", PRELUDE + dedent(script)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_forked_child_uses_and_ends_a_ring_whose_threads_sleep():
    output_of("""
        ring = ring_with(3)
        round_trip(ring)
        threading.Event().wait(0.1)
        if not os.fork():
            signal.alarm(60)
            round_trip(ring)
            del ring
            round_trip(ring_with(2))
            sys.exit()
        assert os.wait()[1] == 0
        round_trip(ring)
    """)


@pytest.mark.skipif(sanitized, reason="a fork may find the sanitizer's own allocator locked")
def test_a_fork_in_the_midst_of_work_leaves_no_lock_taken():
    output_of("""
        ring = ring_with(2)
        def work():
            while True:
                ring.diagonal_products(1, [], [[]] * 200)
        threading.Thread(target=work, daemon=True).start()
        for _ in range(40):
            if not os.fork():
                signal.alarm(60)
                round_trip(ring)
                os._exit(0)
            assert os.wait()[1] == 0
        os._exit(0)
    """)


@limits_memory
@pytest.mark.parametrize("cores", [1, 3])
def test_a_lack_of_memory_raises_and_leaves_the_ring_usable(cores):
    assert "MemoryError" in output_of(f"""
        ring = ring_with({cores})
        x, key = ring.load(np.zeros((2, 3, {N}), np.uint64)), ring.load_key(3, np.zeros((3, 2, 4, {N}), np.uint64))
        allow_only(8 << 20)
        held = []
        try:
            while True:
                held.append(ring.rotate_sum(3, [(x, key)]))
        except MemoryError as error:
            print(repr(error))
        held.clear()
        round_trip(ring)
    """)


@limits_memory
def test_a_thread_can_raise_its_first_error_when_no_memory_at_all_is_left():
    assert "MemoryError" in output_of(f"""
        ring = ring_with(3)
        x, key = ring.load(np.zeros((2, 3, {N}), np.uint64)), ring.load_key(3, np.zeros((3, 2, 4, {N}), np.uint64))
        allow_only(0)
        for _ in range(50):
            try:
                ring.diagonal_products(3, [(x, key)] * 300, [[]])
            except MemoryError:
                os.write(1, b"MemoryError")
        os._exit(0)
    """)


@limits_memory
def test_threads_that_do_not_start_raise_and_name_the_remedy():
    assert "use fewer workers" in output_of("""
        allow_only(64 << 20)
        try:
            ring_with(4096)
        except MemoryError as error:
            print(error)
        assert not signal.pthread_sigmask(signal.SIG_BLOCK, []) & {signal.SIGINT, signal.SIGTERM}
    """)


@limits_memory
def test_a_thread_whose_stack_takes_the_last_memory_is_refused():
    output_of("""
        def starts(spare_pages):
            if not os.fork():
                allow_only(spare_pages * resource.getpagesize())
                try:
                    ring_with(2)
                except MemoryError as error:
                    os._exit("use fewer workers" in str(error))
                os._exit(0)
            status = os.waitstatus_to_exitcode(os.wait()[1])
            assert status in (0, 1)
            return status == 0
        least = bisect.bisect(range(1 << 16), False, key=starts)
        assert not any(map(starts, range(least - 24, least)))
    """)
