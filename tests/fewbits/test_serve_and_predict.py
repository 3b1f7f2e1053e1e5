"""The two commands, with the service in a process of its own where that matters."""

import io
import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from networks import sample_inputs, sequential, ternary
from oracle import naive_logits
from PIL import Image
from rich.console import Console
from rich.progress import Progress
from service import MAX_GROWTH, halves, metrics_of, run_load, served
from services import (
    EXPECTED,
    NET,
    RETRAINED,
    TOKEN,
    X,
    ask,
    engine_for,
    finish,
    port_of,
    running,
    sample,
    start,
    wait_until,
)

import fewbits as fb
from bfv_runtime.errors import NoiseError, ServiceError
from bfv_runtime.remote.client import connect
from bfv_runtime.remote.transfers import PIECE_BYTES
from fiw.layers import Dense, Reshape


@pytest.fixture(autouse=True)
def no_tokens(monkeypatch):
    for name in ("FEWBITS_TOKEN", "FEWBITS_TOKENS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def plan_file(tmp_path):
    engine_for().plan.save(tmp_path / "tiny.plan")
    return tmp_path / "tiny.plan"


@pytest.mark.large
def test_eight_clients_get_a_thousand_exact_answers_in_flat_memory(plan_file):
    x = sample_inputs(NET, 1000)
    with served(plan_file, "--workers", 2) as (url, _):
        load = run_load(url, x, naive_logits(NET, x), clients=8)
        assert metrics_of(url)["fewbits_key_sets"] == 0
    assert (load["exact"], load["key_sets"]) == (1000, 8)
    first, second = halves(load)
    assert MAX_GROWTH * first < 500 * len(sample().request) / 5  # so that a leak of requests would show
    assert second < (1 + MAX_GROWTH) * first


def test_a_client_goes_on_by_itself_after_a_kill_and_a_restart(plan_file, tmp_path):
    NET.save(tmp_path / "tiny.fbn")
    found = []
    with served(plan_file) as (url, process), connect(url, retry_seconds=300) as remote:
        assert remote.logits(X).tolist() == EXPECTED
        process.send_signal(signal.SIGSTOP)  # so that the kill comes in the middle of a request
        (thread := threading.Thread(target=lambda: found.extend(remote.logits(X).tolist()))).start()
        thread.join(0.5)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        with served(tmp_path / "tiny.fbn", "--port", port_of(url)):  # the same plan, compiled anew
            thread.join()
    assert found == EXPECTED


@pytest.mark.parametrize("hurried", [False, True])
def test_sigterm_lets_a_request_finish_and_takes_no_new_one(plan_file, monkeypatch, capfd, hurried):
    def is_refused():
        with socket.socket() as peer:
            return peer.connect_ex(("127.0.0.1", port)) != 0

    monkeypatch.setenv("FEWBITS_TOKENS", f"{TOKEN[::-1]}, {TOKEN}")
    request = sample().request
    with served(plan_file, "--stall", 600) as (url, process):
        port = port_of(url)
        assert ask(port, "PUT /v1/keys", sample().keys).outcome == (401, "bad_token")
        assert ask(port, "PUT /v1/keys", sample().keys, TOKEN).outcome == 204
        peer = start(port, "POST /v1/run", request[:100], TOKEN, Content_Length=len(request))
        stalled = start(port, "POST /v1/run", request[:100], TOKEN, Content_Length=len(request))
        wait_until(lambda: b"fewbits_queue_length 2" in ask(port, "GET /metrics", token=TOKEN).body)
        process.terminate()
        wait_until(is_refused)
        peer.sendall(request[100:])
        reply = finish(peer)
        assert (reply.outcome, len(reply.body)) == (200, sample().client.spec.response_bytes)
        if hurried:
            process.send_signal(signal.SIGINT)
        else:
            stalled.close()
        assert process.wait(120) == 0
        stalled.close()
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_whole_group_drains_and_leaves_no_worker(plan_file, capfd, number):
    request = sample().request
    with served(plan_file, "--backend", "seal", "--workers", 2, start_new_session=True) as (url, process):
        port, workers = port_of(url), psutil.Process(process.pid).children(recursive=True)
        assert ask(port, "PUT /v1/keys", sample().keys).outcome == 204
        peer = start(port, "POST /v1/run", request[:100], Content_Length=len(request))
        wait_until(lambda: metrics_of(url)["fewbits_queue_length"] == 1)
        os.killpg(process.pid, number)
        peer.sendall(request[100:])
        assert finish(peer).outcome == 200
        assert process.wait(120) == 0
    wait_until(lambda: not any(map(is_alive, workers)))
    assert capfd.readouterr().err == ""


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def test_more_connections_than_the_limit_on_files_leave_it_healthy_and_quiet(plan_file, capfd):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    with served(plan_file, "--stall", 600, preexec_fn=limit_files) as (url, _), ExitStack() as idle:
        for _ in range(200):
            idle.enter_context(socket.create_connection(("127.0.0.1", port_of(url)), 60))
        assert ask(port_of(url), "GET /health").outcome == 200
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "service.example"])
def test_other_addresses_need_tokens(fewbits, plan_file, monkeypatch, host):
    monkeypatch.delattr("bfv_runtime.service.listener._bind")
    code, _, err = fewbits("serve", plan_file, "--host", host)
    assert code == 2
    assert "needs tokens" in err


def test_tokens_without_tls_are_warned_of(fewbits, plan_file, monkeypatch):
    def stop_here(host, port):
        raise ServiceError(f"would bind {host}")

    monkeypatch.setattr("bfv_runtime.service.listener._bind", stop_here)
    monkeypatch.setenv("FEWBITS_TOKENS", TOKEN)
    _, _, err = fewbits("serve", plan_file, "--host", "192.0.2.1")
    assert "in the clear" in err
    assert "would bind 192.0.2.1" in err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tiny.plan --port TAKEN", "in use; choose another --port"),
        ("tiny.plan --tls-cert tiny.plan", "as PEM"),
        ("tiny.plan --tls-key key.pem", "add --tls-cert"),
        ("tiny.plan --token-file absent", "cannot read absent"),
        ("tiny.plan --max-body 1kB", "raise the limit"),
        ("tiny.plan --backend clear", "encrypts nothing"),
        ("", "no model to serve"),
        ("tiny.plan tiny=tiny.plan", "two models would be named tiny"),
        ("--plans tiny.plan", "is no folder"),
        ("tiny.plan --key-dir tiny.plan", "no folder that you may write to"),
        ("tiny.plan --log-requests tiny.plan", "named twice"),
        ("absent.plan", "cannot read absent.plan"),
    ],
)
def test_a_service_that_cannot_start_says_why_in_one_line(fewbits, plan_file, words, message):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = words.replace("TAKEN", str(taken.getsockname()[1]))
        code, out, err = fewbits("serve", "--port", 0, *words.split())
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_predict(fewbits, tmp_path, monkeypatch):
    np.save("x.npy", X)
    (tmp_path / "token").write_text(f"{TOKEN}\r\n", encoding="utf-8-sig")
    with running(tokens=[TOKEN]) as service:
        words = "predict", "--url", service.url, "x.npy", "--format", "json"
        code, _, err = fewbits(*words)
        assert (code, "needs a bearer token" in err) == (2, True)

        code, out, _ = fewbits(*words, "--token-file", "token")
        assert (code, [each["logits"] for each in json.loads(out)], len(service.store)) == (0, EXPECTED, 0)

        monkeypatch.setenv("FEWBITS_TOKEN", TOKEN)
        for _ in range(2):
            assert fewbits(*words, "--key", "secret.key") == (0, out, "")
        assert len(service.store) == 1


def test_sighup_reads_the_models_and_the_tokens_again(fewbits, plan_file):
    def predicted(*words):
        code, out, err = fewbits(
            "predict", "--url", url, "x.npy", "--format", "json", "--key", "key", "--token-file", "tokens", *words
        )
        return [each["logits"] for each in json.loads(out)] if code == 0 else err

    np.save("x.npy", X)
    NET.save("net.fbn")
    Path("tokens").write_text(TOKEN)
    Path("plans").mkdir()
    words = "live=net.fbn --plans plans --token-file tokens --key-dir keys --log-requests log --quota 100"
    with served(*words.split(), stderr=subprocess.PIPE) as (url, process):
        assert (predicted(), "no such model" in predicted("--model", "tiny")) == (EXPECTED, True)
        RETRAINED.save("net.fbn")
        plan_file.rename("plans/tiny.plan")
        Path("tokens").write_text(f"{TOKEN}\n{TOKEN[::-1]}")
        process.send_signal(signal.SIGHUP)
        assert "Reloaded\n" in process.stdout
        assert ask(port_of(url), "GET /v2/models", token=TOKEN[::-1]).outcome == 200
        Path("tokens").write_text(TOKEN)
        assert predicted() == naive_logits(RETRAINED, X)
        assert Path("log").read_text().count("PATCH") == -(-len(sample().keys) // PIECE_BYTES)
        assert predicted("--model", "tiny") == EXPECTED
        process.terminate()
        assert (process.stderr.read(), len(list(Path("keys").glob("*.keys")))) == ("", 2)
    Path("log").unlink()
    with served(*words.split(), "--port", port_of(url)):
        assert predicted() == naive_logits(RETRAINED, X)
    assert "PATCH" not in Path("log").read_text()


def test_predict_shows_the_upload_and_the_run_on_a_terminal(fewbits, monkeypatch):
    labels, add_task = [], Progress.add_task
    monkeypatch.setattr(
        Progress, "add_task", lambda self, label, **k: labels.append(label) or add_task(self, label, **k)
    )
    monkeypatch.setattr("fewbits_base.progress._display", lambda total: Progress(console=Console(file=io.StringIO())))
    monkeypatch.setattr("bfv_runtime.remote.client.LONG_SECONDS", 0)
    np.save("x.npy", X[:1])
    with running() as service:
        assert fewbits("predict", "--url", service.url, "x.npy")[0] == 0
    assert [label.split()[0] for label in labels] == ["Predicting", "Uploading", "The", "Sending", "Waiting"]


def test_predict_names_a_service_that_is_not_there(fewbits):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        code, _, err = fewbits("predict", "--url", f"http://127.0.0.1:{unused.getsockname()[1]}", "x.npy")
    assert (code, err.count("\n"), "cannot reach" in err) == (2, 1, True)


def test_a_result_that_does_not_decrypt_exits_with_1(fewbits, monkeypatch):
    def fail(*_):
        raise NoiseError("no noise budget")

    np.save("x.npy", X[:1])
    monkeypatch.setattr("bfv_runtime.client.Client.decrypt", fail)
    with running() as service:
        assert fewbits("predict", "--url", service.url, "x.npy") == (1, "", "fewbits: error: no noise budget\n")


def test_the_manual(tmp_path, monkeypatch):
    """Its commands and its code, on a free port and a linear model of MNIST's shape."""

    def blocks(language):
        return re.findall(rf"(?s)```{language}\n(.*?)```", page)

    def shell(script, url=":8000"):
        command = ["bash", "-ec", script.replace("8000", url.rpartition(":")[2])]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    page = (Path(__file__).parents[2] / "docs" / "service.md").read_text().replace("lola-mnist-2bit", "linear.fbn")
    serve, predict, make_secrets, serve_securely, predict_securely, by_hand = blocks("sh")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(fb, "pretrained", fb.load)
    net = sequential((1, 28, 28), (0, 255), Reshape((784,)), Dense(ternary(0, 10, 784), [0] * 10))
    net.save("linear.fbn")
    image = fb.sample_mnist().test.x[:1]
    Image.fromarray(image[0, 0]).save("digit.png")
    answer = str(np.argmax(naive_logits(net, image.astype(int))))

    with served(*serve.replace("8000", "0").split()[2:]) as (url, _):
        exec(blocks("python")[0].replace("http://127.0.0.1:8000", url), {})
        outputs = [shell(predict, url), shell(by_hand, url)]
    shell(make_secrets)
    with served(*serve_securely.replace("8000", "0").split()[2:]) as (url, _):
        outputs.append(shell(predict_securely, url))
    assert [out.splitlines()[-1].split()[1] for out in outputs] == [answer] * 3
