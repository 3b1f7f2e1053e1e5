"""Tokens, limits and eviction, with no sockets."""

import random
import subprocess
import sys
from types import SimpleNamespace

import pytest
from services import engine_for

from bfv_runtime.errors import ParameterError
from bfv_runtime.protocol.tokens import read_tokens
from bfv_runtime.service.access import KeySetName, Tokens
from bfv_runtime.service.allowance import Allowance
from bfv_runtime.service.keystore import KeyStore, _Entry
from bfv_runtime.service.limits import Quota, ServiceLimits
from bfv_runtime.service.refusals import HttpRefusal

FIRST, SECOND = "0123456789abcdef", "QUJD+/RUZHSElKS0w=="
SPEC = SimpleNamespace(most_key_bytes=100)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_token_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    lines = [f"{FIRST}\t", "", "# the café, upstairs", f"  {SECOND} # a laptop", FIRST]
    (tmp_path / "tokens").write_bytes(newline.join(lines).encode(encoding))
    assert read_tokens(tmp_path / "tokens") == [FIRST, SECOND]


def test_no_token_is_taken_for_text_in_another_encoding(tmp_path):
    for seed in range(200):
        token = "".join(random.Random(seed).choices("aB1-._~+/", k=16 + seed % 7))
        (tmp_path / "token").write_text(token)
        assert read_tokens(tmp_path / "token") == [token]


@pytest.mark.parametrize(
    ("text", "message"),
    [("# none\n", "holds no token"), (f"{FIRST}\nsecret", "line 2 .* 6 characters"), (f"secret {FIRST}", "line 1")],
)
def test_a_bad_token_is_named_by_its_line_and_not_shown(tmp_path, text, message):
    (tmp_path / "tokens").write_text(text)
    with pytest.raises(ParameterError, match=message) as caught:
        read_tokens(tmp_path / "tokens")
    assert "secret" not in str(caught.value).replace(str(tmp_path), "")


def test_each_token_is_its_own_owner():
    tokens = Tokens([FIRST, SECOND, FIRST])
    assert len({tokens.find(FIRST), tokens.find(SECOND), None}) == 3
    assert Tokens([SECOND]).find(SECOND) == tokens.find(SECOND)
    assert [tokens.find(guess) for guess in ("", FIRST[:-1], FIRST + "0", FIRST.upper())] == [None] * 4


@pytest.mark.parametrize(
    ("limits", "tokens", "quota"),
    [
        ({}, 0, Quota(64, 64)),
        ({}, 1, Quota(64, 64)),
        ({}, 3, Quota(64, 32)),
        ({"max_key_bytes": 599}, 2, Quota(5, 3)),
        ({"max_key_sets": 4, "max_key_sets_per_token": 9}, 2, Quota(4, 4)),
        ({"max_key_sets_per_token": 9, "max_key_bytes_per_token": 250}, 2, Quota(64, 2)),
    ],
)
def test_the_tightest_limit_on_keys_holds(limits, tokens, quota):
    assert ServiceLimits(**limits).key_sets(SPEC, tokens) == quota


def test_limits_that_nothing_could_meet_are_refused():
    for limits in ({"max_key_bytes": 99}, {"max_key_bytes_per_token": 99}):
        with pytest.raises(ParameterError, match="one key set of this plan has 100"):
            ServiceLimits(**limits).key_sets(SPEC, 2)
    with pytest.raises(ParameterError, match=r"one request of this plan has \d+,\d+"):
        ServiceLimits(max_body_bytes=999).body_bytes(engine_for().plan.client_spec)
    with pytest.raises(ParameterError, match="needs tokens"):
        ServiceLimits(max_queue_per_token=1).queue(0)
    with pytest.raises(ParameterError, match="stall_seconds=nan"):
        ServiceLimits(stall_seconds=float("nan"))


@pytest.fixture
def store():
    """Room for three key sets, and for two of one owner. It holds a1 and a2 of owner 0, and the older b1 of owner 1."""
    store = KeyStore(
        Quota(3, 2), ServiceLimits(keep_keys_seconds=30, expire_keys_seconds=100), None, clock=lambda: store.now
    )
    for store.now, handle in enumerate(["b1", "a1", "a2"]):
        put(store, handle, handle)
    return store


def name(handle):
    return KeySetName("abc".index(handle[0]), handle.encode())


def put(store, handle, mark):
    store._put(name(handle), _Entry(store.now, loaded=(None, mark)))


def held(store):
    return [entry.server_on(None) for entry in store._entries.values()]


@pytest.mark.parametrize(("handle", "left"), [("c1", ["a1", "a2", "c1"]), ("a3", ["b1", "a2", "a3"])])
def test_the_longest_idle_makes_room_but_not_while_it_is_in_recent_use(store, handle, left):
    store.now = 29
    with pytest.raises(HttpRefusal, match="recent use"):
        put(store, handle, handle)
    store.now = 31
    store.check_room(name(handle))
    assert len(store) == 3
    put(store, handle, handle)
    assert held(store) == left


def test_an_upload_again_needs_no_room(store):
    put(store, "a1", "again")
    assert held(store) == ["b1", "again", "a2"]


def test_keys_in_use_are_never_evicted(store):
    with store.using(name("b1"), None):
        store.now = 1000
        put(store, "c1", "c1")
        assert held(store) == ["b1", "a2", "c1"]
        store.now = 2000
        store.expire()
    store.expire()
    assert held(store) == ["b1"]


def test_an_allowance_fills_up_evenly_and_only_to_an_hours_worth():
    allowance = Allowance(6, lambda: now)
    now = 10_000
    allowance.spend(b"a", 6)
    allowance.spend(b"b", 1)
    now += 599
    with pytest.raises(HttpRefusal, match="try again in") as caught:
        allowance.spend(b"a", 1)
    assert caught.value.retry_seconds == pytest.approx(1)
    now += 1
    allowance.spend(b"a", 1)
    now += 10**6
    allowance.spend(b"a", 6)
    with pytest.raises(HttpRefusal, match="6 batch"):
        allowance.check(b"a", 1)


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("bfv_runtime.service.listener", {"bfv_runtime.client", "bfv_runtime.compiler"}),
        ("bfv_runtime.remote.link, fewbits.cli.main", {"fastapi", "starlette", "uvicorn", "prometheus_client"}),
        ("fewbits.cli.main", {"httpx", "tenacity"}),  # which are slow to import
    ],
)
def test_each_side_imports_nothing_of_the_other(module, absent):
    command = [sys.executable, "-c", f"import sys, {module}; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert {*absent, "torch"}.isdisjoint(loaded)
