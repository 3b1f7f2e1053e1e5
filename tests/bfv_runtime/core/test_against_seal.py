"""The core on SEAL's own keys and ciphertexts, at secure parameters with the largest primes that it takes."""

import numpy as np
import pytest
import rings

from bfv_runtime import _core
from bfv_runtime.backends.base import ScalarRows
from bfv_runtime.backends.native import NativeBackend
from bfv_runtime.backends.seal import SealBackend
from bfv_runtime.client.ciphers import SealCipher
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.schemes.keyswitch import RELINEARISATION
from bfv_runtime.schemes.residues import to_coefficients, to_slots

CHAINS = {  # n, the number of primes of q, and the bits of t
    "n=8192": (8192, 4, 20),
    "n=16384, largest t": (16384, 6, 48),
    "n=32768": (32768, 4, 20),
}


class Setting:
    """Keys, two encrypted vectors, and SEAL's evaluator."""

    def __init__(self, n, primes, t_bits):
        q = rings.largest_primes(primes, n)
        self.n, self.top = n, primes - 1
        self.t = next(t for t in rings.largest_primes(primes + 1, n, t_bits) if t not in q)
        self.params = BfvParams(n, tuple(q), (self.t,))
        self.cipher = SealCipher(self.params)
        self.keys = self.cipher.evaluation_keys(dict.fromkeys([RELINEARISATION, 1, n // 2 - 1, n // 2], self.top))
        rng = np.random.default_rng(n)
        self.slots = [
            rings.centred(rings.residues(rng, style, [self.t], n)[0].astype(np.int64), self.t)
            for style in ("random", "edges")
        ]
        self.a, self.b = (slots.astype(object) for slots in self.slots)
        self.encrypted = [self.cipher.encrypt(slots, 0) for slots in self.slots]
        self.seal = SealBackend(self.params, self.keys).evaluator(self.t)
        self.native = {}

    def run(self, operation):
        """The residues that `operation(evaluator, x, y)` gives: SEAL's, and the core's on every instruction set."""
        theirs, *ours = (
            evaluator.store(operation(evaluator, *map(evaluator.load, self.encrypted)))
            for evaluator in (self.seal, *self.native.values())
        )
        for other in ours[1:]:
            np.testing.assert_array_equal(other, ours[0])
        return theirs, ours[0]

    def assert_decrypts(self, operation, expected):
        theirs, ours = self.run(operation)
        for residues in (theirs, ours):
            assert ((self.cipher.decrypt(residues, 0) - expected) % self.t == 0).all()
        assert self.cipher.noise_budget_bits(ours, 0) >= self.cipher.noise_budget_bits(theirs, 0) - 2 > 0

    def assert_identical(self, operation):
        np.testing.assert_array_equal(*self.run(operation))


@pytest.fixture(scope="module", params=CHAINS.values(), ids=CHAINS)
def setting(request):
    made = Setting(*request.param)
    with pytest.MonkeyPatch.context() as patch:
        for simd in _core.instruction_sets():
            patch.setenv("FEWBITS_SIMD", simd)
            made.native[simd] = NativeBackend(made.params, made.keys).evaluator(made.t)
    return made


def one_row(columns, weights, bias):
    return ScalarRows(*map(np.array, ([0, len(columns)], columns, weights, [bias])))


def rotated(slots, rotation):
    rows = slots.reshape(2, -1)
    return (rows[::-1] if rotation == len(slots) // 2 else np.roll(rows, -rotation, axis=1)).ravel()


def test_adding_a_plaintext_gives_seals_residues(setting):
    for slots in setting.slots:
        setting.assert_identical(lambda on, x, y, slots=slots: on.add_plain(x, slots))


def test_a_modulus_switch_gives_seals_residues(setting):
    for level in (setting.top - 1, 1):
        setting.assert_identical(lambda on, x, y, level=level: on.switch(x, level))


def test_scalar_sums_give_seals_residues(setting):
    weights = np.array([1, -1, setting.t // 2, -(setting.t // 2), -8, 7])
    setting.assert_identical(
        lambda on, x, y: on.combine([x, y], one_row([0, 1, 1, 0, 0, 1], weights, -5), setting.top)[0]
    )


def test_plaintext_products_give_seals_residues(setting):
    def products(on, x, y):
        row = [(index, on.encode(slots, setting.top)) for index, slots in enumerate(setting.slots)]
        return on.diagonal_products([(x, 0), (y, 0)], [row], setting.top)[0]

    setting.assert_identical(products)


@pytest.mark.parametrize("dropped", [0, 1])
def test_a_sum_of_rotations_decrypts_as_seals_does(setting, dropped):
    half, level = setting.n // 2, setting.top - dropped

    def rotate_sum(on, x, y):
        x, y = (on.switch(each, level) if dropped else each for each in (x, y))
        return on.rotate_sum([(x, 1), (y, half), (x, 0), (y, half - 1)], level)

    a, b = setting.a, setting.b
    setting.assert_decrypts(rotate_sum, rotated(a, 1) + rotated(b, half) + a + rotated(b, half - 1))


def test_hoisted_rotations_decrypt_as_seals_do(setting):
    half, (a, b) = setting.n // 2, (setting.a, setting.b)

    def products(on, x, y):
        first, second = (on.encode(slots, setting.top) for slots in setting.slots)
        babies = [(x, 0), (x, 1), (x, half - 1), (y, half)]
        return on.diagonal_products(babies, [[(0, second), (1, first), (2, second), (3, first)]], setting.top)[0]

    setting.assert_decrypts(products, (a + rotated(a, half - 1)) * b + (rotated(a, 1) + rotated(b, half)) * a)


@pytest.mark.parametrize("dropped", [0, 1])
def test_a_square_decrypts_as_seals_does(setting, dropped):
    def square(on, x, y):
        total = on.combine([x, y], one_row([0, 1], [1, 1], 0), setting.top)[0]
        return on.square(on.switch(total, setting.top - 1) if dropped else total)

    setting.assert_decrypts(square, (setting.a + setting.b) ** 2)


def test_a_sum_of_squares_decrypts_as_seals_does(setting):
    def sums(on, x, y):
        return on.square_sums([x, y], one_row([0, 1], [3, -1], 7), setting.top)[0]

    setting.assert_decrypts(sums, 3 * setting.a**2 - setting.b**2 + 7)


def test_a_single_hoisted_rotation_decrypts_as_seals_does(setting):
    half = setting.n // 2
    setting.assert_decrypts(
        lambda on, x, y: on.rotations([(x, 1), (x, half)], setting.top)[1], rotated(setting.a, half)
    )


def test_slots_and_coefficients_correspond_as_in_seal(setting):
    context, slots = setting.seal.context, setting.slots[0]
    coefficients = to_coefficients(slots, setting.t)
    theirs = np.frombuffer(context.encode(slots).to_bytes()[-8 * setting.n :], dtype=np.int64)
    np.testing.assert_array_equal(coefficients % setting.t, theirs)
    np.testing.assert_array_equal(to_slots(coefficients, setting.t), slots)
