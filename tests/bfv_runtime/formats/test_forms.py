"""Seeded and trimmed messages, against the bits that docs/formats.md gives and the noise that they may add."""

import hashlib
import io
import math
import sys
from dataclasses import replace

import numpy as np
import pytest
import rings
from networks import sample_inputs
from oracle import naive_logits
from samples import PETS, SQUARES, sample
from services import wire
from tampering import frames_of, rechained

from bfv_runtime import _core, formats
from bfv_runtime.adapters.seal import ErrorSampler
from bfv_runtime.client import Client
from bfv_runtime.compiler.compile import compile
from bfv_runtime.errors import MessageError
from bfv_runtime.formats import parts
from bfv_runtime.formats.specs import core_of
from bfv_runtime.schemes.forms import Form
from bfv_runtime.schemes.keyswitch import RELINEARISATION
from bfv_runtime.schemes.seeds import public_limb
from bfv_runtime.server import Server
from fewbits.shipped import pretrained
from fiw.primes import primes_from

X = sample_inputs(SQUARES, 2)


def through_bytes(item, spec, read):
    raw = wire(item)
    assert len(raw) == item.nbytes
    return read(io.BytesIO(raw), spec, "it")


@pytest.mark.parametrize("bits", [17, 26, 47, 57, 58, 60])
def test_a_limb_is_a_string_of_bits(bits):
    primes, rng = tuple(rings.largest_primes(2, 16, bits)), np.random.default_rng(bits)
    residues, form = rings.residues(rng, "edges", primes, 16, 3, 2), Form(trims=(5, 9))
    form.trim(residues, primes)
    expected = b""
    for polynomial, index, trim in [(0, 0, 5), (0, 1, 0), (1, 0, 9), (1, 1, 0)]:
        width, values = 64 if bits - trim > 57 else bits - trim, residues[:, polynomial, index].ravel().tolist()
        expected += sum(value >> trim << at * width for at, value in enumerate(values)).to_bytes(6 * width, "little")
    assert parts.pack(form, primes, b"", residues).tobytes() == expected
    assert form.nbytes(3, primes, 16) == len(expected)


@pytest.mark.parametrize("style", ["random", "edges"])
def test_trimming_moves_a_coefficient_by_a_small_integer(style):
    primes = (*rings.largest_primes(2, 128), rings.smallest_primes(1, 128)[0])
    before = rings.residues(np.random.default_rng(0), style, primes, 128, 2)
    Form(trims=(30, 1)).trim(after := before.copy(), primes)
    moved = rings.centred(rings.joined(after, primes) - rings.joined(before, primes), math.prod(primes))
    assert [abs(each).max() <= most for each, most in zip(moved, (2**30, 2), strict=True)] == [True, True]
    assert not (after[0, 0] % 2**30).any()
    assert (after < np.array(primes, dtype=np.uint64)[:, None]).all()


def test_a_seed_gives_uniform_residues_for_a_prime_just_past_a_power_of_two():
    seed, prime = bytes(32), next(primes_from(2**25, 4096))
    stream = hashlib.shake_128(b"fewbits key" + seed + b"\7" + prime.to_bytes(4, "little")).digest(2**16)
    words = (int.from_bytes(stream[at : at + 4], "little") % 2**26 for at in range(0, len(stream), 4))
    assert public_limb(seed, 7, prime, 4096).tolist() == [word for word in words if word < prime][:4096]


@pytest.mark.parametrize(
    ("options", "backend", "has_core"),
    [
        ({}, "native", True),
        ({"goal": "throughput"}, "native", False),
        ({"n": 8192, "q": [60, 58, 36, 60]}, "seal", True),
    ],
)
def test_small_messages_give_the_exact_answer(options, backend, has_core, monkeypatch):
    plan = compile(SQUARES, **options)
    spec, client = plan.client_spec, Client(plan.client_spec)
    with monkeypatch.context() as patched:
        if not has_core:
            patched.setitem(sys.modules, "bfv_runtime._core", None)
        request = through_bytes(client.encrypt(X), spec, formats.read_request)
    keys = through_bytes(client.evaluation_keys(), spec, formats.read_keys)
    response = through_bytes(Server(plan, keys, backend).run(request), spec, formats.read_response)
    assert client.decrypt(response).tolist() == naive_logits(SQUARES, X)
    assert client.noise_budget_bits(response) >= plan.predicted_budget_bits
    assert (keys.nbytes, request.nbytes, response.nbytes) == (
        spec.key_bytes,
        spec.request_size(2),
        spec.response_size(2),
    )
    assert request.nbytes < 0.501 * core_of(spec).request_size(2)


def test_each_ciphertext_has_an_error_and_a_mask_of_its_own():
    spec = compile(PETS, "throughput").client_spec
    client = Client(replace(spec, transport=replace(spec.transport, request_trim=0)))
    residues = np.concatenate([part.residues for _ in range(2) for part in client.encrypt(np.zeros((1, 4), int))])
    context, prime = client._cipher._contexts[0], spec.params.q[0]
    errors = []
    for ciphertext in residues:
        first, second = context.transformed(ciphertext).astype(object)
        primes = np.array(spec.params.q[:-1], dtype=object)[:, None]
        noise = ((first + second * client._cipher.secret()[:-1].astype(object)) % primes).astype(np.uint64)
        errors.append(rings.centred(context.transformed(np.stack([noise, noise]), True)[0, 0].astype(np.int64), prime))
    assert 3.1 < np.std(errors) < 3.4
    for rows in (errors, residues[:, 1, 0].astype(float)):
        assert np.abs(np.corrcoef(rows) - np.eye(8)).max() < 0.1


def test_a_client_of_version_1_gets_version_1_from_a_new_plan():
    plan = compile(SQUARES)
    assert wire(core_of(plan.client_spec))[24] == 1
    client = Client(formats.read_spec(io.BytesIO(wire(core_of(plan.client_spec))), "it"))
    keys, request = client.evaluation_keys(), client.encrypt(X)
    response = Server(plan, through_bytes(keys, plan.client_spec, formats.read_keys)).run(request)
    assert [wire(each)[24] for each in (keys, request, response)] == [1, 1, 1]
    assert client.decrypt(through_bytes(response, client.spec, formats.read_response)).tolist() == naive_logits(
        SQUARES, X
    )


@pytest.mark.parametrize("form", [b"\1\xff\0", b"\1\0\1", b"\2\0\0", b"\0\0\0"])
def test_a_form_that_does_not_fit_is_refused(form):
    raw = rechained(frames_of(sample("request", 2).read_bytes()), form=form)
    with pytest.raises(MessageError, match="damaged"):
        formats.read_request(io.BytesIO(raw), formats.load_plan(sample("plan", 2)).client_spec, "it")


def test_a_shipped_model_has_small_messages_and_still_runs_on_the_keys_of_its_released_plan():
    net = pretrained("hcnn-mnist-2bit")
    spec = compile(net).client_spec
    assert (spec.key_bytes < 25e6, spec.request_bytes < 1.6e6) == (True, True)
    released, x = formats.load_spec(sample("hcnn client spec")), sample_inputs(net, 1)
    plan, client = compile(net, keys_of=released), Client(released)
    moved = client.for_spec(plan.client_spec)
    assert moved.decrypt(Server(plan, client.evaluation_keys()).run(moved.encrypt(x))).tolist() == naive_logits(net, x)


def test_seals_errors_come_whole_and_unrelated():
    sampler = ErrorSampler(2**15, rings.largest_primes(1, 2**15)[0])
    errors = np.vstack([sampler(), sampler()])
    assert errors.var(axis=1) == pytest.approx([10.5] * 4, abs=0.6)
    assert np.abs(np.corrcoef(errors) - np.eye(4)).max() < 0.035


def test_a_seeded_key_is_a_fresh_sample_of_which_one_half_is_held():
    spec = compile(SQUARES).client_spec
    client, params = Client(spec), spec.params
    secret, errors = client._cipher.secret()[-1].astype(object), []
    for keys in (client.for_spec(spec).evaluation_keys().keys for _ in range(2)):
        assert len(set(keys.seeds.values())) == len(keys) == len(spec.key_levels)
        assert all(2 * keys.firsts[rotation].nbytes == key.nbytes for rotation, key in keys.items())
        for first, second in keys[RELINEARISATION][:2, :, -1]:  # under the special prime, where no secret is added
            errors.append(((first + second * secret) % params.q[-1]).astype(np.uint64))
    _core.ntt(params.q[-1], "portable", errors := np.array(errors), inverse=True)
    errors = rings.centred(errors.astype(np.int64), params.q[-1])
    assert errors.var(axis=1) == pytest.approx([10.5] * 4, abs=1.5)
    assert np.abs(np.corrcoef(errors) - np.eye(4)).max() < 0.1
