"""What cannot be imported is refused, with its cause and a remedy."""

import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fewbits as fb

OPTIONS = {"input_range": (0, 3), "weight_bits": 8}


def test_every_offending_layer_is_named_with_its_replacement(forward):
    body = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.GroupNorm(1, 2))
    module = forward(lambda m, x: m.head(F.gelu(m.body(x)).flatten(1)), body=body, head=nn.Linear(18, 2))
    with pytest.raises(fb.NetworkError) as caught:
        fb.from_torch(module, (1, 8, 8), **OPTIONS)
    assert caught.value.layers == ("body.1", "body.2", "body.3", "gelu")
    remedies = "fb.Square", "fb.SumPool2d", "BatchNorm", "fb.Square", "fb.convert", "exact=False"
    assert all(remedy in line for remedy, line in zip(remedies, str(caught.value).splitlines()[1:], strict=True))
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"), "pad with zeros"),
        (nn.Conv2d(2, 2, 3, padding=1, padding_mode="circular"), "no integer form"),
        (nn.ConvTranspose2d(2, 2, 3), "transposed"),
        (nn.AvgPool2d(3, 1, 1, count_include_pad=False), "count_include_pad=True"),
        (nn.AvgPool2d(2, ceil_mode=True), "ceil_mode"),
        (nn.AdaptiveAvgPool2d(3), "uneven windows"),
        (nn.BatchNorm2d(2, track_running_stats=False), "track_running_stats=True"),
        (nn.InstanceNorm2d(2), "BatchNorm"),
        (nn.ConstantPad2d(1, 1.0), "with zeros"),
        (nn.Upsample(scale_factor=2), "resize the data"),
        (nn.Linear(5, 2), "flatten"),
        (nn.Sequential(nn.Sigmoid(), nn.Conv2d(2, 2, 1)), "fb.Square"),
        (nn.Softmax(0), "over the classes"),
        (nn.PReLU(), "fb.Square"),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, nn.Module) else "",
)
def test_unsupported_layers(layer, message):
    with pytest.raises(fb.NetworkError, match=f"(?s)encryption:.*0.*{message}"):
        fb.from_torch(nn.Sequential(layer), (2, 5, 5), **OPTIONS)


def through_a_view(m, x):
    y = m.layer(x)
    y.view(-1, 2, 2).mul_(2)
    return y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, x: x * m.layer(x), "two different tensors"),
        (lambda m, x: x * x * x, "degree 3"),
        (lambda m, x: x**3, "power 2"),
        (lambda m, x: 1 / x, "no integer form"),
        (lambda m, x: x.long().float(), "rounding"),
        (lambda m, x: x // 2, "no integer form"),
        (lambda m, x: x - x.mean(0), "over the batch"),
        (lambda m, x: x.flip(0), "batch axis"),
        (lambda m, x: torch.cat([x, torch.ones(len(x), 1)], 1), "joins a constant"),
        (lambda m, x: F.dropout(x), "training=self.training"),
        (lambda m, x: x + torch.randn(4), "randn"),
        (lambda m, x: x if x.max() < 100 else -x, "reads a value into Python"),
        (lambda m, x: x if max(x.flatten().tolist()) < 100 else -x, "reads a value into Python"),
        (lambda m, x: x if x.numpy().max() < 100 else -x, "reads a value into Python"),
        (lambda m, x: x * len(x), "does not compute what the model does"),
        (through_a_view, "does not compute what the model does"),
        (lambda m, x: (x, x), r"set output to one of \[0, 1\]"),
        (lambda m, x: m.layer(x).softmax(1)[:, 1], "keep it as the last layer"),
        (lambda m, x: x[:, x[0].argmax()], "no integer form"),
        (lambda m, x: m.layer.bias, "does not come from its input"),
    ],
)
def test_what_tracing_cannot_follow_is_never_silent(forward, function, message):
    with pytest.raises(fb.NetworkError, match=message):
        fb.from_torch(forward(function, layer=nn.Linear(4, 4)), (4,), **OPTIONS)


@pytest.mark.parametrize("shape", [(3, 7, 6), (2, 9, 9), (7, 6), (1, 2, 7, 6), (2, 0, 6), 5])
def test_a_wrong_shape(zoo, shape):
    with pytest.raises(fb.FewbitsError, match="input_shape"):
        fb.from_torch(zoo("padded_norm")[0], shape, **OPTIONS)


@pytest.mark.parametrize("value", [float("nan"), float("inf")])
@pytest.mark.parametrize("name", ["0.weight", "1.running_mean", "5.bias"])
def test_parameters_that_are_not_finite(zoo, name, value):
    module, shape = zoo("padded_norm")
    module.state_dict()[name].view(-1)[0] = value
    with pytest.raises(fb.NetworkError, match=f"{name[0]}.*NaN or an infinity; train"):
        fb.from_torch(module, shape, **OPTIONS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weight_bits": None}, "pass weight_bits"),
        ({"weight_bits": 9}, "1 to 8, 16 or 32"),
        ({"weight_bits": {"head": 4}}, "no weighted layer"),
        ({"weightbits": 4}, "no such option"),
        ({"ptq_scale": "min"}, "max, range, fixed"),
        ({"input_range": None}, r"give \(low, high\)"),
        ({"input_range": (3, 0)}, "low end below"),
        ({"input_range": (0.0, 1.0)}, "pass input_bits"),
        ({"std": 0}, "positive"),
        ({"mean": [1, 2, 3]}, "give one, or 2"),
        ({"sample": [[0.5, 0.5]]}, "pass input_bits"),
        ({"sample": [[0, 4]]}, "outside the range"),
        ({"sample": np.zeros((0, 2))}, "empty"),
        ({"class_names": ["a", "b", "c"]}, "give 2"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(fb.FewbitsError, match=message):
        fb.from_torch(nn.Linear(2, 2), (2,), **OPTIONS | options)


def test_a_fractional_bias_beside_whole_weights_is_not_rounded_unasked():
    layer = nn.Linear(2, 1)
    nn.init.ones_(layer.weight), nn.init.constant_(layer.bias, 0.5)
    with pytest.raises(fb.NetworkError, match="round the bias"):
        fb.from_torch(layer, (2,), (0, 3))


def test_weights_that_all_round_to_zero():
    layer = nn.Linear(100, 2)
    with pytest.raises(fb.NetworkError, match="every weight rounds to zero"):
        fb.from_torch(layer, (100,), (0, 3), weight_bits=2, ptq_scale="fixed")


def test_a_state_dict_is_no_module():
    with pytest.raises(fb.InputError, match="load its weights"):
        fb.from_torch(nn.Linear(2, 2).state_dict(), (2,), **OPTIONS)
