"""Training on what users bring: rare events, several labels, layouts, losses, augmentation, modules and quantisers."""

import json
import warnings

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from torch import nn

import fewbits as fb
from fewbits.cli.main import main
from qat.data.quantiser import fit_input_spec
from qat.metrics import measure

pytestmark = pytest.mark.filterwarnings("ignore::fewbits.ClippedInputWarning", "ignore::DeprecationWarning")

RNG = np.random.default_rng(0)
ROWS = RNG.normal(size=(400, 4))
MONEY = np.c_[RNG.lognormal(3.5, 1.6, 20_000), RNG.lognormal(1, 1.8, 20_000), RNG.normal(size=20_000)]
FRAUD = np.where(RNG.random(20_000) < 1 / (1 + np.exp(7 - MONEY @ [1 / 600, 1 / 150, 0.5])), "fraud", "ok")
OWN_CODE = """
from torch import nn
import fewbits as fb

def Net(width):
    return nn.Sequential(nn.Linear(4, width), nn.BatchNorm1d(width), fb.Square(), nn.Linear(width, 1))
"""


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A working folder with a table whose names Hydra's grammar has no room for."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "nothing")  # so that sys.path is put back
    lines = (",".join([*map(str, row), str(int(row[0] > row[1]))]) for row in ROWS.round(3).tolist())
    (tmp_path / "données (1).csv").write_text("\n".join(["a,b,größe [cm],d,Résultat (0/1)", *lines]), "utf-8")
    return tmp_path


def train(*words):
    data = "data=files", "data.source=données (1).csv", "data.label=Résultat (0/1)"
    return main(["train", *data, "train.epochs=4", *words])


def test_rare_events_in_a_long_tail_stay_within_the_range():
    data = fb.load_data((MONEY, FRAUD), test=0.5)
    mean, std = data.train.x.mean(0), data.train.x.std(0)
    fitted, layer = LogisticRegression().fit((data.train.x - mean) / std, data.train.y), nn.Linear(3, 1)
    layer.weight.data, layer.bias.data = torch.tensor(fitted.coef_).float(), torch.tensor(fitted.intercept_).float()
    net = fb.train(layer, data, mean=mean, std=std, epochs=1, weight_bits=8, input_bits=8)
    figures, is_fraud = fb.measure(net, data), data.test.y == 0
    assert figures["positive_class"] == "fraud"
    assert figures["average_precision"] == pytest.approx(
        average_precision_score(is_fraud, -net(net.quantize(data.test.x))[:, 0])
    )
    assert figures["average_precision"] > 0.9 * average_precision_score(
        is_fraud, -fitted.decision_function((data.test.x - mean) / std)
    )
    assert "for 'fraud'" in net.notes["test"]
    assert "% of 'fraud' in" in net.notes["clipped"]


def test_a_model_from_scratch_gets_steps_that_grow_along_the_tail():
    spec = fit_input_spec(fb.load_data((MONEY, FRAUD)), 4, centred=True, may_bend=True)
    levels = spec.quantize([[amount, 0, 0] for amount in (5, 30, 100, 1000, 4000)])[:, 0]
    assert (np.diff(levels) > 0).all()


def test_a_users_range_is_kept_and_a_class_that_it_clips_is_named():
    data = fb.load_data({"x": MONEY, "y": FRAUD, "feature_names": ["amount", "b", "c"]}, ranges={"Amount": (0, 1500)})
    with pytest.warns(fb.DataWarning, match="'amount' is clipped in .* of 'fraud'"):
        net = fb.train(nn.Linear(3, 1), data, epochs=0)
    assert net.input.raw_ends[:, 0] == pytest.approx([0, 1500])
    with pytest.raises(fb.InputError, match="no feature"):
        fb.load_data(data, ranges={"sum": (0, 1)})


def test_several_labels():
    labels = (ROWS[:, :3] > [0, 0.5, 1]).astype(int)
    data = fb.load_data((ROWS, labels), class_names=["flu", "gout", "mumps"])
    net = fb.train(nn.Linear(4, 3), data, weight_bits=6, input_bits=6, epochs=30, lr=0.1, class_weights="balanced")
    figures, logits = fb.measure(net, data), net(net.quantize(data.test.x))
    assert (net.output.task, net.output.class_names) == ("multilabel", data.class_names)
    assert figures["accuracy"] == ((net.dequantize(logits) > 0) == data.test.y).mean() > 0.85
    assert figures["average_precision"] == pytest.approx(average_precision_score(data.test.y, logits))


def test_targets_in_different_units_are_all_learned(tmp_path):
    targets = np.c_[3e5 + 1e5 * ROWS[:, 0], ROWS[:, 1] / 1000]
    data = fb.load_data((ROWS, targets), class_names=["price", "rate"])
    fb.train(nn.Linear(4, 2), data, weight_bits=8, input_bits=8, epochs=40).save(tmp_path / "net")
    errors = fb.measure(fb.load(tmp_path / "net"), data)["rmse_by_target"]
    assert (np.array([errors["price"], errors["rate"]]) < 0.1 * targets.std(axis=0)).all()


def test_average_precision_is_for_the_rarest_of_several_classes():
    labels, scores = np.r_[[0] * 50, [1] * 47, [2] * 3], RNG.normal(size=(100, 3))
    figures = measure("classes", scores, labels, "abc")
    expected = average_precision_score(labels == 2, scores[:, 2] - scores[:, :2].max(axis=1))
    assert (figures["positive_class"], figures["average_precision"]) == ("c", pytest.approx(expected))


class ChannelsLast(nn.Conv2d):
    def forward(self, x):
        return super().forward(x.permute(0, 3, 1, 2)).flatten(1)


@pytest.mark.parametrize(
    ("module", "given", "shape"),
    [
        (lambda: ChannelsLast(3, 2, (6, 5)), (6, 5, 3), (6, 5, 3)),
        (lambda: ChannelsLast(3, 2, (6, 5)), (3, 6, 5), (6, 5, 3)),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(90, 2)), (6, 5, 3), (6, 5, 3)),
        (lambda: nn.Sequential(nn.Conv2d(3, 2, (6, 5)), nn.Flatten()), (6, 5, 3), (3, 6, 5)),
        (lambda: ChannelsLast(1, 2, (6, 5)), (6, 5), (6, 5, 1)),
        (lambda: nn.Sequential(nn.Conv1d(6, 2, 5), nn.Flatten()), (6, 5), (6, 5)),
    ],
)
def test_what_is_trained_on_is_quantised_in_the_modules_layout(module, given, shape):
    module, x = module(), RNG.integers(256, size=(60, *given), dtype=np.uint8)
    net = fb.train(module, (x, np.arange(60) % 2), weight_bits=8, input_bits=8, epochs=0)
    own = np.moveaxis(x, 1 + given.index(3), 1 + shape.index(3)) if 3 in shape else x
    expected = module(torch.tensor(own.reshape(60, *shape)) / 255).detach().numpy()
    assert net.input.shape == shape
    assert np.abs(net.dequantize(net(net.quantize(x))) - expected).max() < 0.05 * np.abs(expected).max()


def test_an_onnx_original_teaches_its_conversion(tmp_path):
    original = nn.Sequential(ChannelsLast(3, 8, (6, 5)), nn.ReLU(), nn.Linear(8, 3), nn.Softmax(1))
    original[2].weight.data *= 30
    x = (RNG.random((300, 1, 1, 3)) * np.ones((6, 5, 3))).astype(np.float32)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(original, (torch.tensor(x[:1]),), path := tmp_path / "m.onnx", dynamo=False)
    options = {"weight_bits": 8, "input_bits": 8, "epochs": 60, "distill": 1.0}
    classes = original(torch.tensor(x)).argmax(1).numpy()
    data = {"train": (x, np.arange(300) % 3), "validation": (x, classes)}  # the training labels say nothing
    net = fb.train(fb.convert(path), data, teacher=path, **options)
    assert net.input.layout == "channels last"
    assert (net(net.quantize(x)).argmax(1) == classes).mean() > 0.9


def test_a_loss_of_the_users_own_and_a_callback_that_ends_the_run():
    def pinball(scores, targets):
        return torch.maximum(0.9 * (targets - scores), 0.1 * (scores - targets)).mean()

    targets, seen = 100 + 10 * RNG.normal(size=400), []
    options = {"epochs": 40, "lr": 0.1, "callback": lambda figures: seen.append(figures) or figures["epoch"] == 25}
    net = fb.train(nn.Linear(4, 1), (ROWS, targets), loss=pinball, weight_bits=8, **options)
    assert 0.8 < (net.dequantize(net(net.quantize(ROWS)))[:, 0] > targets).mean() < 0.97
    assert [figures["epoch"] for figures in seen] == list(range(1, 26))
    with pytest.raises(fb.ConfigError, match="one number"):
        fb.train(nn.Linear(4, 1), (ROWS, targets), loss=nn.L1Loss(reduction="none"))


def test_a_data_sets_own_augmentation_is_drawn_anew_and_follows_the_seed():
    class Noisy(torch.utils.data.Dataset):
        def __init__(self):
            self.draws = []

        def __len__(self):
            return 100

        def __getitem__(self, index):
            self.draws.append(noise := torch.randn(4) / 9 + np.random.normal() / 9)
            return torch.tensor(ROWS[index]) + noise, int(ROWS[index, 0] > 0)

    module, sets, clean = nn.Linear(4, 1), [Noisy(), Noisy()], (ROWS[100:], (ROWS[100:, 0] > 0).astype(int))
    nets = [fb.train(module, {"train": each, "validation": clean}, epochs=3, batch_size=80) for each in sets]
    assert nets[0].to_bytes() == nets[1].to_bytes()
    assert len({tuple(draw.tolist()) for draw in sets[0].draws[-240:]}) == 240


@pytest.mark.parametrize("top", ["", "---\n", "\ufeff# Mine.\n\n"])
def test_names_work_as_typed_and_a_config_as_saved(folder, top):
    (folder / "c/model").mkdir(parents=True)
    config = f"{top}# @package _global_\nmodel:\n  name: mine\n  layers:\n    - {{type: dense}}\n"
    (folder / "c/model/mine.yml").write_text(config, "utf-8")
    assert train("--config-dir", "c", "model=mine", "data.ignore=[größe [cm], d]", "output_dir=été (2)") == 0
    assert fb.load("été (2)/network.fbn").input.feature_names == ("a", "b")


def test_a_config_names_a_module_and_a_quantiser(folder, capsys):
    (folder / "own_models.py").write_text(OWN_CODE)
    module = "model=mlp", "+model.module._target_=own_models.Net", "+model.module.width=5"
    assert train(*module, "quant.method=float", "output_dir=float") == 0
    quantiser = "quant.quantiser=brevitas.quant.Int8WeightPerChannelFloat", "quant.weight_bits=4", "quant.fold_bits=8"
    assert train(*module, *quantiser, "train.init=float", "train.epochs=20", "output_dir=own") == 0
    metrics, net = json.loads((folder / "own/metrics.json").read_text()), fb.load("own/network.fbn")
    assert [node.layer.weight.shape for node in net.nodes if node.layer.kind == "dense"] == [(5, 4), (1, 5)]
    assert metrics["integer"]["validation"]["accuracy"] == pytest.approx(
        metrics["history"][metrics["best_epoch"] - 1]["accuracy"], abs=0.04
    )
    assert metrics["integer"]["test"]["accuracy"] > 0.85
    for words, message in [
        (["model=mlp", "train.teacher=float"], "which this run does not name"),
        (["model=mlp", "+model.module._target_=own_models.Missing"], "cannot be imported"),
        (["model=mlp", "quant.quantiser=brevitas.quant.Int8ActPerTensorFloat"], "name one for weights"),
    ]:
        assert train(*words) == 2
        assert message in capsys.readouterr().err


class Sequence(nn.Conv1d):
    def forward(self, x):
        return super().forward(x.transpose(1, 2)).flatten(1)


@pytest.mark.parametrize("kind", [np.uint8, np.float32])
@pytest.mark.parametrize("width", [6, 8])
def test_a_module_that_transposes_its_input_gets_it_as_given(kind, width):
    module, x = Sequence(width, 2, 8), RNG.integers(256, size=(60, 8, width)).astype(kind)
    net = fb.train(module, (x, np.arange(60) % 2), std=255, weight_bits=8, input_bits=8, epochs=0)
    expected = module(torch.tensor(x) / 255).detach().numpy()
    assert np.abs(net.dequantize(net(net.quantize(x))) - expected).max() < 0.05 * np.abs(expected).max()
