"""Uploads in pieces and jobs, over connections that break."""

import io
import json
import threading
import time
from contextlib import suppress

import pytest
from fuzzing import cases, mutated_bytes
from service import metrics_of
from services import (
    EXPECTED,
    HANDLE,
    OTHER_HANDLE,
    OTHER_TOKEN,
    TOKEN,
    X,
    ask,
    finish,
    relayed,
    running,
    sample,
    start,
    wait_until,
    wire,
)

from bfv_runtime import formats
from bfv_runtime.errors import MessageError, ServiceError
from bfv_runtime.protocol.routes import JobState, UploadState
from bfv_runtime.remote.client import connect
from bfv_runtime.remote.replies import Reply
from bfv_runtime.server.interpreter import Interpreter
from fewbits_base.errors import FewbitsError

JOB, OTHER_JOB = "/v2/jobs/" + "1" * 16, "/v2/jobs/" + "2" * 16


@pytest.fixture(autouse=True)
def all_is_long(monkeypatch):
    monkeypatch.setattr("bfv_runtime.remote.client.LONG_SECONDS", 0)
    monkeypatch.setattr("bfv_runtime.remote.transfers.PIECE_BYTES", len(sample().keys) // 10)


@pytest.fixture
def gate(monkeypatch):
    """Each instance waits for a release of this, and is counted in its `ran`."""
    gate, run = threading.Semaphore(0), Interpreter.run
    gate.ran = 0

    def waiting(*arguments):
        assert gate.acquire(timeout=60)
        gate.ran += 1
        return run(*arguments)

    monkeypatch.setattr(Interpreter, "run", waiting)
    return gate


def piece(port, offset, body, total=None, **options):
    return ask(
        port, "PATCH /v2/keys", body, Fewbits_Offset=offset, Fewbits_Total=total or len(sample().keys), **options
    )


def state(port, route, **options):
    return json.loads(ask(port, f"GET {route}", **options).body)


def test_an_upload_that_is_cut_half_way_resumes():
    size = len(sample().keys)
    with running() as service, relayed(service.port) as relay, connect(relay.url, key=sample().client) as remote:
        relay.cuts = lambda relay, data: relay.sent > 0.55 * size and not relay.broken
        assert remote.logits(X[:1]).tolist() == EXPECTED[:1]
    assert relay.broken == 1
    assert size < relay.sent - len(sample().request) < 1.15 * size


def test_a_later_call_goes_on_with_an_upload_and_a_restart_begins_it_again():
    size = len(sample().keys)
    with running() as service, relayed(service.port) as relay:
        remote = connect(relay.url, key=sample().client, retry_seconds=0)
        relay.cuts = lambda relay, data: relay.sent > 0.55 * size
        with pytest.raises(ServiceError, match="broke off"):
            remote.logits(X[:1])
        relay.cuts = lambda relay, data: relay.sent > 0.85 * size
        with pytest.raises(ServiceError, match="broke off"):
            remote.logits(X[:1])
        assert remote._upload.furthest > 0.65 * size
    remote._link.url, remote._retry_seconds = service.url, 60
    with running(port=service.port), remote:
        assert remote.logits(X[:1]).tolist() == EXPECTED[:1]


def test_pieces_by_hand():
    keys, half = sample().keys, len(sample().keys) // 2
    with running() as service:
        port = service.port
        assert state(port, "/v2/keys") == {"state": "none", "received": 0}
        with start(
            port, "PATCH /v2/keys", keys[:half], Content_Length=len(keys), Fewbits_Offset=0, Fewbits_Total=len(keys)
        ):
            wait_until(lambda: state(port, "/v2/keys") == {"state": "receiving", "received": half})
        assert piece(port, half + 1, b"x").outcome == (409, "wrong_offset")
        assert piece(port, half, b"x", handle=OTHER_HANDLE).outcome == (409, "wrong_offset")
        assert json.loads(piece(port, half - 9, keys[half - 9 :], Fewbits_Wait=9000).body)["state"] == "ready"
        assert ask(port, "POST /v1/run", sample().request).outcome == 200

        damaged = piece(port, 0, keys[:-20] + bytes(20), Fewbits_Wait=9000)
        assert (damaged.outcome, b"checksum" in damaged.body) == ((400, "bad_request"), True)
        assert ask(port, "POST /v1/run", sample().request).outcome == 200


def test_unfinished_uploads_are_limited_by_their_headers_and_expire():
    with running(max_queue=1, keep_uploads_seconds=1.5) as service:
        port = service.port
        assert piece(port, 0, b"", 10**9, Content_Length=5).outcome == (413, "too_large")
        assert piece(port, 0, b"", 4, Content_Length=5).outcome == (413, "too_large")
        assert piece(port, 0, b"", Content_Length=2**26 + 1).outcome == (413, "too_large")
        assert piece(port, 0, b"abc").outcome == 202
        assert piece(port, 0, b"", handle=OTHER_HANDLE, Content_Length=5).outcome == (429, "uploads_full")
        wait_until(lambda: state(port, "/v2/keys")["state"] == "none")
        assert piece(port, 0, b"abc", handle=OTHER_HANDLE).outcome == 202


def test_a_job_outlives_its_connection_and_runs_once(gate):
    with running() as service, relayed(service.port) as relay:
        with connect(relay.url, key=sample().client, retry_seconds=0) as remote:
            request = remote.client.encrypt(X[:2])
            relay.cuts = lambda relay, data: data.startswith(b"GET /v2/jobs") and len(service.jobs)
            with pytest.raises(ServiceError, match="broke off"):
                remote.run(request)
            gate.release(2)
            wait_until(lambda: len(service.queue) == 0)
            relay.cuts, remote._retry_seconds = lambda relay, data: b"/result" in data[:60] and relay.broken < 2, 60
            assert remote.client.decrypt(remote.run(request)).tolist() == EXPECTED[:2]
        assert (relay.broken, gate.ran, metrics_of(service.url)["fewbits_jobs"]) == (2, 2, 0)


def test_a_job_shows_its_progress_to_its_owner_alone_and_can_be_cancelled(gate):
    client = sample().client
    with running(tokens=[TOKEN, OTHER_TOKEN]) as service:
        port, own = service.port, {"token": TOKEN}
        ask(port, "PUT /v1/keys", sample().keys, **own)
        assert ask(port, f"PUT {JOB}", wire(client.encrypt(X[:4])), **own).outcome == 202
        assert ask(port, f"PUT {OTHER_JOB}", sample().request, **own).outcome == 202
        gate.release()
        wait_until(lambda: state(port, JOB, **own) == {"state": "running", "progress": 0.25})
        assert state(port, OTHER_JOB, **own) == {"state": "queued", "progress": 0}
        assert ask(port, f"GET {JOB}/result", **own).outcome == (409, "not_done")
        for stranger in ({"token": OTHER_TOKEN}, {"token": TOKEN, "handle": OTHER_HANDLE}):
            for line in (f"GET {JOB}", f"GET {JOB}/result", f"DELETE {JOB}"):
                assert ask(port, line, **stranger).outcome == (404, "unknown_job")
        assert ask(port, f"DELETE {JOB}", **own).outcome == 204
        gate.release(9)
        assert state(port, OTHER_JOB, Fewbits_Wait=9000, **own) == {"state": "done", "progress": 1}
        raw = ask(port, f"GET {OTHER_JOB}/result", **own).body
        assert client.decrypt(formats.read_response(io.BytesIO(raw), client.spec, "it")).tolist() == EXPECTED[:1]
        ask(port, f"DELETE {OTHER_JOB}", **own)
    assert gate.ran == 3


def test_silence_costs_no_job_and_a_result_that_never_arrives_is_given_up(gate):
    def stall_once(relay, data):
        if data.startswith(b"GET /v2/jobs") and len(service.jobs) and not stalled:
            stalled.append(time.sleep(1.5))
            gate.release()
        return b"/result" in data[:60]

    stalled = []
    with running(stall_seconds=1) as service, relayed(service.port) as relay:
        remote = connect(relay.url, key=sample().client, timeout_seconds=1, retry_seconds=3)
        request, relay.cuts = remote.client.encrypt(X[:1]), stall_once
        with pytest.raises(ServiceError, match="after 3 s of tries"):
            remote.run(request)
        relay.cuts, sent = lambda relay, data: False, relay.sent
        assert remote.client.decrypt(remote.run(request)).tolist() == EXPECTED[:1]
    assert (gate.ran, relay.sent - sent < 10_000) == (1, True)


def test_a_key_set_that_is_refused_or_deleted_while_it_loads_leaves_nothing():
    keys = sample().keys
    with running(max_key_sets=1, keep_keys_seconds=600) as service:
        port = service.port
        service.queue._pool.submit((go := threading.Event()).wait, 60)
        for handle in ("c" * 32, HANDLE, OTHER_HANDLE):
            assert piece(port, 0, keys, handle=handle).outcome == 202
        assert ask(port, "DELETE /v1/keys", handle="c" * 32).outcome == 204
        go.set()
        assert ask(port, "GET /v2/keys", handle=OTHER_HANDLE, Fewbits_Wait=9000).outcome == (429, "keys_full")
        assert [state(port, "/v2/keys", handle=each)["state"] for each in ("c" * 32, HANDLE)] == ["none", "ready"]
        assert piece(port, 9, keys[9:], handle=OTHER_HANDLE).outcome == (409, "wrong_offset")
        assert state(port, "/v2/keys", handle=OTHER_HANDLE)["state"] == "none"


def test_ctrl_c_cancels_the_job(gate, monkeypatch):
    def interrupt(reply, kind, decode=Reply.state):
        if kind is JobState and reply.status == 200:
            raise KeyboardInterrupt
        return decode(reply, kind)

    monkeypatch.setattr(Reply, "state", interrupt)
    with running() as service, connect(service.url, timeout_seconds=0.5) as remote:
        with pytest.raises(KeyboardInterrupt):
            remote.logits(X)
        gate.release(9)
        wait_until(lambda: len(service.queue) == 0)
    assert gate.ran == 1


def test_jobs_are_limited_by_their_headers_and_results_expire():
    with running(max_jobs=1, keep_results_seconds=2) as service:
        port = service.port
        ask(port, "PUT /v1/keys", sample().keys)
        assert ask(port, f"PUT {JOB}", Content_Length=10**9).outcome == (413, "too_large")
        assert ask(port, f"PUT {JOB}", sample().request, Fewbits_Wait=9000).outcome == 202
        assert ask(port, f"PUT {OTHER_JOB}", Content_Length=1000).outcome == (429, "jobs_full")
        assert ask(port, f"GET {JOB}/result").outcome == 200
        assert ask(port, f"PUT {OTHER_JOB}", Content_Length=1000).outcome == (429, "jobs_full")
        ask(port, f"DELETE {JOB}")
        assert ask(port, f"PUT {OTHER_JOB}", b"junk", Fewbits_Wait=9000).outcome == (400, "bad_request")
        wait_until(lambda: len(service.jobs) == 0)


def test_a_service_that_stops_lets_its_jobs_be_fetched_and_takes_no_others(gate):
    with running() as service:
        port = service.port
        ask(port, "PUT /v1/keys", sample().keys)
        peer = start(port, f"PUT {JOB}", sample().request[:99], Content_Length=len(sample().request))
        wait_until(lambda: len(service.queue) == 1)
        service.stop()
        wait_until(lambda: ask(port, "GET /health").outcome == (503, "stopping"))
        peer.sendall(sample().request[99:])
        assert finish(peer).outcome == 202
        assert ask(port, f"PUT {OTHER_JOB}", Content_Length=1000).outcome == (503, "stopping")
        gate.release()
        assert state(port, JOB, Fewbits_Wait=9000)["state"] == "done"
        assert (ask(port, f"GET {JOB}/result").outcome, ask(port, f"DELETE {JOB}").outcome) == (200, 204)


def test_no_order_of_odd_requests_gets_a_500_or_spoils_the_service(caplog):
    keys, request = sample().keys, sample().request
    numbers = [None, "", "-1", "1e3", "9" * 19, "9" * 5000, "\N{SUPERSCRIPT TWO}", 0, 0, 0, 1, 50, len(keys), len(keys)]
    paths = ["/v2/keys"] * 4 + [JOB, JOB, f"{JOB}/result", "/v2/jobs/%00", "/v2/jobs/..", "/v2/models", "/v1/keys"]
    with running(stall_seconds=1) as service:
        for rng in cases("the routes of version 2", 400):
            headers = {
                f"Fewbits_{name}": rng.choice(numbers) for name in ("Offset", "Total", "Wait") if rng.randrange(9)
            }
            line = f"{rng.choice(['PATCH', 'PATCH', 'PUT', 'GET', 'DELETE'])} "
            line += rng.choice(["", "", "/models/default", "/models/%ff"]) + rng.choice(paths)
            body = rng.choice([b"", b"x", keys[:50], keys, request, request[:90]])
            with suppress(ConnectionError):  # a refusal may come, and the connection close, before the body has left
                assert ask(service.port, line, body, **headers).outcome != (500, "failed"), (line, headers)
        with connect(service.url) as remote:
            assert remote.logits(X).tolist() == EXPECTED
    assert caplog.records == []


@pytest.mark.parametrize("kind", [JobState, UploadState])
def test_any_reply_gives_a_sound_state_or_an_error_of_ours(kind):
    good = b'{"state": "%s", "progress": 0.5, "received": 7}' % (b"running" if kind is JobState else b"ready")
    for rng in cases("states", 300):
        with suppress(FewbitsError):
            found = Reply("url", 200, {}, bytearray(mutated_bytes(rng, good, len(good)))).state(kind)
            assert 0 <= getattr(found, "progress", 0) <= 1
    with pytest.raises(MessageError, match="no state of ours"):
        Reply("url", 200, {}, bytearray(b'{"state": "done", "progress": 7}')).state(kind)
