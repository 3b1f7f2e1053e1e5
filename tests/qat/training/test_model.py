"""The trainable model against the integer network that it exports."""

import hashlib
import json
import math

import numpy as np
import pytest
import torch
import yaml
from oracle import naive_logits

from fewbits.shipped import CONFIGS
from fiw.processing import InputSpec
from qat.export.integer import export
from qat.training.architecture import build_nodes
from qat.training.augment import augment
from qat.training.blocks import ShortcutBlock
from qat.training.errors import ConfigError
from qat.training.hydra_app import compose_config
from qat.training.model import Model
from qat.training.residual import expanded
from qat.training.settings import WEIGHT_BITS, QuantSettings, TrainSettings

SPEC = InputSpec((2, 7, 6), (-8, 7))
X = np.random.default_rng(0).integers(-8, 8, (64, *SPEC.shape))
HEAD = [{"type": "flatten"}, {"type": "dense"}]
PLAIN = [
    {"type": "conv", "maps": 4, "kernel": [3, 2], "padding": [0, 1, 2, 0], "groups": 2, "dilation": [1, 2]},
    {"type": "square"},
    {"type": "pool", "kernel": 3, "stride": 2, "padding": 1},
    {"type": "conv", "maps": 3, "kernel": 2, "padding": 1},
    {"type": "square"},
    *HEAD,
]
FOLDED = [
    {"type": "conv", "maps": 4, "kernel": 3, "padding": 1},
    {"type": "batch_norm"},
    {"type": "aespa", "name": "skip"},
    {"type": "conv", "maps": 4, "kernel": 3, "padding": 1},
    {"type": "add", "other": "skip"},
    *HEAD,
]


def calibrated(layers, **quant):
    model = Model(SPEC, build_nodes(layers, SPEC.shape, 3, seed=0), QuantSettings(**quant))
    for _ in range(30):  # BatchNorm's running statistics need many looks
        model.calibrate(model.tensor(X), {})
    return model.eval()


def relative_error(model, net):
    floats = model(model.tensor(X)).detach().numpy()
    return np.abs(net.dequantize(naive_logits(net, X[:8])) - floats[:8]).max() / np.abs(floats).max()


@pytest.mark.parametrize("bits", WEIGHT_BITS)
def test_the_export_is_the_trained_function_at_every_width(bits):
    model = calibrated(PLAIN, weight_bits=bits)
    net = export(model.freeze(), SPEC).network
    assert relative_error(model, net) < 1e-3
    weights = net.nodes[0].layer.weight
    top = max(2 ** (bits - 1) - 1, 1)
    assert top * 0.9 <= np.abs(weights).max() <= top
    assert bits > 1 or set(weights.ravel()) == {-1, 1}


def test_bits_can_be_set_per_layer():
    net = export(calibrated(PLAIN, weight_bits=2, layer_bits={"conv2": 4}).freeze(), SPEC).network
    largest = {node.name: np.abs(node.layer.weight).max() for node in net.nodes if hasattr(node.layer, "weight")}
    assert largest == {"conv1": 1, "conv2": 7, "dense1": 1}
    with pytest.raises(ConfigError, match="conv9; pick from conv1, conv2, dense1"):
        calibrated(PLAIN, layer_bits={"conv9": 4})


def test_batch_norm_aespa_and_a_residual_fold_into_integers():
    model = calibrated(FOLDED)
    result = export(model.freeze(), SPEC, fold_bits=12, bias_bits=12)
    assert relative_error(model, result.network) < 0.01
    assert sum(cost.bits for cost in result.fold_costs) > 12


def test_the_bound_with_a_gradient_is_the_interval_bound():
    layers = [{"type": "conv", "maps": 4, "kernel": 3}, {"type": "square"}, {"type": "pool", "kernel": 2}, *HEAD]
    model = calibrated(layers, weight_bits=3)
    exact = export(model.freeze(), SPEC).network.intervals["dense1"].range
    assert model.interval_bits().item() == pytest.approx(math.log2(max(-exact.low, exact.high)), abs=1e-3)


def test_a_float_model_imitates_another_exactly():
    original = calibrated(PLAIN, method="float")
    copy = Model(SPEC, build_nodes(PLAIN, SPEC.shape, 3, seed=1), QuantSettings(method="float"))
    copy.calibrate(copy.tensor(X[:9]), {node.name: node.op for node in original.freeze().nodes})
    torch.testing.assert_close(copy.eval()(copy.tensor(X)), original(original.tensor(X)), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "features"),
    [
        ("hcnn-mnist", [800]),
        ("lola-mnist", [845, 100]),
        ("lola-small", [845]),
        ("me-mnist", [1250, 32]),
        ("mlp-mnist", [784, 128, 128]),
        ("hcnn-cifar", [512, 256]),
        ("hcnn-cifar-padded", [2048, 256]),
        ("lola-cifar", [5488]),
        ("ce-cifar", [1024, 256]),
    ],
)
def test_the_configs_have_the_papers_sizes(name, features):
    layers = yaml.safe_load((CONFIGS / "model" / f"{name}.yaml").read_text())["model"]["layers"]
    parts = build_nodes(layers, (3, 32, 32) if "cifar" in name else (1, 28, 28), 10, seed=0)
    assert [part.source.weight.shape[1] for part in parts if part.name.startswith("dense")] == features


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([{"type": "avg_pool"}], "a type out of conv, dense, pool, max_pool"),
        ([{"type": "shortcut", "maps": 1, "stride": 0}], "maps and stride"),
        ([{"type": "conv", "maps": 2}], r"conv1.*missing a required argument: 'kernel'"),
        ([{"type": "conv", "maps": 2, "kernel": 3, "strides": 2}], "its options are: maps, kernel, stride"),
        ([{"type": "conv", "maps": 2, "kernel": 9}], "window spans"),
        ([{"type": "dense"}], "put a flatten layer before it"),
        ([{"type": "square"}, {"type": "add", "other": "nowhere"}], "inputs out of input, square1"),
        ([{"type": "flatten"}, {"type": "dense", "features": 4}], "needs 3 output"),
        ([], "needs 3 output"),
    ],
)
def test_a_bad_layer_list_is_explained(layers, message):
    with pytest.raises(ConfigError, match=message):
        build_nodes(layers, SPEC.shape, 3, seed=0)


def test_shifts_and_flips_move_whole_pixels():
    image = np.zeros((200, 1, 5, 7), dtype=np.uint8)
    image[:, 0, 2, 2] = 200
    moved = augment(image, TrainSettings(shift=1, flip=True), np.random.default_rng(0))
    assert (moved.reshape(200, -1).sum(axis=1) == 200).all()
    assert {tuple(place) for place in np.argwhere(moved[:, 0])[:, 1:]} == {
        (y, x) for y in (1, 2, 3) for x in range(1, 6)
    }


def layers_of(model):
    return compose_config([CONFIGS], [f"model={model}"])["model"]["layers"]


@pytest.mark.parametrize(
    ("name", "depth", "adds"), [("resnet8", 8, 3), ("resnet32", 32, 15), ("resnet44", 44, 21), ("plain20", 20, 0)]
)
def test_a_resnet_has_its_depth(name, depth, adds):
    names = [node.name.rstrip("0123456789") for node in build_nodes(layers_of(name), (3, 32, 32), 10, seed=0)]
    assert (names.count("conv") + names.count("dense"), names.count("add")) == (depth, adds)


def test_resnet20_has_the_layers_that_its_earlier_runs_hold():
    assert (
        hashlib.sha256(json.dumps(layers_of("resnet20"), sort_keys=True).encode()).hexdigest()[:16]
        == "a5b9cf8267255d6d"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "maps=None"),
        ({"maps": 4, "blocks": 0}, "blocks=0"),
        ({"maps": 4, "depth": 2}, "depth is no setting"),
        ({"maps": 4, "activation": "tanh"}, "pick one of"),
        ({"maps": 4, "shortcuts": "no"}, "true or false"),
    ],
)
def test_a_bad_residual_stage_is_explained(options, message):
    with pytest.raises(ConfigError, match=f"layer 2 of the model.*{message}"):
        expanded([{"type": "square"}, {"type": "residual", **options}])


def test_resnet20_has_its_parameters_and_needs_floats_or_activation_bits():
    layers = layers_of("resnet20")
    spec, parts = InputSpec((3, 32, 32), (-16, 15)), build_nodes(layers, (3, 32, 32), 10, seed=0)
    model = Model(spec, parts, QuantSettings(method="float"))
    assert len(model.weighted) == 20
    assert sum(block.latent.numel() for block in model.weighted.values()) == 268_336  # He et al.'s 0.27 million
    assert model(model.tensor(np.ones((2, 3, 32, 32), np.int64))).shape == (2, 10)
    with pytest.raises(ConfigError, match=r"stem: .*quant.method=float"):
        Model(spec, parts, QuantSettings())


def test_a_shortcut_subsamples_and_appends_zeros():
    shortcut, *_ = build_nodes([{"type": "shortcut", "maps": 3, "stride": 2}, *HEAD], SPEC.shape, 3, seed=0)
    found = ShortcutBlock(shortcut.source)(torch.tensor(X)).numpy()
    assert found.shape == (64, 3, 4, 3)
    assert (found[:, :2] == X[:, :, ::2, ::2]).all()
    assert not found[:, 2].any()
