"""Transposes, slices, concatenations and sums, from PyTorch and from its ONNX export, held against the module."""

import warnings

import numpy as np
import pytest
import torch
from oracle import naive_logits
from runs import logits_of
from torch import nn
from torch.nn import functional as F

import fewbits as fb

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::fewbits.AgreementWarning")

ROW, FIRST, LAST, SIGNAL = (6,), (3, 6, 5), (6, 5, 3), (7, 3)


def last(x):
    return x.permute(0, *range(2, x.ndim), 1)


def channels(x):
    return x.permute(0, x.ndim - 1, *range(1, x.ndim - 1))


def as_in_keras(m, x):
    x = last(m.conv(channels(F.pad(x, (0, 0, 1, 0, 0, 1))))) ** 2
    return m.head((torch.cat([x, x + 1], 3) * torch.arange(8)).mean((1, 2)))


CASES = {
    "one output of several": (ROW, lambda m, x: m.a(x)[:, 1]),
    "slices": (ROW, lambda m, x: m.head(m.a(x[:, 1:4]) ** 2 + x[:, 2:])),
    "a slice squared": (ROW, lambda m, x: m.head(x[:, ::2] * x[:, ::2])),
    "indices": (ROW, lambda m, x: m.head(x[:, [4, 0, 0]] * torch.tensor([1.0, 2, 3]))),
    "chunks": (ROW, lambda m, x: m.head(m.a(x.chunk(2, 1)[1]) - m.b(x.split([2, 4], 1)[0]))),
    "wide and deep": (ROW, lambda m, x: m.head(torch.cat([x, m.a(x) ** 2], 1))),
    "joined, then squared": (ROW, lambda m, x: m.head((torch.cat([m.a(x), m.b(x[:, :2])], 1) * torch.arange(8)) ** 2)),
    "joined at the end": (ROW, lambda m, x: torch.cat([m.a(x), m.b(x) ** 2, x[:, :1]], 1)),
    "joined and added": (ROW, lambda m, x: m.head(torch.cat([m.a(x), x[:, :2]], 1) + x)),
    "stacked": (ROW, lambda m, x: m.head(torch.stack([m.a(x), m.b(x) ** 2], 2).flatten(1))),
    "sums over features": (ROW, lambda m, x: (m.a(x) ** 2).sum(1) - x.mean(1)),
    "a sum over channels": (FIRST, lambda m, x: m.head(m.conv(x).sum(1).flatten(1) ** 2)),
    "joined channels": (FIRST, lambda m, x: m.head(m.other(torch.cat([m.conv(x) ** 2, x], 1)).flatten(1))),
    "a crop": (FIRST, lambda m, x: m.head(m.conv(x[:, [2, 0, 0], 1::2, 1:-1]).flatten(1))),
    "channels last, cropped": (LAST, lambda m, x: m.head(m.conv(channels(x[:, 2:-1, :3])).flatten(1))),
    "a transpose ahead of flatten": (FIRST, lambda m, x: m.head(last(m.conv(x) ** 2).flatten(1))),
    "channels last": (LAST, lambda m, x: m.head(last(m.conv(channels(x)) ** 2).flatten(1))),
    "channels last, flattened": (LAST, lambda m, x: m.head((x * torch.tensor([1.0, 2, 3])).flatten(1))),
    "channels last, pooled": (LAST, lambda m, x: m.head(F.avg_pool2d(channels(x), 2).flatten(1) ** 2)),
    "channels last, in groups": (LAST, lambda m, x: m.head(m.grouped(channels(x)).flatten(1))),
    "channels last throughout": (LAST, as_in_keras),
    "channels last, with a shortcut": (LAST, lambda m, x: m.head((last(m.same(channels(x))) + x).flatten(1))),
    "a signal, channels last": (SIGNAL, lambda m, x: m.head(last(m.line(channels(x)) ** 2).flatten(1))),
}


def build(forward, name):
    shape, function = CASES[name]
    module = forward(
        function,
        a=nn.LazyLinear(4),
        b=nn.LazyLinear(4),
        head=nn.LazyLinear(3),
        conv=nn.Conv2d(3, 4, 3, padding=1),
        other=nn.Conv2d(7, 2, 2),
        same=nn.Conv2d(3, 3, 3, padding=1),
        grouped=nn.Conv2d(3, 6, 2, stride=(1, 2), dilation=2, groups=3, padding=(0, 1)),
        line=nn.Conv1d(3, 2, 3, stride=2, padding=1),
    )
    module(torch.zeros(2, *shape))
    for key, layer in list(module.named_children()):
        if getattr(layer, "has_uninitialized_params", bool)():
            delattr(module, key)
    return module.eval(), shape


@pytest.mark.parametrize("route", ["module", "onnx"])
@pytest.mark.parametrize("name", CASES)
def test_the_network_computes_what_the_module_does(forward, error_of, tmp_path, name, route):
    module, shape = build(forward, name)
    options = {"input_bits": 14, "weight_bits": 16, "fold_bits": 14, "bias_bits": 14, "task": "regression"}
    options |= {"sample": torch.rand(9, *shape).numpy(), "verbose": False}
    if route == "onnx":
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(module, (torch.zeros(2, *shape),), tmp_path / "m.onnx", dynamo=False)
        net = fb.from_onnx(tmp_path / "m.onnx", None, (0, 1), **options)
    else:
        net = fb.from_torch(module, shape, (0, 1), **options)
    assert (net.input.shape, net.input.channels_last) == (shape, shape in (LAST, SIGNAL))
    assert error_of(net, module) < 2e-3
    assert not {"concat", "shortcut"} & {node.layer.kind for node in net.nodes}


@pytest.mark.parametrize("name", ["channels last", "channels last, in groups", "wide and deep"])
def test_it_runs_exactly_under_encryption(forward, tmp_path, name):
    module, shape = build(forward, name)
    fb.from_torch(module, shape, (0, 7), weight_bits=3, verbose=False).save(tmp_path / "net")
    net, x = fb.load(tmp_path / "net"), np.random.default_rng(0).integers(0, 8, (1, *shape))
    assert logits_of(fb.compile(net), x, "native") == naive_logits(net, x)


def test_a_transposed_input_costs_no_layer_of_its_own_and_keeps_a_mean_for_each_channel(forward):
    module, mean = build(forward, "channels last")[0], np.array([10, 100, 200])
    raw = np.random.default_rng(0).integers(0, 256, (20, *LAST))
    options = {"input_bits": 8, "weight_bits": 8, "mean": mean, "std": [50, 60, 70], "sample": raw}
    net = fb.from_torch(module, LAST, (0, 255), **options)
    assert "100.00%" in net.notes["agreement"]
    plain = fb.from_torch(module, LAST, (0, 255), weight_bits=8)
    assert [node.layer.kind for node in plain.nodes] == ["reshape", "conv", "square", "reshape", "dense"]


def test_pixels_that_are_moved_ahead_of_a_convolution_are_refused(forward):
    module = forward(lambda m, x: m.b(m.a(x).transpose(2, 3)), a=nn.Conv2d(3, 3, 1), b=nn.Conv2d(3, 1, 2))
    with pytest.raises(fb.NetworkError, match=r"b \(Conv2d\): a transpose or an index ahead of it"):
        fb.from_torch(module, FIRST, (0, 1), weight_bits=8)


def test_heads_are_picked_or_joined(forward):
    module = forward(lambda m, x: {"a": m.a(x).sigmoid(), "b": m.b(x).sigmoid()}, a=nn.Linear(2, 1), b=nn.Linear(2, 2))
    with pytest.raises(fb.NetworkError, match=r"set output to one of \['a', 'b'\]"):
        fb.from_torch(module, (2,), (0, 9), weight_bits=8)
    options = {"weight_bits": 16, "fold_bits": 16, "sample": [[0, 3], [9, 1], [4, 4]]}
    nets = [fb.from_torch(module, (2,), (0, 9), output=each, **options) for each in ("a", ["a", "b"])]
    assert [(net.output.task, net.outputs) for net in nets] == [("binary", 1), ("multilabel", 3)]
