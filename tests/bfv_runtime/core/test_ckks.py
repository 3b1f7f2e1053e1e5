"""Each operation of CKKS in the core, residue for residue against arithmetic on Python's integers."""

import math
from contextlib import suppress

import numpy as np
import pytest
from fuzzing import NUMBERS, cases
from rings import centred, joined, largest_primes, residues, rounded, split, substituted

from bfv_runtime import _core


class Ring:
    """The core's ring, and beside it polynomials as integer coefficients. test_ntt.py checks the way between them."""

    def __init__(self, n, simd, primes=12, cores=1):
        self.n, self.q, self.rng = n, largest_primes(primes, n), np.random.default_rng(n)
        self.core = _core.CkksRing(n, self.q, simd, cores)

    def transformed(self, limbs, primes, inverse):
        out = np.empty_like(limbs)
        for index, p in enumerate(primes):
            _core.ntt(p, "portable", rows := limbs[..., index, :].reshape(-1, self.n).copy(), inverse)
            out[..., index, :] = rows.reshape(limbs[..., index, :].shape)
        return out

    def times(self, a, b, primes):
        x, y = (self.transformed(split(each, primes), primes, False).astype(object) for each in (a, b))
        product = (x * y % np.array(primes, dtype=object)[:, None]).astype(np.uint64)
        return joined(self.transformed(product, primes, True), primes)

    def ciphertext(self, level, style="random"):
        limbs = residues(self.rng, style, self.q[:level], self.n, 2)
        return self.core.load(limbs), joined(self.transformed(limbs, self.q[:level], True), self.q[:level])

    def read(self, x):
        x.store(limbs := np.empty((2, x.level, self.n), dtype=np.uint64))
        return joined(self.transformed(limbs, self.q[: x.level], True), self.q[: x.level])

    def plaintexts(self, count, m, factor=1.0, kept=0):
        rows = self.rng.choice([-(2**47), 2**47, 0, 12345, -(2**46) - 1], (count, m))
        spread = np.zeros((count, self.n), dtype=object)
        spread[:, :: self.n // m] = rows.astype(object) * int(factor)
        return self.core.encode(rows.astype(np.float64), factor, kept), spread

    def check(self, x, wanted, level, divisor=1):
        assert x.level == level
        assert (self.read(x) == centred(rounded(wanted, divisor), math.prod(self.q[:level]))).all()


class Key:
    def __init__(self, ring, galois, top=8, special=3, digit_size=3):
        self.ring, self.galois, self.size, primes = ring, galois, digit_size, ring.q[: top + special]
        self.special, self.p = primes[top:], math.prod(primes[top:])
        limbs = residues(ring.rng, "random", primes, ring.n, -(-top // digit_size), 2)
        self.core = ring.core.load_key(galois, top, digit_size, limbs)
        self.digits = joined(ring.transformed(limbs, primes, True), primes)

    def times(self, polynomial, level):
        """The sum of each digit of the polynomial, under the automorphism, times the key's."""
        moduli = [math.prod(self.ring.q[:level][at : at + self.size]) for at in range(0, level, self.size)]
        digits = [substituted(centred(polynomial, modulus), self.galois) for modulus in moduli]
        primes = self.ring.q[:level] + self.special
        return sum(self.ring.times(digit, own, primes) for digit, own in zip(digits, self.digits, strict=False))

    def rotated(self, x, level):
        """P times the rotated ciphertext."""
        return self.times(x[1], level) + np.stack([substituted(x[0], self.galois) * self.p, 0 * x[0]])


@pytest.fixture
def ring(simd):
    return Ring(128, simd)


@pytest.mark.parametrize("style", ["random", "edges"])
def test_combinations(ring, style):
    (a, x), (b, y) = ring.ciphertext(8, style), ring.ciphertext(9, style)
    wanted = x * 2**70 - 3 * y
    wanted[0, 0] += 2**96
    ring.check(ring.core.combine(8, [(a, 2.0**70), (b, -3.0)], 2.0**96), wanted, 8)


@pytest.mark.parametrize("style", ["random", "edges"])
@pytest.mark.parametrize("drops", [0, 1, 3])
def test_rescaling_with_and_without_a_key(ring, style, drops):
    (a, x), key, dropped = ring.ciphertext(8, style), Key(ring, 5), math.prod(ring.q[8 - drops : 8])
    ring.check(ring.core.rotate_sum(8, [(a, None)], drops), x, 8 - drops, dropped)
    ring.check(ring.core.rotate_sum(8, [(a, key.core)], drops), key.rotated(x, 8), 8 - drops, dropped * key.p)


def test_raising_keeps_the_small_polynomials_or_their_even_coefficients(ring):
    a, x = ring.ciphertext(2, "edges")
    ring.check(a.raised(12, False), centred(x, ring.q[0]), 12)
    ring.check(a.raised(12, True), centred(x, ring.q[0]) * np.resize([1, 0], 128), 12)


@pytest.mark.parametrize(("level", "shape"), [(8, (8, 3, 3)), (4, (8, 3, 3)), (1, (1, 1, 1)), (7, (11, 1, 11))])
def test_sums_of_rotations_with_keys_of_any_level(ring, level, shape):
    (a, x), (b, y) = ring.ciphertext(level), ring.ciphertext(12)
    keys = Key(ring, 5, *shape), Key(ring, 255, *shape)
    wanted = keys[0].rotated(x, level) + keys[1].rotated(y, level) + y * keys[0].p
    ring.check(
        ring.core.rotate_sum(level, [(a, keys[0].core), (b, None), (b, keys[1].core)], 0), wanted, level, keys[0].p
    )


@pytest.mark.parametrize(("n", "m", "kept", "cores"), [(128, 128, 5, 1), (512, 128, 0, 2), (2048, 128, 3, 2)])
@pytest.mark.parametrize("giant", [False, True])
def test_diagonal_products_in_full_and_by_runs(simd, n, m, kept, cores, giant):
    ring, level, rows = Ring(n, simd, 5, cores), 3, [[0, 1, 2] * 6, [], [2]]
    (a, x), (b, y), keys = ring.ciphertext(3), ring.ciphertext(4), [Key(ring, g, 3, 2, 2) for g in (5, 25, 125)]
    encoded, diagonals = ring.plaintexts(19, m, 2.0**9, kept)
    primes, p = ring.q[:level] + keys[0].special, keys[0].p
    babies, each = [x * p, keys[0].rotated(x, level), keys[1].rotated(y, level)], iter(diagonals)
    sums = [sum((ring.times(babies[baby], next(each), primes) for baby in row), 0 * x) for row in rows]
    while giant and len(sums) > 1:
        last = sums.pop()
        sums[-1] = sums[-1] + keys[2].times(rounded(last[1], p), level)
        sums[-1][0] += substituted(last[0], 125)
    rotations = [(a, None), (a, keys[0].core), (b, keys[1].core)]
    results = ring.core.diagonal_products(level, rotations, rows, encoded, keys[2].core if giant else None, 1)
    for result, wanted in zip(results, sums, strict=True):
        ring.check(result, wanted, level - 1, p * ring.q[level - 1])


def test_adding_a_plaintext_that_repeats(simd):
    ring = Ring(1024, simd, 3)
    (a, x), (encoded, (plaintext,)) = ring.ciphertext(3), ring.plaintexts(1, 128, 4.0)
    ring.check(ring.core.add_plain(2, a, encoded), x + np.stack([plaintext, 0 * plaintext]), 2)


def relinearised(ring, key, pairs, level):
    primes = ring.q[:level]
    products = sum(ring.times(a[:, None], b[None], primes) for a, b in pairs)
    return key.times(products[1, 1], level) + np.stack([products[0, 0], products[0, 1] + products[1, 0]]) * key.p


@pytest.mark.parametrize("style", ["random", "high"])
def test_a_sum_of_products_is_relinearised_once(ring, style):
    (a, x), (b, y), key = ring.ciphertext(7, style), ring.ciphertext(8, style), Key(ring, 1)
    wanted = relinearised(ring, key, [(x, y), (y, y)] * 9, 7) - 2**48 * key.p * x
    wanted[0, 0] -= 2**97 * key.p
    result = ring.core.multiply(7, [(a, b), (b, b)] * 9, [(a, -(2.0**48))], -(2.0**97), key.core)
    ring.check(result, wanted, 6, key.p * ring.q[6])


@pytest.mark.parametrize("style", ["random", "high", "edges"])
@pytest.mark.parametrize(("level", "shape"), [(7, (8, 3, 3)), (2, (2, 2, 2)), (26, (26, 1, 1)), (17, (17, 16, 17))])
def test_one_product_with_any_number_of_digits(simd, style, level, shape):
    ring = Ring(128, simd, 33)
    (a, x), (b, y), key = ring.ciphertext(level, style), ring.ciphertext(27, style), Key(ring, 1, *shape)
    result = ring.core.multiply(level, [(a, b)], [], 0.0, key.core)
    ring.check(result, relinearised(ring, key, [(x, y)], level), level - 1, key.p * ring.q[level - 1])


@pytest.mark.parametrize(("n", "results", "middles", "lows"), [(256, 2, 2, 16), (2048, 2, 2, 17), (2048, 5, 16, 16)])
def test_the_inner_sums_of_a_series(simd, n, results, middles, lows):
    ring = Ring(n, simd, 5, cores=2)
    (a, x), (b, y), (c, z), key = (
        *(ring.ciphertext(3, each) for each in ("edges", "high", "high")),
        Key(ring, 1, 3, 2, 2),
    )
    encoded, terms = ring.plaintexts(results * middles * lows, 128)
    found = ring.core.series(3, [a, *[b] * (lows - 1)], [c] * middles, encoded, key.core)
    for result, own in zip(found, terms.reshape(results, middles, lows, n).sum(axis=1), strict=True):
        inner = ring.times(x, own[0], ring.q[:3]) + ring.times(y, own[1:].sum(axis=0), ring.q[:3])
        ring.check(result, relinearised(ring, key, [(z, inner)], 3), 1, key.p * ring.q[1] * ring.q[2])


def test_what_does_not_fit_is_refused():
    ring, other = Ring(128, "portable"), Ring(128, "portable")
    a, key, (one, _) = ring.ciphertext(9)[0], Key(ring, 5).core, ring.plaintexts(1, 128)
    refused = {
        "another ring": lambda: other.core.add_plain(2, a, one),
        "lower level": lambda: ring.core.combine(10, [(a, 1.0)], 0.0),
        "out of range": lambda: ring.core.rotate_sum(2, [], 2),
        "whole number": lambda: ring.core.combine(2, [(a, 0.5)], 0.0),
        "too few primes": lambda: ring.core.rotate_sum(9, [(a, key)], 0),
        "not a Galois key": lambda: ring.core.multiply(2, [(a, a)], [], 0.0, key),
        "different special": lambda: ring.core.rotate_sum(2, [(a, key), (a, Key(ring, 5, 4, 2, 2).core)], 0),
        "another number of": lambda: ring.core.diagonal_products(2, [(a, None)], [[0, 0]], one, None, 1),
        "baby is out": lambda: ring.core.diagonal_products(2, [(a, None)], [[1]], one, None, 1),
        "2\\^47 at most": lambda: ring.core.encode(np.full((1, 128), np.nan), 1.0, 0),
        "not below its modulus": lambda: ring.core.load(np.full((2, 1, 128), ring.q[0], dtype=np.uint64)),
    }
    for message, call in refused.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_no_arguments_crash_it(simd):
    ring, ran = Ring(128, simd, 6), 0
    sources = [ring.ciphertext(level)[0] for level in (1, 3, 6)]
    keys = [Key(ring, 5, 4, 2, 2).core, Key(ring, 1, 5, 1, 5).core]
    plaintexts = [ring.plaintexts(count, 128)[0] for count in (0, 1, 4)]

    def attempt(rng):
        def size():
            return rng.choice([*range(7), *range(1, 4), rng.choice(NUMBERS)])

        def some(make):
            return [make() for _ in range(rng.randrange(3))]

        def source():
            return rng.choice(sources)

        def zeros(*shape, dtype=np.uint64):
            return np.zeros((*(rng.randrange(each) for each in shape), rng.choice([128, 128, 64, 0])), dtype)

        core, key, encoded = ring.core, rng.choice(keys), rng.choice(plaintexts)
        rotations, terms = some(lambda: (source(), rng.choice([key, None]))), some(lambda: (source(), float(size())))
        calls = [
            lambda: core.load(zeros(4, 8)),
            lambda: source().store(zeros(4, 8)),
            lambda: source().raised(size(), rng.random() < 0.5),
            lambda: core.load_key(size(), size(), size(), zeros(3, 3, 8)),
            lambda: core.encode(zeros(3, dtype=np.float64), float(size()), size()),
            lambda: core.combine(size(), terms, float(size())),
            lambda: core.add_plain(size(), source(), encoded),
            lambda: core.rotate_sum(size(), rotations, size()),
            lambda: core.diagonal_products(size(), rotations, some(lambda: some(size)), encoded, key, size()),
            lambda: core.multiply(size(), some(lambda: (source(), source())), terms, 0.0, key),
            lambda: core.series(size(), some(source), some(source), encoded, key),
        ]
        rng.choice(calls)()

    for rng in cases("ckks core", 1500):
        with suppress(ValueError, TypeError):
            attempt(rng)
            ran += 1
    assert ran > 100
