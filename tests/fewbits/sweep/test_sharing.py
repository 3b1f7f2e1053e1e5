"""Sweeps that train, and launchers: each network is trained once, whoever wants it and whoever dies."""

import hashlib
import logging
import os
import re
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from joblib.externals.loky import get_reusable_executor
from networks import sequential
from oracle import naive_logits

import fewbits as fb
from fewbits.sweep import runner, stages, worker
from fewbits.sweep.grid import open_grid
from fewbits.sweep.identity import blank_record, read_data, settled
from fewbits.sweep.records import read_sweep
from fewbits.sweep.store import Store
from fiw.layers import Dense, Square

LAUNCHERS = {
    "joblib": ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2"),
    "submitit": ("hydra/launcher=submitit_local",),
}


@pytest.fixture(autouse=True)
def no_process_stays():
    yield
    worker.stop_child()
    get_reusable_executor().shutdown(kill_workers=True)


@pytest.fixture
def tasks(sweep, monkeypatch):
    """Gives the tasks that a sweep would launch, and runs none."""

    def collect(*words):
        found = []
        with monkeypatch.context() as patch:
            patch.setattr(runner, "run_in_child", found.append)
            sweep("trained", *words)
        return found

    return collect


def advance(task):
    return stages.advance(Store(Path(task.root)), task.planned, task.goal)


def networks():
    return sorted(path.name.rpartition("-")[0] for path in Path("out/networks").iterdir())


def test_ptq_and_warm_starts_share_one_float_network_and_packings_one_integer_network(tasks, caplog):
    caplog.set_level(logging.INFO, "qat")
    axes = "quant.method=ptq,qat,float", "quant.ptq_scale=max,range", "compile.n=8192,16384"
    records = [advance(task) for task in tasks(*axes, "quant.weight_bits=4", "floats.init=true", "train.seed=7")]
    assert len(records) == 4 + 2 + 1
    assert networks() == ["tiny-float", "tiny-ptq-4bit", "tiny-ptq-4bit", "tiny-qat-4bit"]
    assert caplog.text.count("epoch 1 of 3") == 2
    assert {(record.status, record.seed, "torch" in record.versions) for record in records} == {("done", 7, True)}

    data = fb.load_data("points.npz")
    for record in records[:-1]:
        net = fb.load(Path("out", record.network_file))
        for split, score in ((data.validation, record.validation_score), (data.test, record.test_score)):
            assert score == np.mean(np.argmax(naive_logits(net, net.quantize(split.x)), axis=1) == split.y) > 0.5


def test_a_checkpoint_to_start_from_counts_by_its_contents(tasks):
    for task in tasks("quant.method=float", "train.seed=0,1", "train.epochs=1"):
        advance(task)
    first, second = Path("out/networks").iterdir()
    start = "train.init=start", "train.epochs=0", "quant.method=ptq"
    first.rename("start")
    (task,) = tasks(*start)
    assert advance(task).status == "done"
    assert tasks(*start) == []
    (second / "checkpoint.safetensors").replace("start/checkpoint.safetensors")
    assert len(tasks(*start)) == 1


def test_unfinished_training_goes_on_in_a_folder_that_has_moved(tasks, caplog):
    caplog.set_level(logging.INFO, "qat")
    words = "floats.init=true", "train.epochs=1"
    Path("out", advance(*tasks(*words)).network_file).unlink()
    next(Path("out/records").iterdir()).unlink()
    Path("out").rename("moved")
    assert advance(*tasks(*words, "output_root=moved")).status == "done"
    assert "resuming" in caplog.text


def test_a_mistake_in_the_layers_is_found_before_any_training(sweep):
    code, _, err = sweep("trained", "+quant.layer_bits.dense7=4")
    assert (code, "pick from dense1, dense2" in err) == (2, True)
    assert not Path("out").exists()


def test_a_waiting_job_takes_over_a_float_network_whose_maker_is_killed(tasks, caplog):
    caplog.set_level(logging.INFO)
    maker, waiter = tasks("quant.method=ptq", "quant.weight_bits=4,8", "train.epochs=40", "train.batch_size=64")
    with ThreadPoolExecutor() as threads:
        child = worker._child(alone=True).submit(os.getpid).result()
        making = threads.submit(worker.run_in_child, maker)
        while not list(Path("out/networks").glob("*/checkpoint.safetensors")) and not making.done():
            time.sleep(0.005)
        os.kill(child, signal.SIGSTOP)
        waiting = threads.submit(advance, waiter)
        while "waiting for the job that works on tiny-float" not in caplog.text and not waiting.done():
            time.sleep(0.05)
        os.kill(child, signal.SIGKILL)
    assert "waiting for the job" in caplog.text
    assert 0 < int(re.search(r"resuming .* after epoch (\d+)", caplog.text)[1]) <= 40
    assert [record.status for record in read_sweep("out")] == ["failed", "done"]
    assert advance(maker).status == "done"
    assert networks() == ["tiny-float", "tiny-ptq-4bit", "tiny-ptq-8bit"]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_two_jobs_at_once_train_their_float_network_once(project, launcher, capfd):
    words = "experiment=trained", "output_root=out", "quant.method=ptq", "quant.weight_bits=4,8", *LAUNCHERS[launcher]
    assert runner.run_sweep(*words, config_dirs=["mine"]).ok
    log = capfd.readouterr().err + "".join(path.read_text() for path in Path("out").glob(".submitit/*/*.err"))
    assert re.findall(r"epoch (\d) of 3", log) == ["1", "2", "3"]
    assert networks() == ["tiny-float", "tiny-ptq-4bit", "tiny-ptq-8bit"]


@pytest.mark.parametrize(("launcher", "first_state"), [("joblib", "done"), ("submitit", "unfinished")])
def test_a_job_that_the_launcher_loses_takes_no_other_along(project, launcher, first_state, monkeypatch):
    def dies_once(task):
        if task.tag == "[1/2]" and not os.path.exists(mark := f"{task.root}/died"):
            Path(mark).touch()
            worker._child = lambda alone: os.kill(os.getpid(), signal.SIGKILL)
        worker.run_in_child(task)

    monkeypatch.setattr(runner, "run_in_child", dies_once)
    monkeypatch.setattr("submitit.Job._results_timeout_s", 2)  # how long it waits for a dead job's result
    words = "experiment=given", "stage=analyze", "analyze.count=5,6", *LAUNCHERS[launcher]
    first, second = runner.run_sweep(*words, config_dirs=["mine"]).outcomes
    assert (first.state, first.ok, second.state) == (first_state, first_state == "done", "done")


def test_no_figure_of_a_removed_network_passes_for_the_one_that_replaces_it(tasks, monkeypatch):
    first = advance(*tasks("stage=analyze"))
    shutil.rmtree("out/networks")
    # As on another machine, training now gives another network.
    save, wider = fb.Network.save, sequential((4,), (0, 3), Dense(1000 * np.eye(3, 4, dtype=int)), Square(), Square())
    monkeypatch.setattr(fb.Network, "save", lambda _, path: save(wider, path))
    second = advance(*tasks("stage=compile"))
    assert (second.id, second.status) == (first.id, "done")
    assert first.proven_bits != second.proven_bits == (3000**4).bit_length() + 1
    assert second.network_sha256 == hashlib.sha256(Path("out", second.network_file).read_bytes()).hexdigest()


def test_a_product_that_is_half_made_again_does_not_count_as_done(tmp_path):
    store, product = Store(tmp_path), tmp_path / "checkpoint"

    def make(figure):
        product.touch()
        if figure is None:
            raise KeyboardInterrupt
        return {"figure": figure}

    store.once("float", dict, lambda: make(1), product)
    product.unlink()
    with pytest.raises(KeyboardInterrupt):
        store.once("float", dict, lambda: make(None), product)
    assert store.once("float", dict, lambda: make(2), product) == {"figure": 2}


def test_runs_and_networks_keep_the_names_that_the_released_code_gave_them(monkeypatch):
    """Otherwise a folder of that release would be trained and measured all over again."""
    monkeypatch.setattr("fewbits.sweep.identity.version", lambda package: "0.1.0")
    words = "experiment=quick", "train.epochs=1", "floats.teacher=true", "quant.weight_bits=2"
    with open_grid(words, []) as grid:
        configs = [settled(point.config) for point in grid.points]
    records = [blank_record(config, read_data(config["data"])) for config in configs]
    assert [(each.id, each.network_id) for each in records] == [
        ("7aaf859ae8d7", "34ff3524e6b1"),
        ("022cef273328", "ccffa8dda9ed"),
    ]
