"""Every operation against its formula in Python ints, residue for residue.

The formulas hold for any residues, so keys and ciphertexts here are not real ones but the hardest that we can think
of. The ring is the smallest that the core takes, to keep the formulas quick. Each answer serves all instruction sets.
"""

import math

import numpy as np
import pytest
import rings
from hypothesis import given, settings
from hypothesis import strategies as st

from bfv_runtime import _core

N = 128
LARGE, SMALL = rings.largest_primes(5, N), rings.smallest_primes(5, N)
PARAMETERS = {  # q, then t
    "largest": (LARGE[:4], LARGE[4]),
    "smallest": (SMALL[1:], SMALL[0]),
    "uneven": ([LARGE[0], SMALL[1], LARGE[1], SMALL[2]], LARGE[2]),
}
TOP, SWAP = 3, 2 * N - 1
INT64 = np.iinfo(np.int64)

each_ring = pytest.mark.parametrize(("q", "t"), PARAMETERS.values(), ids=PARAMETERS)
each_style = pytest.mark.parametrize("style", ["random", "edges", "high", "low"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def results(q, operation):
    """The residues of the ciphertext that `operation(ring)` gives. All instruction sets must agree on them."""
    found = []
    for simd in _core.instruction_sets():
        ciphertext = operation(_core.Ring(N, q, simd))
        found.append(np.empty((2, ciphertext.level, N), dtype=np.uint64))
        ciphertext.store(found[-1])
        np.testing.assert_array_equal(found[-1], found[0], simd)
    return found[0]


def assert_gives(q, operation, expected, level):
    np.testing.assert_array_equal(results(q, operation), rings.split(expected, q[:level]))


def key_product(poly, key, q, level, galois=1):
    """The digits of `poly`, under the automorphism, times the key: two polynomials modulo Q P."""
    digits = [rings.substituted(rings.centred(poly, p), galois) for p in q[:level]]
    pairs = [[rings.from_ntt(half[[*range(level), -1]], [*q[:level], q[-1]]) for half in row] for row in key[:level]]
    return sum(np.array([rings.times(d, half) for half in pair]) for d, pair in zip(digits, pairs, strict=True))


def rotated_times_p(residues, key, q, galois):
    level = residues.shape[1]
    c0, c1 = rings.joined(residues, q[:level])
    if key is None:
        return q[-1] * np.array([c0, c1])
    result = key_product(c1, key, q, level, galois)
    result[0] += q[-1] * rings.substituted(c0, galois)
    return result


def hard_slots(rng, t):
    extremes = [INT64.min, INT64.max, t, -t, *rings.edges(t), *(-value for value in rings.edges(t))]
    return np.concatenate([extremes, rng.integers(INT64.min, INT64.max, N - len(extremes))])


@each_ring
@each_style
def test_residues_come_back_as_they_were_loaded(q, t, style, rng):
    x = rings.residues(rng, style, q[:TOP], N, 2)
    np.testing.assert_array_equal(results(q, lambda ring: ring.load(x)), x)


@each_ring
@each_style
@pytest.mark.parametrize("level", [1, 2])
def test_a_modulus_switch_divides_and_rounds(q, t, style, level, rng):
    x = rings.residues(rng, style, q[:TOP], N, 2)
    expected = rings.joined(x, q[:TOP])
    for p in reversed(q[level:TOP]):
        expected = rings.rounded(expected, p)
    assert_gives(q, lambda ring: ring.load(x).switch_modulus(level), expected, level)


def scalar_rows(rows, biases):
    """From lists of (column, weight), the four arrays that the core takes."""
    columns, weights = np.array([term for row in rows for term in row], dtype=np.int64).reshape(-1, 2).T
    return np.cumsum([0, *map(len, rows)]), columns.copy(), weights.copy(), np.array(biases, dtype=np.int64)


def with_bias(polys, bias, q, t):
    polys[0, 0] += rings.rounded(math.prod(q) * rings.centred(bias, t), t)
    return polys


def combined(ring, t, sources, rows, biases):
    loaded = list(map(ring.load, sources))
    return _core.Encoder(ring, t).combine(sources[0].shape[1], loaded, *scalar_rows(rows, biases))


ANY_INT64 = st.integers(INT64.min, INT64.max) | st.sampled_from([INT64.min, -9, -8, -1, 0, 1, 8])


@each_ring
@settings(max_examples=20)
@given(rows=st.lists(st.tuples(st.lists(st.tuples(st.integers(0, 5), ANY_INT64), max_size=40), ANY_INT64), max_size=3))
def test_scalar_sums_take_any_int64_weights_and_biases(q, t, rows):
    rng = np.random.default_rng(len(rows))
    sources = [rings.residues(rng, ("random", "edges")[i % 2], q[:TOP], N, 2) for i in range(6)]
    for index, (row, bias) in enumerate(rows):
        terms = (weight * rings.joined(sources[column], q[:TOP]) for column, weight in row)
        expected = with_bias(sum(terms, np.zeros((2, N), dtype=object)), bias, q[:TOP], t)
        assert_gives(q, lambda ring, i=index: combined(ring, t, sources, *zip(*rows, strict=True))[i], expected, TOP)


@each_ring
@pytest.mark.parametrize(("outputs", "inputs", "largest"), [(7, 60, 1), (13, 300, 1), (5, 200, 2), (3, 400, 8)])
def test_rows_that_share_partial_sums_stay_exact(q, t, outputs, inputs, largest, rng):
    sources = [rings.residues(rng, ("random", "edges")[i % 2], q[:1], N, 2) for i in range(inputs)]
    weights = rng.integers(-largest, largest, (outputs, inputs), endpoint=True)
    weights[1] = -weights[0]
    rows = [[*enumerate(row.tolist()), (0, 1), (0, 1)] for row in weights]  # with zeros, and a column that recurs
    values = [rings.joined(source, q[:1]) for source in sources]
    for index, row in enumerate(rows):
        expected = sum(weight * values[column] for column, weight in row)
        assert_gives(q, lambda ring, i=index: combined(ring, t, sources, rows, [0] * outputs)[i], expected, 1)


@pytest.mark.parametrize("count", [23, 24, 25, 65, 5000])
@pytest.mark.parametrize("weight", [1, -1, 7, -8, 9, (LARGE[0] - 1) // 2, (LARGE[0] + 1) // 2])
def test_long_scalar_sums_of_equal_terms_stay_exact(count, weight, rng):
    q = LARGE[:2]
    x = np.concatenate([rings.residues(rng, style, q[:1], N, 1) for style in ("edges", "random")])
    expected = count * weight * rings.joined(x, q[:1])
    assert_gives(q, lambda ring: combined(ring, LARGE[2], [x], [[(0, weight)] * count], [0])[0], expected, 1)


@each_ring
@each_style
@pytest.mark.parametrize("level", [1, TOP])
def test_a_plaintext_is_added_as_the_nearest_integer_to_q_m_over_t(q, t, style, level, rng):
    x, slots = rings.residues(rng, style, q[:level], N, 2), hard_slots(rng, t)
    expected = rings.joined(x, q[:level])
    expected[0] += rings.rounded(math.prod(q[:level]) * rings.encoded(slots, t), t)
    assert_gives(q, lambda ring: _core.Encoder(ring, t).add_plain(ring.load(x), slots), expected, level)


@each_ring
@each_style
@pytest.mark.parametrize(("level", "key_level"), [(1, 1), (2, TOP)])
def test_a_sum_of_rotations_rounds_once(q, t, style, level, key_level, rng):
    terms = [
        (rings.residues(rng, style, q[:level], N, 2), galois, key if galois else None)
        for galois in (3, None, SWAP, pow(3, 37, 2 * N), None)
        for key in [rings.residues(rng, style, [*q[:key_level], q[-1]], N, key_level, 2)]
    ]
    expected = rings.rounded(sum(rotated_times_p(x, key, q, galois) for x, galois, key in terms), q[-1])

    def rotate_sum(ring):
        return ring.rotate_sum(level, [(ring.load(x), g and ring.load_key(g, key)) for x, g, key in terms])

    assert_gives(q, rotate_sum, expected, level)


@each_ring
@each_style
def test_a_second_sum_of_rotations_takes_the_first_polynomial_unrounded(q, t, style, rng):
    level, whole = 2, math.prod(q[:2])
    x, keys = rings.residues(rng, style, q[:level], N, 2), rings.residues(rng, style, q, N, 2, TOP, 2)
    raised = rotated_times_p(x, None, q, None) + rotated_times_p(x, keys[0], q, 3)
    second = rings.centred(rings.rounded(raised[1], q[-1]), whole)
    plus = np.array([raised[0] + rings.substituted(raised[0], 9), q[-1] * second])
    total = key_product(second, keys[1], q, level, 9) + plus

    def folded_twice(ring):
        y = ring.load(x)
        for galois, key in zip((3, 9), keys, strict=True):
            y = ring.rotate_sum(level, [(y, None), (y, ring.load_key(galois, key))])
        return y

    assert_gives(q, folded_twice, rings.rounded(total, q[-1]), level)


@each_ring
@each_style
def test_hoisted_rotations_round_one_by_one(q, t, style, rng):
    level, babies = 2, [(0, 9), (0, SWAP), (1, 9)]
    sources = rings.residues(rng, style, q[:level], N, 2, 2)
    keys = {galois: rings.residues(rng, style, q, N, TOP, 2) for galois in (9, SWAP)}

    def rotations(ring):
        loaded = list(map(ring.load, sources))
        return ring.hoisted_rotations(level, [(loaded[i], ring.load_key(g, keys[g])) for i, g in babies])

    for index, (source, galois) in enumerate(babies):
        expected = rings.rounded(rotated_times_p(sources[source], keys[galois], q, galois), q[-1])
        assert_gives(q, lambda ring, index=index: rotations(ring)[index], expected, level)


@each_ring
@each_style
@pytest.mark.parametrize("kept", [True, False])
def test_hoisted_rotations_times_diagonals_round_once_per_row(q, t, style, kept, rng):
    level = 2
    sources = rings.residues(rng, style, q[:level], N, 2, 2)
    keys = {galois: rings.residues(rng, style, q, N, TOP, 2) for galois in (9, SWAP)}
    babies = [(0, None), (0, 9), (0, SWAP), (1, 9), (1, None), (0, 9)]
    slots = [hard_slots(rng, t), np.full(N, t // 2), np.eye(N, dtype=np.int64)[-1]]
    rows = [[(0, 0), (1, 1), (2, 2), (3, 0), (4, 1)], [], [(4, 2)], [(5, 0), (5, 0)]]

    def products(ring):
        encoder, loaded = _core.Encoder(ring, t), list(map(ring.load, sources))
        rotations = [(loaded[source], galois and ring.load_key(galois, keys[galois])) for source, galois in babies]
        terms = [[(baby, encoder.encode(slots[d], level, kept)) for baby, d in row] for row in rows]
        return ring.diagonal_products(level, rotations, terms)

    rotated = [rotated_times_p(sources[source], keys.get(galois), q, galois) for source, galois in babies]
    plaintexts = [rings.encoded(each, t) for each in slots]
    for index, row in enumerate(rows):
        terms = (np.array([rings.times(poly, plaintexts[d]) for poly in rotated[baby]]) for baby, d in row)
        expected = rings.rounded(sum(terms, np.zeros((2, N), dtype=object)), q[-1])
        assert_gives(q, lambda ring, index=index: products(ring)[index], expected, level)


@pytest.mark.parametrize("count", [14, 15, 16, 31, 5000])
@each_style
def test_long_sums_of_equal_products_stay_exact(count, style, rng):
    q, t = LARGE[:2], LARGE[2]
    x, key, slots = rings.residues(rng, style, q[:1], N, 2), rings.residues(rng, style, q, N, 1, 2), hard_slots(rng, t)
    product = np.array([rings.times(poly, rings.encoded(slots, t)) for poly in rotated_times_p(x, key, q, 3)])

    def products(ring):
        row = [(0, _core.Encoder(ring, t).encode(slots, 1))] * count
        return ring.diagonal_products(1, [(ring.load(x), ring.load_key(3, key))], [row])[0]

    assert_gives(q, products, rings.rounded(count * product, q[-1]), 1)


def tensor_of(c0, c1):
    return np.array([rings.times(c0, c0), 2 * rings.times(c0, c1), rings.times(c1, c1)])


def squared(c0, c1, key, q, t, level):
    return relinearised(tensor_of(c0, c1), key, q, t, level)


def relinearised(tensor, key, q, t, level):
    scaled = rings.rounded(t * tensor, math.prod(q[:level]))
    return scaled[:2] + rings.rounded(key_product(scaled[2], key, q, level), q[-1])


def square_of(polys, key, q, t, level):
    x = rings.split(polys, q[:level])
    return lambda ring: _core.Encoder(ring, t).square(ring.load(x), ring.load_key(1, key))


@each_ring
@each_style
@pytest.mark.parametrize("level", [1, TOP])
def test_a_square_is_scaled_rounded_and_relinearised(q, t, style, level, rng):
    whole = math.prod(q[:level])
    end = whole // 2 - (whole >> 31)  # as large as a coefficient can be without being taken for a tie
    choices = {"edges": [0, 1, -1, end, -end], "high": [end], "low": [-end]}
    polys = rings.joined(rings.residues(rng, "random", q[:level], N, 2), q[:level])
    if style != "random":
        polys = rng.choice(np.array(choices[style], dtype=object), (2, N))
    key = rings.residues(rng, style, q, N, TOP, 2)
    assert_gives(q, square_of(polys, key, q, t, level), squared(*polys, key, q, t, level), level)


@each_ring
@pytest.mark.parametrize("sign", [-1, 1])
def test_a_square_lifts_half_of_q_to_either_side(q, t, sign, rng):
    whole, key = math.prod(q[:TOP]), rings.residues(rng, "random", q, N, TOP, 2)
    polys = rings.joined(rings.residues(rng, "random", q[:TOP], N, 2), q[:TOP])
    allowed = []
    for lift in (whole // 2, whole // 2 - whole):
        polys[1, 5] = sign * lift
        allowed.append(rings.split(squared(*polys, key, q, t, TOP), q[:TOP]).tolist())
    assert results(q, square_of(polys, key, q, t, TOP)).tolist() in allowed


@each_ring
@pytest.mark.parametrize(
    "rows",
    [
        [[(0, 1), (1, 1)], [(2, 1), (3, 1)]],
        [[], [(i, (-1) ** i * i) for i in range(20)], [(19, 1), (0, 1), (19, 2)]],
        [[(0, 2**31), (1, 2**31 - 1)]],
    ],
    ids=["a pool", "shared sources", "the largest gain"],
)
def test_a_sum_of_squares_is_scaled_and_relinearised_once(q, t, rows, rng):
    whole, key = math.prod(q[:2]), rings.residues(rng, "random", q, N, TOP, 2)
    polys = list(rings.joined(rings.residues(rng, "random", q[:2], N, 20, 2), q[:2]))
    polys[:2] = [np.full((2, N), whole // 2 - (whole >> 31) - 1, dtype=object)] * 2
    tensors, biases = [tensor_of(*each) for each in polys], [5, INT64.min, 0][: len(rows)]

    def sums(ring):
        sources = [ring.load(rings.split(each, q[:2])) for each in polys]
        return _core.Encoder(ring, t).square_sums(2, sources, *scalar_rows(rows, biases), ring.load_key(1, key))

    for index, row in enumerate(rows):
        total = sum((weight * tensors[column] for column, weight in row), np.zeros((3, N), dtype=object))
        expected = with_bias(relinearised(total, key, q, t, 2), biases[index], q[:2], t)
        assert_gives(q, lambda ring, index=index: sums(ring)[index], expected, 2)


@each_ring
@each_style
def test_an_encryption_of_zero(q, t, style, rng):
    secret, mask = rings.residues(rng, style, q[:TOP], N, 2)
    error, whole = rng.integers(-127, 128, N), math.prod(q[:TOP])
    first = error - rings.times(rings.joined(mask, q[:TOP]), rings.from_ntt(secret, q[:TOP]))
    found = results(q, lambda ring: ring.encrypt_zero(secret, mask, error))
    assert (found == [rings.split(first % whole, q[:TOP]), mask]).all()
    ring = _core.Ring(N, q, _core.instruction_sets()[0])
    for bad in [
        (secret[:1], mask, error),
        (secret, mask, error[1:]),
        (secret, mask, error * 2),
        (secret, ~mask, error),
    ]:
        with pytest.raises(ValueError, match=r"shape|too large|residue"):
            ring.encrypt_zero(*bad)


@each_ring
@each_style
def test_an_encryption_of_zero_under_a_public_key(q, t, style, rng):
    primes = [*q[:2], q[-1]]
    key, small = rings.residues(rng, style, primes, N, 2), rng.integers(-21, 22, (3, N))
    raised = np.array([rings.times(small[0], rings.from_ntt(half, primes)) for half in key]) + small[1:]
    assert_gives(q, lambda ring: ring.encrypt_zero_publicly(key, small), rings.rounded(raised, q[-1]), 2)
