"""Import with exact=False, against the model's own runtime."""

import io
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from brevitas import nn as qnn
from float_nets import decrypted, imported, mlp, own_scores, pixels, resnet, toy_rings
from torch import nn
from torch.nn import functional

import fewbits as fb

VERSION_1 = Path(__file__).parents[2] / "data" / "approximate-v1.fbn"


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def prelu():
    layer = nn.PReLU(6)
    layer.weight.data = torch.linspace(-0.5, 0.5, 6)
    return layer


ACTIVATIONS = {
    **{
        kind.__name__: kind for kind in (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.SiLU, nn.GELU, nn.Tanh, nn.Sigmoid, nn.ELU)
    },
    **{kind.__name__: kind for kind in (nn.SELU, nn.Mish, nn.Hardswish, nn.Hardsigmoid, nn.Softplus, nn.RReLU)},
    "CELU": lambda: nn.CELU(0.7),
    "PReLU": prelu,
    "GELU by tanh": lambda: nn.GELU("tanh"),
    "SiLU in place": lambda: nn.SiLU(inplace=True),
    "quick GELU": lambda: Function(lambda x: x * torch.sigmoid(1.702 * x)),
    "a cubic": lambda: Function(lambda x: 0.5 + 0.2 * x - 0.004 * x**3),
    "a sum of powers": lambda: Function(lambda x: sum(x**k / (k + 1) for k in range(4))),
    "a quintic": lambda: Function(lambda x: x * x * x * (x * x - 1) / 8 + x),
    "a gated ReLU": lambda: Function(lambda x: functional.relu(x) * torch.tanh(x)),
}


def as_onnx(model, shape, opset):
    file = io.BytesIO()
    torch.onnx.export(model.eval(), torch.zeros(1, *shape), file, opset_version=opset, dynamo=False)
    return onnx.load_from_string(file.getvalue())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_kept_from_torch_from_onnx_and_in_the_file(tmp_path, name):
    model, shape = mlp(ACTIVATIONS[name], 2)
    raw, nets = pixels(shape, 40, seed=1), [imported(model, shape)]
    for opset in () if name == "RReLU" else (13, 20):
        options = {"mean": 128, "std": 64, "sample": raw, "verbose": False}
        nets.append(fb.from_onnx(as_onnx(model, shape, opset), None, (0, 255), exact=False, **options))
    nets[0].save(tmp_path / "net")
    for net in (*nets, fb.load(tmp_path / "net")):
        assert np.allclose(net.dequantize(net(raw)), own_scores(model, raw), atol=1e-5)
        assert len(net.survey.reaches) == 2
        assert (net.exact, "approximate" in net.notes) == (False, True)


def test_it_is_never_chosen_unasked():
    model, shape = mlp(nn.SiLU)
    with pytest.raises(fb.NetworkError, match=r"silu has no integer form(.|\n)*exact=False"):
        fb.from_torch(model, shape, (0, 255), weight_bits=8)


def test_ranges_cover_the_sample_with_their_headroom():
    model, shape = mlp(nn.ReLU)
    sample = pixels(shape, 500)
    inner = own_scores(model[:1], sample)
    for headroom in (1, 3):
        (reach,) = imported(model, shape, sample=sample, headroom=headroom).survey.reaches.values()
        assert np.allclose(reach.radius, headroom * 4 * inner.std(axis=0), rtol=1e-3)
        assert (np.abs(inner - reach.centre) * headroom <= reach.radius).all()


def test_real_inputs_with_their_channels_last_run_under_encryption():
    inner, _ = resnet(nn.Tanh, (1,))
    model = nn.Sequential(Function(lambda x: x.permute(0, 3, 1, 2)), inner).eval()
    raw = np.random.default_rng(0).uniform(-1, 1, (64, 4, 4, 2))
    net = fb.from_torch(model, (4, 4, 2), (-1.0, 1.0), sample=raw, exact=False, verbose=False)
    with toy_rings(), torch.no_grad():
        scores = net.dequantize(decrypted(fb.compile(net, precision=1e-4), net.quantize(raw[:1])))
        assert np.allclose(scores, model(torch.tensor(raw[:1]).float()), atol=1e-3)
    assert (net.input.layout, net.input.range[1] - net.input.range[0]) == ("channels last", 2**16 - 1)


@pytest.mark.parametrize(
    ("middle", "options", "message"),
    [
        (nn.ReLU, {"sample": None}, "give those as sample="),
        (nn.ReLU, {"sample": pixels((6,), 5)}, "give at least 32"),
        (nn.ReLU, {"sample": np.full((40, 6), 7)}, "the same scores"),
        (nn.ReLU, {"headroom": 0.5}, "headroom"),
        (nn.ReLU, {"weight_bits": 8}, "weight_bits is for an exact network"),
        (qnn.QuantReLU, {}, "leave out exact=False"),
        (lambda: nn.LayerNorm(6), {}, "use BatchNorm"),
        (lambda: Function(lambda x: x * x.flip(1)), {}, "two different tensors"),
    ],
)
def test_what_cannot_be_is_refused(middle, options, message):
    with pytest.raises(fb.FewbitsError, match=message):
        imported(*mlp(middle), **options)


def test_a_max_pool_pads_only_what_is_never_negative():
    def model(*ahead, padding):
        return nn.Sequential(nn.Conv2d(1, 2, 1), *ahead, nn.MaxPool2d((3, 2), 2, padding), nn.Flatten())

    raw = pixels((1, 5, 6), 9)
    for each in (model(padding=0), model(nn.ReLU(), padding=1)):
        net = imported(each, (1, 5, 6))
        assert np.allclose(net.dequantize(net(raw)), own_scores(each, raw), atol=1e-5)
    with pytest.raises(fb.NetworkError, match="pads values that may be negative"):
        imported(model(padding=1), (1, 5, 6))


def test_version_1_opens_whole():
    model, shape = resnet(nn.SiLU)
    net, raw = fb.load(VERSION_1), pixels(shape, 3)
    assert np.allclose(net.dequantize(net(raw)), own_scores(model, raw), atol=1e-5)
    assert net.to_bytes() == VERSION_1.read_bytes()
