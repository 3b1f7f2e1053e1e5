"""fb.from_onnx, against the exported module and ONNX Runtime."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from torch import nn

import fewbits as fb

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

FINE = {"input_range": (0, 1), "input_bits": 16, "weight_bits": 16, "fold_bits": 16, "bias_bits": 16}


@pytest.fixture
def export(tmp_path):
    def write(module, shape, dynamo=False, **options):
        path = tmp_path / "model.onnx"
        torch.onnx.export(module.eval(), (torch.rand(1, *shape),), path, dynamo=dynamo, verbose=False, **options)
        return path

    return write


def by_hand(nodes, shape, **weights):
    x, y = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", *shape]), onnx.ValueInfoProto(name="y")
    stored = [numpy_helper.from_array(np.float32(values), name) for name, values in weights.items()]
    graph = helper.make_graph(nodes, "g", [x], [y], stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def test_the_torchscript_exporter(model, export, error_of):
    assert error_of(fb.from_onnx(export(*model), **FINE), model[0]) < 1e-3


@pytest.mark.parametrize("name", ["residual", "conv1d", "functional"])
def test_the_dynamo_exporter(zoo, export, error_of, name):
    module, shape = zoo(name)
    assert error_of(fb.from_onnx(export(module, shape, dynamo=True), **FINE), module) < 1e-3


@pytest.mark.parametrize("opset", [9, 13, 20])
def test_an_open_batch_axis_in_old_and_new_operator_sets(zoo, export, error_of, opset):
    module, shape = zoo("functional")
    path = export(module, shape, opset_version=opset, input_names=["x"], dynamic_axes={"x": {0: "n"}})
    assert error_of(fb.from_onnx(path, **FINE), module) < 1e-3


@pytest.mark.parametrize("padding", [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"pads": [0, 2, 1, 0]}])
def test_whole_weights_give_what_onnx_runtime_gives(padding):
    rng = np.random.default_rng(0)
    nodes = [
        helper.make_node("Conv", ["x", "k"], ["c"], strides=[2, 1], **padding),
        helper.make_node("Mul", ["c", "c"], ["s"]),
        helper.make_node("GlobalAveragePool", ["s"], ["p"]),
        helper.make_node("Flatten", ["p"], ["f"]),
        helper.make_node("Gemm", ["f", "w", "b"], ["y"], alpha=2.0, beta=3.0),
    ]
    model = by_hand(nodes, (1, 8, 4), k=rng.integers(-2, 3, (3, 1, 3, 2)), w=rng.integers(-2, 3, (3, 2)), b=[1, -1])
    net, x = fb.from_onnx(model, input_range=(0, 3)), rng.integers(0, 4, (4, 1, 8, 4))
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": np.float32(x)})
    np.testing.assert_allclose(net.dequantize(net(x)), expected, rtol=1e-6, atol=1e-4)


def test_relu_and_max_pooling_are_refused_and_converted(export):
    conv, dense = nn.Conv2d(1, 2, 3, padding=1), nn.Linear(18, 1)
    path = export(nn.Sequential(conv, nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), dense, nn.Sigmoid()), (1, 6, 6))
    with pytest.raises(fb.NetworkError, match=r"(?s)fb\.Square.*fb\.SumPool2d.*fb\.convert") as caught:
        fb.from_onnx(path, **FINE)
    assert caught.value.layers == ("1/Relu", "2/MaxPool")
    x = torch.rand(5, 1, 6, 6)
    torch.testing.assert_close(fb.convert(path)(x), dense(4 * nn.functional.avg_pool2d(conv(x) ** 2, 2).flatten(1)))


def test_an_unknown_operator_is_named():
    nodes = [helper.make_node("Relu", ["x"], ["r"], "a"), helper.make_node("Own", ["r"], ["y"], "b", domain="own")]
    with pytest.raises(fb.NetworkError, match=r"(?s)a \(Relu\).*b \(Own\)"):
        fb.from_onnx(by_hand(nodes, (3,)), **FINE)


def test_shapes_and_weights_are_checked():
    product = [helper.make_node("MatMul", ["x", "w"], ["y"], "dense")]
    with pytest.raises(fb.InputError, match="pass input_shape"):
        fb.from_onnx(by_hand(product, ("width",), w=np.eye(2)), **FINE)
    with pytest.raises(fb.InputError, match=r"the model takes \(2,\)"):
        fb.from_onnx(by_hand(product, (2,), w=np.eye(2)), (3,), **FINE)
    with pytest.raises(fb.FewbitsError, match=r"dense.*input_shape"):
        fb.from_onnx(by_hand(product, ("width",), w=np.eye(2)), (3,), **FINE)
    with pytest.raises(fb.NetworkError, match=r"dense.*NaN"):
        fb.from_onnx(by_hand(product, (2,), w=[[1], [np.nan]]), **FINE)


def test_files_that_hold_no_model(zoo, export):
    path = export(*zoo("mlp"))
    for damaged in (b"", b"a text", path.read_bytes()[:200]):
        path.write_bytes(damaged)
        with pytest.raises(fb.FileError, match="export it again"):
            fb.from_onnx(path, **FINE)
    torch.save({}, path)
    with pytest.raises(fb.FileError, match="from_torch"):
        fb.from_onnx(path, **FINE)
    with pytest.raises(fb.FileError, match=r"absent\.onnx"):
        fb.from_onnx(path.with_name("absent.onnx"), **FINE)
    with pytest.raises(fb.InputError, match="from_torch"):
        fb.from_onnx(nn.Linear(2, 2), **FINE)


def test_weights_in_a_file_of_their_own(zoo, export, error_of):
    module, shape = zoo("mlp")
    path = export(module, shape)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.data", size_threshold=0)
    assert error_of(fb.from_onnx(path, **FINE), module) < 1e-3
    path.with_name("weights.data").unlink()
    with pytest.raises(fb.FileError, match="beside it"):
        fb.from_onnx(path, **FINE)


def test_a_changed_byte_raises_no_error_but_ours(zoo, export):
    path = export(*zoo("padded_norm"))
    intact, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for at in rng.choice(len(intact), 150, replace=False):
        path.write_bytes(intact[:at] + bytes([intact[at] ^ 1 << rng.integers(8)]) + intact[at + 1 :])
        try:
            fb.from_onnx(path, input_range=(0, 3), weight_bits=4, verbose=False)
        except fb.FewbitsError:
            refused += 1
    assert refused > 20


def test_pytorch_is_not_loaded(zoo, export):
    code = (
        "import sys, fewbits; fewbits.from_onnx(sys.argv[1], None, (0, 3), weight_bits=4); exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, export(*zoo("mlp"))], check=True)


def test_one_output_without_its_axis(forward, error_of, tmp_path):
    module = forward(lambda m, x: m.layer(x**2)[:, 0], layer=nn.Linear(3, 1))
    torch.onnx.export(module, (torch.rand(1, 3),), tmp_path / "model.onnx", dynamo=False)
    net = fb.from_onnx(tmp_path / "model.onnx", input_range=(0, 1), input_bits=12, weight_bits=16)
    assert error_of(net, module) < 0.01
