"""A tiny network, services for it on loopback, and HTTP by hand."""

import json
import select
import socket
import threading
import time
from contextlib import contextmanager, suppress
from functools import cache
from http.client import HTTPResponse
from socketserver import BaseRequestHandler, ThreadingTCPServer
from types import SimpleNamespace

from networks import sample_inputs, sequential, ternary
from oracle import naive_logits

from bfv_runtime import formats
from bfv_runtime.client import Client
from bfv_runtime.compiler.compile import compile
from bfv_runtime.remote.transfers import PIECE_BYTES
from bfv_runtime.server.engine import Engine
from bfv_runtime.service.access import Tokens
from bfv_runtime.service.app import Service
from bfv_runtime.service.limits import ServiceLimits
from bfv_runtime.service.listener import Listener
from fiw.layers import Dense, Square

NET = sequential((6,), (0, 3), Dense(ternary(0, 4, 6), [1, 2, 3, 4]), Square(), Dense(ternary(1, 2, 4), [0, 5]))
OTHER_NET = sequential((6,), (0, 3), Dense(ternary(2, 2, 6), [1, 2]))
RETRAINED = sequential((6,), (0, 3), Dense(ternary(5, 4, 6), [4, 0, 3, 1]), Square(), Dense(ternary(6, 2, 4), [7, 5]))
X = sample_inputs(NET, 5)
EXPECTED = naive_logits(NET, X)
TOKEN, OTHER_TOKEN = "first-0123456789abcdef", "second-0123456789abcdef"
HANDLE, OTHER_HANDLE = "a" * 32, "b" * 32


@cache
def engine_for(net=NET):
    return Engine(compile(net))


@cache
def sample():
    """A client, and the bytes of its keys and of its request for the first input."""
    client = Client(engine_for().plan.client_spec)
    return SimpleNamespace(client=client, keys=wire(client.evaluation_keys()), request=wire(client.encrypt(X[:1])))


def wire(item):
    return b"".join(formats.chunks(item))


@contextmanager
def running(net=NET, tokens=(), port=0, tls=None, shelf=None, log=None, reloader=None, **limits):
    """A service in a thread of this process, for a network or for engines by name.

    It has `url`, `port`, `stop`, `reload` and the `store` of its first model besides.
    """
    engines = net if isinstance(net, dict) else engine_for(net)
    service = Service(engines, Tokens(tokens), ServiceLimits(**limits), shelf=shelf, log=log)
    with Listener("127.0.0.1", port, service.tokens, tls) as listener:
        service.url, service.port, service.store = listener.url, port_of(listener.url), service.model().store
        service.stop, service.reload = listener.stop, listener.reload
        thread = threading.Thread(target=listener.serve, args=(service, lambda: None, reloader), daemon=True)
        thread.start()
        try:
            yield service
        finally:
            listener.stop()
            thread.join(60)
    assert not thread.is_alive()


@contextmanager
def relayed(port):
    """A relay to a service. It counts the bytes `sent` to that, and breaks a connection when `cuts(relay, data)`."""
    relay = SimpleNamespace(sent=0, broken=0, cuts=lambda relay, data: False)

    class Handler(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as service:
                other = {self.request: service, service: self.request}
                while data := (end := select.select(list(other), [], [])[0][0]).recv(2**14):
                    if end is self.request and relay.cuts(relay, data):
                        relay.broken += 1
                        return
                    relay.sent += len(data) * (end is self.request)
                    other[end].sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, relay.url = True, f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield relay
        finally:
            server.shutdown()


def uploads(service):
    """How many key sets of the sample's size have come in pieces."""
    pieces = service.metrics.registry.get_sample_value(
        "fewbits_responses_total", {"route": "/v2/keys", "status": "202"}
    )
    return (pieces or 0) / -(-len(sample().keys) // PIECE_BYTES)


def port_of(url):
    return int(url.rpartition(":")[2])


def start(port, line, body=b"", token=None, handle=HANDLE, **headers):
    """A connection on which the headers and `body` have been sent. A header that is None is left out."""
    given = {"Host": "127.0.0.1", "Fewbits-Handle": handle, "Content-Length": len(body)}
    given |= {"Authorization": token and f"Bearer {token}"} | {k.replace("_", "-"): v for k, v in headers.items()}
    lines = [f"{line} HTTP/1.1", *(f"{name}: {value}" for name, value in given.items() if value is not None), "", ""]
    peer = socket.create_connection(("127.0.0.1", port), timeout=60)
    peer.sendall("\r\n".join(lines).encode() + body)
    return peer


def finish(peer):
    """The reply on a connection. Its `outcome` is the status, with the code if it is a refusal."""
    with peer, HTTPResponse(peer) as response:
        response.begin()
        body, status = response.read(), response.status
    outcome = (status, json.loads(body)["error"]) if status >= 400 else status
    return SimpleNamespace(outcome=outcome, headers=response.headers, body=body)


def ask(*arguments, **options):
    return finish(start(*arguments, **options))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
