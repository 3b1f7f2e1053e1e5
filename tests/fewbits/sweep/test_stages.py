"""Sweeps over a given network: stages, resuming, identity and failures. Nothing here loads PyTorch."""

import json
import os
import re
import signal
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from oracle import naive_logits

import fewbits as fb
from bfv_runtime.client import Client
from fewbits.sweep import machine, stages, worker
from fewbits.sweep.records import read_sweep
from fewbits.sweep.runner import run_sweep
from fewbits.sweep.store import Store


def states(out):
    return re.findall(r"(?m)^\d+  .*?  (done before|done|failed|refused|unfinished|to do|same as \d+)\b", out)


@pytest.fixture
def here(monkeypatch):
    """Runs in this process and not in a child, which is quicker and lets a test meddle."""
    monkeypatch.setattr(
        "fewbits.sweep.runner.run_in_child",
        lambda task: stages.advance(Store(Path(task.root)), task.planned, task.goal),
    )


def test_a_higher_stage_continues_the_records_and_their_figures_are_true(sweep, project):
    axes = "--multirun", "compile.n=8192", "encrypted.backend=native,seal,clear"
    assert sweep("given", *axes, "stage=analyze")[0] == 0
    before = read_sweep("out")
    assert [(record.stage, record.status, record.n) for record in before] == [("analyze", "done", None)] * 3

    code, out, _ = sweep("given", *axes, "stage=encrypted")
    assert (code, states(out)) == (0, ["done"] * 3)
    clear, *encrypted = after = read_sweep("out")
    assert [record.id for record in after] == [record.id for record in before]

    test, plan = fb.load_data("points.npz").test, fb.compile(project, n=8192)
    logits = np.array(naive_logits(project, test.x.astype(int)))
    for record in after:
        assert record.test_score == np.mean(logits.argmax(axis=1) == test.y)
        assert record.validation_score is None
        assert record.observed_bits == int(logits.max()).bit_length() + 1
        assert record.proven_bits == (9**2).bit_length() + 1
        assert (record.n, record.moduli, record.exact_inputs) == (8192, list(plan.params.moduli), 2)
        assert record.predicted_seconds == clear.predicted_seconds > 0
        assert record.versions["numpy"] == np.__version__
    assert clear.measured_seconds is None
    for record in encrypted:
        assert record.measured_seconds > 0
        assert record.measured_budget_bits >= record.predicted_budget_bits

    assert states(sweep("given", *axes, "stage=compile")[1]) == ["done before"] * 3
    assert read_sweep("out") == after


def test_contents_decide_what_is_done_and_paths_do_not(sweep, project, here):
    def state(*words):
        return states(sweep("given", "stage=train", *words)[1])

    assert state() == ["done"]
    Path("given.fbn").rename("moved.fbn")
    assert state("network=moved.fbn", "--dry-run") == ["done before"]
    replace(project, nodes=project.nodes[:-1]).save("given.fbn")
    assert state("network=given.fbn,moved.fbn", "--dry-run") == ["to do", "done before"]
    with np.load("points.npz") as arrays:
        x, y = arrays["x"], arrays["y"]
    np.savez("points.npz", x=x[::-1], y=y[::-1])
    assert state("network=moved.fbn") == ["done"]
    assert len({record.data_id for record in read_sweep("out")}) == 2


def test_a_file_that_changes_while_a_job_waits_is_noticed(sweep, project, monkeypatch):
    def late(task):
        replace(project, nodes=project.nodes[:-1]).save("given.fbn")
        stages.advance(Store(Path(task.root)), task.planned, task.goal)

    monkeypatch.setattr("fewbits.sweep.runner.run_in_child", late)
    code, out, _ = sweep("given")
    assert (code, "have changed since the sweep began" in out) == (1, True)


def test_the_other_runs_survive_a_failed_and_a_refused_one(sweep, here):
    code, out, _ = sweep("given", "compile.max_request_bytes=10,-1,null")
    assert (code, states(out)) == (1, ["failed", "refused", "done"])
    assert "Run 1, failed: " in out
    assert "2 of 3 runs did not succeed" in out
    failed, done = read_sweep("out")
    assert (failed.stage, failed.proven_bits, failed.n) == ("analyze", done.proven_bits, None)
    assert "max_request_bytes=10 cannot be met" in failed.error


def test_a_wrong_logit_fails_the_run_and_a_rerun_tries_again(sweep, here, monkeypatch):
    decrypt = Client.decrypt
    with monkeypatch.context() as patch:
        patch.setattr(Client, "decrypt", lambda *arguments: decrypt(*arguments) + 1)
        assert sweep("given", "stage=encrypted", "data=none", "~data.source")[0] == 1
    (record,) = read_sweep("out")
    assert (record.stage, record.measured_seconds, record.error[:5]) == ("compile", None, "WRONG")
    assert sweep("given", "stage=encrypted", "data=none", "~data.source")[0] == 0
    (record,) = read_sweep("out")
    assert (record.status, record.error, record.test_score, record.exact_inputs) == ("done", None, None, 2)


def test_an_unexpected_error_leaves_its_traceback_in_a_file(sweep, here, monkeypatch):
    monkeypatch.setattr(stages, "analyze", lambda *_: 1 / 0)
    code, out, err = sweep("given")
    assert (code, "Traceback" in out + err) == (1, False)
    assert "ZeroDivisionError" in Path(re.search(r"the traceback is in (.+)", out)[1]).read_text()


def test_a_run_that_is_killed_takes_no_other_along(sweep):
    child = worker._child(alone=True).submit(os.getpid).result()

    def kill_once_it_encrypts():
        while not list(Path("out/.work").glob("*.progress.json")):
            time.sleep(0.05)
        os.kill(child, signal.SIGKILL)

    threading.Thread(target=kill_once_it_encrypts, daemon=True).start()
    code, out, _ = sweep("given", "stage=encrypted", "data=none", "~data.source", "encrypted.count=100000,1")
    assert (code, states(out)) == (1, ["failed", "done"])
    assert "ended by signal 9" in out
    assert [record.stage for record in read_sweep("out")] == ["encrypted", "compile"]
    assert not worker._children


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["compile.methd=auto,hyphen"], "compile.methd"),
        (["+encrypted.backends=seal"], "backends is no setting"),
        (["+floats.train.epoch=1"], "epoch is no setting"),
        (["+data.sed=1"], "sed is no setting"),
        (["compile.n=8192,big"], "could not be converted"),
        (["stage=compile,run"], "pick one of train, analyze"),
        (["compile.method=hyphn"], "pick one of auto"),
        (["network=hcnn-cifar-2bit"], "other inputs or outputs"),
        (["~stage"], "lacks stage"),
        (["data.source=absent.npz", "compile.n=4096,8192"], "absent.npz"),
        (["output_dir=run"], "set output_root instead"),
        (["experiment=given,trained"], "one experiment"),
        (["experiment=typo"], "lr_peak"),
        (["experiment=headless"], "lacks its header"),
        (["experiment=picks"], "override /data: NAME"),
        (["experiment=bare"], "train"),
    ],
)
def test_a_mistake_stops_the_sweep_before_any_work(sweep, words, message):
    Path("mine/experiment/typo.yaml").write_text("# @package _global_\ntrain: {lr_peak: 1}\n")
    Path("mine/experiment/headless.yaml").write_text("stage: train\n")
    Path("mine/experiment/picks.yaml").write_text("# @package _global_\ndata: mnist-sample\n")
    Path("mine/experiment/bare.yaml").write_text("# @package _global_\ntrain:\n")
    code, _, err = sweep("given", *words)
    assert (code, message in err) == (2, True), err
    assert not Path("out").exists()


def test_a_missing_launcher_names_its_extra(sweep, monkeypatch):
    monkeypatch.setattr("fewbits_base.extras.find_spec", lambda name: None if name == "submitit" else name)
    code, _, err = sweep("given", "hydra/launcher=submitit_absent")
    assert (code, "needs the 'launchers' extra" in err) == (2, True)


def test_the_folder_is_named_after_the_experiment(project, here, tmp_path):
    done = run_sweep("experiment=given", "stage=train", config_dirs=["mine"])
    assert (done.ok, done.folder) == (True, tmp_path / "sweeps" / "given")
    (path,) = done.folder.glob("records/*.json")
    tree = json.loads(path.read_text())
    assert (tree["format"], tree["version"], tree["config"]["network"]) == ("fewbits sweep record", 1, "given.fbn")


@pytest.mark.parametrize(("seconds", "shared"), [((5.0, 5.4), False), ((5.0, 6.9), True), ((None, None), None)])
def test_a_machine_counts_as_shared_by_what_others_used(monkeypatch, seconds, shared):
    monkeypatch.setattr(machine, "_seconds_of_others", iter(seconds).__next__)
    monkeypatch.setattr(machine, "monotonic", iter((100.0, 102.0)).__next__)
    assert machine.LoadWatch().shared() is shared


def test_a_network_is_found_under_home_and_its_name_stays_text(sweep, project, here, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("HOME", str(tmp_path))
    project.save("run/network.fbn")
    code, out, _ = sweep("given", "stage=train", "network='~/run','mine','a\x1b[2J.fbn'")
    assert (code, states(out)) == (1, ["done", "refused", "refused"])
    assert "mine holds no network.fbn" in out
    assert "\x1b" not in out + "".join(caplog.messages)
