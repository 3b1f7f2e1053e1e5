"""fb.convert, against the same model written with squares and sums."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import fewbits as fb


class Classic(nn.Module):
    """Activations and pools as functions, as methods and as layers."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(1, 4, 3, padding=1)
        self.block = nn.Sequential(
            nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.LeakyReLU(), nn.MaxPool2d(3, 1, 1)
        )
        self.hidden, self.head = nn.Linear(36, 8), nn.Linear(8, 2)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.first(x)), 2)
        x = F.dropout(x + self.block(x), 0.5, training=self.training)
        return F.log_softmax(self.head(self.hidden(x.view(x.size(0), -1)).tanh()), dim=1)


def test_layers_and_calls_are_replaced_in_a_copy():
    module, x = Classic(), torch.rand(5, 1, 6, 6)
    before, text = copy.deepcopy(module.state_dict()), repr(module)
    converted = fb.convert(module)
    assert converted.training
    assert not torch.equal(converted(x), converted(x))  # dropout is still on
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert repr(module) == text

    converted.load_state_dict(before)
    y = 4 * F.avg_pool2d(module.eval().first(x) ** 2, 2)
    y = y + 9 * F.avg_pool2d(module.block[:2](y) ** 2, 3, 1, 1)
    torch.testing.assert_close(converted.eval()(x), module.head(module.hidden(y.flatten(1)) ** 2).log_softmax(1))


def test_a_converted_model_fine_tunes():
    rng = np.random.default_rng(0)
    images, labels = rng.integers(0, 128, (400, 1, 6, 6), dtype=np.uint8), rng.integers(0, 2, 400)
    images[labels == 1, :, 2] += 100
    data = fb.load_data((images, labels))
    net = fb.train(fb.convert(Classic()), data, weight_bits=4, epochs=10, batch_size=32)
    assert fb.measure(net, data.test)["accuracy"] > 0.9


def test_an_activation_of_ones_own_becomes_one_square(forward):
    swish = forward(lambda m, x: x * torch.sigmoid(x))
    converted = fb.convert(nn.Sequential(nn.Linear(2, 2), swish, nn.Linear(2, 1), nn.Sigmoid()))
    assert [type(layer) for layer in converted] == [nn.Linear, fb.Square, nn.Linear, nn.Sigmoid]


def test_an_activation_in_place_is_not_lost(forward):
    def function(m, x):
        x = m.layer(x)
        x.relu_()
        return x + 1

    module, x = forward(function, layer=nn.Linear(2, 2)), torch.rand(3, 2)
    torch.testing.assert_close(fb.convert(module)(x), module.layer(x) ** 2 + 1)


@pytest.mark.parametrize("rows", [len, lambda x: x.size(0)])
def test_a_forward_that_reads_sizes(forward, error_of, rows):
    def function(m, x):
        x = F.relu(m.conv(x), inplace=True)
        return m.head(F.max_pool2d(x, x.shape[2]).view(rows(x), -1))

    module, x = forward(function, conv=nn.Conv2d(1, 2, 3), head=nn.Linear(2, 2)), torch.rand(3, 1, 5, 5)
    converted = fb.convert(module, (1, 5, 5))
    torch.testing.assert_close(converted(x), module.head((module.conv(x) ** 2).sum((2, 3))))
    converted(x).sum().backward()
    assert error_of(fb.from_torch(converted, (1, 5, 5), (0, 1), input_bits=12, weight_bits=16), converted) < 0.01
    with pytest.raises(RuntimeError):
        converted(x[0, 0])
    assert F.relu(torch.tensor(-2.0)) == 0


def test_signals_and_adaptive_pools():
    module = nn.Sequential(nn.Conv1d(1, 2, 3), nn.GELU(), nn.MaxPool1d(2), nn.AdaptiveMaxPool1d(1))
    x = torch.rand(3, 1, 10)
    torch.testing.assert_close(fb.convert(module, (1, 10))(x), (module[0](x) ** 2).mean(2, keepdim=True))


@pytest.mark.parametrize("shape", [None, (4,)])
def test_a_layer_with_no_replacement_is_refused(shape):
    with pytest.raises(fb.NetworkError, match=r"1 \(LayerNorm\).*BatchNorm"):
        fb.convert(nn.Sequential(nn.ReLU(), nn.LayerNorm(4)), shape)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.squash(m.head(m.relu(m.first(x)))),
        lambda m, x: m.flat(m.squash(m.head(m.relu(m.first(x)))))[:, 0],
        lambda m, x: m.squash(m.head(m.squash(m.first(x)))),
        lambda m, x: m.squash(m.head(m.relu(m.first(x.view(len(x), -1))))),
        lambda m, x: m.head(m.squash(m.first(x))).sigmoid(),
    ],
)
def test_the_sigmoid_that_runs_last_stays_wherever_it_is_declared(forward, function):
    layers = {"first": nn.Linear(2, 4), "head": nn.Linear(4, 1), "squash": nn.Sigmoid(), "flat": nn.Flatten()}
    module, x = forward(function, **layers, relu=nn.ReLU()), torch.rand(3, 2)
    torch.testing.assert_close(fb.convert(module, (2,))(x).ravel(), module.head(module.first(x) ** 2).sigmoid().ravel())


@pytest.mark.parametrize("squares", [0, 1, 2, 3, 4])
def test_a_budget_keeps_the_first_squares_to_run_and_says_which(forward, capsys, squares):
    def function(m, x):
        return m.head(m.relu(m.third(F.relu(m.second(m.relu(m.first(x)))))))

    layers = {name: nn.Linear(2, 2) for name in ("head", "third", "second", "first")}
    module, x = forward(function, relu=nn.ReLU(), **layers), torch.rand(3, 2)
    converted, expected = fb.convert(module, (2,), squares=squares), x
    for index, layer in enumerate([module.first, module.second, module.third]):
        expected = layer(expected) ** (2 if index < squares else 1)
    torch.testing.assert_close(converted(x), module.head(expected))
    said = [line.partition(": ")[2].replace("none", "").split() for line in capsys.readouterr().err.splitlines()]
    assert list(map(len, said)) == [min(squares, 3), max(3 - squares, 0)]


def test_a_model_on_a_budget_fine_tunes_to_a_network_with_that_many_squares():
    data = fb.load_data((np.random.default_rng(0).integers(0, 256, (40, 1, 6, 6), dtype=np.uint8), np.arange(40) % 2))
    net = fb.train(fb.convert(Classic(), (1, 6, 6), squares=2), data, epochs=1, batch_size=8)
    assert [node.layer.kind for node in net.nodes].count("square") == 2


@pytest.mark.parametrize(
    ("shape", "squares", "message"), [(None, 1, "pass input_shape"), ((2,), -1, "squares"), ((2,), 1.5, "squares")]
)
def test_an_unusable_budget_is_refused(shape, squares, message):
    with pytest.raises(fb.InputError, match=message):
        fb.convert(nn.ReLU(), shape, squares=squares)
