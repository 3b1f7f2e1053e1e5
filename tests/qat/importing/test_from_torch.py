"""fb.from_torch, against PyTorch's own arithmetic and Python's integers."""

import copy
import re

import numpy as np
import pytest
import torch
from oracle import naive_logits
from torch import nn
from torch.export import Dim
from torch.nn.utils import parametrizations, prune

import fewbits as fb
from qat.importing.trace import trace_module

FINE = {"input_range": (0, 1), "input_bits": 16, "weight_bits": 16, "fold_bits": 16, "bias_bits": 16}


class OwnSquare(nn.Module):
    def forward(self, x):
        return x * x


def whole(module, largest=2):
    for parameter in module.parameters():
        parameter.data = torch.randint(-largest, largest + 1, parameter.shape).to(parameter.dtype)
    return module


def in_float64(module, x):
    return copy.deepcopy(module).double().eval()(torch.tensor(x).double()).detach().flatten(1).numpy()


@pytest.mark.parametrize("square", [fb.Square, OwnSquare])
def test_whole_weights_are_taken_as_they_are(square):
    layers = nn.Conv2d(1, 3, 5, 2, 1), square(), fb.SumPool2d(3, 2, 1), nn.Conv2d(3, 4, (3, 2)), square()
    module = whole(nn.Sequential(*layers, nn.Flatten(), nn.Linear(120, 10)))
    net = fb.from_torch(module, input_shape=(1, 28, 28), input_range=(0, 3))
    x = np.random.default_rng(0).integers(0, 4, (2, 1, 28, 28))
    assert net(x).tolist() == in_float64(module, x).tolist() == naive_logits(net, x)
    assert (net.quantize(x) == x).all()
    assert (net.dequantize(net(x)) == net(x)).all()
    assert not net.notes


def test_whole_weights_stay_exact_beyond_float64():
    first, second = whole(nn.Linear(3, 4), 10**6), whole(nn.Linear(4, 2), 10**6)
    net = fb.from_torch(nn.Sequential(first, fb.Square(), second, fb.Square()), (3,), (-1000, 1000))
    x = expected = np.array([[1000, -999, 7]], dtype=object)
    for layer in (first, second):
        weight, bias = (np.array(p.long().tolist(), dtype=object) for p in layer.parameters())
        expected = (expected @ weight.T + bias) ** 2
    assert expected.max() > 2**128
    assert net(x).tolist() == expected.tolist()


def test_averages_and_residuals_of_whole_numbers_are_exact(forward):
    def function(m, x):
        x = nn.functional.avg_pool2d(m.first(x), 3, 1)
        return x + m.second(2 * x * x - 3 * x + 1)

    module = whole(forward(function, first=nn.Conv2d(1, 2, 2), second=nn.Conv2d(2, 2, 3, padding=1)))
    net = fb.from_torch(module, (1, 6, 7), (-2, 2))
    x = np.random.default_rng(0).integers(-2, 3, (5, 1, 6, 7))
    assert net(x).tolist() == np.rint(81 * in_float64(module, x)).tolist()
    assert net.output.scale == 1 / 81


def test_a_fine_import_computes_what_the_module_does(model, error_of):
    module, shape = model
    assert error_of(fb.from_torch(module, shape, **FINE), module) < 1e-3


def test_eight_bits_come_close(model, error_of):
    module, shape = model
    assert error_of(fb.from_torch(module, shape, (0, 1), input_bits=8, weight_bits=8), module) < 0.05


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_the_module_and_the_random_state_are_left_alone(zoo, dtype):
    module, shape = zoo("padded_norm")
    module.to(dtype)[0].eval()
    before, modes, state = copy.deepcopy(module.state_dict()), [m.training for m in module], torch.get_rng_state()
    fb.from_torch(module, shape, **FINE)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert [m.training for m in module] == modes
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in module.modules())
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "change",
    [
        lambda m: prune.l1_unstructured(m[0], "weight", 0.5) and m,
        lambda m: parametrizations.weight_norm(m[0]) and m,
        lambda m: m[0].register_forward_hook(lambda _, __, y: 2 * y + 1) and m,
        lambda m: m.to(memory_format=torch.channels_last),
        lambda m: torch.export.export(m.eval(), (torch.rand(2, 2, 7, 6),), dynamic_shapes=[{0: Dim.AUTO}]).module(),
        lambda m: torch.fx.symbolic_trace(m),
    ],
    ids=["pruned", "weight_norm", "hook", "channels_last", "exported", "fx"],
)
def test_wrapped_and_hooked_modules(zoo, error_of, change):
    module, shape = zoo("padded_norm")
    assert error_of(fb.from_torch(change(module), shape, **FINE), module) < 1e-3


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.layer(x.reshape(-1, 6)).square_(),
        lambda m, x: x.flatten(1) @ m.layer.weight.T - 1,
        lambda m, x: m.layer(x.float().view(len(x), 1, 6)).squeeze(1),
        lambda m, x: (lambda y: y * (y + 1))(m.layer(x.flatten(1))),
        lambda m, x: m.layer(x.flatten(1)) ** 4,
        lambda m, x: m.layer(m.layer(x.flatten(1)) ** 2),
        lambda m, x: (1 - m.layer(x.flatten(1)).view(-1, 1, 2, 3)).sum((2, 3)).squeeze(),
    ],
    ids=["in_place", "matmul", "extra_axis", "product", "fourth_power", "shared", "sum"],
)
def test_other_spellings(forward, error_of, function):
    module = forward(function, layer=nn.Linear(6, 6))
    assert error_of(fb.from_torch(module, (2, 3), **FINE), module) < 1e-3


@pytest.mark.parametrize(("rule", "length"), [("max", 0.8), ("range", 1.3), ("fixed", 1.0)])
def test_each_scale_factor(rule, length):
    layer, weights = nn.Linear(4, 1, bias=False), [-0.8, -0.1, 0.23, 0.5]
    layer.weight.data = torch.tensor([weights])
    net = fb.from_torch(layer, (4,), (0, 3), weight_bits=4, ptq_scale=rule)
    assert net(np.eye(4, dtype=int)).ravel().tolist() == [round(w / length * 7) for w in weights]
    assert net.output.scale == pytest.approx(length / 7)


def test_bits_by_layer(zoo):
    module, shape = zoo("padded_norm")
    net = fb.from_torch(module, shape, (0, 255), std=255, weight_bits={"0": 3, "5": 2})
    largest = {node.name: abs(node.layer.weight).max() for node in net.nodes if hasattr(node.layer, "weight")}
    assert largest == {"0": 3, "5": 1}


def test_mean_and_deviation_are_folded_in_ahead_of_padding(zoo):
    module, shape = zoo("padded_norm")
    mean, std = np.array([100, 140]), np.array([200, 300])
    net = fb.from_torch(module, shape, (0, 255), mean=mean, std=std, weight_bits=16)
    raw = np.random.default_rng(0).integers(0, 256, (8, *shape), dtype=np.uint8)
    expected = in_float64(module, (raw - mean[:, None, None]) / std[:, None, None])
    np.testing.assert_allclose(net.dequantize(net(net.quantize(raw))), expected, atol=0.005 * abs(expected).max())


def test_the_agreement_is_that_with_the_module_itself(capsys):
    module = nn.Sequential(nn.Linear(5, 8), fb.Square(), nn.Linear(8, 4, bias=False))
    sample = np.random.default_rng(0).uniform(-2, 2, (200, 5))
    net = fb.from_torch(module, (5,), (-2, 2), input_bits=3, weight_bits=3, sample=sample)
    share = (net(net.quantize(sample)).argmax(1) == in_float64(module, sample).argmax(1)).mean()
    assert 0.3 < share < 1
    assert net.notes["agreement"].startswith(f"{share:.2%} of 200")
    assert net.notes["agreement"] in capsys.readouterr().err


def test_the_cost_of_a_fold_is_what_it_adds_to_the_width(zoo):
    module, shape = zoo("padded_norm")
    whole(module[0]), whole(module[5])
    folded = fb.from_torch(module, shape, (0, 3))
    module[1] = nn.Identity()
    widths = [net.intervals[net.nodes[-1].name].range.bits for net in (folded, fb.from_torch(module, shape, (0, 3)))]
    cost = float(re.search(r"\b1 \+([\d.]+) bits", folded.notes["fold costs"])[1])
    assert cost > 3
    assert cost == pytest.approx(widths[0] - widths[1], abs=2)


@pytest.mark.parametrize(("last", "outputs", "task"), [(nn.LogSoftmax(1), 3, "classes"), (nn.Sigmoid(), 1, "binary")])
def test_a_last_softmax_or_sigmoid_is_dropped_and_reported(error_of, last, outputs, task):
    layer = nn.Linear(4, outputs)
    net = fb.from_torch(nn.Sequential(layer, last), (4,), **FINE)
    assert (net.output.task, "dropped" in net.notes) == (task, True)
    assert error_of(net, layer) < 1e-3


def test_an_imported_network_decrypts_exactly(zoo):
    module, shape = zoo("normalised")
    net = fb.from_torch(module, shape, (0, 1), input_bits=2, weight_bits=3)
    x = net.quantize(np.random.default_rng(0).random((1, *shape)))
    plan = fb.compile(net)
    client = fb.Client(plan.client_spec)
    assert client.decrypt(fb.Server(plan, client.evaluation_keys()).run(client.encrypt(x))).tolist() == naive_logits(
        net, x
    )


@pytest.mark.parametrize("function", [lambda m, x: m.layer(x**2)[:, 0], lambda m, x: x**2 @ m.layer.weight[0]])
def test_one_output_without_its_axis(forward, error_of, function):
    module = forward(function, layer=nn.Linear(3, 1))
    assert error_of(fb.from_torch(module, (3,), (0, 1), input_bits=12, weight_bits=16), module) < 0.01


def test_a_range_of_two_ints_is_not_taken_for_real_values_in_silence():
    net = fb.from_torch(nn.Linear(3, 1), (3,), (0, 1), weight_bits=8)
    assert net.notes["input"] == "whole numbers from 0 to 1; if the inputs are real values, pass input_bits"


def test_a_float_module_keeps_its_activations_on_request(forward):
    def run(m, x):
        y = m.pool(m.conv(x).relu_())
        shortcut = nn.functional.pad(y[:, :, ::2, ::2], (0, 0, 0, 0, 1, 1))
        return torch.cat([m.down(y) + shortcut, shortcut.clamp(max=1)], 1).amax((2, 3))

    layers = {"conv": nn.Conv2d(1, 2, 3), "pool": nn.MaxPool2d(3, 2, ceil_mode=True), "down": nn.Conv2d(2, 4, 1, 2)}
    module, x = forward(run, **layers), torch.randn(4, 1, 10, 10)
    net = trace_module(module, (1, 10, 10), keep_activations=True).net
    assert [type(node.op).__name__ for node in net.nodes][1:4] == ["Activation", "MaxPool", "Shortcut"]
    np.testing.assert_allclose(net(x.numpy()), module(x).detach(), atol=1e-6)
