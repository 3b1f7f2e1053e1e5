"""A forecast, against the networks that training then gives."""

import json

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper, save
from torch import nn

import fewbits as fb
from fewbits.cli.forecast import DATA_SHAPES
from qat.data.builtin import BUILTIN

SHAPE = (1, 8, 8)


def small_cnn():
    first = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    return nn.Sequential(*first, nn.Linear(36, 16), nn.ReLU(), nn.Linear(16, 2))


def trained(module, **settings):
    images = np.random.default_rng(0).integers(0, 256, (100, *SHAPE), dtype=np.uint8)
    return fb.train(module, (images, np.arange(100) % 2), weight_bits=3, epochs=1, batch_size=16, **settings)


@pytest.fixture(scope="module")
def found():
    return fb.forecast(small_cnn(), SHAPE, weight_bits=3)


@pytest.mark.parametrize(("name", "squares"), [("squares", 2), ("fewer squares", 1)])
def test_a_route_with_squares_is_near_what_training_gives(found, name, squares):
    torch.manual_seed(0)
    route, net = found.routes[name], trained(fb.convert(small_cnn(), SHAPE, squares=squares))
    plan = fb.compile(net)
    assert (route.activations, route.refusal) == (squares, None)
    assert route.width_bits == pytest.approx(net.proven_range.bits, rel=0.15)
    assert 0.4 < route.key_bytes / plan.client_spec.key_bytes < 2.5
    assert 0.4 < route.peak_bytes / plan.peak_bytes() < 2.5


def test_the_route_with_staircases_has_the_calls_that_training_gives(found):
    torch.manual_seed(0)
    route, report = found.routes["staircases"], fb.analyze(trained(small_cnn(), act_bits=4))
    assert route.table_calls == report.table_calls == 4
    assert abs(route.width_bits - max(table.accumulator.bits for table in report.tables)) <= 1
    assert 1e9 < route.key_bytes < route.peak_bytes
    assert route.seconds > 1


def test_it_leaves_the_model_and_the_random_state_alone():
    module = nn.Sequential(nn.Linear(4, 2))
    weight, state = module[0].weight.detach().clone(), torch.get_rng_state()
    assert list(fb.forecast(module, (4,)).routes) == ["squares"]
    assert torch.equal(weight, module[0].weight)
    assert torch.equal(state, torch.get_rng_state())


def test_a_deep_model_is_refused_by_its_width_and_keeps_its_staircases():
    deep = nn.Sequential(*(layer for _ in range(14) for layer in (nn.Linear(8, 8), nn.ReLU())), nn.Linear(8, 2))
    routes = fb.forecast(deep, (8,), squares=14).routes
    assert "bits wide and the limit is" in routes["squares"].refusal
    assert (routes["squares"].seconds, routes["staircases"].table_calls) == (None, 14)


def test_an_activation_that_only_convert_takes_keeps_its_route_with_squares():
    routes = fb.forecast(nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 2)), (4,)).routes
    assert routes["squares"].seconds > 0
    assert routes["staircases"].refusal.startswith("1: staircases do not train with this; use ReLUs")
    with pytest.raises(fb.NetworkError, match="LayerNorm"):
        fb.forecast(nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.LayerNorm(4)), (4,))


def test_an_activation_that_trains_as_no_staircase_is_refused_as_training_refuses_it():
    routes = fb.forecast(nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2)), (4,)).routes
    assert routes["squares"].seconds > 0
    assert "only ReLU trains as a staircase" in routes["staircases"].refusal


def test_the_planner_and_training_each_refuse_their_own_route():
    module = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))
    routes = fb.forecast(module, (4,), weight_bits=1, max_key_bytes=1).routes
    assert "max_key_bytes=1 cannot be met" in routes["squares"].refusal
    assert "weights of 1 bit" in routes["staircases"].refusal


def test_a_large_network_is_planned_only_on_request(monkeypatch):
    monkeypatch.setattr("fewbits.forecasting.QUICK_PRODUCTS", 1)
    quick, thorough = (fb.forecast(nn.Linear(8, 2), (8,), thorough=each).routes["squares"] for each in (False, True))
    assert (quick.width_bits, quick.seconds, "thorough" in quick.note) == (thorough.width_bits, None, True)
    assert thorough.seconds > 0


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        (None, {}, "pass input_shape"),
        ((8,), {"epochs": 3}, "epochs"),
        ((8,), {"max_fiw": 30}, "max_fiw"),
        ((8,), {"weight_bits": 11}, "weight_bits"),
        ((8,), {"squares": -1}, "squares"),
        ((7,), {}, "fails on a batch"),
    ],
)
def test_bad_arguments_are_errors_and_no_refusals(shape, settings, message):
    with pytest.raises(fb.FewbitsError, match=message):
        fb.forecast(nn.Linear(8, 2), shape, **settings)


def test_the_command_forecasts_a_shipped_network_from_its_recipe(fewbits):
    code, out, _ = fewbits("forecast", "lola-mnist-2bit", "--json", "--squares", 9)
    route, net = json.loads(out)["routes"]["squares"], fb.pretrained("lola-mnist-2bit")
    assert code == 0
    assert abs(route["width_bits"] - net.proven_range.bits) <= 2


def test_the_command_reads_onnx_as_python_reads_the_module(fewbits):
    weights = [
        numpy_helper.from_array(np.ones(shape, np.float32), name) for name, shape in (("a", (4, 6)), ("b", (6, 2)))
    ]
    steps = [("MatMul", ["x", "a"], ["sums"]), ("Relu", ["sums"], ["kept"]), ("MatMul", ["kept", "b"], ["y"])]
    x, y = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", size])] for name, size in (("x", 4), ("y", 2))
    )
    save(
        helper.make_model(helper.make_graph([helper.make_node(*step) for step in steps], "mlp", x, y, weights)),
        "m.onnx",
    )
    expected = fb.forecast(nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 2)), (4,), weight_bits=5, act_bits=3)
    code, out, _ = fewbits("forecast", "m.onnx", "--weight-bits", 5, "--act-bits", 3)
    assert (code, out) == (0, f"{expected}\n")


def test_a_residual_config_on_an_input_of_ones_own(fewbits, tmp_path):
    layers = [{"type": "conv", "maps": 2, "kernel": 1}, {"type": "relu"}, {"type": "residual", "maps": 4, "stride": 2}]
    config = {"model": {"name": "mine", "layers": [*layers, {"type": "flatten"}, {"type": "dense"}]}}
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "mine.yaml").write_text(f"# @package _global_\n{json.dumps(config)}")
    words = "forecast mine --config-dir . --input-shape 1,2,2 --outputs 3 --squares 1 --json"
    found = json.loads(fewbits(*words.split())[1])
    assert [route["refusal"] for route in found["routes"].values()] == [None] * 3
    assert "a convolution of kernel 1 in place of shortcut" in found["basis"]


@pytest.mark.parametrize(
    ("model", "message"), [("absent", "pick from"), ("absent.onnx", "absent.onnx"), ("mlp", "--input-shape")]
)
def test_the_command_says_what_a_model_lacks(fewbits, model, message):
    code, out, err = fewbits("forecast", model)
    assert (code, out, message in err) == (2, "", True)


def test_every_built_in_data_set_has_a_shape():
    assert tuple(DATA_SHAPES) == BUILTIN
