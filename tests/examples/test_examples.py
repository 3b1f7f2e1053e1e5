"""Each example asserts for itself that its decrypted logits are exact. These tests hold it to its float model."""

import json
import os
import runpy
import sys
from importlib import import_module
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fewbits.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"
FASHION_ROOT = Path(os.environ.get("FEWBITS_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def test_the_classifier_keeps_its_auc():
    result = runpy.run_path(str(EXAMPLES / "breast_cancer.py"))
    assert result["float_auc"] > 0.98
    assert result["auc"] >= result["float_auc"] - 0.01


def test_the_regression_keeps_its_rmse():
    result = runpy.run_path(str(EXAMPLES / "diabetes.py"))
    assert result["float_rmse"] < 0.85 * result["data"].test.y.std()
    assert result["rmse"] <= 1.05 * result["float_rmse"]


@pytest.mark.skipif(not FASHION_ROOT.is_dir(), reason="set FEWBITS_FASHION_MNIST to a root that holds Fashion-MNIST")
@pytest.mark.large
def test_the_cnn_keeps_its_accuracy(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["fashion_cnn.py", str(FASHION_ROOT)])
    result = runpy.run_path(str(EXAMPLES / "fashion_cnn.py"))
    assert result["float_accuracy"] > 0.87
    assert result["accuracy"] >= result["float_accuracy"] - 0.02


def statements(name):
    return [line for line in (EXAMPLES / name).read_text().split('"""')[2].splitlines() if line]


def test_a_pipeline_on_a_data_frame_takes_under_ten_lines(capsys):
    result = runpy.run_path(str(EXAMPLES / "sklearn_pipeline.py"))
    assert capsys.readouterr().out == f"{result['model'].predict(result['wines'])}\n"
    assert len(statements("sklearn_pipeline.py")) < 10


@pytest.mark.filterwarnings("ignore", "error::fewbits.AgreementWarning")
def test_a_keras_export_takes_under_ten_lines(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERAS_BACKEND", "torch")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path))
    import_module("keras").utils.set_random_seed(0)
    result = runpy.run_path(str(EXAMPLES / "keras_export.py"))
    assert capsys.readouterr().out.endswith(f"{result['model'].predict(result['x'][:3] / 255, verbose=0).argmax(1)}\n")
    assert len(statements("keras_export.py")) < 10


@pytest.mark.parametrize(("words", "runs"), [([], 1), (["--multirun", "quant.weight_bits=2,3"], 2)])
def test_the_tracker_gets_every_run(tmp_path, monkeypatch, words, runs):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLES)
    callback = "+hydra.callbacks.board._target_=tracker.Board"
    assert main(["train", "data=mnist-sample", "model=lola-small", "train.epochs=1", callback, *words]) == 0
    folders = list(tmp_path.glob("outputs/lola-small-*"))
    assert len(folders) == runs
    for folder in folders:
        (logged,) = EventAccumulator(str(folder)).Reload().Scalars("loss")
        assert logged.value == pytest.approx(json.loads((folder / "metrics.json").read_text())["history"][0]["loss"])
