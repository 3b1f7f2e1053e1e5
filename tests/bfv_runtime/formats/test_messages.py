"""Keys, requests and responses on the wire: exact sizes, bounded memory, and no altered part that gets used."""

import io
import itertools
import os
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from networks import sample_inputs
from oracle import naive_logits
from samples import PETS, SQUARES, sample
from tampering import frames_of, rechained

from bfv_runtime import formats
from bfv_runtime.client import Client
from bfv_runtime.errors import MessageError
from bfv_runtime.formats import messages, parts
from bfv_runtime.formats.frames import FrameReader, Header, write_frames
from bfv_runtime.plan.messages import Origin
from bfv_runtime.schemes import BFV
from bfv_runtime.server import Server

X = sample_inputs(PETS, 3)


@pytest.fixture(scope="module")
def client():
    return Client.load(sample("secret key"))


@pytest.fixture(scope="module")
def server(client):
    return Server(formats.load_plan(sample("plan")), client.evaluation_keys())


@pytest.fixture
def streamed(monkeypatch):
    """Every message counts as large."""
    monkeypatch.setattr(messages, "EAGER_REQUEST_BYTES", 0)
    monkeypatch.setattr("bfv_runtime.client.sender.EAGER_REQUEST_BYTES", 0)


def wire(item):
    return b"".join(formats.chunks(item))


class Trickle:
    """Has no readinto, and gives a few bytes at a time, as a socket may."""

    def __init__(self, raw):
        self.stream = io.BytesIO(raw)

    def read(self, size):
        return self.stream.read(min(size, 61))


@pytest.mark.parametrize("backend", ["native", "clear"])
@pytest.mark.parametrize(("name", "count"), [("latency", 0), ("latency", 2), ("throughput", 4097)])
def test_all_that_travels_has_its_stated_size_and_gives_the_exact_answer(name, count, backend):
    plan = formats.load_plan(sample(f"{name} plan"))
    spec, x, encrypted = plan.client_spec, sample_inputs(SQUARES, count), backend != "clear"
    client = Client(spec, backend)
    keys, request = client.evaluation_keys(), client.encrypt(x)
    with Server(plan, formats.read_keys(io.BytesIO(wire(keys)), spec, "keys"), backend) as server:
        response = server.run(formats.read_request(io.BytesIO(wire(request)), spec, "request"))
    logits = client.decrypt(formats.read_response(Trickle(wire(response)), spec, "response"), request)
    assert len(logits) == count
    assert logits[-3:].tolist() == naive_logits(SQUARES, x[-3:])
    assert len(wire(request)) == request.nbytes == spec.request_size(count, encrypted)
    assert len(wire(response)) == response.nbytes == spec.response_size(count, encrypted)
    assert len(wire(keys)) == keys.nbytes == (spec.key_bytes if encrypted else 85)


def test_residues_of_every_width_take_just_their_bytes():
    widths = tuple(range(1, 9))
    residues = np.random.default_rng(0).integers(0, 2**64, (3, 2, 8, 16), dtype=np.uint64)
    residues[0] = 2**64 - 1
    residues >>= np.array([64 - 8 * width for width in widths], dtype=np.uint64)[:, None]
    payload = b"".join(int(v).to_bytes(w, "little") for w in widths for v in residues[:, :, w - 1].flat)
    header = Header(Origin("0" * 16, "0" * 16, BFV), 1, 85 + 24 + len(payload))
    raw = b"".join(write_frames(messages.REQUEST, header, [parts.pack_whole(residues, widths)]))
    assert raw[93:-16] == payload
    assert (
        parts.read_whole(FrameReader(io.BytesIO(raw), messages.REQUEST, "it"), residues.shape, widths) == residues
    ).all()


def test_any_cut_and_any_changed_byte_is_refused(client):
    raw = wire(client.encrypt(X))
    ends = itertools.accumulate(map(len, frames_of(raw)))
    for at in {*range(85), *range(0, len(raw), 4999), *(end + step for end in ends for step in range(-17, 9))}:
        if at < len(raw):
            for damaged in (raw[:at], raw[:at] + bytes([raw[at] ^ 1]) + raw[at + 1 :]):
                with pytest.raises(MessageError, match=r"damaged|cut short|not a fewbits file"):
                    formats.read_request(io.BytesIO(damaged), client.spec, "it")


@pytest.mark.parametrize(
    ("forge", "message"),
    [
        (lambda a, b: b"".join([a[0], a[2], a[1], a[3]]), "checksum of a part"),
        (lambda a, b: b"".join([*a[:2], *b[2:]]), "checksum of a part"),
        (lambda a, b: b"".join([b[0], *a[1:]]), "checksum of a part"),
        (lambda a, b: b"".join([*a[:3], a[2]]), "checksum of a part"),
        (lambda a, b: b"".join(a[:3]), "cut short"),
        (lambda a, b: b"".join([*a, b"\n"]), "does not end"),
        (lambda a, b: rechained(a, count=2**63), "do not take"),
        (lambda a, b: rechained(a, version=3), "request format 3, and this release reads up to 2; upgrade"),
        (lambda a, b: rechained(a, kind=b"response"), "is a 'response' file; give the request file"),
        (lambda a, b: rechained(a, plan=bytes(8)), "is for plan 0000000000000000"),
    ],
)
def test_a_rearranged_or_foreign_request_is_refused_by_name(client, forge, message):
    first, second = (frames_of(wire(client.encrypt(X))) for _ in range(2))
    with pytest.raises(MessageError, match=message):
        formats.read_request(io.BytesIO(forge(first, second)), client.spec, "it")


def test_a_header_that_claims_petabytes_costs_nothing(client, server):
    count = 2**40
    raw = rechained(frames_of(wire(client.encrypt(X))), count=count, size=client.spec.request_size(count))
    with pytest.raises(MessageError, match="cut short"):
        server.run(formats.read_request(io.BytesIO(raw), client.spec, "it"))


def test_a_response_is_tied_to_its_request(client, server):
    first, second = client.encrypt(X), client.encrypt(X[::-1])
    with pytest.raises(MessageError, match=f"answers request {first.request_id}"):
        client.decrypt(server.run(first), second)


def test_a_message_that_lacks_a_part_is_not_saved(client, tmp_path):
    request = client.encrypt(X)
    with pytest.raises(MessageError, match="make it again"):
        replace(request, parts=list(request)[1:].copy).save(tmp_path / "request")
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("streamed")
class TestLargeMessages:
    def test_they_are_written_and_read_in_the_memory_of_a_few_parts(self, client, tmp_path):
        tracemalloc.start()
        client.encrypt(sample_inputs(PETS, 100)).save(tmp_path / "request")
        assert sum(1 for _ in formats.load_request(tmp_path / "request", client.spec)) == 100
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < (tmp_path / "request").stat().st_size / 5

    def test_no_part_is_given_out_from_the_damage_on(self, client):
        raw = bytearray(wire(client.encrypt(X)))
        raw[len(raw) // 2] ^= 1
        parts = iter(formats.read_request(io.BytesIO(raw), client.spec, "it"))
        assert next(parts).batch == 0
        with pytest.raises(MessageError, match="checksum of a part"):
            next(parts)

    def test_a_file_can_be_read_twice_and_a_stream_once(self, client, server, tmp_path):
        client.encrypt(X).save(tmp_path / "request")
        from_file = formats.load_request(tmp_path / "request", client.spec)
        from_stream = formats.read_request(io.BytesIO(wire(from_file)), client.spec, "it")
        for request in (from_file, from_file, from_stream):
            assert client.decrypt(server.run(request)).tolist() == naive_logits(PETS, X)
        with pytest.raises(MessageError, match="has been read already"):
            server.run(from_stream)

    def test_a_file_that_is_replaced_or_short_is_refused_before_any_work(self, client, tmp_path):
        client.encrypt(X).save(path := tmp_path / "request")
        loaded = formats.load_request(path, client.spec)
        client.encrypt(X).save(path)
        with pytest.raises(MessageError, match="was replaced"):
            next(iter(loaded))
        os.truncate(path, loaded.nbytes - 1)
        with pytest.raises(MessageError, match="cut short"):
            formats.load_request(path, client.spec)
