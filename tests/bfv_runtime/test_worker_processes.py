"""Workers that are processes hold the keys, so it matters when one ends."""

import os
import signal
import time

import pytest
from services import EXPECTED, X, ask, engine_for, running, sample, wait_until

from bfv_runtime.server import Server
from bfv_runtime.server.engine import Engine
from fewbits_base.errors import CapacityError


@pytest.fixture
def engine(monkeypatch):
    monkeypatch.setattr("bfv_runtime.server.engine.usable_cores", lambda: 2)
    monkeypatch.setenv("LOKY_MAX_MEMORY_LEAK_SIZE", "-1e12")  # to loky, any use of memory is now a leak
    with Engine(engine_for().plan, "seal", workers=2) as found:
        yield found


def test_a_worker_whose_memory_grows_keeps_its_keys(engine):
    client = sample().client
    server = Server.on(engine, client.evaluation_keys())
    time.sleep(1.1)  # loky looks once a second
    assert client.decrypt(server.run(client.encrypt(X))).tolist() == EXPECTED


def test_health_shows_a_dead_worker_before_any_request_fails(engine, monkeypatch):
    server = Server.on(engine, sample().client.evaluation_keys())
    monkeypatch.setattr("services.engine_for", lambda net: engine)
    with running() as service:
        assert ask(service.port, "GET /health").outcome == 200
        os.kill(engine._executor._processes[0].submit(os.getpid).result(), signal.SIGKILL)
        wait_until(lambda: not engine.healthy)
        assert ask(service.port, "GET /health").outcome == (503, "no_workers")
    with pytest.raises(CapacityError, match="a worker process died"):
        server.run(sample().client.encrypt(X))
