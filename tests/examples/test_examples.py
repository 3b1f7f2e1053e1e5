"""Each example asserts for itself that its decrypted logits are exact. These tests hold it to its float model."""

import os
import runpy
import sys
from pathlib import Path

import pytest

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
def test_the_cnn_keeps_its_accuracy(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["fashion_cnn.py", str(FASHION_ROOT)])
    result = runpy.run_path(str(EXAMPLES / "fashion_cnn.py"))
    assert result["float_accuracy"] > 0.87
    assert result["accuracy"] >= result["float_accuracy"] - 0.02
