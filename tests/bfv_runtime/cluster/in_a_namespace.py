"""The tests on a cluster of two nodes, with one core and two. test_on_ray.py runs them, in this order."""

import gc
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from deep import answers, toy_plan
from networks import sample_inputs, sequential, ternary
from oracle import naive_logits
from ray_nodes import HEAD, STORE_BYTES, Node, check_only_loopback, wait_until
from watched import FOLDER_VARIABLE, WatchedBackend, events, order

from bfv_runtime.client import Client
from bfv_runtime.cluster import ClusterError
from bfv_runtime.cluster.ray_adapter import join
from bfv_runtime.compiler.compile import compile
from bfv_runtime.errors import ParameterError
from bfv_runtime.formats import load_response
from bfv_runtime.remote.client import connect
from bfv_runtime.server import Server
from bfv_runtime.server.engine import Engine
from fewbits.cli.main import main
from fewbits_base.errors import FewbitsError
from fiw.layers import Dense, Square, Staircase

NET = sequential((3,), (0, 255), Dense(ternary(9, 2, 3) * 2**18 + 5, [1, 2]), Square())
CORES = 3


@pytest.fixture(scope="module", autouse=True)
def loopback_only():
    check_only_loopback()
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}


@pytest.fixture(scope="module")
def cluster():
    """`overlay` is first on the second node's path."""
    with tempfile.TemporaryDirectory() as folder:  # its path is short, as those of Ray's sockets must be
        os.environ[FOLDER_VARIABLE] = folder
        (overlay := Path(folder, "overlay")).mkdir()
        nodes = [Node(folder, 1, folder, head=True), Node(folder, 2, overlay)]
        yield SimpleNamespace(second=nodes[1], overlay=overlay)
        sys.modules["ray"].shutdown()
        for node in nodes:
            node.kill()


@pytest.fixture(scope="module")
def plan():
    plan = compile(NET)
    assert len(plan.params.moduli) > 1
    return plan


def watched_engine(plan):
    order("events").unlink(missing_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bfv_runtime.server.engine.backend_named", lambda name: WatchedBackend)
        return Engine(plan, ray=HEAD)


@pytest.fixture
def ordered():
    """Gives an order to the workers, until the test ends."""
    yield lambda name: order(name).touch()
    for name in ("fail", "die", "die-early"):
        order(name).unlink(missing_ok=True)


def check_exact(client, server, count, seed=0):
    x = sample_inputs(NET, count, seed)
    assert client.decrypt(server.run(client.encrypt(x))).tolist() == naive_logits(NET, x)


def new_server(engine):
    client = Client(engine.plan.client_spec)
    return client, Server.on(engine, client.evaluation_keys())


def check_exact_despite(engine, harm):
    """`harm` is given the instances that are under way, while every core is amid one."""
    done = len(events("instance"))
    order("hold").touch()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(check_exact, *new_server(engine), 5)
        try:
            wait_until(lambda: len(events("instance")) == done + CORES or running.done())
            harm(events("instance")[done:])
        finally:
            order("hold").unlink()
        running.result()


def wait_for_an_idle_cluster():
    join(HEAD)
    wait_until(lambda: sys.modules["ray"].available_resources().get("CPU") == CORES)


def test_an_address_with_no_cluster_is_refused_in_one_line(plan, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))  # where Ray looks for the address of the last cluster
    NET.save(tmp_path / "net.fbn")
    assert main(["eval", str(tmp_path / "net.fbn"), "--ray", HEAD]) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert f"no Ray cluster answers at {HEAD} (Connection refused)" in line
    with pytest.raises(ClusterError, match="no Ray cluster runs on this machine"):
        Engine(plan, ray="auto")
    monkeypatch.setenv("RAY_ADDRESS", "local")  # on which Ray would start a cluster
    with pytest.raises(ParameterError, match="'local' is unusable"):
        Engine(plan, ray="auto")
    assert not sys.modules["ray"].is_initialized()


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "something else listens"),
        (b"\0\0\0\4\0\0\0\0\0", "this machine is no node"),
    ],
)
def test_a_port_that_cannot_be_joined_is_refused(plan, reply, reason):
    def answer(listener):
        with listener.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        thread.submit(answer, listener)
        with pytest.raises(ClusterError, match=reason):
            Engine(plan, ray=f"127.0.0.1:{listener.getsockname()[1]}")


@pytest.fixture(scope="class")
def engine(cluster, plan):
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with watched_engine(plan) as engine:
        assert signal.getsignal(signal.SIGTERM) == on_sigterm
        yield engine
    wait_for_an_idle_cluster()


class TestOneEngine:
    def test_the_plan_and_each_key_set_travel_once_to_each_worker(self, engine):
        servers = [new_server(engine) for _ in range(2)]
        with ThreadPoolExecutor(4) as threads:
            for run in [threads.submit(check_exact, *servers[seed % 2], 4, seed) for seed in range(4)]:
                run.result()
        workers = Counter(event.pid for event in events("plan"))
        assert list(workers.values()) == [1, 1]
        assert len({event.node for event in events("instance")}) == 2
        assert len(events("instance")) == 4 * 4 * len(engine.plan.params.moduli)
        sent = Counter(event.pid for event in events("keys"))
        assert sent.keys() == workers.keys()
        assert max(sent.values()) == len(servers)

        for _, server in servers:
            server.close()  # while the clients still have their keys
        gc.collect()
        wait_until(lambda: len(events("dropped")) == len(events("keys")))

    def test_a_request_is_read_no_further_ahead_than_there_are_cores(self, engine):
        client, server = new_server(engine)
        whole, read, ahead = client.encrypt(sample_inputs(NET, 8)), [], []
        request = replace(whole, parts=lambda: (read.append(part) or part for part in whole))
        server.run(request, lambda: ahead.append(len(read) - len(ahead)))
        assert max(ahead) == CORES + 1 < len(read)

    def test_a_worker_is_killed_mid_run_and_replaced(self, engine):
        check_exact_despite(engine, lambda under_way: os.kill(under_way[0].pid, signal.SIGKILL))
        wait_until(lambda: len({event.pid for event in events("plan")}) == 3)

    def test_an_error_in_a_worker_is_passed_on_in_one_line(self, engine, ordered):
        ordered("fail")
        with pytest.raises(
            ClusterError, match=r"^a Ray worker on \S+ could not run the plan \(MemoryError: full\);.*$"
        ):
            check_exact(*new_server(engine), 1)

    def test_a_second_cluster_is_refused(self, engine):
        with pytest.raises(ClusterError, match="can join no other"):
            Engine(engine.plan, ray="127.0.0.1:1")

    def test_workers_that_keep_dying_fail_the_run_and_not_the_engine(self, engine, ordered):
        client, server = new_server(engine)
        ordered("die")
        with pytest.raises(ClusterError, match="3 Ray workers died in turn on batch 0"):
            check_exact(client, server, 1)
        order("die").unlink()
        assert engine.healthy
        check_exact(client, server, 1)


@pytest.mark.usefixtures("cluster")
def test_workers_that_die_as_they_start_are_an_error(plan, ordered, monkeypatch):
    monkeypatch.setattr("bfv_runtime.cluster.worker.TRIES", 2)  # each try starts a process
    ordered("die-early")
    with pytest.raises(ClusterError, match="2 Ray workers died in turn as they loaded the plan"):
        watched_engine(plan)
    wait_for_an_idle_cluster()


@pytest.mark.usefixtures("cluster")
def test_an_engine_that_is_closed_during_a_run_says_so(plan):
    with watched_engine(plan) as engine, pytest.raises(FewbitsError, match="closed"):
        check_exact_despite(engine, lambda under_way: engine.close())
    wait_for_an_idle_cluster()


OWNER = """
import multiprocessing, threading
from in_a_namespace import *

def use_in_a_child():
    for use in (lambda: check_exact(client, server, 1), lambda: Engine(engine.plan, ray=HEAD)):
        with pytest.raises(FewbitsError, match="fork"):
            use()
    engine.close()

engine = watched_engine(compile(NET))
client, server = new_server(engine)
(child := multiprocessing.get_context("fork").Process(target=use_in_a_child)).start()
child.join()
assert child.exitcode == 0
check_exact(client, server, 1)
done = len(events("instance"))
order("hold").touch()
threading.Thread(target=check_exact, args=(client, server, 5), daemon=True).start()
wait_until(lambda: len(events("instance")) == done + CORES)
if sys.argv[1] == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize(("end", "code"), [("exits", 0), ("killed", -signal.SIGKILL)])
def test_busy_workers_end_with_their_owner_and_not_with_its_forked_child(end, code):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    try:
        owner = subprocess.run([sys.executable, "-c", OWNER, end], env=os.environ | {"PYTHONPATH": path}, timeout=200)
        assert owner.returncode == code
        wait_until(lambda: not any(Path(f"/proc/{event.pid}").exists() for event in events("plan")))
    finally:
        order("hold").unlink(missing_ok=True)
    wait_for_an_idle_cluster()


def test_a_node_with_another_fewbits_is_named(cluster, plan):
    (record := cluster.overlay / "fewbits-99.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: fewbits\nVersion: 99.0\n")
    try:
        with pytest.raises(ClusterError, match=r"^\S+ has fewbits 99\.0 .* install the same fewbits.*$"):
            Engine(plan, ray=HEAD)
    finally:
        record.rename(record.with_name("gone"))
    wait_for_an_idle_cluster()


@pytest.mark.usefixtures("cluster")
def test_a_batch_larger_than_the_object_store_moves_in_parts_on_stock_seal():
    net = sequential((2000,), (0, 3), Dense(ternary(1, 2, 2000), [1, -2]))
    plan, x = compile(net, "throughput", n=8192), sample_inputs(net, 3)
    assert plan.client_spec.request_bytes > STORE_BYTES
    client = Client(plan.client_spec)
    with Server(plan, client.evaluation_keys(), "seal", workers=2, ray="auto") as server:
        wait_until(lambda: sys.modules["ray"].available_resources().get("CPU") == CORES - 2)
        assert client.decrypt(server.run(client.encrypt(x))).tolist() == naive_logits(net, x)
    wait_for_an_idle_cluster()


@pytest.mark.usefixtures("cluster")
def test_staircases_with_their_keys_as_a_stream():
    net = sequential((2,), (0, 7), Staircase([2, 5]), Dense([[1, 2], [3, -1]]))
    x = sample_inputs(net, 9)
    wait_for_an_idle_cluster()
    assert answers(toy_plan(net, 512), x, ray=HEAD)[0].tolist() == naive_logits(net, x)


@pytest.mark.usefixtures("cluster")
def test_eval_run_and_serve(plan, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    client, x = Client(plan.client_spec), sample_inputs(NET, 3)
    for name, item in {"net": NET, "plan": plan, "keys": client.evaluation_keys(), "in": client.encrypt(x)}.items():
        item.save(name)

    assert main(["eval", "./net", "-n", "3", "--ray", HEAD]) == 0
    assert "exact: all 6 logits" in capsys.readouterr().out
    wait_for_an_idle_cluster()

    assert main(["run", "plan", "keys", "in", "-o", "out", "--ray", HEAD]) == 0
    assert client.decrypt(load_response("out", plan.client_spec)).tolist() == naive_logits(NET, x)
    wait_for_an_idle_cluster()

    command = [Path(sys.executable).with_name("fewbits"), "serve", "plan", "--port", "0", "--ray", HEAD]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as service:
        try:
            listening = next((line for line in service.stdout if line.startswith("Listening on")), None)
            assert listening, service.stderr.read()
            url = listening.split()[-1]
            wait_until(lambda: not sys.modules["ray"].available_resources().get("CPU"))
            with connect(url) as first, connect(url) as second:
                assert np.array_equal([first.logits(x), second.logits(x)], [naive_logits(NET, x)] * 2)
        finally:
            service.terminate()
        assert "Traceback" not in service.communicate()[1]
    assert service.returncode == 0
    wait_for_an_idle_cluster()


def test_a_node_is_killed_mid_run(cluster, plan):
    def kill_the_second_node(under_way):
        cluster.second.kill()
        ((pid, _),) = Counter(event.pid for event in under_way).most_common(1)
        wait_until(lambda: not Path(f"/proc/{pid}").exists())

    with watched_engine(plan) as engine:
        check_exact_despite(engine, kill_the_second_node)
        assert len(events("instance")) == 5 * len(plan.params.moduli) + 2  # the two that were lost ran again
