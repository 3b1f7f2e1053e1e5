"""Networks with quantised activations: the trained model against its export, and the limits of its accumulators."""

import numpy as np
import pytest
import torch
from oracle import naive_values
from torch import nn

import fewbits as fb
from fewbits.shipped import CONFIGS
from fiw.processing import InputSpec
from fiw.tables import tables
from qat.export.integer import export
from qat.training import run, trainer
from qat.training.accumulator import misfits
from qat.training.architecture import build_nodes
from qat.training.checkpoint import Checkpoint
from qat.training.hydra_app import compose_config
from qat.training.model import Model
from qat.training.residual import expanded
from qat.training.settings import QuantSettings
from qat.training.staircase import StaircaseBlock

SPEC = InputSpec((2, 6, 6), (-8, 7))
X = np.random.default_rng(0).integers(-8, 8, (32, *SPEC.shape))
RELU, NORM, MAX_POOL = {"type": "relu"}, {"type": "batch_norm"}, {"type": "max_pool", "kernel": 2}
HEAD = [{"type": "flatten"}, {"type": "dense"}]


def conv(maps, kernel=3, **options):
    return {"type": "conv", "maps": maps, "kernel": kernel, "padding": kernel // 2, **options}


RESNET = expanded([conv(4), NORM, RELU, {"type": "residual", "maps": 4}, {"type": "residual", "maps": 6, "stride": 2}])
MODELS = {
    "resnet": [*RESNET, {"type": "pool", "kernel": 3}, *HEAD],
    "projection": [
        *(conv(4), RELU, conv(6, 1), NORM | {"name": "side"}),
        *(conv(6, input="relu1", groups=2), NORM, {"type": "add", "other": "side"}, NORM, RELU, *HEAD),
    ],
    "pools": [
        *(conv(4), RELU, {"type": "max_pool", "kernel": 2, "stride": 1, "padding": [0, 1, 1, 0]}),
        *(conv(4), {"type": "pool", "kernel": 2, "stride": 1}, RELU, {"type": "pool", "kernel": 2, "stride": 1}),
        *({"type": "flatten"}, {"type": "dense", "features": 5}, RELU, {"type": "dense"}),
    ],
    "two taps": [conv(4), RELU, conv(4), RELU, {"type": "add", "other": "relu1"}, NORM, RELU, *HEAD],
}
LENET = [conv(6), NORM, RELU, MAX_POOL, {"type": "residual", "maps": 6}, *HEAD]
FOUR_BITS = "quant.act_bits=4", "quant.weight_bits=4"


def scrambled(layers, spec=SPEC, x=X, **quant):
    """A model whose batch norms have gains of any size and sign, and zeros."""
    model = Model(spec, build_nodes(layers, spec.shape, 3, seed=0), QuantSettings(**{"weight_bits": 4, **quant}))
    rng = np.random.default_rng(0)
    for name, parameter in model.named_parameters():
        if name.endswith(".gain"):
            parameter.data *= torch.tensor(rng.permutation(np.resize([1, -1, 0, 0.02, 3, 0.7], len(parameter))))
        elif name.endswith(".shift"):
            parameter.data += torch.tensor(rng.normal(0.3, 0.3, len(parameter)))
    for _ in range(5):
        model.calibrate(model.tensor(x), {})
    return model.eval()


def levels_of(model, x):
    """The model's scores, and the levels that each of its staircases gives."""
    levels = {}
    for name, block in model.staircases.items():
        block.register_forward_hook(lambda block, _, y, name=name: levels.update({name: (y / block.step).round()}))
    with torch.no_grad():
        return model(model.tensor(x)).numpy(), {name: each.numpy() for name, each in levels.items()}


@pytest.mark.parametrize("quant", [{"act_bits": 4}, {"act_bits": 2, "weight_bits": 2, "layer_act_bits": {"relu1": 5}}])
@pytest.mark.parametrize("name", MODELS)
def test_the_export_gives_the_models_own_activations(name, quant):
    model = scrambled(MODELS[name], **quant)
    exported = export(model.freeze(), SPEC)
    scores, levels = levels_of(model, X[:3])
    if name == "two taps":
        del levels["relu2"]  # only the add reads it, so the export multiplies its levels by the tap
    for index, x in enumerate(X[:3]):
        values = naive_values(exported.network, x)
        for layer, expected in levels.items():
            np.testing.assert_array_equal(values[layer], expected[index], err_msg=layer)
    assert all(len(np.unique(each)) > 2 for each in levels.values())
    assert levels["relu1"].max() > 3
    net = exported.network
    np.testing.assert_allclose(net.dequantize(net(X[:3])), scores, atol=net.output.scale + 1e-4)


def test_a_max_pool_may_come_before_its_relu():
    model = scrambled([conv(6), MAX_POOL, NORM, RELU, *HEAD], act_bits=3)
    net = export(model.freeze(), SPEC).network
    assert [table.kind for table in tables(net)] == ["plain", "plain"]
    np.testing.assert_allclose(net.dequantize(net(X)), levels_of(model, X)[0], atol=net.output.scale + 1e-4)


@pytest.mark.parametrize(
    "quant",
    [
        {"act_bits": 4, "weight_bits": 16},
        {"act_bits": 6, "weight_bits": 8},
        {"act_bits": 1, "weight_bits": 32},
        {"act_bits": 4, "weight_bits": 8, "max_acc_bits": 10},
        {"act_bits": 4, "weight_bits": 8, "max_acc_bits": 13, "max_span": 60},
    ],
)
@pytest.mark.parametrize("name", MODELS)
def test_every_accumulator_fits_one_call_and_the_budget(name, quant):
    found = tables(export(scrambled(MODELS[name], **quant).freeze(), SPEC).network)
    assert {table.kind for table in found} <= {"plain", "gated"}
    assert max(table.accumulator.bits for table in found) <= quant.get("max_acc_bits", 16)
    assert max(table.accumulator.span for table in found) <= quant.get("max_span", 2**11)


def test_the_proof_names_what_is_over_a_budget():
    net = export(scrambled(MODELS["resnet"], act_bits=4, weight_bits=8).freeze(), SPEC).network
    assert not misfits(net, QuantSettings(act_bits=4))
    assert "raise quant.max_acc_bits" in misfits(net, QuantSettings(act_bits=4, max_acc_bits=8))["block1a"]
    assert "raise quant.max_span" in misfits(net, QuantSettings(act_bits=4, max_span=20))["block1a"]


def test_a_staircase_has_the_gradients_of_a_learned_step():
    block, x = StaircaseBlock(2), torch.randn(4, 3, 5, 5, generator=torch.manual_seed(0)).mul(2).requires_grad_()
    block.log_step.data.fill_(-0.4)
    steps = (x / block.log_step.exp()).clamp(0, 3)
    plain = (steps + (steps.round() - steps).detach()) * block.log_step.exp()
    found, expected = (torch.autograd.grad(y.sin().sum(), [x, block.log_step]) for y in (block(x), plain))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("layers", "quant", "message"),
    [
        (MODELS["pools"], {}, r"(?s)4 layer.*relu1: .*quant.act_bits.*max_pool1: .*relu2: .*relu3"),
        (MODELS["pools"], {"method": "ptq"}, "relu1: .*quant.method=float"),
        (MODELS["pools"], {"method": "ptq", "act_bits": 4}, "act_bits needs QAT"),
        (MODELS["pools"], {"act_bits": 9}, "from 1 to 8"),
        (MODELS["pools"], {"act_bits": 4, "max_fiw": 30}, "set quant.max_acc_bits"),
        (MODELS["pools"], {"max_span": 30}, "set quant.act_bits too"),
        (MODELS["pools"], {"act_bits": 4, "layer_act_bits": {"conv1": 2}}, "pick from relu1, relu2, relu3"),
        (MODELS["pools"], {"act_bits": 4, "layer_bits": {"conv2": 1}}, "conv2: .*2 bits or more"),
        ([conv(2), *HEAD], {"act_bits": 4}, "has no ReLU"),
        ([conv(2), conv(2), RELU, *HEAD], {"act_bits": 4}, "conv2: it reads conv1.*put a ReLU between"),
        ([conv(2), RELU, conv(2), MAX_POOL, *HEAD], {"act_bits": 4}, "max_pool1: .*next to a ReLU"),
        ([conv(2), {"type": "square"}, conv(2), RELU, *HEAD], {"act_bits": 4}, "1 layer.*\n.*square1: .*use a ReLU"),
        (
            [conv(2), RELU, conv(2), {"type": "add", "other": "conv1"}, RELU, *HEAD],
            {"act_bits": 4},
            "conv1: .*two ways",
        ),
    ],
)
def test_what_cannot_work_is_refused_by_name(layers, quant, message):
    with pytest.raises(fb.ConfigError, match=message):
        Model(SPEC, build_nodes(layers, SPEC.shape, 3, seed=0), QuantSettings(**quant))


@pytest.fixture
def no_epoch(monkeypatch):
    monkeypatch.setattr(trainer.Trainer, "run_epoch", lambda *_: pytest.fail("an epoch began"))


@pytest.mark.usefixtures("no_epoch")
def test_a_resnet8_with_squares_is_refused_before_the_first_epoch(fit):
    stages = [{"type": "residual", "maps": 4, "stride": stride, "activation": "square"} for stride in (1, 2, 2)]
    with pytest.raises(fb.WidthError, match="square"):
        fit("quant.weight_bits=4", layers=expanded([conv(4), NORM, {"type": "square"}, *stages, *HEAD]))


@pytest.mark.usefixtures("no_epoch")
@pytest.mark.parametrize("words", [("quant.act_bits=4", "quant.max_acc_bits=5"), ("quant.act_bits=8",)])
def test_limits_that_leave_few_weights_are_refused_before_the_first_epoch(fit, words):
    with pytest.raises(fb.ConfigError, match=r"relu2: .*round to zero; lower quant.act_bits"):
        fit("quant.weight_bits=4", *words, layers=[conv(32), RELU, conv(4), RELU, *HEAD])


def test_a_float_run_is_the_start_and_the_teacher_of_a_quantised_one(fit, digits):
    layers = expanded(LENET)
    floats, folder = fit("quant.method=float", "train.epochs=3", layers=layers)
    baseline = floats.metrics["float"]["validation"]["accuracy"]
    words = *FOUR_BITS, f"train.init={folder}", f"train.teacher={folder}", "train.lr=0.003", "quant.max_acc_bits=12"
    calibrated = fit(*words, "train.epochs=0", layers=layers)[0]
    tuned, tuned_folder = fit(*words, "train.epochs=1", layers=layers)
    assert calibrated.metrics["integer"]["validation"]["accuracy"] > baseline - 0.08 > 0.7
    assert tuned.metrics["integer"]["validation"]["accuracy"] > baseline - 0.05
    saved = Checkpoint.load(tuned_folder)
    raw, net = fb.load_data(digits).validation.x, tuned.network
    model = Model(
        net.input, build_nodes(layers, net.input.shape, 10, seed=0), QuantSettings(**saved.facts.identity["quant"])
    )
    model.load_state_dict(saved.groups["best"])
    errors = np.abs(net.dequantize(net(net.quantize(raw))) - trainer.predict(model, raw).numpy()).max(axis=1)
    assert np.mean(errors < net.output.scale) > 0.9  # the last bias is rounded, and float32 may move a threshold
    assert max(table["bits"] for table in tuned.metrics["tables"].values()) <= 12

    again = fit(*FOUR_BITS, f"train.init={tuned_folder}", "train.epochs=0", layers=layers)[0]
    assert again.metrics["integer"]["validation"]["accuracy"] > baseline - 0.05


def test_a_quantised_run_resumes_to_the_same_network(fit, tmp_path, monkeypatch):
    words, layers = (*FOUR_BITS, "train.epochs=2", "train.batch_size=128"), expanded(LENET)
    whole, run_epoch = fit(*words, layers=layers)[0].network.to_bytes(), trainer.Trainer.run_epoch

    def dies_in_the_second(self, on_step):
        if self.history:
            raise KeyboardInterrupt
        run_epoch(self, on_step)

    with monkeypatch.context() as patch:
        patch.setattr(trainer.Trainer, "run_epoch", dies_in_the_second)
        with pytest.raises(KeyboardInterrupt):
            fit(*words, f"output_dir={tmp_path}/killed", layers=layers)
    assert fit(*words, f"output_dir={tmp_path}/killed", layers=layers)[0].network.to_bytes() == whole


def test_only_an_epoch_that_fits_is_kept(fit, tmp_path, monkeypatch):
    words, layers = (*FOUR_BITS, "train.epochs=2", "train.batch_size=128"), [conv(2), RELU, *HEAD]
    verdicts = iter([{}, {"relu1": "too wide"}])
    monkeypatch.setattr(trainer, "misfits", lambda *_: next(verdicts))
    metrics = fit(*words, layers=layers)[0].metrics
    assert (metrics["best_epoch"], [record["fits"] for record in metrics["history"]]) == (1, [True, False])

    verdicts = iter([{}, *[{"relu1": "too wide"}] * 3])
    monkeypatch.setattr(run, "misfits", trainer.misfits)
    with pytest.raises(fb.TrainingError, match="relu1: too wide"):
        fit(*words, f"output_dir={tmp_path}/none", layers=layers)
    assert not (tmp_path / "none" / "network.fbn").exists()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 6, 3, padding=1), nn.BatchNorm2d(6), nn.MaxPool2d(2), nn.ReLU())
        self.branch = nn.Sequential(nn.Conv2d(6, 6, 3, padding=1), nn.ReLU6(), nn.Conv2d(6, 6, 3, padding=1))
        self.wide, self.side, self.head = nn.Conv2d(6, 8, 3, padding=1), nn.Conv2d(6, 8, 1), nn.Linear(32, 10)

    def forward(self, x):
        x = self.stem(x)
        x = torch.relu(x + self.branch(x))
        return self.head(nn.functional.max_pool2d((self.wide(x) + self.side(x)).relu(), 2).flatten(1))


def test_a_relu_module_is_fine_tuned_on_request(digits):
    torch.manual_seed(0)
    module, data = Residual(), fb.load_data(digits)
    x, y = (torch.tensor(data.train.x) - 33.0) / 78, torch.tensor(data.train.y)
    optimizer = torch.optim.Adam(module.parameters(), 0.01)
    for batch in torch.randint(len(x), (120, 32)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(x[batch]), y[batch]).backward()
        optimizer.step()
    baseline = (module.eval()(x).argmax(1) == y).float().mean().item()
    options = {"mean": 33, "std": 78, "act_bits": 4, "weight_bits": 4, "lr": 0.003}
    for epochs, loss in ((0, 0.1), (2, 0.02)):
        net = fb.train(module, data, epochs=epochs, **options)
        assert fb.measure(net, data.train)["accuracy"] > baseline - loss > 0.7
        assert {table.kind for table in tables(net)} <= {"plain", "gated"}


def test_an_untrained_relu_module_learns():
    torch.manual_seed(0)
    x = np.random.default_rng(0).normal(size=(600, 2))
    data = fb.load_data((x, np.abs(x[:, 0]) > 0.7))
    net = fb.train(nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 1)), data, act_bits=3, weight_bits=4)
    assert fb.measure(net, data.test)["accuracy"] > 0.85


def test_a_relu_module_is_told_of_act_bits():
    with pytest.raises(fb.NetworkError, match="With act_bits=4"):
        fb.train(nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 1)), (X[:, :, 0, 0], X[:, 0, 0, 0] > 0))


def test_another_activation_is_refused_by_name():
    module = nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
    with pytest.raises(fb.ConfigError, match=r"1: .*only ReLU.*tanh"):
        fb.train(module, (X[:, :, 0, 0], X[:, 0, 0, 0] > 0), act_bits=4)


@pytest.mark.parametrize(("recipe", "calls", "full"), [("fast-cifar-4bit", 8, 8), ("resnet20-cifar-4bit", 19, 7)])
def test_the_recipes_take_few_table_calls(recipe, calls, full):
    config, spec = compose_config([CONFIGS], [f"recipe={recipe}"]), InputSpec((3, 32, 32), (-16, 15))
    model = Model(
        spec, build_nodes(config["model"]["layers"], spec.shape, 10, seed=0), QuantSettings(**config["quant"])
    )
    model.calibrate(model.tensor(np.random.default_rng(0).integers(-16, 16, (4, *spec.shape))), {})
    net = export(model.freeze(), spec).network
    assert not misfits(net, QuantSettings(**config["quant"]))
    assert (sum(table.calls for table in tables(net)), sum(table.fill == 1 for table in tables(net))) == (calls, full)
