"""Models with quantised activations import to networks that give the scores of Brevitas and of onnxruntime."""

import copy
import re
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from brevitas import nn as qnn
from brevitas import quant
from brevitas.export import export_onnx_qcdq, export_qonnx
from brevitas.inject.enum import FloatToIntImplType, ScalingImplType
from brevitas.quant.float import Fp8e4m3ActPerTensorFloat
from torch import nn
from torch.nn import functional as F

import fewbits as fb
from fiw.tables import obstacles

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning",
    "ignore::torch.jit.TracerWarning",
    "ignore::fewbits.ClippedInputWarning",
    "ignore::fewbits.TableWarning",
    "error::fewbits.RoundingWarning",
    "error::RuntimeWarning:fiw.real.activations",
)

SHAPE = (2, 6, 6)
RAW = torch.rand(2000, *SHAPE, generator=torch.Generator().manual_seed(1)) * 2 - 0.7
KEEP = {"return_quant_tensor": True}
BY_CHANNEL = {
    "scaling_per_output_channel": True,
    "per_channel_broadcastable_shape": (1, 4, 1, 1),
    "scaling_stats_permute_dims": (1, 0, 2, 3),
}


def first(**options):
    return qnn.QuantIdentity(**{"bit_width": 4} | KEEP | options)


def conv(inputs=4, outputs=4, **options):
    return qnn.QuantConv2d(inputs, outputs, 3, **{"padding": 1, "weight_bit_width": 3} | options)


def relu(**options):
    return qnn.QuantReLU(**{"bit_width": 3} | options)


def norm():
    layer = nn.BatchNorm2d(4, momentum=None)
    layer.weight.data, layer.bias.data = torch.tensor([0.9, -1.3, 0.0, 0.6]), torch.rand(4)
    return layer


def head(features=144, **options):
    return nn.Flatten(), qnn.QuantLinear(features, 3, **{"weight_bit_width": 3} | options)


def around(activation, start=None):
    return start or first(), conv(2), norm(), activation, conv(), relu(), *head()


class Residual(nn.Module):
    """Brevitas's usual block: with `shared`, both branches pass through one quantiser ahead of the add."""

    def __init__(self, *, shared=True):
        super().__init__()
        self.body = nn.Sequential(conv(), norm(), relu(), conv(), norm())
        self.shared, self.out = first() if shared else nn.Identity(), relu()

    def forward(self, x):
        return self.out(self.shared(self.body(x)) + self.shared(x))


class Widening(nn.Module):
    """A shortcut that subsamples and pads, and then a concatenation."""

    def __init__(self):
        super().__init__()
        self.body, self.side, self.shared, self.out = conv(4, 6, stride=2), conv(6, 2), first(), relu()

    def forward(self, x):
        x = self.shared(self.body(x)) + self.shared(F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 1, 1)))
        return self.out(torch.cat([x.value, self.side(x).relu()], dim=1))


def rounding(mode):
    return lambda: around(first(float_to_int_impl_type=mode), first(float_to_int_impl_type=mode))


def truncating(mode):
    pool = lambda: qnn.TruncAvgPool2d(3, bit_width=3, float_to_int_impl_type=mode)  # noqa: E731
    return lambda: (first(), conv(2), relu(**KEEP), pool(), *head(16))


def binary():
    return qnn.QuantIdentity(quant.SignedBinaryActPerTensorConst)


def hard_tanh():
    return qnn.QuantHardTanh(bit_width=2, min_val=-1.0, max_val=1.0, scaling_impl_type=ScalingImplType.CONST)


def shifted():
    return first(act_quant=quant.ShiftedUint8ActPerTensorFloat)


MODELS = {
    "relu": lambda: around(relu()),
    "hard_tanh": lambda: around(hard_tanh(), hard_tanh()),
    "tanh": lambda: around(qnn.QuantTanh(bit_width=4)),
    "sigmoid": lambda: around(qnn.QuantSigmoid(bit_width=4), relu()),
    "binary": lambda: around(binary(), binary()),
    "ternary": lambda: around(qnn.QuantIdentity(quant.SignedTernaryActPerTensorConst)),
    "zero_points": lambda: around(shifted(), shifted()),
    **{mode.lower(): rounding(FloatToIntImplType[mode]) for mode in ("FLOOR", "CEIL", "ROUND_TO_ZERO", "DPU")},
    "by_channel": lambda: (first(), conv(2), relu(**BY_CHANNEL), conv(groups=4), relu(), *head()),
    "biases": lambda: (
        *(first(), conv(2, bias_quant=quant.Int16Bias, weight_scaling_per_output_channel=True), relu(**KEEP)),
        *head(bias_quant=quant.Int16Bias, weight_scaling_per_output_channel=True),
    ),
    "inside_layers": lambda: (
        conv(2, input_quant=quant.Int8ActPerTensorFloat, input_bit_width=4),
        *(nn.ReLU(), nn.MaxPool2d(2), norm()),
        *head(36, input_quant=quant.Int8ActPerTensorFloat, input_bit_width=4, output_quant=quant.Int8ActPerTensorFloat),
    ),
    "pools": lambda: (
        first(),
        conv(2),
        relu(),
        nn.MaxPool2d(3, 2, 1),
        conv(),
        relu(),
        nn.AdaptiveAvgPool2d(1),
        *head(4),
    ),
    "truncating": truncating(FloatToIntImplType.FLOOR),
    "rounding_pool": truncating(FloatToIntImplType.ROUND),
    "fixed_point_pool": lambda: (
        first(),
        conv(2),
        relu(act_quant=quant.Uint8ActPerTensorFixedPoint, **KEEP),
        qnn.TruncAvgPool2d(2, bit_width=3),
        *head(36),
    ),
    "odd_fixed_point_pool": lambda: (
        *(first(), conv(2), relu(act_quant=quant.Uint8ActPerTensorFixedPoint, **KEEP)),
        *(qnn.TruncAvgPool2d(3, bit_width=3), *head(16)),
    ),
    "residual": lambda: (first(), conv(2), relu(), Residual(), *head()),
    "widening": lambda: (first(), conv(2), relu(), Widening(), *head(72)),
    "dense": lambda: (nn.Flatten(), first(), qnn.QuantLinear(72, 8, weight_bit_width=2), relu(), *head(8)),
}
IN_QCDQ = ["relu", "tanh", "sigmoid", "zero_points", "by_channel", "biases", "inside_layers", "pools", "widening"]
IN_QONNX = [name for name in MODELS if name != "ternary"]


def calibrated(*layers):
    module = nn.Sequential(*layers)
    with torch.no_grad():
        module(RAW[:200])
    return module.eval()


def scores_of(module, raw=RAW):
    with torch.no_grad():
        return module(raw).numpy()


def share_equal(net, expected, raw=RAW):
    """The share of inputs all of whose scores are equal, as far as float32 tells."""
    assert len(np.unique(expected, axis=0)) > 20
    scores = net.dequantize(net(net.quantize(raw.numpy())))
    return (abs(scores - expected) <= 4e-6 * abs(expected).max()).all(axis=1).mean()


@pytest.mark.parametrize("name", MODELS)
def test_a_module_keeps_its_scores_and_only_float32_can_change_any(name):
    module = calibrated(*MODELS[name]())
    assert share_equal(fb.from_torch(module, SHAPE), scores_of(module)) >= 0.999
    double, raw = copy.deepcopy(module).double(), RAW.double()
    assert share_equal(fb.from_torch(double, SHAPE), scores_of(double, raw), raw) == 1


@pytest.mark.parametrize("name", IN_QONNX)
def test_qonnx_keeps_the_scores_of_its_module(name, tmp_path):
    module, path = calibrated(*MODELS[name]()), str(tmp_path / "model.onnx")
    export_qonnx(module, RAW[:1], export_path=path, dynamo=False)
    assert share_equal(fb.from_onnx(path), scores_of(module)) >= 0.999


@pytest.mark.parametrize("name", [*IN_QCDQ, "residual", "fixed_point_pool", "odd_fixed_point_pool"])
def test_qcdq_keeps_the_scores_of_onnxruntime(name, tmp_path):
    path = str(tmp_path / "model.onnx")
    export_onnx_qcdq(calibrated(*MODELS[name]()), RAW[:1], export_path=path, dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # others round biases
    session = onnxruntime.InferenceSession(path, options)
    expected = np.concatenate([session.run(None, {session.get_inputs()[0].name: x[None]})[0] for x in RAW.numpy()])
    assert share_equal(fb.from_onnx(path), expected) >= 0.999


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("HALF_UP", [-3, -2, -1, 1, 2, 3]),
        ("HALF_DOWN", [-2, -2, -1, 1, 2, 2]),
        ("UP", [-3, -2, -2, 2, 2, 3]),
        ("DOWN", [-2, -1, -1, 1, 1, 2]),
    ],
)
def test_the_rounding_modes_that_only_qonnx_has(mode, expected):
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 13, "qonnx.custom_op.general": 1]>
        rounds (float[1, 6] x) => (float[1, 6] y) <float scale = {{1}}, float zero = {{0}}, float bits = {{4}}> {{
            y = qonnx.custom_op.general.Quant <rounding_mode = "{mode}", signed = 1, narrow = 0> (x, scale, zero, bits)
        }}""")
    net = fb.from_onnx(model)
    assert net.dequantize(net(net.quantize([[-2.5, -1.6, -1.1, 1.1, 1.6, 2.5]]))).tolist() == [expected]


def test_a_truncating_pool_in_qcdq_is_warned_of(tmp_path):
    path = str(tmp_path / "model.onnx")
    export_onnx_qcdq(calibrated(*MODELS["truncating"]()), RAW[:1], export_path=path, dynamo=False)
    with pytest.warns(fb.RoundingWarning, match="QONNX export") as caught:
        net = fb.from_onnx(path)
    warning = caught.pop(fb.RoundingWarning)
    assert (str(warning.message), warning.filename) == (net.notes["ties"], __file__)


def pooled_between(quantiser):
    return first(), conv(2), quantiser, nn.AvgPool2d(2), quantiser, *head(36)


@pytest.mark.parametrize(
    ("tied", "mended"),
    [
        (
            lambda: (first(), conv(2, bias=False), binary(), *head()),
            lambda: (first(), conv(2, bias=True), binary(), *head()),
        ),
        (
            lambda: pooled_between(relu()),
            lambda: pooled_between(relu(act_quant=quant.Uint8ActPerTensorFixedPoint)),
        ),
    ],
)
def test_sums_that_land_on_a_step_are_warned_of(tied, mended):
    with pytest.warns(fb.RoundingWarning, match="right on a step of 2"):
        assert not imports_exactly(*tied())
    assert imports_exactly(*mended())


def test_a_chain_is_one_staircase_under_the_name_of_its_quantiser():
    module = calibrated(first(), conv(2), norm(), first(bit_width=8), nn.ReLU(), relu(), *head())
    net = fb.from_torch(module, SHAPE, sample=RAW[:100].numpy())
    assert [(node.name, node.layer.kind) for node in net.nodes][:2] == [("1", "conv"), ("5", "staircase")]
    assert net.nodes[0].layer.weight.tolist() == module[1].quant_weight().int().tolist()
    assert net.notes["agreement"].startswith("100.00%")


@pytest.mark.parametrize("mode", ["ROUND", "FLOOR", "CEIL"])
def test_the_client_rounds_as_the_first_quantiser_does_even_on_the_edges_of_its_steps(mode, tmp_path):
    start = first(act_quant=quant.ShiftedUint8ActPerTensorFloat, float_to_int_impl_type=FloatToIntImplType[mode])
    fb.from_torch(calibrated(*around(relu(), start)), SHAPE).save(tmp_path / "net.fbn")
    zero = start.act_quant.zero_point()
    assert zero % 2 == 1 or mode != "ROUND"  # an odd zero point turns every tie the other way
    edges = torch.arange(-36, 36) / 2 * start.act_quant.scale().detach()
    raw = torch.stack([edges.nextafter(edges - 1), edges, edges.nextafter(edges + 1)]).reshape(3, *SHAPE)
    assert fb.load(tmp_path / "net.fbn").quantize(raw.numpy()).tolist() == (start(raw).int() - zero).tolist()


def test_raw_pixels_are_normalised_by_channel_and_held_to_their_range():
    module, mean, std = calibrated(*around(relu())), torch.tensor([120.0, 90.0]), torch.tensor([300.0, 250.0])
    net = fb.from_torch(module, SHAPE, (0, 255), mean=mean.numpy(), std=std.numpy())
    pixels = torch.randint(256, RAW.shape)
    assert share_equal(net, scores_of(module, (pixels - mean[:, None, None]) / std[:, None, None]), pixels) >= 0.999
    with pytest.raises(fb.InputError, match="outside the range"):
        net.quantize(np.full((1, *SHAPE), 999))


def test_a_model_with_no_first_quantiser_takes_whole_numbers():
    module, pixels = calibrated(*around(relu(), nn.Identity())), torch.randint(16, RAW.shape)
    net = fb.from_torch(module, SHAPE, (0, 15), mean=4, std=8)
    assert share_equal(net, scores_of(module, (pixels - 4) / 8), pixels) >= 0.999


def refusal(*layers, **options):
    with pytest.raises(fb.NetworkError) as caught:
        fb.from_torch(calibrated(*layers), SHAPE, **options)
    return caught.value


def imports_exactly(*layers, **options):
    module = calibrated(*layers)
    return share_equal(fb.from_torch(module, SHAPE, **options), scores_of(module)) >= 0.999


def test_activations_with_no_quantiser_are_named_together():
    def layers(behind):
        return first(), conv(2), nn.ReLU(), behind(), conv(), relu(), conv(), nn.Tanh(), behind(), *head()

    error = refusal(*layers(nn.Identity))
    assert error.layers == ("2", "7")
    assert "put one behind it" in str(error)
    assert imports_exactly(*layers(first))


def test_branches_of_unrelated_scales_need_a_shared_quantiser():
    error = refusal(first(), conv(2), relu(), Residual(shared=False), *head())
    assert error.layers == ("3.add",)
    assert "pass both branches through one and the same QuantIdentity" in str(error)
    assert imports_exactly(first(), conv(2), relu(), Residual(shared=True), *head())


def test_scales_by_channel_ahead_of_a_full_convolution_are_exact_only_in_the_clear():
    def layers(**options):
        return first(), conv(2), relu(**options), conv(), relu(), *head()

    error = refusal(*layers(**BY_CHANNEL))
    assert error.layers == ("3",)
    assert "one scale for all channels" in str(error)
    assert 'too_wide="warn"' in str(error)
    assert "encryption" not in str(error)  # nor would the mended network run under it
    with pytest.warns(fb.TableWarning, match="one scale for all channels"):
        assert imports_exactly(*layers(**BY_CHANNEL), too_wide="warn")
    assert imports_exactly(*layers())


def bits_asked(error):
    return max(map(int, re.findall(r"(\d+) bit\(s\)", str(error))))


def test_weights_that_add_up_too_many_errors_import_with_the_bits_that_the_error_asks_for():
    def layers(bits):
        return first(), conv(2), relu(bit_width=8), conv(weight_bit_width=bits), relu(), *head()

    error = refusal(*layers(10))
    assert error.layers == ("4",)
    assert "errors of the tables" in str(error)
    assert imports_exactly(*layers(10 - bits_asked(error)))


def test_thresholds_that_spread_too_far_import_with_the_bits_that_the_error_asks_for():
    def layers(bits):
        torch.manual_seed(0)
        return first(bit_width=8), conv(2, weight_bit_width=bits), norm(), relu(), conv(), relu(), *head()

    error = refusal(*layers(14))
    assert error.layers == ("3",)
    assert "a table takes 22" in str(error)
    assert imports_exactly(*layers(14 - bits_asked(error)))


@pytest.mark.parametrize("last", [head, lambda **options: (conv(**options), nn.Flatten())])
def test_the_multipliers_of_the_scores_are_the_clients_and_stand_in_no_tables_way(last):
    module = calibrated(first(), conv(2), relu(), *last(weight_scaling_per_output_channel=True))
    with warnings.catch_warnings(action="error", category=fb.TableWarning):
        net = fb.from_torch(module, SHAPE)
    assert not obstacles(net)
    assert fb.compile(net).table_calls == 1


def test_a_quantiser_on_the_scores_that_no_table_takes_gets_only_a_warning():
    last = head(weight_bit_width=8, output_quant=quant.Int8ActPerTensorFloat)
    with pytest.warns(fb.TableWarning, match=r"4\.output_quant"):
        assert imports_exactly(first(), conv(2), relu(), *last)


def test_squares_behind_an_unusual_first_quantiser_run_under_bfv():
    net = fb.from_torch(calibrated(binary(), conv(2, 1), fb.Square(), *head(36)), SHAPE)
    plan = fb.compile(net)
    assert (plan.scheme, plan.client_spec.input) == ("bfv", net.input)
    assert net.input.edges is not None


def test_a_trace_that_misses_a_step_ahead_of_a_quantiser_is_never_silent(forward):
    module = forward(lambda m, x: m.out(m.body(x) * len(x)), body=conv(2), out=relu())
    assert "does not compute what the model does" in str(refusal(first(return_quant_tensor=False), module, *head()))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (lambda: relu(float_to_int_impl_type=FloatToIntImplType.STOCHASTIC_ROUND), "no fixed rule|no integer form"),
        (lambda: qnn.QuantIdentity(Fp8e4m3ActPerTensorFloat), "fixed scale"),
        (lambda: nn.Sequential(nn.GELU(), first()), "gelu has no integer form"),
    ],
)
def test_what_is_no_fixed_staircase_is_refused(layer, message):
    error = refusal(*around(layer()))
    assert error.layers[0].startswith("3")
    assert re.search(message, str(error))
