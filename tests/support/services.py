"""A tiny network, services for it on loopback, and HTTP by hand."""

import json
import socket
import threading
import time
from contextlib import contextmanager
from functools import cache
from http.client import HTTPResponse
from types import SimpleNamespace

from networks import sample_inputs, sequential, ternary
from oracle import naive_logits

from bfv_runtime import formats
from bfv_runtime.client import Client
from bfv_runtime.compiler.compile import compile
from bfv_runtime.server.engine import Engine
from bfv_runtime.service.access import Tokens
from bfv_runtime.service.app import Service
from bfv_runtime.service.limits import ServiceLimits
from bfv_runtime.service.listener import Listener
from fiw.layers import Dense, Square

NET = sequential((6,), (0, 3), Dense(ternary(0, 4, 6), [1, 2, 3, 4]), Square(), Dense(ternary(1, 2, 4), [0, 5]))
OTHER_NET = sequential((6,), (0, 3), Dense(ternary(2, 2, 6), [1, 2]))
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
def running(net=NET, tokens=(), port=0, tls=None, **limits):
    """A service in a thread of this process. It has `url`, `port` and `stop` besides."""
    service = Service(engine_for(net), Tokens(tokens), ServiceLimits(**limits))
    with Listener("127.0.0.1", port, service.tokens, tls) as listener:
        service.url, service.port, service.stop = listener.url, port_of(listener.url), listener.stop
        thread = threading.Thread(target=listener.serve, args=(service,), daemon=True)
        thread.start()
        try:
            yield service
        finally:
            listener.stop()
            thread.join(60)
    assert not thread.is_alive()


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
