"""Whatever arrives from a file, the core takes it or refuses it. CI runs this under the sanitizers too."""

from collections import Counter

import numpy as np
import pytest
import rings
from fuzzing import NUMBERS, bounded, cases, mutated_file, number
from samples import PROGRAMS, sample

from bfv_runtime import _core
from bfv_runtime.formats import load_plan
from bfv_runtime.plan.messages import EvaluationKeys, Origin, Part, Request, instances, part_members
from bfv_runtime.schemes import BFV
from bfv_runtime.server import Server
from fewbits_base.errors import FewbitsError
from fiw.primes import is_prime

N = 128
*Q, T = rings.largest_primes(5, N)


def residues(rng, primes, n, *outer):
    generator = np.random.default_rng(rng.getrandbits(32))
    return generator.integers(0, np.array(primes, dtype=np.uint64)[:, None], (*outer, len(primes), n), dtype=np.uint64)


def mutated(rng, array):
    """Another shape, or a residue that may be out of range."""
    if rng.randrange(2):
        shape, axis = list(array.shape), rng.randrange(array.ndim)
        shape[axis] = rng.choice([0, 1, shape[axis] - 1, shape[axis] + 1, 2 * shape[axis]])
        return np.zeros(rng.choice([shape, shape, shape, shape[1:], [1, *shape]]), dtype=np.uint64)
    array.flat[rng.choice([0, array.size - 1, rng.randrange(array.size)])] = (
        rng.choice([*Q, *(prime - 1 for prime in Q), *NUMBERS]) % 2**64
    )
    return array


def is_reduced(array, primes):
    return bool((array < np.array(primes, dtype=np.uint64)[:, None]).all())


def attempt(call, *arguments):
    try:
        with bounded():
            return call(*arguments)
    except (ValueError, TypeError):
        return None


def test_a_ciphertext_loads_if_and_only_if_it_is_one(simd):
    ring = _core.Ring(N, Q, simd)
    for rng in cases("ciphertext", quick=200):
        array = mutated(rng, residues(rng, Q[: rng.randint(1, 3)], N, 2))
        level = next((level for level in (1, 2, 3) if array.shape == (2, level, N)), 0)
        loaded = attempt(ring.load, array)
        assert (loaded is not None) == (level > 0 and is_reduced(array, Q[:level]))
        if loaded is not None:
            loaded.store(stored := np.empty_like(array))
            assert (stored == array).all()


def test_a_key_loads_only_if_it_is_one_and_then_serves(simd):
    ring, seen = _core.Ring(N, Q, simd), Counter()
    for rng in cases("key", quick=200):
        level = rng.randint(1, 3)
        array = mutated(rng, residues(rng, [*Q[:level], Q[-1]], N, level, 2))
        galois = rng.choice([3, 3, 2 * N - 1, number(rng, 2 * N), number(rng, 3)])
        key = attempt(ring.load_key, galois, array)
        seen[key is None] += 1
        if key is not None:
            assert galois in range(1, 2 * N, 2)
            assert array.shape == (level, 2, level + 1, N)
            assert is_reduced(array, [*Q[:level], Q[-1]])
            if galois != 1:
                x = ring.load(stored := residues(rng, Q[:level], N, 2))
                ring.rotate_sum(level, [(x, key)]).store(stored)
                assert is_reduced(stored, Q[:level])
    assert seen[True] > 0 < seen[False]


def test_parameters_are_taken_only_if_they_make_a_ring(simd):
    seen = Counter()
    for rng in cases("parameters", quick=200):
        values, index = [N, T, *Q[: rng.randint(0, 4)]], rng.randrange(7)
        if index < len(values):
            values[index] = rng.choice([number(rng, values[index]), values[-1], 257, 65537, 257 * 65537])
        n, t, *q = values
        encoder = attempt(lambda n=n, q=q, t=t: _core.Encoder(_core.Ring(n, q, simd), t))
        seen[encoder is None] += 1
        if encoder is not None:
            assert all(is_prime(prime) and prime % (2 * n) == 1 for prime in (t, *q))
            assert len(set(q)) == len(q) > 1
            encoder.encode(np.ones(n, dtype=np.int64), 1)
    assert seen[True] > 0 < seen[False]


def respond_to_noise(rng, plan):
    """Random residues are as good as real keys and ciphertexts here, and need no SEAL."""
    spec, params = plan.client_spec, plan.params
    origin = Origin(spec.plan_id, "0" * 16, BFV)
    keys = {
        r: residues(rng, params.basis.key_primes(level), params.n, level, 2) for r, level in spec.key_levels.items()
    }
    parts = [
        Part(0, modulus, tile, residues(rng, params.q[:-1], params.n, len(members), 2))
        for modulus in range(len(params.moduli))
        for tile, members in enumerate(part_members(spec.packing.request_ciphertexts))
    ]
    with Server(plan, EvaluationKeys(origin, keys, params), "native") as server:
        return server.run(Request(origin, 1, spec.request_bytes, parts.copy, params))


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_mutated_plan_that_loads_also_runs(program, tmp_path):
    seen = Counter()
    for rng in cases(program, quick=120):
        (tmp_path / "plan").write_bytes(
            mutated_file(rng, sample(f"{program} plan"), rng.choice(["steps"] * 3 + [None]))
        )
        with bounded():
            try:
                plan = load_plan(tmp_path / "plan")
            except FewbitsError:
                seen["refused"] += 1
                continue
            response = respond_to_noise(rng, plan)
        seen["ran"] += len(list(instances(response, plan.client_spec))) == len(plan.params.moduli)
    assert seen["ran"] > 0 < seen["refused"]
