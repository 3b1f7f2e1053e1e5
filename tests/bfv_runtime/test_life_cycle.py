"""A server whose workers die, that is closed or forked, or whose program ends: a right answer, or an error of ours."""

import os
import signal
import subprocess
import sys
from copy import copy
from pathlib import Path

import pytest
from services import EXPECTED, X, ask, engine_for, running, sample, wait_until

from bfv_runtime.errors import ParameterError
from bfv_runtime.server import Engine, Server
from bfv_runtime.server.interpreter import Interpreter
from fewbits_base.errors import CapacityError

THREADS_AND_PROCESSES = pytest.mark.parametrize("backend", ["native", "seal"])
PROGRAM = """
import os, sys, threading
from services import EXPECTED, X, engine_for, sample
from bfv_runtime.server import Server, engine
from fewbits_base.errors import FewbitsError

engine.usable_cores = lambda: 2
client = sample().client
server = Server(engine_for().plan, client.evaluation_keys(), sys.argv[1], int(sys.argv[2]))

def run():
    try:
        print(client.decrypt(server.run(client.encrypt(X))).tolist() == EXPECTED, flush=True)
    except FewbitsError as error:
        print(error, flush=True)

run()
"""


@pytest.fixture(autouse=True)
def two_cores(monkeypatch):
    monkeypatch.setattr("bfv_runtime.server.engine.usable_cores", lambda: 2)


@pytest.fixture
def engine():
    with Engine(engine_for().plan, "seal", workers=2) as found:
        yield found


def server_on(engine):
    return Server.on(engine, sample().client.evaluation_keys())


def logits(server, on_instance=None):
    return sample().client.decrypt(server.run(sample().client.encrypt(X), on_instance)).tolist()


def pids(engine):
    return [process.submit(os.getpid).result() for process in engine._executor._processes]


def printed_by(ending, backend, workers):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "support")}
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PROGRAM + ending, backend, str(workers)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_workers_that_are_killed_during_a_run_are_replaced_with_weights_and_keys(engine):
    server, first = server_on(engine), pids(engine)
    alive = first.copy()
    assert logits(server, lambda: alive and os.kill(alive.pop(), signal.SIGKILL)) == EXPECTED
    assert not set(pids(engine)) & set(first)
    assert engine.healthy


def test_health_shows_workers_that_cannot_be_replaced_before_any_request_fails(engine, monkeypatch):
    server, weights = server_on(engine), engine._executor._worker
    monkeypatch.setattr("services.engine_for", lambda net: engine)
    with running() as service, monkeypatch.context() as patch:
        assert ask(service.port, "GET /health").outcome == 200
        patch.setattr(weights, "function", signal.raise_signal)
        patch.setattr(weights, "arguments", (signal.SIGKILL,))
        for pid in pids(engine):
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not engine.healthy)
        assert ask(service.port, "GET /health").outcome == (503, "no_workers")
        with pytest.raises(CapacityError, match=r"a worker process died 3 times .* signal 9 .* use fewer workers"):
            logits(server)
    assert logits(server) == EXPECTED
    assert engine.healthy


@THREADS_AND_PROCESSES
def test_an_engine_may_be_closed_during_a_run_and_again(backend):
    engine = Engine(engine_for().plan, backend, workers=2)
    server = server_on(engine)
    with pytest.raises(ParameterError, match="closed while it was in use"):
        logits(server, engine.close)
    for late in (lambda: logits(server), lambda: server_on(engine)):
        with pytest.raises(ParameterError, match="is closed"):
            late()
    server.close()
    engine.close()
    assert not engine.healthy


@pytest.mark.parametrize(
    ("error", "message"),
    [(MemoryError(), "ran out of memory"), (RuntimeError("can't start new thread"), "no more threads")],
)
@pytest.mark.parametrize("stage", ["__init__", "on", "run"])
def test_a_lack_of_resources_is_an_error_of_ours(stage, error, message, monkeypatch):
    def fail(*_):
        raise copy(error)  # or its traceback would keep the engine until the tests end

    monkeypatch.setattr(Interpreter, stage, fail)
    with pytest.raises(CapacityError, match=message):
        logits(Server(engine_for().plan, sample().client.evaluation_keys(), workers=2))


@pytest.mark.parametrize(("backend", "workers"), [("native", 1), ("native", 2), ("seal", 2)])
def test_a_forked_child_is_answered_or_refused_and_leaves_the_workers_alone(backend, workers):
    ending = """
import psutil
family = psutil.Process().children()
for work in (int, run, server.close):
    if not (pid := os.fork()):
        work()
        sys.exit()
    assert os.waitpid(pid, 0)[1] == 0
run()
assert set(psutil.Process().children()) == set(family)
"""
    refusal = "workers do not survive a fork; make the server in the process that uses it"
    assert printed_by(ending, backend, workers) == ["True", refusal if workers > 1 else "True", "True"]


@THREADS_AND_PROCESSES
def test_a_run_that_starts_as_python_exits_is_answered_or_refused(backend):
    ending = "threading.Thread(target=lambda: (threading.main_thread().join(), run())).start()"
    refusal = "Python is exiting, so workers take no more work; finish runs before then"
    assert printed_by(ending, backend, 2) in (["True", "True"], ["True", refusal])
