"""Whole runs from a config."""

import json

import numpy as np
import pytest
import torch
from oracle import naive_logits
from PIL import Image

import fewbits as fb
from fewbits.shipped import CONFIGS
from qat.training.folder import CHECKPOINT_FILE
from qat.training.from_config import train_from_config
from qat.training.hydra_app import compose_config
from qat.training.residual import expanded
from qat.training.trainer import Trainer


def accuracy(result, kind="integer"):
    return result.metrics[kind]["validation"]["accuracy"]


def test_a_run_leaves_its_network_metrics_and_curves(fit, digits):
    result, folder = fit()
    net, metrics = fb.load(folder / "network.fbn"), json.loads((folder / "metrics.json").read_text())
    test = fb.load_data(digits).test
    predicted = np.argmax(naive_logits(net, net.quantize(test.x)), axis=1)
    assert metrics["integer"]["test"]["accuracy"] == np.mean(predicted == test.y) > 0.5
    assert metrics["best_epoch"] == max(metrics["history"], key=lambda r: (r["accuracy"], -r["loss"]))["epoch"]
    assert accuracy(result) == pytest.approx(metrics["history"][metrics["best_epoch"] - 1]["accuracy"], abs=0.01)
    with Image.open(folder / "curves.png") as picture:
        assert picture.width > picture.height


def test_a_seed_gives_the_same_network_even_across_a_kill(fit, tmp_path, monkeypatch):
    settings = "train.shift=1", "quant.max_fiw=30"
    whole = fit(*settings)[0].network.to_bytes()
    assert fit(*settings, "train.seed=1")[0].network.to_bytes() != whole

    run_epoch, epochs = Trainer.run_epoch, []

    def dies_in_the_third(self, on_step):
        epochs.append(len(self.history) + 1)
        run_epoch(self, on_step)
        if len(epochs) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "run_epoch", dies_in_the_third)
    with pytest.raises(KeyboardInterrupt):
        fit(*settings, f"output_dir={tmp_path}/killed")
    assert fit(*settings, f"output_dir={tmp_path}/killed")[0].network.to_bytes() == whole
    assert epochs == [1, 2, 3, 3, 4]


def test_another_run_or_a_damaged_checkpoint_is_never_overwritten(fit, tmp_path):
    place = "train.epochs=1", f"output_dir={tmp_path}/run"
    checkpoint = fit(*place)[1] / CHECKPOINT_FILE
    before = checkpoint.read_bytes()
    with pytest.raises(fb.ConfigError, match="differs in quant; pick another output folder"):
        fit(*place, "quant.weight_bits=3")
    assert checkpoint.read_bytes() == before
    checkpoint.write_bytes(before[:-9])
    with pytest.raises(fb.FileError, match="damaged"):
        fit(*place)


def test_the_outputs_of_a_run_appear_together_or_not_at_all(fit, tmp_path, monkeypatch):
    def fails(*_):
        raise fb.FileError("the disk is full")

    monkeypatch.setattr(fb.Network, "save", fails)
    with pytest.raises(fb.FileError, match="disk is full"):
        fit("train.epochs=1", f"output_dir={tmp_path}/run")
    assert [path.name for path in (tmp_path / "run").iterdir()] == [CHECKPOINT_FILE]


def test_a_run_never_replaces_its_data(fit, digits, tmp_path):
    before = digits.read_bytes()
    (tmp_path / "metrics.json").symlink_to(digits)
    with pytest.raises(fb.FileError, match="one file would replace the other"):
        fit(f"output_dir={tmp_path}")
    assert digits.read_bytes() == before


def test_a_budget_is_met_by_the_proof(fit):
    free = fit("train.epochs=8")[0]
    budget = free.network.proven_range.bits - 4
    tight = fit("train.epochs=8", f"quant.max_fiw={budget}")[0]
    assert fb.analyze(tight.network).proven_bits <= budget
    assert accuracy(tight) > 0.4


def test_a_budget_that_was_not_met_is_an_error(fit, tmp_path):
    with pytest.raises(fb.TrainingError, match=r"could not meet quant.max_fiw=4: the narrowest .* \d+ bits"):
        fit("train.epochs=1", "train.lr=0.0001", "quant.max_fiw=4")
    assert not list(tmp_path.glob("*/network.fbn"))


def test_nan_stops_the_run_with_advice(fit):
    with pytest.raises(fb.TrainingError, match=r"the loss became (nan|inf) in epoch 1; lower train.lr"):
        fit("train.lr=1000")


def test_a_float_run_serves_for_ptq_a_warm_start_and_distillation(fit):
    floats, folder = fit("quant.method=float", "train.epochs=6")
    assert floats.network is None
    start = f"train.init={folder}", "train.epochs=0", "quant.method=ptq"
    for scale in ("max", "range", "fixed"):
        rounded = fit(*start, "quant.weight_bits=8", f"quant.ptq_scale={scale}")[0]
        assert accuracy(rounded, "float") == accuracy(floats, "float")
        assert accuracy(rounded) == pytest.approx(accuracy(floats, "float"), abs=0.05)

    brief = "train.epochs=1", "train.lr=0.003", "quant.weight_bits=4"
    assert accuracy(fit(*brief, f"train.init={folder}")[0]) > accuracy(fit(*brief)[0]) + 0.1
    assert accuracy(fit(f"train.teacher={folder}", "train.distill=1")[0]) > 0.5  # it never sees a label
    with pytest.raises(fb.ConfigError, match="quantises its input in another way"):
        fit(*start, "quant.input_bits=3")


def test_pruning_zeroes_whole_channels_and_the_plan_skips_them(fit):
    pruned, full = fit("train.prune=0.5")[0].network, fit()[0].network
    alive = {n.name: n.layer.weight.reshape(len(n.layer.weight), -1).any(axis=1).sum() for n in pruned.nodes[::3]}
    assert alive == {"conv1": 2, "dense1": 8}
    squares = [fb.operation_counts(fb.compile(net, "throughput"))["squares"] for net in (pruned, full)]
    assert squares[0] <= squares[1] / 2


def test_quadratics_take_over_from_relus_and_the_float_run_writes_an_approximate_network(fit, digits):
    def layers(activation):
        block = {"type": "residual", "maps": 8, "stride": 2, "activation": activation, "projection": False}
        first, last = (
            [{"type": "conv", "maps": 4, "kernel": 3}, {"type": activation}],
            [{"type": "flatten"}, {"type": "dense"}],
        )
        return expanded([*first, block, *last])

    _, first = fit("quant.method=float", "train.epochs=2", layers=layers("relu"))
    assert not (first / "network.fbn").exists()
    settings = "quant.method=float", "quant.approximate=true", f"train.init={first}", "train.epochs=2"
    result, folder = fit(*settings, layers=layers("aespa"))
    net, figure = fb.load(folder / "network.fbn"), result.metrics["float"]["validation"]["accuracy"]
    assert (net.exact, len(net.survey.reaches), figure > 0.7) == (False, 3, True)
    assert fb.measure(net, fb.load_data(digits).validation)["accuracy"] == pytest.approx(figure, abs=0.01)
    assert fit(*settings, layers=layers("aespa"))[0].metrics["float"] == result.metrics["float"]  # as it resumes
    with pytest.raises(fb.ConfigError, match="keeps float weights"):
        fit("quant.approximate=true")


def test_the_cost_of_folds_is_reported(fit):
    layers = [{"type": "conv", "maps": 4, "kernel": 3}, {"type": "aespa"}, {"type": "flatten"}, {"type": "dense"}]
    result = fit(layers=layers)[0]
    assert result.metrics["fold_cost_bits"]["aespa1"] > 0
    assert accuracy(result) > 0.5


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("quant.weight_bits=9", "pick one of 1, 2, 3"),
        ("quant.weight_bits=two", "could not be converted to Integer"),
        ("quant.weight_bit=2", "Could not override 'quant.weight_bit'"),
        ("quant.input_bits=9", "from 1 to 8"),
        ("+epochs=3", "epochs is no setting"),
        ("+data.colour=red", "colour is no setting"),
        ("model=resnet", "Available options in 'model'"),
        ("output_root=null", "give a folder's path"),
        ("train.epochs=0", "set train.init"),
        ("train.device=abacus", "not available here"),
        ("train.class_weights=[1,2]", "10 positive numbers"),
    ],
)
def test_a_bad_setting_is_explained(fit, override, message):
    with pytest.raises(fb.ConfigError, match=message):
        fit(override)


def test_a_teachers_name_is_a_folder_whatever_it_looks_like(fit):
    with pytest.raises(fb.FileError, match=r"^\[a,b\] holds no .* give the output folder of a training run"):
        fit("train.teacher=[a,b]")


def test_a_folder_may_be_named_by_a_number(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit("train.epochs=1", "quant.method=float", "output_dir=1")
    fit("train.epochs=1", "train.teacher=1", "output_dir=2")
    assert (tmp_path / "2" / "network.fbn").is_file()


def test_a_table_trains_with_a_shipped_config(tmp_path):
    rows = np.random.default_rng(0).normal([50, 26], [15, 4], (600, 2))
    lines = [f"{age:.0f},{bmi:.1f},{'yes' if age + 2 * bmi > 102 else 'no'}" for age, bmi in rows]
    (tmp_path / "patients.csv").write_text("\n".join(["age,bmi,y", *lines]))
    overrides = ["model=mlp", "data.source=patients.csv", f"data.root={tmp_path}", f"output_root={tmp_path}"]
    result, _ = train_from_config(compose_config([CONFIGS], [*overrides, "train.epochs=15"]))
    assert accuracy(result) > 0.85


@pytest.mark.parametrize("input_bits", [2, 8])
def test_the_fixed_scale_rounds_every_layer_at_one_size(fit, input_bits):
    words = "quant.method=ptq", "quant.ptq_scale=fixed", "quant.weight_bits=7", f"quant.input_bits={input_bits}"
    result = fit(*words, "train.epochs=2")[0]
    for node in result.network.nodes[::3]:
        weight = node.layer.weight
        assert np.linalg.norm(weight) / len(weight) ** 0.5 == pytest.approx(63, rel=0.05)
    assert accuracy(result) == pytest.approx(accuracy(result, "float"), abs=0.05)


@pytest.mark.parametrize(("best_by", "kept"), [("accuracy", 1), ("loss", 2)])
def test_the_best_epoch_goes_by_the_figure_that_is_asked_for(monkeypatch, tmp_path, best_by, kept):
    figures = iter([{"accuracy": 0.9, "loss": 0.5}, {"accuracy": 0.8, "loss": 0.4}])
    monkeypatch.setattr("qat.training.trainer.Trainer.evaluate", lambda *_: next(figures))
    monkeypatch.setattr("qat.training.run.headline", str)
    x = np.random.default_rng(0).normal(size=(40, 3))
    fb.train(torch.nn.Linear(3, 2), (x, (x[:, 0] > 0).astype(int)), epochs=2, best_by=best_by, output_dir=tmp_path)
    assert json.loads((tmp_path / "metrics.json").read_text())["best_epoch"] == kept
