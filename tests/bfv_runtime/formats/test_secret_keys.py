"""The secret key's file is private, is never lost by accident, and holds all that a client needs."""

import os
import stat
from dataclasses import replace
from types import SimpleNamespace

import pytest
from samples import PETS, sample
from tampering import edited

from bfv_runtime import formats
from bfv_runtime.client import Client
from bfv_runtime.errors import ParameterError
from bfv_runtime.formats.secret_keys import load_secret_key
from fewbits_base.errors import CapacityError, FileError


@pytest.fixture(scope="module")
def client():
    return Client(formats.load_spec(sample("client spec")))


def test_only_its_owner_can_read_it_from_the_first_byte_on(client, tmp_path, monkeypatch):
    modes, umask = [], os.umask(0)
    monkeypatch.setattr(os, "fsync", lambda descriptor: modes.append(os.fstat(descriptor).st_mode))
    try:
        (tmp_path / "old").write_bytes(b"anyone may read this")
        client.save(tmp_path / "old", overwrite=True)
        client.save(tmp_path / "new")
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(mode) for mode in (*modes, *(path.stat().st_mode for path in tmp_path.iterdir()))] == [
        0o600
    ] * 4


def test_nothing_overwrites_it_unasked(client, tmp_path):
    client.save(path := tmp_path / "key")
    (link := tmp_path / "link").symlink_to(path)
    other = Client(client.spec)
    for save in (other.save, PETS.save, other.spec.save, other.evaluation_keys().save):
        for target in (path, link):
            with pytest.raises(FileError, match=r"exists|never overwritten"):
                save(target)
    assert Client.load(path).key_id == client.key_id
    other.save(path, overwrite=True)
    assert Client.load(path).key_id == other.key_id != client.key_id
    assert sorted(tmp_path.iterdir()) == [path, link]


def test_a_pipe_is_not_replaced_by_a_file(client, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for save in (client.spec.save, lambda path: client.save(path, overwrite=True)):
        with pytest.raises(FileError, match="a folder or a device"):
            save(tmp_path / "pipe")
    assert (tmp_path / "pipe").is_fifo()


def test_an_edited_key_cannot_keep_its_fingerprint(tmp_path):
    path = edited(sample("secret key"), lambda tree: tree.update(key=tree["key"] // 2), tmp_path / "key")
    with pytest.raises(FileError, match="the key's fingerprint does not match"):
        Client.load(path)


def test_no_other_file_and_no_repr_holds_any_of_it():
    key = load_secret_key(sample("secret key"))
    pieces = [int(value).to_bytes(6, "little") for value in key.residues[:, :20].flat]
    assert all(piece in sample("secret key").read_bytes() for piece in pieces)
    for name in ("plan", "client spec", "evaluation keys", "request", "response", "input names"):
        assert not any(piece in sample(name).read_bytes() for piece in pieces)
    assert len(repr(key)) < 80


def test_a_simulation_has_no_key_to_save(client, tmp_path):
    with pytest.raises(ParameterError, match="no secret key"):
        Client(client.spec, "clear").save(tmp_path / "key")


def test_a_spec_that_asks_for_more_keys_than_memory_holds_is_refused(client, monkeypatch):
    greedy = Client(replace(client.spec, key_levels=dict.fromkeys(range(2048), 1)))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**26))
    with pytest.raises(CapacityError, match=r"for its evaluation keys, needs 268\.4 MB"):
        greedy.evaluation_keys()
