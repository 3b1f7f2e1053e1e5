import hashlib
import json
import os
import pickle
import struct
from pathlib import Path

import pytest
from hypothesis import given
from networks import networks, sample_inputs
from oracle import naive_logits

from fewbits_base.errors import FileError
from fiw.graph import Node
from fiw.layers import Add, Conv, Dense, Reshape, Square, SumPool
from fiw.network import MAX_FILE_BYTES, Network, load
from fiw.processing import InputSpec, OutputSpec

VERSION_1 = Path(__file__).parents[1] / "data" / "network-v1.fbn"


def every_feature():
    """The network that network-v1.fbn holds. That file never changes: each later release must open it."""
    spec = InputSpec((2, 3, 4), (-4, 3), (0.5, 2.0), (1.0, -1.0), "float", "clip", ("größe", "b"), (0.25, 3.0))
    nodes = (
        Node("conv", Conv([[[[1, -1]]], [[[300, 0]]]], [5, -(2**70)], (1, 1), (0, 0, 2, 0), (1, 2), 2), ("input",)),
        Node("square", Square(), ("conv",)),
        Node("add", Add(), ("square", "input")),
        Node("pool", SumPool((2, 3), (2, 3), (1, 0, 0, 0)), ("add",)),
        Node("flat", Reshape((4,)), ("pool",)),
        Node("dense", Dense([[1, -(2**40), 3, -1]], [7]), ("flat",)),
    )
    return Network(spec, nodes, OutputSpec(0.125, -2.0, "binary", ("no", "yes")), {"dataset": "none"})


def rewritten(edit=None, kind=b"network", version=1):
    """The sample file with a change, and a checksum that is right. It follows docs/formats.md."""
    raw = VERSION_1.read_bytes()
    (length,) = struct.unpack_from("<Q", raw, 28)
    tree = json.loads(raw[36 : 36 + length])
    if edit:
        edit(tree)
    text = json.dumps(tree).encode()
    body = struct.pack("<8s16sIQ", b"\x89fewbits", kind, version, len(text)) + text + raw[36 + length : -32]
    return body + hashlib.sha256(body).digest()


def opened(raw, folder):
    (folder / "net.fbn").write_bytes(raw)
    return load(folder / "net.fbn")


def test_version_1_opens_whole(tmp_path):
    expected = every_feature()
    x = sample_inputs(expected, 4)
    for net in (load(VERSION_1), opened(rewritten(), tmp_path)):
        assert (net.input, net.output, net.notes) == (expected.input, expected.output, expected.notes)
        assert net(x).tolist() == naive_logits(expected, x)


@given(networks(weights=(1, 200, 2**20, 2**53)))
def test_a_saved_network_computes_the_same(tmp_path_factory, net):
    path = tmp_path_factory.getbasetemp() / "random.fbn"
    net.save(path)
    x = sample_inputs(net, 2)
    assert load(path)(x).tolist() == naive_logits(net, x)


def test_any_cut_and_any_changed_byte_is_refused(tmp_path):
    raw = VERSION_1.read_bytes()
    for at in range(0, len(raw), 7):
        for damaged in (raw[:at], raw[:at] + bytes([raw[at] ^ 1]) + raw[at + 1 :]):
            with pytest.raises(FileError, match=r"damaged|not a fewbits file"):
                opened(damaged, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "format 3.*upgrade fewbits"),
        ({"kind": b"plan"}, "is a 'plan' file"),
        ({"edit": lambda tree: tree["nodes"][1].update(kind="relu")}, "relu"),
        ({"edit": lambda tree: tree["nodes"][1].update(name="\x1b[2J")}, "control characters"),
        ({"edit": lambda tree: tree["input"].update(shape=[2, 10**6, 10**6])}, "over the limit"),
        ({"edit": lambda tree: tree["nodes"][0]["layer"]["bias"]["$array"].update(shape=[10**15])}, "past the end"),
        ({"edit": lambda tree: tree.pop("output")}, "valid network"),
    ],
)
def test_a_whole_file_with_wrong_contents_is_refused_by_name(tmp_path, change, message):
    with pytest.raises(FileError, match=message):
        opened(rewritten(**change), tmp_path)


def test_other_paths_are_refused(tmp_path):
    with pytest.raises(FileError, match="not a fewbits file"):
        opened(pickle.dumps([1]), tmp_path)
    with pytest.raises(FileError, match="check the path"):
        load(tmp_path / "absent.fbn")
    with pytest.raises(FileError, match="not a regular file"):
        load(tmp_path)
    os.truncate(tmp_path / "net.fbn", MAX_FILE_BYTES + 1)
    with pytest.raises(FileError, match="the limit is"):
        load(tmp_path / "net.fbn")


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "net.fbn").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FileError, match="No space left"):
        every_feature().save(tmp_path / "net.fbn")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"net.fbn": b"old"}
