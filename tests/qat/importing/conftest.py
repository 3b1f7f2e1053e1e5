"""Models as people write them. Tests get one by name from `zoo`, or each in turn from `model`."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fewbits as fb

IMAGE = (2, 7, 6)


class Forward(nn.Module):
    """A module with these layers, whose forward is `function(self, x)`."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


class Aespa(nn.Module):
    """HyPHEN's activation: Hermite polynomials, each normalised on its own."""

    def __init__(self, channels):
        super().__init__()
        self.norms = nn.ModuleList(nn.BatchNorm2d(channels, affine=False) for _ in range(3))
        self.gain, self.shift = nn.Parameter(torch.rand(channels, 1, 1) + 0.5), nn.Parameter(torch.rand(channels, 1, 1))

    def forward(self, x):
        basis = torch.ones_like(x), x, (x * x - 1) / 2**0.5
        terms = (f * norm(h) for f, norm, h in zip((0.399, 0.5, 0.282), self.norms, basis, strict=True))
        return self.gain * sum(terms) + self.shift


def functional(m, x):
    x = F.conv2d(F.pad(x, (1, 0, 2, 1)), m.conv.weight, m.conv.bias, stride=(2, 1)) ** 2
    x = F.dropout(F.avg_pool2d(x, 2), 0.5, m.training)
    return F.linear(x.view(x.size(0), -1), m.head.weight, m.head.bias)


def residual(m, x):
    x = m.stem(x)
    out = m.norm(m.conv(torch.square(x)))
    out += x
    return m.head(torch.flatten(F.adaptive_avg_pool2d(out.pow(2), 1), 1))


def normalised(m, x):
    x = (x - torch.tensor([0.4, 0.6]).view(1, 2, 1, 1)) / torch.tensor([0.2, 0.3]).view(1, 2, 1, 1)
    x = m.conv(x)
    return m.head((0.125 * x**2 + 0.5 * x + 0.25).mean((2, 3)))


def _conv(inputs=2, **options):
    return nn.Conv2d(inputs, 4, 3, **options)


def _chain(*layers):
    return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(3))


MODELS = {
    "mlp": lambda: (_chain(nn.Linear(5, 8), nn.BatchNorm1d(8), fb.Square(), nn.Dropout()), (5,)),
    "padded_norm": lambda: (_chain(_conv(padding=1), nn.BatchNorm2d(4), fb.Square(), nn.AvgPool2d(2)), IMAGE),
    "norm_after_square": lambda: (_chain(_conv(), fb.Square(), nn.BatchNorm2d(4), _conv(4, padding="same")), IMAGE),
    "grouped": lambda: (_chain(_conv(groups=2, dilation=(2, 1)), fb.Square(), nn.AvgPool2d(2, 1, 1)), IMAGE),
    "conv1d": lambda: (_chain(nn.Conv1d(2, 3, 4, 2, 1), nn.BatchNorm1d(3), fb.Square(), nn.AvgPool1d(2)), (2, 13)),
    "aespa": lambda: (_chain(_conv(), Aespa(4), _conv(4, padding=1), Aespa(4)), IMAGE),
    "functional": lambda: (Forward(functional, conv=_conv(), head=nn.Linear(16, 3)), IMAGE),
    "residual": lambda: (
        Forward(residual, stem=_conv(), conv=_conv(4, padding=1), norm=nn.BatchNorm2d(4), head=nn.Linear(4, 3)),
        IMAGE,
    ),
    "normalised": lambda: (Forward(normalised, conv=_conv(padding=1), head=nn.Linear(4, 3)), IMAGE),
}


def build(name):
    """The module, in training mode and with BatchNorm statistics that are not the defaults; and its input shape."""
    torch.manual_seed(0)
    module, shape = MODELS[name]()
    with torch.no_grad():
        for _ in range(20):
            module(torch.rand(8, *shape))
        for layer in module.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.affine:
                layer.weight.uniform_(0.5, 1.5)[0] *= -1
                layer.bias.normal_()
    return module, shape


@pytest.fixture(params=MODELS)
def model(request):
    return build(request.param)


@pytest.fixture
def zoo():
    return build


@pytest.fixture
def forward():
    return Forward


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def error_of():
    """How far a network's scores lie from its module's on random inputs in [0, 1], as a share of their size."""

    def measure(net, module):
        raw = torch.rand(16, *net.input.shape, generator=torch.Generator().manual_seed(1))
        with torch.no_grad():
            expected = module.eval()(raw).reshape(len(raw), -1).numpy()
        return abs(net.dequantize(net(net.quantize(raw.numpy()))) - expected).max() / abs(expected).max()

    return measure
