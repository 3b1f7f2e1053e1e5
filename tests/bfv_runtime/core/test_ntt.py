"""The NTT at every ring degree, against Horner's rule and against SEAL."""

import numpy as np
import pytest
import rings
import seal

from bfv_runtime import _core
from bfv_runtime.adapters.seal import SealContext
from bfv_runtime.schemes.bfv import BfvParams

DEGREES = [2**bits for bits in range(7, 17)]


def hard_rows(p, n):
    """Random residues, and extreme ones whose signs line up in the butterflies of one stage or of all."""
    rng = np.random.default_rng(n)
    rows = [rings.residues(rng, style, [p], n)[0] for style in ("random", "edges")]
    rows += [np.full(n, value) for value in rings.edges(p)]
    rows += [(p - 1) // 2 + (np.arange(n) >> bit & 1) for bit in range(n.bit_length() - 1)]
    return np.array([row.astype(np.uint64) for row in rows])


def transformed(rows, p, simd, inverse=False):
    result = rows.copy()
    _core.ntt(p, simd, result, inverse)
    return result


def test_the_portable_kernels_are_always_there_and_come_last():
    assert _core.instruction_sets()[-1] == "portable"


@pytest.mark.parametrize("primes", [rings.largest_primes, rings.smallest_primes])
@pytest.mark.parametrize("n", DEGREES)
def test_the_ntt_holds_the_values_at_odd_powers_of_the_least_root(n, primes):
    (p,) = primes(1, n)
    rows = hard_rows(p, n)[[0, 1, 5]]
    places = range(n) if n == 128 else [0, n - 1, *np.random.default_rng(0).integers(n, size=2**16 // n // 4 + 1)]
    expected = [[rings.value_at(row, rings.ntt_exponent(int(i), n), p) for i in places] for row in rows]
    for simd in _core.instruction_sets():
        assert transformed(rows, p, simd)[:, places].tolist() == expected, simd


@pytest.mark.parametrize("primes", [rings.largest_primes, rings.smallest_primes])
@pytest.mark.parametrize("n", DEGREES)
def test_each_direction_undoes_the_other(n, primes, simd):
    (p,) = primes(1, n)
    rows = hard_rows(p, n)
    for inverse in (False, True):
        there = transformed(rows, p, simd, inverse)
        assert there.max() < p
        np.testing.assert_array_equal(transformed(there, p, simd, not inverse), rows)


@pytest.mark.parametrize("n", [4096, 8192, 16384, 32768])
def test_the_ntt_is_seals(n):
    p, special = rings.largest_primes(2, n)
    context = SealContext(BfvParams(n, (p, special), (65537,)), 65537)
    evaluator, rows = seal.Evaluator(context.context), hard_rows(p, n)
    pairs = (context.ciphertext(np.stack([row, rows[0]])[:, None]) for row in rows)
    saved = (evaluator.transform_to_ntt(pair).to_string() for pair in pairs)  # they end in their two polynomials
    expected = np.array([np.frombuffer(raw[-16 * n : -8 * n], np.uint64) for raw in saved])
    for simd in _core.instruction_sets():
        np.testing.assert_array_equal(transformed(rows, p, simd), expected, simd)
        np.testing.assert_array_equal(transformed(expected, p, simd, inverse=True), rows, simd)
