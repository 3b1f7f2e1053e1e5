"""The core refuses all that it cannot take, keeps alive what it needs, and works without the GIL."""

import gc
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rings

from bfv_runtime import _core
from bfv_runtime.schemes.keyswitch import KeySwitchBasis

N = 128
*Q, T = rings.largest_primes(4, N)


class Kit:
    """A ring with two data primes, and one valid thing of each kind."""

    def __init__(self):
        rng = np.random.default_rng(0)
        self.ring = _core.Ring(N, Q, "portable")
        self.encoder = _core.Encoder(self.ring, T)
        self.residues, self.key_residues = (
            rings.residues(rng, "random", Q[:2], N, 2),
            rings.residues(rng, "random", Q, N, 2, 2),
        )
        self.rows, self.out = self.residues[:, 0].copy(), np.empty_like(self.residues)
        self.slots = np.arange(N)
        self.starts, self.columns, self.weights, self.biases = map(np.array, ([0, 1, 2], [0, 1], [2, 3], [4, 5]))
        self.x = self.ring.load(self.residues)
        self.low = self.x.switch_modulus(1)
        self.galois, self.relin = (self.ring.load_key(galois, self.key_residues) for galois in (3, 1))
        self.low_galois, self.low_relin = (self.ring.load_key(g, np.zeros((1, 2, 2, N), np.uint64)) for g in (3, 1))
        self.diagonal, self.low_diagonal = (self.encoder.encode(self.slots, level) for level in (2, 1))

    def sums(self, level=2, sources=None, key=None, **arrays):
        """Scalar sums, or with a key sums of squares."""
        rows = [arrays.get(name, getattr(self, name)) for name in ("starts", "columns", "weights", "biases")]
        sources = [self.x, self.x] if sources is None else sources
        return (
            self.encoder.square_sums(level, sources, *rows, key) if key else self.encoder.combine(level, sources, *rows)
        )

    def stored(self, x):
        out = np.empty((2, x.level, N), dtype=np.uint64)
        x.store(out)
        return out.tolist()


@pytest.fixture
def kit():
    return Kit()


BUFFERS = {  # each array argument: the attribute of a kit that is valid there, and the call
    "ntt": ("rows", lambda k, array: _core.ntt(Q[0], "portable", array, False)),
    "load": ("residues", lambda k, array: k.ring.load(array)),
    "load_key": ("key_residues", lambda k, array: k.ring.load_key(3, array)),
    "store": ("out", lambda k, array: k.x.store(array)),
    **{
        f"{name} of {kind}": (name, lambda k, array, name=name, key=key: k.sums(key=key and k.relin, **{name: array}))
        for name in ("starts", "columns", "weights", "biases")
        for kind, key in (("combine", None), ("square_sums", True))
    },
    "encode": ("slots", lambda k, array: k.encoder.encode(array, 2)),
    "add_plain": ("slots", lambda k, array: k.encoder.add_plain(k.x, array)),
}


def misaligned(array):
    moved = np.zeros(array.nbytes + 1, dtype=np.uint8)[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


DAMAGE = {
    "too short": lambda a: a[..., :-1].copy(),
    "too long": lambda a: np.concatenate([a, a[..., :1]], axis=-1),
    "empty": lambda a: a[..., :0].copy(),
    "an axis more": lambda a: a[None],
    "an axis less": lambda a: np.array(a[0]),
    "floats": lambda a: a.astype(np.float64),
    "32 bits": lambda a: a.astype(f"{a.dtype.kind}4"),
    "the other sign": lambda a: a.astype(np.int64 if a.dtype == np.uint64 else np.uint64),
    "the other byte order": lambda a: a.astype(a.dtype.newbyteorder()),
    "objects": lambda a: a.astype(object),
    "strided": lambda a: a.repeat(2, axis=-1)[..., ::2],
    "reversed": lambda a: a[..., ::-1],
    "broadcast": lambda a: np.broadcast_to(a[..., :1], a.shape),
    "misaligned": misaligned,
    "a list": lambda a: a.tolist(),
    "None": lambda a: None,
}


@pytest.mark.parametrize(("valid", "call"), BUFFERS.values(), ids=BUFFERS)
def test_every_buffer_is_checked_for_shape_type_and_layout(kit, valid, call):
    call(kit, getattr(kit, valid))
    for name, damage in DAMAGE.items():
        damaged = damage(getattr(kit, valid))
        try:
            call(kit, damaged)
        except (TypeError, ValueError):
            continue
        pytest.fail(f"it took an array that is {name}")


@pytest.mark.parametrize("name", ["load", "load_key", "store"])
def test_the_leading_axes_are_checked_too(kit, name):
    valid, call = BUFFERS[name]
    shape = getattr(kit, valid).shape
    for axis in range(len(shape) - 1):
        for length in (0, shape[axis] + 1):
            with pytest.raises(ValueError, match=r"shape|level"):
                call(kit, np.zeros((*shape[:axis], length, *shape[axis + 1 :]), dtype=np.uint64))


@pytest.mark.parametrize("level", [1, 2])
def test_a_key_has_the_shape_and_the_primes_that_python_gives_it(kit, level):
    basis = KeySwitchBasis(tuple(Q[:-1]), tuple(Q[-1:]), digit_size=1)
    largest = np.zeros(basis.key_shape(level, N), np.uint64) + np.array(basis.key_primes(level), np.uint64)[:, None] - 1
    kit.ring.load_key(3, largest)
    for limb in range(basis.raised_limbs(level)):
        beyond = largest.copy()
        beyond[-1, -1, limb] += 1
        with pytest.raises(ValueError, match="not below its modulus"):
            kit.ring.load_key(3, beyond)


@pytest.mark.parametrize("name", ["ntt", "store"])
def test_a_read_only_array_is_not_written(kit, name):
    valid, call = BUFFERS[name]
    getattr(kit, valid).flags.writeable = False
    with pytest.raises(TypeError):
        call(kit, getattr(kit, valid))


@pytest.mark.parametrize(("name", "prime"), [("ntt", Q[0]), ("load", Q[1]), ("load_key", Q[2])])
def test_a_residue_must_be_below_its_own_prime(kit, name, prime):
    valid, call = BUFFERS[name]
    for word in (prime, 2**48, 2**52, 2**63 - 1, 2**63, 2**63 + prime, 2**64 - 1):
        array = getattr(kit, valid).copy()
        array.flat[-1] = word
        with pytest.raises(ValueError, match="not below its modulus"):
            call(kit, array)


REFUSALS = {  # the call on a kit and on another ring's kit, and the message
    "n too small": (lambda k, o: _core.Ring(64, Q, "portable"), "ring degree"),
    "n zero": (lambda k, o: _core.Ring(0, Q, "portable"), "ring degree"),
    "n too large": (lambda k, o: _core.Ring(2**17, rings.largest_primes(2, 2**17), "portable"), "ring degree"),
    "n no power of two": (lambda k, o: _core.Ring(192, Q, "portable"), "ring degree"),
    "no special prime": (lambda k, o: _core.Ring(N, Q[:1], "portable"), "special"),
    "too many primes": (lambda k, o: _core.Ring(N, rings.largest_primes(65, N), "portable"), "1 to 63"),
    "a prime twice": (lambda k, o: _core.Ring(N, [Q[0], Q[0]], "portable"), "differ"),
    "a wide prime": (lambda k, o: _core.Ring(N, rings.largest_primes(2, N, bits=49), "portable"), r"under 2\^48"),
    "a composite": (lambda k, o: _core.Ring(N, [Q[0], 257 * 769], "portable"), "prime"),
    "a prime without roots": (lambda k, o: _core.Ring(N, [Q[0], 641], "portable"), "1 modulo 2n"),
    "unknown kernels": (lambda k, o: _core.Ring(N, Q, "abacus"), "abacus"),
    "t zero": (lambda k, o: _core.Encoder(k.ring, 0), "prime"),
    "t one": (lambda k, o: _core.Encoder(k.ring, 1), "prime"),
    "t in q": (lambda k, o: _core.Encoder(k.ring, Q[-1]), "prime of q"),
    "an even Galois element": (lambda k, o: k.ring.load_key(2, k.key_residues), "odd"),
    "a large Galois element": (lambda k, o: k.ring.load_key(2 * N + 1, k.key_residues), "below 2n"),
    "encode at level 0": (lambda k, o: k.encoder.encode(k.slots, 0), "level"),
    "encode above the top": (lambda k, o: k.encoder.encode(k.slots, 3), "level"),
    "switch to level 0": (lambda k, o: k.x.switch_modulus(0), "leave a prime"),
    "switch to the same level": (lambda k, o: k.x.switch_modulus(2), "go down"),
    "add to a stranger": (lambda k, o: k.encoder.add_plain(o.x, k.slots), "another ring"),
    "combine at level 0": (lambda k, o: k.sums(0, []), "level"),
    "combine two levels": (lambda k, o: k.sums(2, [k.x, k.low]), "another level"),
    "combine a stranger": (lambda k, o: k.sums(2, [k.x, o.x]), "another ring"),
    "a column past the end": (lambda k, o: k.sums(columns=np.array([0, 2])), "not there"),
    "a negative column": (lambda k, o: k.sums(columns=np.array([-1, 0]), key=k.relin), "not there"),
    "rows out of order": (lambda k, o: k.sums(starts=np.array([0, 3, 2])), "in order"),
    "a negative row": (lambda k, o: k.sums(starts=np.array([-1, 0, 2]), key=k.relin), "in order"),
    "too much gain": (lambda k, o: k.sums(weights=np.array([1, 2**32]), key=k.relin), "too large"),
    "sums by the wrong key": (lambda k, o: k.sums(key=k.galois), "needs the relinearisation key"),
    "sums of a stranger": (lambda k, o: k.sums(2, [k.x, o.x], k.relin), "another ring"),
    "hoist with no key": (lambda k, o: k.ring.hoisted_rotations(2, [(k.x, None)]), "needs a key"),
    "hoist a stranger": (lambda k, o: k.ring.hoisted_rotations(2, [(o.x, k.galois)]), "another ring"),
    "rotate above the top": (lambda k, o: k.ring.rotate_sum(3, []), "level"),
    "rotate at another level": (lambda k, o: k.ring.rotate_sum(2, [(k.low, k.galois)]), "another level"),
    "rotate a stranger": (lambda k, o: k.ring.rotate_sum(2, [(o.x, k.galois)]), "another ring"),
    "rotate by a stranger's key": (lambda k, o: k.ring.rotate_sum(2, [(k.x, o.galois)]), "another ring"),
    "rotate by a short key": (lambda k, o: k.ring.rotate_sum(2, [(k.x, k.low_galois)]), "too few primes"),
    "rotate by the wrong key": (lambda k, o: k.ring.rotate_sum(2, [(k.x, k.relin)]), "needs a Galois key"),
    "square a stranger": (lambda k, o: k.encoder.square(o.x, k.relin), "another ring"),
    "square by a stranger's key": (lambda k, o: k.encoder.square(k.x, o.relin), "another ring"),
    "square by a short key": (lambda k, o: k.encoder.square(k.x, k.low_relin), "too few primes"),
    "square by the wrong key": (lambda k, o: k.encoder.square(k.x, k.galois), "needs the relinearisation key"),
    "products above the top": (lambda k, o: k.ring.diagonal_products(3, [], []), "level"),
    "a baby at another level": (lambda k, o: k.ring.diagonal_products(2, [(k.low, None)], []), "another level"),
    "a baby with a short key": (lambda k, o: k.ring.diagonal_products(2, [(k.x, k.low_galois)], []), "too few"),
    "a baby that is not there": (lambda k, o: product(k, 1, k.diagonal), "not there"),
    "a stranger's diagonal": (lambda k, o: product(k, 0, o.diagonal), "another ring"),
    "a diagonal at another level": (lambda k, o: product(k, 0, k.low_diagonal), "another level"),
}


def product(kit, baby, diagonal):
    return kit.ring.diagonal_products(2, [(kit.x, kit.galois)], [[(baby, diagonal)]])[0]


@pytest.mark.parametrize(("call", "message"), REFUSALS.values(), ids=REFUSALS)
def test_what_does_not_fit_together_is_refused(kit, call, message):
    with pytest.raises(ValueError, match=message):
        call(kit, Kit())


NONSENSE = {
    "no ring": lambda k: _core.Encoder(None, T),
    "no source": lambda k: k.sums(2, [k.x, None]),
    "no source to rotate": lambda k: k.ring.rotate_sum(2, [(None, k.galois)]),
    "no baby": lambda k: k.ring.diagonal_products(2, [(None, None)], []),
    "no diagonal": lambda k: product(k, 0, None),
    "no source to add to": lambda k: k.encoder.add_plain(None, k.slots),
    "no key": lambda k: k.encoder.square(k.x, None),
    "a negative index": lambda k: product(k, -1, k.diagonal),
    "a negative level": lambda k: k.x.switch_modulus(-1),
    "a key for a diagonal": lambda k: product(k, 0, k.galois),
    "an empty ciphertext": lambda k: _core.Ciphertext(),
}


@pytest.mark.parametrize("call", NONSENSE.values(), ids=NONSENSE)
def test_missing_and_mistyped_arguments_are_refused(kit, call):
    with pytest.raises((TypeError, ValueError)):
        call(kit)


def test_a_ciphertext_outlives_its_ring_and_its_array():
    kit = Kit()
    x, stored, expected = kit.x, kit.stored, kit.stored(kit.low)
    kit.residues[...] = 0
    vars(kit).clear()
    gc.collect()
    assert stored(x.switch_modulus(1)) == expected


WORK = {
    "Ring": lambda k: _core.Ring(N, Q, "portable"),
    "Encoder": lambda k: _core.Encoder(k.ring, T),
    "switch_modulus": lambda k: k.x.switch_modulus(1),
    "rotate_sum": lambda k: k.ring.rotate_sum(2, [(k.x, k.galois)]),
    "diagonal_products": lambda k: product(k, 0, k.diagonal),
    "square": lambda k: k.encoder.square(k.x, k.relin),
} | {name: lambda k, valid=valid, call=call: call(k, getattr(k, valid)) for name, (valid, call) in BUFFERS.items()}


def lets_another_thread_run(work, seconds):
    """With the interpreter's own switching off, a second thread runs only if `work` lets go of the GIL."""
    gate, ran, interval = threading.Lock(), [], sys.getswitchinterval()
    gate.acquire()
    thread = threading.Thread(target=lambda: ran.append(gate.acquire()))
    sys.setswitchinterval(1000)
    try:
        thread.start()
        gate.release()
        deadline = time.monotonic() + seconds
        while not ran and time.monotonic() < deadline:
            work()
        return bool(ran)
    finally:
        sys.setswitchinterval(interval)
        thread.join()


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_all_work_is_done_without_the_gil(kit, work):
    assert lets_another_thread_run(lambda: work(kit), seconds=20)


def test_work_that_holds_the_gil_would_be_noticed():
    assert not lets_another_thread_run(lambda: sum(range(1000)), seconds=0.1)


def test_threads_share_a_ring_its_keys_and_its_ciphertexts(kit):
    def work(_):
        total = kit.ring.rotate_sum(2, [(product(kit, 0, kit.diagonal), kit.galois), (kit.x, None)])
        return kit.stored(kit.encoder.square(total, kit.relin))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(100))) == [work(0)] * 100
