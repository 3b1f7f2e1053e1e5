import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import networks, sample_inputs, ternary
from oracle import naive_logits

from fewbits_base.errors import FewbitsError, WidthError
from fiw.graph import INPUT
from fiw.layers import Add, Conv, Dense, Reshape, Square, SumPool
from fiw.processing import InputSpec, OutputSpec
from fiw.real.floatnet import SQUARE, FloatNet, FloatNode, FloatPool, Quadratic, ScaleShift, Weighted
from qat.export.fold import fold, on_integers
from qat.export.integer import export
from qat.export.ptq import quantise

IMAGE = InputSpec((2, 6, 6), (0, 3))
FINE = {"weight_bits": 32, "fold_bits": 30, "bias_bits": 30}


def by_torch(net, batch):
    values = {INPUT: torch.tensor(np.asarray(batch), dtype=torch.float64)}
    for node in net.nodes:
        op, x = node.op, values[node.inputs[0]]

        def column(array, ndim=x.ndim):
            return torch.tensor(array).reshape(-1, *[1] * (ndim - 2))

        if isinstance(op, Weighted | FloatPool) and x.ndim == 4:
            x = F.pad(x, (*op.padding[2:], *op.padding[:2]))
        if isinstance(op, Weighted) and x.ndim == 4:
            x = F.conv2d(x, torch.tensor(op.weight), None, op.stride, 0, op.dilation, op.groups) + column(op.bias)
        elif isinstance(op, Weighted):
            x = x @ torch.tensor(op.weight).T + column(op.bias)
        elif isinstance(op, FloatPool):
            x = F.avg_pool2d(x, op.kernel, op.stride, divisor_override=1) * op.factor
        elif isinstance(op, ScaleShift):
            x = column(op.scale) * x + column(op.shift)
        elif isinstance(op, Quadratic):
            x = column(op.a) * x**2 + column(op.b) * x + column(op.c)
        else:
            x = x + values[node.inputs[1]] if isinstance(op, Add) else x.reshape(len(x), *op.shape)
        values[node.name] = x
    return values[net.output].flatten(1).numpy()


def in_a_row(shape, **ops):
    names = [INPUT, *ops]
    return FloatNet(shape, tuple(FloatNode(name, op, (names[i],)) for i, (name, op) in enumerate(ops.items())))


def quantised(seed, *shape, step=0.25, bias=0.0, **geometry):
    return Weighted(ternary(seed, *shape) * step, np.full(shape[0], bias), step=np.full(shape[0], step), **geometry)


def floats(seed, *shape, **geometry):
    rng = np.random.default_rng(seed)
    return Weighted(rng.normal(size=shape) / 4, rng.normal(size=shape[0]), **geometry)


def norm(seed, channels):
    rng = np.random.default_rng(seed)
    return ScaleShift(rng.uniform(0.5, 2, channels), rng.normal(size=channels))


def error_of(net, network):
    x = sample_inputs(network, 16)
    expected = by_torch(net, x)
    return np.abs(network.dequantize(network(x)) - expected).max() / max(np.abs(expected).max(), 1e-3)


@st.composite
def float_nets(draw):
    """Random graphs, with float and quantised weights and with coefficients of either sign or zero."""
    skeleton = draw(networks(max_side=5, weights=(1, 7)))
    rng, nodes, alias = np.random.default_rng(draw(st.integers(0, 2**32))), [], {}

    def coefficients(name):
        count = draw(st.sampled_from([1, skeleton.shapes[name][0], skeleton.shapes[name][0]]))
        return rng.uniform(0.3, 2, count) * rng.choice([-1, 0, 1], count, p=[0.3, 0.1, 0.6])

    def maybe_affine(name):
        if draw(st.booleans()):
            alias[name] = f"{name}_norm"
            nodes.append(FloatNode(alias[name], ScaleShift(coefficients(name), coefficients(name)), (name,)))

    maybe_affine(INPUT)
    for node in skeleton.nodes:
        op = layer = node.layer
        if isinstance(layer, Conv | Dense):
            step = np.resize(np.abs(coefficients(node.name)) / 8 + 0.01, len(layer.weight))
            geometry = (layer.stride, layer.padding, layer.dilation, layer.groups) if isinstance(layer, Conv) else ()
            op = Weighted((layer.weight.T * step).T, coefficients(node.name), *geometry)
            op = replace(op, step=step) if draw(st.booleans()) else op
        elif isinstance(layer, SumPool):
            op = FloatPool(layer.kernel, layer.stride, layer.padding, 1 / math.prod(layer.kernel))
        elif isinstance(layer, Square):
            op = Quadratic(*(coefficients(node.name) for _ in "abc")) if draw(st.booleans()) else SQUARE
        nodes.append(FloatNode(node.name, op, tuple(alias.get(name, name) for name in node.inputs)))
        maybe_affine(node.name)
    return FloatNet(skeleton.input.shape, tuple(nodes)), skeleton.input


@given(float_nets())
@settings(max_examples=100)
def test_folding_and_a_fine_export_keep_the_function(case):
    net, spec = case
    network = export(net, spec, **FINE).network
    assert error_of(net, network) < 1e-4
    x = sample_inputs(network, 3)
    np.testing.assert_allclose(net(x), by_torch(net, x), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(by_torch(fold(net), x), by_torch(net, x), rtol=1e-7, atol=1e-7)


def test_quantised_weights_keep_their_integers_and_names():
    net = in_a_row(
        IMAGE.shape,
        conv=quantised(0, 3, 2, 3, 3, bias=0.8),
        rms=ScaleShift(np.array([0.5]), np.zeros(1)),
        act=SQUARE,
        pool=FloatPool((2, 2), (2, 2), factor=0.25),
        flat=Reshape((12,)),
        fc=quantised(1, 4, 12, bias=-1.0),
    )
    result = export(net, IMAGE, output=OutputSpec(3.0, 7.0), notes={"dataset": "none"})
    layers = {node.name: node.layer for node in result.network.nodes}
    assert list(layers) == ["conv", "act", "pool", "flat", "fc"]
    assert (layers["conv"].weight == ternary(0, 3, 2, 3, 3)).all()
    assert (layers["fc"].weight == ternary(1, 4, 12)).all()
    assert (layers["conv"].bias.tolist(), layers["fc"].bias.tolist()) == ([3] * 3, [-1024] * 4)
    assert (result.network.output, result.network.notes) == (OutputSpec(3 / 1024, 7.0), {"dataset": "none"})
    assert [(cost.name, cost.bits) for cost in result.fold_costs] == [("rms", 0)]


@pytest.mark.parametrize(
    ("rule", "bits", "integers", "step"),
    [
        ("max", 3, [-1, 0, 3], 0.5),
        ("range", 3, [-1, 0, 2], 0.7),
        ("fixed", 3, [-2, 0, 3], 1 / 3),
        ("max", 1, [-1, 1, 1], 2.2 / 3),
    ],
)
def test_the_three_scale_factors(rule, bits, integers, step):
    result = quantise(np.array([-0.6, 0.1, 1.5]), bits, rule)
    assert (result[0].tolist(), result[1]) == (integers, pytest.approx(step))


def normalised_net(weighted, with_norms=True):
    ops = {
        "conv1": weighted(0, 8, 2, 3, 3),
        "bn1": norm(1, 8),
        "act1": SQUARE,
        "conv2": weighted(2, 8, 8, 3, 3),
        "bn2": norm(3, 8),
        "act2": SQUARE,
        "flat": Reshape((32,)),
        "fc": weighted(4, 5, 32),
    }
    return in_a_row(IMAGE.shape, **{name: op for name, op in ops.items() if with_norms or "bn" not in name})


def test_float_weights_absorb_batch_norm_for_free():
    net = normalised_net(floats)
    result = export(net, IMAGE, weight_bits={"conv1": 8, "conv2": 8, "fc": 6})
    assert [(cost.name, cost.bits) for cost in result.fold_costs] == [("bn1", 0), ("bn2", 0)]
    assert [np.abs(n.layer.weight).max() for n in result.network.nodes if hasattr(n.layer, "weight")] == [127, 127, 31]
    assert error_of(net, result.network) < 0.05


@pytest.mark.parametrize("fold_bits", [4, 8, 16])
def test_fold_costs_add_up_to_the_growth_in_width(fold_bits):
    result = export(normalised_net(quantised), IMAGE, fold_bits=fold_bits)
    plain = export(normalised_net(quantised, with_norms=False), IMAGE).network
    growth = result.network.intervals["fc"].range.bits - plain.intervals["fc"].range.bits
    assert [cost.name for cost in result.fold_costs] == ["bn1", "bn2"]
    assert sum(cost.bits for cost in result.fold_costs) == pytest.approx(growth, abs=2)
    assert growth <= 3 * fold_bits + 2


def test_the_huge_scale_of_a_dead_channel_does_not_crowd_out_the_others():
    conv = quantised(0, 3, 2, 3, 3)
    conv.weight[0] = 0
    bn = ScaleShift(np.array([3000.0, 1.0, 0.7]), np.array([1.3, 0.5, -0.25]))
    net = in_a_row(IMAGE.shape, conv=conv, bn=bn, act=SQUARE, out=quantised(1, 2, 3, 3, 3, padding=(1, 1, 1, 1)))
    assert error_of(net, export(net, IMAGE, bias_bits=8).network) < 0.02


@pytest.mark.parametrize("a", [0.0, 1e-9, -1e-3])
def test_a_channel_that_is_all_but_linear_keeps_its_linear_term(a):
    act = Quadratic(np.array([a, 0.3]), np.array([3.0, 0.5]), np.zeros(1))
    net = in_a_row(IMAGE.shape, conv=floats(0, 2, 2, 3, 3), act=act, out=floats(1, 2, 2, 3, 3))
    assert error_of(net, export(net, IMAGE, weight_bits=8).network) < 0.03


def test_a_coarse_first_bias_gets_a_multiplier_and_a_cost():
    net = in_a_row((1,), fc=Weighted(np.ones((1, 1)), np.array([0.5]), step=np.ones(1)), act=SQUARE)
    result = export(net, InputSpec((1,), (0, 1)))
    assert result.network.dequantize(result.network([[0], [1]])).tolist() == [[0.25], [2.25]]
    assert [(cost.name, cost.bits) for cost in result.fold_costs] == [("fc", 2)]
    assert not export(net, InputSpec((1,), (0, 1)), bias_bits=0).fold_costs


def deep(squares):
    ops = {}
    for i in range(squares):
        ops |= {f"fc{i}": floats(i, 3, 3), f"act{i}": SQUARE}
    return in_a_row((3,), **ops, out=floats(9, 3, 3))


def test_a_skip_over_hundreds_of_bits_is_aligned():
    net = deep(3)
    net = FloatNet((3,), (*net.nodes, FloatNode("skip", Add(), ("out", INPUT))))
    network = export(net, InputSpec((3,), (0, 3)), weight_bits=32).network
    assert network.intervals["skip"].range.bits > 400
    assert error_of(net, network) < 1e-6
    assert network([[1, 2, 3]]).tolist() == naive_logits(network, [[1, 2, 3]])


def test_scales_may_leave_float64_between_layers_but_not_at_the_output():
    tiny, huge = (ScaleShift(np.array([scale]), np.zeros(1)) for scale in (1e-200, 1e200))
    net = in_a_row((1,), down=tiny, act=SQUARE, fc=quantised(2, 1, 1, step=1e300), up=huge)
    assert export(net, InputSpec((1,), (0, 3))).network.output.scale == pytest.approx(1e100)
    with pytest.raises(WidthError, match=r"out: the output's scale is about 2\^-\d+"):
        export(deep(5), InputSpec((3,), (0, 3)), weight_bits=32)


def test_fold_leaves_only_weights_and_squares_on_the_integers():
    aespa = Quadratic(np.array([0.3, -0.2, 0.1]), np.array([0.5, 0.4, -0.3]), np.array([0.1, 0.0, 2.0]))
    pool = FloatPool((2, 2), (2, 2), factor=0.25)
    net = in_a_row(
        IMAGE.shape,
        conv=floats(0, 3, 2, 3, 3),
        bn=norm(1, 3),
        act=aespa,
        pool=pool,
        flat=Reshape((12,)),
        fc=floats(2, 4, 12),
    )
    spec = replace(IMAGE, scale=(0.5, 2.0), offset=(-1.0, 3.0))
    folded = fold(on_integers(net, spec))
    assert [node.name for node in folded.nodes] == ["conv", "act", "pool", "flat", "fc"]
    assert folded.nodes[1].op is SQUARE
    x = np.random.default_rng(0).integers(0, 4, (5, *IMAGE.shape))
    raw = x * np.reshape(spec.scale, (2, 1, 1)) + np.reshape(spec.offset, (2, 1, 1))
    np.testing.assert_allclose(by_torch(folded, x), by_torch(net, raw))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "conv1, conv2, fc: the weights are not whole numbers; pass weight_bits"),
        ({"weight_bits": {"conv1": 4}}, "conv2, fc: the weights"),
        ({"weight_bits": {"conv9": 4}}, "'conv9', which is no weighted layer"),
        ({"weight_bits": 9}, "pick 1 to 8, 16 or 32"),
        ({"weight_bits": 8, "ptq_scale": "mean"}, "pick one of max, range, fixed"),
        ({"weight_bits": 8, "fold_bits": 0}, "fold_bits=0"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(FewbitsError, match=message):
        export(normalised_net(floats), IMAGE, **options)


def test_nan_is_refused_by_layer():
    with pytest.raises(FewbitsError, match="bn: its scale holds NaN"):
        export(in_a_row(IMAGE.shape, bn=ScaleShift(np.array([np.nan]), np.zeros(1))), IMAGE)
