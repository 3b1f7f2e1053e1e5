"""Brevitas modules, and their QCDQ and QONNX exports."""

import numpy as np
import pytest
import torch
from brevitas import nn as qnn
from brevitas import quant
from brevitas.export import export_onnx_qcdq, export_qonnx
from torch import nn

import fewbits as fb

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")

SHAPE = (1, 6, 6)
EXPORTS = {"qcdq": export_onnx_qcdq, "qonnx": export_qonnx}


def calibrated(*layers):
    module = nn.Sequential(*layers)
    with torch.no_grad():
        module(torch.rand(32, *SHAPE))
    return module.eval()


def low_bit(first=None, **options):
    return calibrated(
        first or qnn.QuantIdentity(bit_width=4, return_quant_tensor=True),
        qnn.QuantConv2d(1, 3, 3, padding=1, **{"weight_bit_width": 3} | options),
        fb.Square(),
        nn.Flatten(),
        qnn.QuantLinear(108, 4, weight_bit_width=2),
    )


def with_inner_quantisers():
    return calibrated(
        qnn.QuantIdentity(bit_width=4),
        qnn.QuantConv2d(1, 3, 3, weight_bit_width=3),
        qnn.QuantReLU(bit_width=4),
        nn.MaxPool2d(2),
        nn.Flatten(),
        qnn.QuantLinear(12, 8, output_quant=quant.Int8ActPerTensorFloat),
        qnn.QuantLinear(8, 4),
    )


@pytest.fixture(params=["module", *EXPORTS])
def as_given(request, tmp_path):
    """A module or its export, and the importer for that."""

    def prepare(module):
        if request.param == "module":
            return module, fb.from_torch
        path = tmp_path / "model.onnx"
        EXPORTS[request.param](module, torch.rand(1, *SHAPE), export_path=str(path), dynamo=False)
        return path, fb.from_onnx

    return prepare


def test_weights_and_inputs_keep_their_integers(as_given, error_of):
    module = low_bit(bias_quant=quant.Int32Bias)
    source, importer = as_given(module)
    net = importer(source, SHAPE)
    weights = [node.layer.weight.tolist() for node in net.nodes if hasattr(node.layer, "weight")]
    assert weights == [module[i].quant_weight().int().tolist() for i in (1, 4)]
    raw = torch.rand(8, *SHAPE) * 0.8
    assert net.quantize(raw.numpy()).tolist() == module[0](raw).int().tolist()
    with pytest.warns(fb.ClippedInputWarning):
        assert error_of(net, module) < 1e-3


@pytest.mark.filterwarnings("ignore::fewbits.ClippedInputWarning")
def test_steps_per_channel_and_an_unsigned_input(as_given, error_of):
    first = qnn.QuantIdentity(quant.Uint8ActPerTensorFloat, bit_width=5)
    module = low_bit(first, weight_scaling_per_output_channel=True)
    source, importer = as_given(module)
    net = importer(source, SHAPE, fold_bits=12, bias_bits=12)
    assert net.input.range == (0, 31)
    assert "bits" in net.notes["fold costs"]
    assert error_of(net, module) < 2e-3


@pytest.mark.parametrize(
    "options",
    [
        {"weight_quant": quant.SignedBinaryWeightPerTensorConst, "weight_bit_width": 1},
        {"weight_quant": quant.ShiftedUint8WeightPerTensorFloat},
        {"weight_bit_width": 16},
    ],
    ids=["binary", "zero_point", "wide"],
)
def test_other_weight_quantisers_need_no_weight_bits(error_of, options):
    module = low_bit(nn.Identity(), **options)
    assert error_of(fb.from_torch(module, SHAPE, (0, 1), input_bits=12, bias_bits=12), module) < 2e-3


@pytest.mark.filterwarnings("ignore::fewbits.TableWarning")
def test_quantisers_between_layers_are_imported_or_converted(as_given):
    source, importer = as_given(with_inner_quantisers())
    net = importer(source, SHAPE, fold_bits=8, bias_bits=4, too_wide="warn")
    assert [node.name[0] for node in net.nodes if node.layer.kind in ("staircase", "max_pool")] == ["2", "3", "5"]
    converted = fb.convert(source, SHAPE)
    options = {} if isinstance(source, nn.Module) else {"input_bits": 8, "weight_bits": 16}
    net = fb.from_torch(converted, SHAPE, (0, 1), **options)
    raw = torch.rand(8, *SHAPE) * 0.8
    expected = converted(raw).detach().numpy()
    np.testing.assert_allclose(
        net.dequantize(net(net.quantize(raw.numpy()))), expected, atol=0.05 * abs(expected).max()
    )
