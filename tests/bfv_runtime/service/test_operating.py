"""What an operator does with a service: several models, reloads, keys on disk, quotas and a log."""

import hashlib
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from oracle import naive_logits
from services import (
    EXPECTED,
    HANDLE,
    NET,
    OTHER_NET,
    OTHER_TOKEN,
    RETRAINED,
    TOKEN,
    X,
    ask,
    engine_for,
    finish,
    running,
    sample,
    start,
    uploads,
    wait_until,
)

import fewbits as fb
from bfv_runtime.service.access import Tokens
from bfv_runtime.service.reloading import Reloader
from bfv_runtime.service.request_log import RequestLog
from bfv_runtime.service.shelf import KeyShelf
from fiw.processing import OutputSpec

PUT, RUN = "PUT /v1/keys", "POST /v1/run"


def heir(net):
    return fb.Engine(fb.compile(net, keys_of=engine_for().plan))


class Operator:
    """Hands a running service its next engines and tokens, and waits until it has them."""

    def __init__(self):
        self._done = threading.Semaphore(0)
        self.reloader = Reloader(
            lambda: Tokens(self._tokens), lambda running: self._engines(running), self._done.release
        )

    def reload(self, service, engines=dict, tokens=()):
        self._engines, self._tokens = engines, tokens
        service.reload()
        assert self._done.acquire(timeout=60)


def test_several_models_have_a_path_each():
    with running({"first": engine_for(), "second": engine_for(OTHER_NET)}) as service:
        for model, net in ((None, NET), ("first", NET), ("second", OTHER_NET)):
            with fb.connect(service.url, model=model) as remote:
                assert remote.logits(X).tolist() == naive_logits(net, X)
        assert list(json.loads(ask(service.port, "GET /v2/models").body)) == ["first", "second"]
        with pytest.raises(fb.ServiceError, match="404: there is no such model"):
            fb.connect(service.url, model="third")
        with pytest.raises(fb.ParameterError, match="no name of a model"):
            fb.connect(service.url, model="../v1")


def test_a_model_is_swapped_under_load_on_the_same_keys_and_every_answer_is_exact():
    nets, operator, stop = [NET, RETRAINED, NET, RETRAINED], Operator(), threading.Event()
    engines = [fb.Engine(engine_for().plan), *map(heir, nets[1:])]
    expected = {
        engine.plan.client_spec.plan_id: naive_logits(net, X) for engine, net in zip(engines, nets, strict=True)
    }
    answers = [[] for _ in range(3)]

    def keep_asking(found):
        with fb.connect(service.url, retry_seconds=0) as remote:
            while not stop.is_set():
                found.append((remote.logits(X).tolist(), remote.spec.plan_id))

    limits = {"max_body_bytes": sample().client.spec.request_size(2)}  # so that a call takes several requests
    with running({"m": engines[0]}, reloader=operator.reloader, **limits) as service, ThreadPoolExecutor(3) as pool:
        asking = [pool.submit(keep_asking, found) for found in answers]
        try:
            for engine in engines:
                operator.reload(service, lambda running, engine=engine: {"m": engine})
                wanted = engine.plan.client_spec.plan_id
                wait_until(lambda wanted=wanted: all(found and found[-1][1] == wanted for found in answers))
        finally:
            stop.set()
        assert [each.result() for each in asking] == [None] * 3
        assert uploads(service) == 3
        wait_until(lambda: [engine.closed for engine in engines] == [True, True, True, False])
    assert naive_logits(NET, X) != naive_logits(RETRAINED, X)
    assert all(logits == expected[plan] for found in answers for logits, plan in found)


def test_a_request_under_way_ends_on_the_model_and_the_token_that_it_began_with():
    operator, request = Operator(), sample().request
    with running({"m": fb.Engine(engine_for().plan)}, [TOKEN], reloader=operator.reloader) as service:
        ask(service.port, PUT, sample().keys, TOKEN)
        peer = start(service.port, RUN, request[:99], TOKEN, Content_Length=len(request))
        wait_until(lambda: len(service.queue) == 1)
        operator.reload(service, lambda running: {"other": engine_for(OTHER_NET)}, [OTHER_TOKEN])
        assert ask(service.port, "GET /v1/spec", token=TOKEN).outcome == (401, "bad_token")
        assert ask(service.port, "GET /models/other/v1/spec", token=OTHER_TOKEN).outcome == 200
        peer.sendall(request[99:])
        assert finish(peer).outcome == 200


def test_a_reload_that_fails_changes_nothing_and_says_why(caplog):
    def fail(running):
        raise fb.FileError("the plan is cut short")

    operator = Operator()
    with running(tokens=[TOKEN], reloader=operator.reloader) as service, fb.connect(service.url, TOKEN) as remote:
        operator.reload(service, fail, ["short"])
        assert remote.logits(X).tolist() == EXPECTED
    assert [(each.message.partition(":")[0], bool(each.exc_info)) for each in caplog.records] == [
        ("the tokens stay as they were", False),
        ("the models stay as they were", False),
    ]


def test_a_client_follows_no_plan_under_which_its_numbers_mean_something_else():
    operator, rescaled = Operator(), replace(RETRAINED, input=replace(NET.input, scale=2.0))
    with (
        running({"m": fb.Engine(engine_for().plan)}, reloader=operator.reloader) as service,
        fb.connect(service.url) as remote,
    ):
        operator.reload(service, lambda running: {"m": heir(rescaled)})
        with pytest.raises(fb.PlanReplacedError, match="scales its inputs anew"):
            remote.logits(X)
        assert remote.predict(X).tolist() == rescaled.dequantize(rescaled(rescaled.quantize(X))).tolist()
        with pytest.raises(fb.PlanReplacedError, match="scales its inputs anew"):
            remote.logits(remote.client.quantize(X))
        operator.reload(service, lambda running: {"m": heir(replace(NET, output=OutputSpec(class_names=("b", "a"))))})
        with pytest.raises(fb.PlanReplacedError, match="connect again"):
            remote.predict(X)


def test_keys_on_disk_outlast_a_restart_a_new_plan_and_damage(tmp_path):
    def uploads_for(net, engine, port):
        with running({"m": engine}, port=port, shelf=KeyShelf(tmp_path / "keys")) as service:
            with fb.connect(service.url, key=tmp_path / "secret") as remote:
                assert remote.logits(X).tolist() == naive_logits(net, X)
            return uploads(service), service.port

    first, port = uploads_for(NET, engine_for(), 0)
    assert (first, uploads_for(NET, engine_for(), port)[0], uploads_for(RETRAINED, heir(RETRAINED), port)[0]) == (
        1,
        0,
        0,
    )
    (stored,) = (tmp_path / "keys").iterdir()
    stored.write_bytes(stored.read_bytes()[:-9])
    assert uploads_for(NET, engine_for(), port)[0] == 1


def test_the_folder_keeps_to_its_limit_and_a_token_to_its_share(tmp_path):
    (tmp_path / "notes.keys").write_bytes(bytes(10**6))
    size, options = len(sample().keys), {"max_key_sets": 1, "keep_keys_seconds": 0, "shelf": KeyShelf(tmp_path)}
    with running(tokens=[TOKEN, OTHER_TOKEN], max_key_disk_bytes=4.5 * size, **options) as service:
        names = [(OTHER_TOKEN, "0" * 32), *((TOKEN, digit * 32) for digit in "1234")]
        for token, handle in names:
            assert ask(service.port, PUT, sample().keys, token, handle).outcome == 204
        found = [ask(service.port, RUN, sample().request, *name).outcome == 200 for name in names]
        assert found == [True, False, False, True, True]
        assert ask(service.port, "DELETE /v1/keys", b"", *names[0]).outcome == 204
    assert sorted(path.stat().st_size for path in tmp_path.iterdir()) == sorted([size, size, 10**6])
    with (
        pytest.raises(fb.ParameterError, match="the limit on the key folder"),
        running(max_key_disk_bytes=9, **options),
    ):
        pass


def test_each_token_has_its_quota():
    with running(tokens=[TOKEN, OTHER_TOKEN], batches_per_hour=4) as service:
        with fb.connect(service.url, TOKEN) as remote, fb.connect(service.url, OTHER_TOKEN) as other:
            assert remote.logits(X[:3]).tolist() == EXPECTED[:3]
            with pytest.raises(fb.CapacityError, match=r"429: the quota is 4 batch\(es\) an hour; try again in"):
                remote.logits(X[:2])
            assert remote.logits(X[:1]).tolist() == other.logits(X[:1]).tolist()
        reply = ask(service.port, RUN, token=TOKEN, Content_Length=1000)
        assert (reply.outcome, 800 < int(reply.headers["Retry-After"]) <= 900) == ((429, "over_quota"), True)
        five = sample().client.request_size(5)
        for headers in ({"Content_Length": five}, {"Fewbits_Probe": five}):
            assert ask(service.port, RUN, token=OTHER_TOKEN, **headers).outcome == (413, "too_large")


def test_the_log_holds_no_content_and_nothing_that_a_client_wrote(tmp_path):
    with running(tokens=[TOKEN], log=RequestLog(tmp_path / "log")) as service:
        ask(service.port, PUT, sample().keys, TOKEN)
        ask(service.port, "GET /models/private/v2/jobs/abcdefabcdefabcdef?private", token="private-0123456789")
        ask(service.port, "GET /private")
    text = (tmp_path / "log").read_text()
    first, second, third = map(json.loads, text.splitlines())
    assert first | {"time": 0, "seconds": 0} == {
        **{"time": 0, "seconds": 0, "route": "/v1/keys", "method": "PUT", "model": "default", "status": 204},
        **{
            "token": hashlib.sha256(TOKEN.encode()).hexdigest()[:8],
            "received_bytes": len(sample().keys),
            "sent_bytes": 0,
        },
    }
    assert [(each["route"], each["status"]) for each in (second, third)] == [("/v2/jobs/{job}", 401), ("other", 404)]
    assert [word for word in (TOKEN, HANDLE, "private", "abcdefab", "127.0.0.1") if word in text] == []


@pytest.mark.parametrize("expect", ["Expect:", "Expect: 100-continue"])
def test_curl_may_offer_http2(tmp_path, expect):
    (tmp_path / "keys").write_bytes(sample().keys)
    (tmp_path / "request").write_bytes(sample().request)
    with running() as service:
        common = ["-fsS", "--http2", "--noproxy", "*", "-m", "30", "-H", f"Fewbits-Handle: {HANDLE}", "-H", expect]
        upload, run = ["-T", "keys", f"{service.url}/v1/keys"], ["-T", "request", "-X", "POST", f"{service.url}/v1/run"]
        subprocess.run(["curl", *common, *upload, "--next", *common, *run, "-o", "response"], cwd=tmp_path, check=True)
    client = sample().client
    assert client.decrypt(fb.load_response(tmp_path / "response", client.spec)).tolist() == EXPECTED[:1]
