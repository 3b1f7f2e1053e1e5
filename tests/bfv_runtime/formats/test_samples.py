"""Files of every released version still open, and are still read as their page describes them."""

import struct
from dataclasses import asdict, dataclass, replace

import numpy as np
import pytest
import samples
import tampering
from networks import sample_inputs
from oracle import naive_logits
from runs import logits_of
from samples import PETS, PETS_INPUT, sample

from bfv_runtime import formats
from bfv_runtime.client import Client, PublicClient
from bfv_runtime.formats.names import load_names
from bfv_runtime.schemes.bfv import BfvParams
from bfv_runtime.server import Server
from fewbits_base import container
from fewbits_base.errors import FileError
from fiw.network import load as load_network


def test_each_stage_takes_the_files_of_version_1():
    plan, client = formats.load_plan(sample("plan")), Client.load(sample("secret key"))
    spec, expected = formats.load_spec(sample("client spec")), naive_logits(PETS, np.array(PETS_INPUT))
    assert (spec.input, spec.output, spec.plan_id) == (PETS.input, PETS.output, plan.client_spec.plan_id)
    server = Server(plan, formats.load_keys(sample("evaluation keys"), spec))
    request, response = formats.load_request(sample("request"), spec), formats.load_response(sample("response"), spec)
    for each in (response, server.run(request), server.run(client.encrypt(PETS_INPUT))):
        assert client.decrypt(each).tolist() == expected
    names = load_names(sample("input names"))
    assert (names.names, names.request_id) == (("tom.png",), response.request_id)


@pytest.mark.parametrize("program", samples.PROGRAMS)
def test_every_kind_of_step_of_version_1_runs(program):
    net = samples.network_of(program)
    x = sample_inputs(net, 2)
    assert logits_of(formats.load_plan(sample(f"{program} plan")), x, "native") == naive_logits(net, x)


def test_a_message_has_the_bytes_that_the_page_gives():
    spec, raw = formats.load_spec(sample("client spec")), sample("request").read_bytes()
    header, frame = frames = tampering.frames_of(raw)
    assert tampering.rechained(frames) == raw
    magic, kind, version, plan, _, _, encrypted, count, size = tampering.HEADER.unpack_from(header)
    assert (magic, kind, version, plan.hex()) == (b"\x89fewbits", b"request".ljust(16, b"\0"), 1, spec.plan_id)
    assert (encrypted, count, size) == (1, 1, len(raw))
    assert struct.unpack_from("<Q", frame) == (2 * 4096 * 6,)
    (part,) = formats.load_request(sample("request"), spec)
    assert frame[8:-16] == b"".join(int(value).to_bytes(6, "little") for value in part.residues.flat)


def test_the_fingerprints_are_those_that_the_page_gives(tmp_path):
    rewritten = tampering.edited(sample("plan"), lambda tree: tree["spec"].update(program_id=""), tmp_path / "plan")
    assert rewritten.read_bytes() == sample("plan").read_bytes()


@pytest.mark.parametrize("name", ["plan", "latency plan", "throughput plan", "coefficient plan", "client spec"])
def test_a_sample_is_written_again_byte_for_byte(name):
    load = formats.load_spec if name == "client spec" else formats.load_plan
    assert b"".join(formats.chunks(load(sample(name)))) == sample(name).read_bytes()


def test_the_other_trees_are_written_again_byte_for_byte(tmp_path):
    Client.load(sample("secret key")).save(tmp_path / "key")
    assert (tmp_path / "key").read_bytes() == sample("secret key").read_bytes()
    assert load_names(sample("input names")).to_bytes() == sample("input names").read_bytes()
    assert load_network(samples.DATA / "network-v1.fbn").to_bytes() == (samples.DATA / "network-v1.fbn").read_bytes()


def test_a_new_field_moves_no_fingerprint_and_is_never_dropped():
    @dataclass(frozen=True)
    class HybridParams(BfvParams):
        special_primes: int = 1

    spec = formats.load_spec(sample("client spec"))
    assert replace(spec, params=HybridParams(**asdict(spec.params))).fingerprint() == spec.plan_id
    with pytest.raises(FileError, match=r"no place for HybridParams\.special_primes"):
        replace(spec, params=HybridParams(**asdict(spec.params), special_primes=2)).fingerprint()


@pytest.mark.parametrize("dtype", [np.float64, np.float32, object])
def test_fractions_are_refused_and_not_truncated(dtype):
    with pytest.raises(FileError, match="integers only"):
        container.pack(container.Format("plan", 1), np.array([0.5, 1.7, -0.9], dtype))


@pytest.mark.parametrize(("name", "net"), [("staircase", samples.STAIRS), ("edged", samples.EDGED)])
def test_the_files_of_version_2_run_and_are_written_again_byte_for_byte(name, net):
    plan, spec = formats.load_plan(sample(f"{name} plan", 2)), formats.load_spec(sample(f"{name} client spec", 2))
    x = sample_inputs(net, 2)
    assert (spec.input, spec.plan_id) == (net.input, plan.client_spec.plan_id)
    assert logits_of(plan, x, "clear") == naive_logits(net, x)
    for item, kind in ((plan, "plan"), (spec, "client spec")):
        assert b"".join(formats.chunks(item)) == sample(f"{name} {kind}", 2).read_bytes()


def test_each_stage_takes_the_messages_of_version_2_and_the_keys_of_either():
    plan = formats.load_plan(sample("plan", 2))
    spec, expected = plan.client_spec, naive_logits(PETS, np.array(PETS_INPUT))
    client = Client.load(sample("secret key")).for_spec(spec)
    assert client.decrypt(formats.load_response(sample("response", 2), spec)).tolist() == expected
    for version in (1, 2):
        server = Server(plan, formats.load_keys(sample("evaluation keys", version), spec))
        for request in (formats.load_request(sample("request", 2), spec), client.encrypt(PETS_INPUT)):
            assert client.decrypt(server.run(request)).tolist() == expected
    for name in ("evaluation keys", "request", "response"):
        found = getattr(formats, f"load_{name.split()[-1]}")(sample(name, 2), spec)
        assert b"".join(formats.chunks(found)) == sample(name, 2).read_bytes()


def test_the_public_key_of_version_1_encrypts_for_its_secret_key():
    client, device = Client.load(sample("secret key", 2)), PublicClient.load(sample("public key"))
    (part,) = device.encrypt(PETS_INPUT)
    slots = client._cipher.decrypt(part.residues[0], 0)
    assert slots.tolist() == client.spec.packing.slots(np.array(PETS_INPUT), 0).tolist()
    assert (device.key_id, client.spec.transport.flooding_bits) == (client.key_id, 10)
