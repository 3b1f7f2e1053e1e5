import math
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fewbits_base.errors import InputError
from fiw.crt import choose_moduli, reconstruct
from fiw.primes import is_prime, primes_below, primes_from

degrees = st.sampled_from([4096, 8192, 16384, 32768])


def by_trial_division(value):
    return value > 1 and all(value % d for d in range(2, math.isqrt(value) + 1))


def test_primality_equals_trial_division():
    values = [*range(-2, 3000), *range(2**31 - 30, 2**31 + 30)]
    assert [v for v in values if is_prime(v)] == [v for v in values if by_trial_division(v)]


def test_strong_pseudoprimes_are_composite():
    assert not is_prime(151 * 751 * 28351)
    assert not is_prime(149491 * 747451 * 34233211)


def test_batching_primes_are_listed_without_gaps():
    expected = [v for v in range(1, 2**21, 2 * 8192) if by_trial_division(v)]
    assert list(islice(primes_from(0, 8192), len(expected))) == expected
    assert list(primes_below(2**21, 8192)) == expected[::-1]
    assert next(primes_from(65537, 8192)) == 65537
    assert list(primes_below(65537, 8192)) == []


@given(st.integers(1, 700), degrees, st.sampled_from([None, 1, 3]), st.data())
def test_every_signed_value_of_a_width_comes_back(width, n, extra, data):
    count = None if extra is None else width // 59 + extra
    moduli = choose_moduli(width, n, count)
    assert len(set(moduli)) == (count or len(moduli))
    assert all(t % (2 * n) == 1 and t < 2**60 and pow(2, t - 1, t) == 1 for t in moduli)
    low, high = -(2 ** (width - 1)), 2 ** (width - 1) - 1
    values = [low, high, 0, data.draw(st.integers(low, high))]
    assert reconstruct([[v % t for v in values] for t in moduli], moduli).tolist() == values


@pytest.mark.parametrize(("width", "count"), [(1, 1), (59, 1), (60, 2), (119, 2), (130, 3)])
def test_the_default_is_as_few_moduli_as_can_be(width, count):
    assert len(choose_moduli(width, 8192)) == count


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((0, 8192), "unsupported"), ((40, 5000), "power of two"), ((130, 8192, 2), "allow more"), ((9, 8192, 0), "more")],
)
def test_impossible_moduli_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        choose_moduli(*arguments)


@pytest.mark.parametrize(
    ("residues", "moduli"), [([[1]], [3, 5]), ([[1], [1]], [3, 6]), ([[1], [1, 2]], [3, 5]), ([[0.5]], [3]), ([], [])]
)
def test_residues_that_do_not_fit_their_moduli_are_refused(residues, moduli):
    with pytest.raises(InputError):
        reconstruct(residues, moduli)
