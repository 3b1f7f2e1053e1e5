"""The service as any HTTP client sees it. Where only headers are sent, an answer shows that no body was awaited."""

import errno
import io
import select
import socket
import threading
from contextlib import ExitStack, suppress
from unittest.mock import Mock

import pytest
from service import metrics_of
from services import (
    EXPECTED,
    OTHER_HANDLE,
    OTHER_NET,
    OTHER_TOKEN,
    TOKEN,
    X,
    ask,
    engine_for,
    finish,
    running,
    sample,
    start,
    wait_until,
    wire,
)

from bfv_runtime import formats
from bfv_runtime.client import Client
from bfv_runtime.plan.messages import Response
from bfv_runtime.server import Server
from fewbits_base.errors import CapacityError

PUT, DELETE, RUN = "PUT /v1/keys", "DELETE /v1/keys", "POST /v1/run"
UNKNOWN = (404, "unknown_keys")


@pytest.fixture(scope="module")
def port():
    """Of a service with no tokens, which holds the sample's keys."""
    with running() as service:
        assert ask(service.port, PUT, sample().keys).outcome == 204
        yield service.port


def logits_in(reply):
    client = sample().client
    return client.decrypt(formats.read_response(io.BytesIO(reply.body), client.spec, "the reply")).tolist()


def half_sent(port, line, body, **options):
    return start(port, line, body[: len(body) // 2], Content_Length=len(body), **options)


def is_cut_off(peer):
    """Reads all that is left. A connection that stays open raises TimeoutError."""
    with peer, suppress(ConnectionError):
        while peer.recv(2**20):
            pass
    return True


def test_the_bodies_are_the_files(port):
    assert ask(port, "GET /v1/spec", Fewbits_Format=2).body == wire(sample().client.spec)
    assert logits_in(ask(port, RUN, sample().request)) == EXPECTED[:1]


def test_a_large_body_goes_through_a_temporary_file(port, monkeypatch):
    monkeypatch.setattr("bfv_runtime.service.bodies.MEMORY_BYTES", 1000)
    monkeypatch.setattr("bfv_runtime.formats.messages.EAGER_REQUEST_BYTES", 1000)
    assert logits_in(ask(port, RUN, wire(sample().client.encrypt(X)))) == EXPECTED
    monkeypatch.setattr("tempfile.tempdir", "/no/such/folder")
    assert ask(port, RUN, sample().request).outcome == (500, "failed")


@pytest.mark.parametrize(
    ("line", "headers", "outcome"),
    [
        (RUN, {"Content_Length": 2**26 + 1}, (413, "too_large")),
        (PUT, {"Content_Length": 10**18}, (413, "too_large")),
        (RUN, {"Content_Length": None, "Transfer_Encoding": "chunked"}, (411, "no_length")),
        (RUN, {"Fewbits_Plan": "0" * 16}, (409, "plan_replaced")),
        (RUN, {"handle": OTHER_HANDLE}, UNKNOWN),
        (DELETE, {"handle": OTHER_HANDLE}, UNKNOWN),
        (PUT, {"handle": "1"}, (400, "bad_request")),
        (PUT, {"handle": None}, (400, "bad_request")),
        ("POST /v2/run", {}, (404, "no_route")),
        ("GET /docs", {}, (404, "no_route")),
        ("GET /v1/spec", {"Host": "rebound.example:8000"}, (403, "forbidden")),
        ("GET /metrics", {"Host": "127.0.0.1.example"}, (403, "forbidden")),
        (PUT, {"Origin": "https://page.example"}, (403, "forbidden")),
        ("GET /v1/spec", {"Host": "localhost:1"}, 200),
        ("GET /v1/spec", {"Host": "[::1]"}, 200),
    ],
)
def test_headers_alone_get_their_answer(port, line, headers, outcome):
    assert ask(port, line, **{"Content_Length": 1000, **headers}).outcome == outcome


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_upload_that_finds_no_room_is_refused_and_logged_in_one_line(port, monkeypatch, caplog, error):
    def fail(*_):
        raise error

    monkeypatch.setattr("tempfile.SpooledTemporaryFile.write", fail)
    assert ask(port, RUN, sample().request[:100]).outcome == (500, "failed")
    assert [(bool(each.exc_info), "TMPDIR" in each.message) for each in caplog.records] == [(False, True)]


def test_no_odd_request_gets_a_500_or_a_line_in_the_log(caplog):
    names = "Content-Length Transfer-Encoding Host Authorization Fewbits-Handle Fewbits-Plan Expect Upgrade Connection"
    values = ["", "0" * 5000 + "5", "9" * 20, "-1", "5, 5", "\N{SUPERSCRIPT TWO}", "\0", "[", "chunked", "100-continue"]
    requests = [(PUT, {name: value}) for name in names.split() for value in values]
    requests += [(line, {}) for line in ("GET *", "GET /%ff%00", "CONNECT a:1", "HEAD /health", "GET http://[", "?")]
    with running(stall_seconds=600) as service:
        for line, headers in requests:
            with start(service.port, line, b"hello", **headers) as peer:
                assert peer.recv(12)[:10] in (b"HTTP/1.1 1", b"HTTP/1.1 2", b"HTTP/1.1 4"), (line, headers)
    assert caplog.records == []


def test_bad_bodies_are_refused_by_name_and_replace_nothing(port):
    keys, request = sample().keys, sample().request
    stranger, of_other_plan = Client(sample().client.spec), Client(engine_for(OTHER_NET).plan.client_spec)
    for line, body, cause in [
        (PUT, b"", "not a fewbits file"),
        (PUT, keys[:-100], "cut short"),
        (PUT, keys[:-100] + bytes(100), "checksum"),
        (RUN, request + b"!", "damaged"),
        (RUN, keys, "evaluation keys"),
        (RUN, wire(stranger.encrypt(X[:1])), "for key"),
        (RUN, wire(of_other_plan.encrypt(X[:1])), "for plan"),
    ]:
        reply = ask(port, line, body)
        assert (reply.outcome, cause in reply.body.decode()) == ((400, "bad_request"), True)
    assert logits_in(ask(port, RUN, request)) == EXPECTED[:1]


def test_all_but_health_needs_a_token():
    with running(tokens=[TOKEN]) as service:
        assert ask(service.port, "GET /health").body == b'{"status":"ok"}'
        jobs = [f"{method} /v2/jobs/{'0' * 16}" for method in ("PUT", "GET", "DELETE")]
        others = "GET /v2/models", "GET /models/none/v1/spec", "GET /v2/keys", "PATCH /v2/keys", jobs[1] + "/result"
        for line in ("GET /v1/spec", "GET /metrics", PUT, DELETE, RUN, *jobs, *others):
            for value in (None, "Bearer", f"Bearer {TOKEN[:-1]}", f"Bearer {TOKEN}é", f"Basic {TOKEN}"):
                reply = ask(service.port, line, Authorization=value, Content_Length=1000)
                assert (reply.outcome, reply.headers["WWW-Authenticate"]) == ((401, "bad_token"), "Bearer")
        reply = ask(service.port, "GET /metrics", Authorization=f"bearer {TOKEN}", Host="service.example")
        assert reply.outcome == 200
        assert TOKEN.encode() not in reply.body


def test_another_token_cannot_use_replace_or_drop_keys_even_with_their_handle():
    with running(tokens=[TOKEN, OTHER_TOKEN]) as service:
        port, other_keys = service.port, wire(Client(sample().client.spec).evaluation_keys())
        assert ask(port, PUT, sample().keys, TOKEN).outcome == 204
        assert ask(port, RUN, sample().request, OTHER_TOKEN).outcome == UNKNOWN
        assert ask(port, DELETE, token=OTHER_TOKEN).outcome == UNKNOWN
        assert ask(port, PUT, other_keys, OTHER_TOKEN).outcome == 204
        assert logits_in(ask(port, RUN, sample().request, TOKEN)) == EXPECTED[:1]
        assert ask(port, DELETE, token=TOKEN).outcome == 204
        assert ask(port, RUN, sample().request, TOKEN).outcome == UNKNOWN


def test_a_full_store_refuses_before_the_upload():
    with running(max_key_bytes=1.5 * sample().client.spec.most_key_bytes, keep_keys_seconds=600) as service:
        assert ask(service.port, PUT, sample().keys).outcome == 204
        reply = ask(service.port, PUT, handle=OTHER_HANDLE, Content_Length=len(sample().keys))
        assert (reply.outcome, reply.headers["Retry-After"]) == ((429, "keys_full"), "5")


def test_the_queue_is_limited_in_all_and_for_each_token():
    tokens, keys = [TOKEN, OTHER_TOKEN, TOKEN[::-1]], sample().keys
    with running(tokens=tokens, max_queue=2) as service:
        held = []
        for token in tokens[:2]:
            held.append(half_sent(service.port, PUT, keys, token=token))
            wait_until(lambda: len(service.queue) == len(held))
            assert ask(service.port, PUT, token=token, Content_Length=len(keys)).outcome == (429, "queue_full")
        assert ask(service.port, PUT, token=tokens[2], Content_Length=len(keys)).outcome == (429, "queue_full")
        for peer in held:
            peer.sendall(keys[len(keys) // 2 :])
            assert finish(peer).outcome == 204


def test_uploads_that_are_cut_off_half_way_leave_nothing_and_evict_nothing(caplog):
    with running(max_key_sets=1, keep_keys_seconds=0) as service:
        ask(service.port, PUT, sample().keys)
        for line, body, options in [(PUT, sample().keys, {"handle": OTHER_HANDLE}), (RUN, sample().request, {})]:
            with half_sent(service.port, line, body, **options):
                wait_until(lambda: len(service.queue) == 1)
            wait_until(lambda: len(service.queue) == 0)
        assert logits_in(ask(service.port, RUN, sample().request)) == EXPECTED[:1]
        found = metrics_of(service.url)
    assert found["fewbits_responses_total /v1/keys 499"] == found["fewbits_responses_total /v1/run 499"] == 1
    assert (found["fewbits_key_sets"], found["fewbits_key_bytes"]) == (1, len(sample().keys))
    assert (found["fewbits_inputs_total"], found["fewbits_run_seconds_count"]) == (1, 1)
    assert caplog.records == []


def test_a_request_outlives_the_keys_that_it_uses(port):
    keys, request = sample().keys, sample().request
    ask(port, PUT, keys, handle="c" * 32)
    wait_until(lambda: metrics_of(f"127.0.0.1:{port}")["fewbits_queue_length"] == 0)
    peer = half_sent(port, RUN, request, handle="c" * 32)
    wait_until(lambda: metrics_of(f"127.0.0.1:{port}")["fewbits_queue_length"] == 1)
    assert ask(port, DELETE, handle="c" * 32).outcome == 204
    peer.sendall(request[len(request) // 2 :])
    assert logits_in(finish(peer)) == EXPECTED[:1]


def test_work_for_a_client_that_has_left_is_skipped():
    with running() as service:
        ask(service.port, PUT, sample().keys)
        service.queue._pool.submit((go := threading.Event()).wait, 60)
        peer = start(service.port, RUN, sample().request)
        peer.shutdown(socket.SHUT_WR)
        assert is_cut_off(peer)
        assert metrics_of(service.url)["fewbits_queue_length"] == 1
        go.set()
        wait_until(lambda: len(service.queue) == 0)
        assert metrics_of(service.url)["fewbits_run_seconds_count"] == 0


def test_a_failure_is_logged_and_not_shown(port, monkeypatch, caplog):
    def fail(*_):
        raise CapacityError("a worker process died")

    monkeypatch.setattr(Server, "run", fail)
    reply = ask(port, RUN, sample().request)
    assert reply.outcome == (500, "failed")
    assert b"died" not in reply.body
    assert "died" in caplog.text


def test_peers_that_stall_or_trickle_are_cut_off():
    with running(stall_seconds=2) as service:
        silent = socket.create_connection(("127.0.0.1", service.port), timeout=60)
        stalled = half_sent(service.port, PUT, sample().keys)
        refused = start(service.port, RUN, Content_Length=10**9)
        trickling = start(service.port, PUT, Content_Length=len(sample().keys))
        wait_until(lambda: trickling.send(b"x") and select.select([trickling], [], [], 0.05)[0])
        assert finish(trickling).outcome == finish(stalled).outcome == (408, "too_slow")
        assert is_cut_off(silent)
        assert is_cut_off(refused)
        wait_until(lambda: len(service.queue) == 0)


def test_a_peer_that_does_not_read_loses_its_place(monkeypatch):
    with running(stall_seconds=2) as service:
        ask(service.port, PUT, sample().keys)
        monkeypatch.setattr("bfv_runtime.service.bodies.body_slices", lambda _: [bytes(2**19)] * 200)
        monkeypatch.setattr(Response, "size", lambda *_: 200 * 2**19)  # more than sockets buffer
        with start(service.port, RUN, sample().request) as peer:
            assert peer.recv(12) == b"HTTP/1.1 200"
            wait_until(lambda: len(service.queue) == 0)


@pytest.mark.parametrize(
    ("head", "filler"),
    [
        (b"GET /health HTTP/1.1\r\nFiller: ", b"x" * 32),
        (b"POST /v1/run HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nTrailer: ", b"x" * 32),
        (b"", b"GET /health HTTP/1.1\r\n\r\n"),
    ],
)
def test_headers_without_end_are_cut_off(head, filler):
    with running(stall_seconds=600) as service:
        peer = socket.create_connection(("127.0.0.1", service.port), timeout=60)
        with suppress(ConnectionError):
            peer.sendall(head + filler * 2**18)
        assert is_cut_off(peer)


def test_a_new_connection_displaces_the_longest_idle_and_never_a_request(monkeypatch):
    monkeypatch.setattr("bfv_runtime.service.connections.SPARE_CONNECTIONS", 3)
    keys = sample().keys
    with running(max_queue=1, stall_seconds=600) as service, ExitStack() as stack:
        uploading = half_sent(service.port, PUT, keys)
        wait_until(lambda: len(service.queue) == 1)
        idle = [stack.enter_context(socket.create_connection(("127.0.0.1", service.port), 60)) for _ in range(10)]
        assert ask(service.port, "GET /health").outcome == 200
        assert all(map(is_cut_off, idle[:8]))
        assert select.select(idle[8:], [], [], 0)[0] == []
        uploading.sendall(keys[len(keys) // 2 :])
        assert finish(uploading).outcome == 204


def test_no_telemetry_is_made_whatever_the_environment_says(monkeypatch):
    used = []

    def note(*arguments):
        used.append(arguments)
        return Mock()

    monkeypatch.setenv("FASTAPI_OTEL_AUTO_CONFIGURE", "true")
    for getter in ("trace.get_tracer_provider", "metrics.get_meter_provider"):
        monkeypatch.setattr(f"opentelemetry.{getter}", note)
    with running() as service:
        assert ask(service.port, "GET /health").outcome == 200
    assert used == []


def test_idle_keys_expire():
    with running(expire_keys_seconds=0.05) as service:
        assert ask(service.port, PUT, sample().keys).outcome == 204
        wait_until(lambda: metrics_of(service.url)["fewbits_evictions_total"] == 1)
        assert ask(service.port, RUN, sample().request).outcome == UNKNOWN
