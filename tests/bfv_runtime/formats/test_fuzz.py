"""Whatever is in a file, reading it gives a sound object or an error of ours: no crash, hang or large allocation.

The core's part is in core/test_fuzz.py.
"""

import io
import struct
from collections import Counter

import numpy as np
import pytest
import seal
import tampering
from fuzzing import NUMBERS, bounded, cases, mutated_bytes, mutated_file, number
from samples import DATA, sample

from bfv_runtime import formats
from bfv_runtime.adapters import seal_bytes
from bfv_runtime.adapters.seal import SealContext
from bfv_runtime.client import Client, PublicClient
from bfv_runtime.errors import MessageError
from bfv_runtime.formats.frames import FrameReader
from bfv_runtime.formats.names import load_names
from bfv_runtime.server import Server
from fewbits_base import container
from fewbits_base.errors import FewbitsError
from fiw.network import load

LIMIT_BYTES = 2**24
SPEC = formats.load_spec(sample("client spec"))


def use_network(net):
    net(np.full((1, *net.input.shape), net.input.range[0]))


def use_client(client):
    x = np.full((1, *client.spec.input.shape), client.spec.input.range[1])
    assert client.encrypt(x).nbytes > 0
    client.evaluation_keys()


def use_plan(plan):
    assert plan.peak_bytes() > 0
    client = Client(plan.client_spec, "clear")
    x = np.full((1, *client.spec.input.shape), client.spec.input.range[1])
    with Server(plan, client.evaluation_keys(), "clear") as server:
        client.dequantize(client.decrypt(server.run(client.encrypt(x))))


def use_encrypted(plan):
    client = Client(plan.client_spec)
    request = client.encrypt(np.full((1, *client.spec.input.shape), client.spec.input.range[1]))
    client.decrypt(Server(plan, client.evaluation_keys()).run(request))


TREES = {
    DATA / "network-v1.fbn": (load, use_network),
    sample("client spec"): (formats.load_spec, lambda spec: use_client(Client(spec))),
    sample("secret key"): (Client.load, use_client),
    sample("public key"): (
        PublicClient.load,
        lambda device: device.encrypt(np.zeros((1, *device.spec.input.shape), int)),
    ),
    sample("plan", 2): (formats.load_plan, use_encrypted),
    sample("secret key", 2): (Client.load, use_client),
    sample("input names"): (load_names, repr),
    **{sample(f"{name} plan"): (formats.load_plan, use_plan) for name in ("latency", "throughput", "coefficient")},
}


def outcome(read, use):
    """An error's text must be safe to show, too."""
    try:
        with bounded(LIMIT_BYTES):
            try:
                found = read()
            except FewbitsError as error:
                found = error
        if isinstance(found, FewbitsError):
            raise found
        with bounded():
            use(found)
    except FewbitsError as error:
        text = str(error)
    else:
        return "accepted"
    assert text.isprintable()
    return "refused"


@pytest.mark.parametrize("original", TREES, ids=lambda path: path.stem)
def test_files_that_hold_a_tree(original, tmp_path):
    (read, use), raw, path, seen = TREES[original], original.read_bytes(), tmp_path / "file", Counter()
    tree_end = 36 + struct.unpack_from("<Q", raw, 28)[0]
    for rng in cases(original.stem, quick=120):
        if rng.randrange(3):
            path.write_bytes(mutated_file(rng, original))
        else:
            path.write_bytes(tampering.with_checksum(mutated_bytes(rng, raw[:-32], tree_end)))
        seen[outcome(lambda: read(path), use)] += 1
    assert seen["accepted"] > 0 < seen["refused"]


def mutated_message(rng, raw):
    frames = tampering.frames_of(raw)
    if raw[24] == 2 and not rng.randrange(4):
        return tampering.rechained(frames, form=bytes(rng.choice([0, 0, 1, 2, 40, 255, old]) for old in raw[69:72]))
    match rng.randrange(4):
        case 0:
            return mutated_bytes(rng, raw, rng.choice([120, len(raw)]))
        case 1:
            count = rng.choice(NUMBERS) % 2**44
            sizes = [SPEC.request_size(count), SPEC.request_size(count, False), number(rng, len(raw)) % 2**64]
            return tampering.rechained(frames, count=count, size=rng.choice(sizes), encrypted=rng.choice([0, 1, 1, 2]))
        case 2:
            index = rng.randrange(1, len(frames))
            frames[index] = mutated_bytes(rng, frames[index], rng.choice([8, len(raw)]))
        case _:
            index = rng.randrange(1, len(frames))
            frames[index] = frames[index][:8] + bytes([rng.choice([0, 1, 255])]) * (len(frames[index]) - 8)
    return tampering.rechained(frames)


@pytest.mark.parametrize(("backend", "version"), [("native", 1), ("seal", 1), ("native", 2)])
@pytest.mark.parametrize("kind", ["evaluation keys", "request", "response"])
def test_messages(kind, backend, version):
    plan, raw = formats.load_plan(sample("plan", version)), sample(kind, version).read_bytes()
    client = Client.load(sample("secret key")).for_spec(spec := plan.client_spec)
    server = Server(plan, formats.load_keys(sample("evaluation keys", version), spec), backend)
    request, seen = formats.load_request(sample("request", version), spec), Counter()
    read, use = {
        "evaluation keys": (formats.read_keys, lambda keys: Server(plan, keys, backend).run(request)),
        "request": (formats.read_request, server.run),
        "response": (formats.read_response, client.decrypt),
    }[kind]
    for rng in cases(f"{kind} on {backend}", quick=60):
        data = mutated_message(rng, raw)
        seen[outcome(lambda data=data: read(io.BytesIO(data), spec, "it"), use)] += 1
        outcome(lambda data=data: FrameReader(io.BytesIO(data), container.Format(kind, 2), "it").skip_parts(), int)
    assert seen["accepted"] > 0 < seen["refused"]


@pytest.mark.parametrize("kind", ["ciphertext", "secret key", "evaluation key"])
def test_the_bytes_of_seal(kind):
    """Bytes that are accepted must give the right shape, and the very words that they hold at the usual place."""
    params = SPEC.params
    context = SealContext(params, params.moduli[0])
    generator, keys = seal.KeyGenerator(context.context), seal.GaloisKeys()
    generator.create_galois_keys([1], keys)
    ciphertext = seal.Encryptor(context.context, generator.secret_key()).encrypt_symmetric(seal.Plaintext("1"))
    original, read = {
        "ciphertext": (ciphertext, lambda raw: seal_bytes.read_ciphertext(raw, params.n)),
        "secret key": (generator.secret_key(), lambda raw: seal_bytes.read_secret_key(raw, params)),
        "evaluation key": (keys, lambda raw: seal_bytes.read_lone_key(raw, params, index=1, level=1)),
    }[kind]
    raw, seen = original.to_string(), Counter()
    expected = read(raw)
    start = raw.index(expected.tobytes())
    for rng in cases(kind, quick=300):
        data = mutated_bytes(rng, raw, start + 16)
        if rng.randrange(2) and len(data) >= 16:
            data = data[:8] + struct.pack("<Q", len(data)) + data[16:]
        try:
            found = read(data)
        except MessageError:
            seen["refused"] += 1
        else:
            seen["accepted"] += 1
            assert (found.shape, found.tobytes()) == (expected.shape, data[start : start + expected.nbytes])
    assert seen["accepted"] > 0 < seen["refused"]
