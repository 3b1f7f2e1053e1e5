"""The Python client: against the service, and against a peer that misbehaves."""

import json
import multiprocessing
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from oracle import naive_logits
from service import metrics_of
from services import (
    EXPECTED,
    NET,
    OTHER_NET,
    OTHER_TOKEN,
    RETRAINED,
    TOKEN,
    X,
    engine_for,
    running,
    sample,
    uploads,
    wait_until,
    wire,
)

from bfv_runtime.client import Client
from bfv_runtime.compiler.compile import compile
from bfv_runtime.errors import MessageError, NoiseError, ParameterError, PlanReplacedError, ServiceError
from bfv_runtime.remote import link
from bfv_runtime.remote.client import connect
from bfv_runtime.server import Engine, Server
from bfv_runtime.service.listener import tls_context
from fewbits_base.errors import CapacityError, FileError, InputError


def counts(service):
    """Of uploads, and of requests that ran."""
    return uploads(service), metrics_of(service.url).get("fewbits_responses_total /v1/run 200", 0)


def test_keys_go_up_once_and_are_dropped_at_the_end():
    with running() as service:
        with connect(service.url + "/") as remote:
            assert remote.logits(X[:0]).shape == (0, 2)
            with pytest.raises(InputError, match="outside"):
                remote.logits(np.concatenate([X, X + 4]))
            assert counts(service) == (0, 0)
            assert remote.logits(X).tolist() == EXPECTED
            assert remote.predict(X).tolist() == NET.dequantize(EXPECTED).tolist()
            assert (counts(service), len(service.store)) == ((1, 2), 1)
        assert len(service.store) == 0


def test_the_keys_of_a_file_stay_for_the_next_run(tmp_path):
    with running() as service:
        for _ in range(2):
            with connect(service.url, key=tmp_path / "secret.key") as remote:
                assert remote.logits(X).tolist() == EXPECTED
        assert (counts(service), len(service.store)) == ((1, 2), 1)
    assert (tmp_path / "secret.key").stat().st_mode & 0o777 == 0o600


def test_evicted_keys_go_up_again():
    with running(max_key_sets=1, keep_keys_seconds=0) as service:
        with connect(service.url, retry_seconds=0) as first, connect(service.url, retry_seconds=0) as second:
            for remote in (first, second, first):
                assert remote.logits(X[:1]).tolist() == EXPECTED[:1]
            assert counts(service) == (3, 3)
        assert len(service.store) == 0


def test_a_busy_service_is_tried_again_for_a_bounded_time():
    with running(max_queue=1) as service, connect(service.url) as patient:
        with service.queue.place(None), connect(service.url, retry_seconds=0.1) as hasty:
            with pytest.raises(CapacityError, match=r"after 0\.1 s of tries.* 429: the queue has its 1"):
                hasty.logits(X)
            refused, found = metrics_of(service.url)["fewbits_responses_total /v2/keys 429"], []
            (thread := threading.Thread(target=lambda: found.extend(patient.logits(X).tolist()))).start()
            wait_until(lambda: metrics_of(service.url)["fewbits_responses_total /v2/keys 429"] > refused)
        thread.join()
    assert found == EXPECTED


def test_inputs_are_split_to_fit_also_when_a_restart_lowers_the_limit():
    spec, done = sample().client.spec, []
    with running() as service:
        remote = connect(service.url)
    with running(port=service.port, max_body_bytes=spec.request_size(2)) as service, remote:
        assert remote.logits(X, done.append).tolist() == EXPECTED
        assert done == [2, 2, 1]
        with pytest.raises(CapacityError, match=r"413: the body has .* send fewer inputs"):
            remote.run(remote.client.encrypt(X))


def test_a_failure_to_decrypt_changes_nothing_that_the_service_sees(monkeypatch):
    def fail(*_):
        raise NoiseError("no noise budget")

    monkeypatch.setattr(Client, "decrypt", fail)
    with running(max_body_bytes=sample().client.spec.request_size(1)) as service, connect(service.url) as remote:
        with pytest.raises(NoiseError):
            remote.logits(X)
        assert counts(service) == (1, len(X))


def test_a_replaced_plan_is_named_as_such(tmp_path):
    with running() as service:
        remote = connect(service.url, key=tmp_path / "secret.key")
        assert remote.logits(X).tolist() == EXPECTED
    with running(OTHER_NET, port=service.port), remote, pytest.raises(PlanReplacedError, match="was replaced"):
        remote.logits(X)
    larger = {"larger": Engine(compile(OTHER_NET, n=16384))}
    with running(larger, port=service.port), pytest.raises(PlanReplacedError, match="use a new key"):
        connect(service.url, key=tmp_path / "secret.key")


def test_a_secret_key_serves_any_plan_with_its_parameters(tmp_path):
    (client := sample().client).save(tmp_path / "secret.key")
    plan = compile(RETRAINED, n=client.spec.params.n, q=client.spec.params.q)
    with running({"new": Engine(plan)}) as service, connect(service.url, key=tmp_path / "secret.key") as remote:
        assert remote.logits(X).tolist() == naive_logits(RETRAINED, X)
        assert remote.client.key_id == client.key_id


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """The files of a self-signed certificate for 127.0.0.1, and of its key."""
    folder = tmp_path_factory.mktemp("tls")
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test"
    words += " -addext subjectAltName=IP:127.0.0.1 -out cert.pem -keyout key.pem"
    subprocess.run(words.split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem", folder / "key.pem"


def test_tls(certificate):
    with running(tokens=[TOKEN], tls=tls_context(*certificate), stall_seconds=600) as service:
        url, trust = service.url, {"ca_file": certificate[0]}
        idle = connect(url, TOKEN, **trust)  # which must not hold up the stop
        with connect(url, TOKEN, **trust) as remote:
            assert remote.logits(X).tolist() == EXPECTED
            remote.close()  # a later call connects again
            assert remote.logits(X).tolist() == EXPECTED
            assert TOKEN not in repr(remote)
        for arguments, options, message in [
            ((url, TOKEN), {}, "not trusted: self.signed"),
            ((url.replace("127.0.0.1", "localhost"), TOKEN), trust, "not trusted: Hostname mismatch"),
            ((url.replace("https", "http"), TOKEN), {}, "https://"),
            ((url, OTHER_TOKEN), trust, "401: .* does not know the token"),
            ((url,), trust, "401: .* needs a bearer token"),
        ]:
            with pytest.raises(ServiceError, match=message):
                connect(*arguments, **options)
    idle.close()


def test_files_that_do_not_serve_for_tls_are_named(certificate, tmp_path):
    cert, key = certificate
    locked = tmp_path / "locked.pem"
    subprocess.run(["openssl", "pkey", "-in", key, "-aes128", "-passout", "pass:word", "-out", locked], check=True)
    for files, message in [((cert, None), "as PEM"), ((cert, locked), "password"), ((cert, tmp_path / "no"), "read")]:
        with pytest.raises(ServiceError, match=message):
            tls_context(*files)
    with pytest.raises(FileError, match="holds no certificate"):
        connect("https://127.0.0.1:1", ca_file=key)


@pytest.mark.parametrize("name", ["", "a\0b", 3])
def test_an_unusable_name_of_a_file_is_refused_and_never_taken_for_none(certificate, name):
    with running() as service:
        for call in (
            lambda: connect(service.url.replace("http", "https"), ca_file=name),
            lambda: connect(service.url, key=name),
            lambda: tls_context(name, None),
            lambda: tls_context(certificate[0], name),
        ):
            with pytest.raises(FileError, match="name"):
                call()


def test_the_files_of_tls_may_be_named_from_the_home_folder(certificate, monkeypatch):
    monkeypatch.setenv("HOME", str(certificate[0].parent))
    with running(tls=tls_context("~/cert.pem", "~/key.pem")) as service:
        connect(service.url, ca_file="~/cert.pem").close()


def test_only_a_request_is_taken_for_one():
    with running() as service, connect(service.url) as remote:
        response = remote.run(remote.client.encrypt(X[:1]))
        for call in (lambda: remote.run(response), lambda: remote.client.decrypt(response, response)):
            with pytest.raises(MessageError, match="a Response is no request"):
                call()


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("http://service.example", {"token": TOKEN}, "in the clear"),
        ("http://127.0.0.1", {"token": TOKEN + "\r\nX: y"}, "is no token"),
        ("http://127.0.0.1", {"ca_file": "ca.pem"}, "has no TLS"),
        ("http://127.0.0.1", {"timeout_seconds": 0}, "timeout_seconds=0"),
        pytest.param("http://127.0.0.1/" + "a" * 65510, {}, "unusable", id="too long with a route"),
        (f"https://me:{TOKEN}@127.0.0.1", {}, "has a user"),
        *((url, {}, "unusable") for url in ("127.0.0.1:80", "ftp://a", "http://", "http://a:b", "http://a b", None)),
    ],
)
def test_bad_options_are_refused_before_any_connection(url, options, message, monkeypatch):
    monkeypatch.delattr(socket, "create_connection")
    with pytest.raises(ParameterError, match=message) as caught:
        connect(url, **options)
    assert TOKEN not in str(caught.value)


@contextmanager
def impostor(answer, tls=None):
    """The URL of a peer that serves the spec and takes keys, and leaves each request to `answer(handler)`."""

    class Handler(BaseHTTPRequestHandler):
        def reply(self, status, body=b"", **headers):
            self.send_response(status)
            for name, value in {"Content-Length": len(body), "Fewbits-Max-Body": 2**40, **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(body)

        def take(self):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))

        def do_GET(self):
            self.reply(200, wire(sample().client.spec))

        def do_PUT(self):
            self.take()
            self.reply(204)

        do_POST, do_DELETE, log_message = answer, do_PUT, lambda *_: None

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def refusal(code, message):
    return json.dumps({"error": code, "message": message}).encode()


@pytest.mark.parametrize(
    ("reply", "kind", "message"),
    [
        (lambda good: (200, good[:-50] + bytes(50)), MessageError, "checksum"),
        (lambda good: (200, good[:-50]), MessageError, "cut short"),
        (lambda good: (200, good + bytes(10**6)), MessageError, "has over"),
        (lambda good: (200, good), MessageError, "answers request"),
        (lambda good: (200, b"<html>"), MessageError, "not a fewbits file"),
        (lambda good: (307, b""), ServiceError, "redirect, which is not followed"),
        (lambda good: (413, b"<html>"), CapacityError, "proxy"),
        (lambda good: (502, b"[" * 10**5), ServiceError, "after 0.1 s .* not the service's own"),
        (lambda good: (500, refusal("failed", "\x1b[2Jred\n" + "x" * 9999)), ServiceError, r"500: \[2Jredx{1,400}$"),
        (lambda good: (404, refusal("unknown_keys", "")), CapacityError, "loses the keys"),
    ],
)
def test_no_bad_reply_passes(reply, kind, message):
    client = sample().client
    to_another_request = wire(Server.on(engine_for(), client.evaluation_keys()).run(client.encrypt(X[:1])))

    def answer(handler):
        handler.take()
        handler.reply(*reply(to_another_request), Location="/elsewhere")

    with impostor(answer) as url, connect(url, key=client, retry_seconds=0.1) as remote:  # noqa: SIM117
        with pytest.raises(kind, match=message):
            remote.logits(X[:1])


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("discarded_bytes", [0, 10**7])
def test_an_answer_in_mid_upload_reaches_the_user(certificate, secure, discarded_bytes):
    client = sample().client
    request = client.encrypt(X[:1])
    endless = replace(request, nbytes=2**40, parts=lambda: iter(lambda: next(iter(request)), None))

    def answer(handler):
        if handler.headers["Content-Length"] == "0":
            return handler.reply(400, refusal("bad_request", "the request is not a fewbits file"))
        handler.rfile.read(10**6)
        handler.reply(413, refusal("too_large", "send fewer inputs"))
        handler.rfile.read(discarded_bytes)

    tls, trust = (tls_context(*certificate), certificate[0]) if secure else (None, None)
    with impostor(answer, tls) as url, connect(url, key=client, ca_file=trust, timeout_seconds=30) as remote:  # noqa: SIM117
        with pytest.raises(CapacityError, match="413: send fewer inputs"):
            remote.run(endless)


def test_a_large_body_is_sent_only_once_the_service_has_room(monkeypatch):
    sent, body_slices = [], link.body_slices
    monkeypatch.setattr(link, "LARGE_BODY_BYTES", 1000)
    monkeypatch.setattr(link, "body_slices", lambda body: sent.append(body) or body_slices(body))
    with running(max_queue=1) as service, connect(service.url, retry_seconds=0) as remote:
        assert remote.logits(X).tolist() == EXPECTED
        wait_until(lambda: len(service.queue) == 0)
        with service.queue.place(None), pytest.raises(CapacityError, match="429: the queue has its 1"):
            remote.logits(X)
        assert (sum(not isinstance(body, bytes) for body in sent), counts(service)) == (1, (1, 1))
        assert metrics_of(service.url)["fewbits_responses_total /v1/run 202"] == 1


def test_no_proxy_is_used(monkeypatch):
    with running() as service, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("all_proxy", f"http://127.0.0.1:{unused.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        connect(service.url).close()


def test_a_remote_that_is_closed_during_a_call_goes_on():
    with running(max_body_bytes=sample().client.spec.request_size(1)) as service, connect(service.url) as remote:
        assert remote.logits(X, lambda count: remote.close()).tolist() == EXPECTED


def test_a_forked_child_has_a_connection_and_turns_of_its_own():
    arrived, done = threading.Event(), threading.Event()

    def answer(handler):
        handler.take()
        if not arrived.is_set():
            arrived.set()
            done.wait(60)
        handler.reply(500, refusal("failed", "as ordered"))

    def call():
        with pytest.raises(ServiceError, match="as ordered"):
            remote.logits(X[:1])

    with impostor(answer) as url, connect(url, key=sample().client) as remote, ThreadPoolExecutor(1) as thread:
        under_way = thread.submit(call)
        assert arrived.wait(60)
        (child := multiprocessing.get_context("fork").Process(target=call, daemon=True)).start()
        child.join(50)
        done.set()
        under_way.result()
    assert child.exitcode == 0


def test_a_silent_peer_and_one_without_tls_are_named():
    done = threading.Event()
    with impostor(lambda handler: done.wait(60)) as url, connect(url, key=sample().client) as remote:
        with pytest.raises(ServiceError, match=r"(does not speak TLS|broke off).* http://"):
            connect(url.replace("http", "https"))
        remote._link.timeout_seconds = 0.2
        with pytest.raises(ServiceError, match="did not answer in time"):
            remote.logits(X[:1])
        done.set()
