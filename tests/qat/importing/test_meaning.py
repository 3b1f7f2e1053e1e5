"""An import never changes what a model means without saying so."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from brevitas import nn as qnn
from brevitas.export import export_qonnx
from brevitas.quant import ShiftedUint8ActPerTensorFloat
from onnx import helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from torch import nn

import fewbits as fb

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")

RNG = np.random.default_rng(0)
X = RNG.integers(0, 16, (200, 8))
W = RNG.normal(size=(8, 4)).astype(np.float32)
node = helper.make_node


def model_of(*nodes, opset=21, outputs=("y",), **stored):
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 8])],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in ({"w": W} | stored).items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def imported(model, **options):
    return fb.from_onnx(model, None, (0, 15), **{"weight_bits": 16, "fold_bits": 16, "verbose": False} | options)


def assert_as_onnxruntime(model, last=lambda scores: scores, **options):
    net = imported(model, **options)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(["y"], {"x": X.astype("f")})[0]
    assert np.allclose(last(net.dequantize(net(X))), expected.reshape(len(X), -1), atol=2e-3 * abs(expected).max())
    return net


def is_linear(module, shape):
    a, b = torch.rand(2, 8, *shape, dtype=torch.float64)
    module = module.double().eval()
    return torch.allclose(module((a + b) / 2), (module(a) + module(b)) / 2, atol=1e-6)


DENSE = node("MatMul", ["x", "w"], ["h"])


def test_scales_by_block():
    stored = {"q": RNG.integers(-7, 8, (8, 4), dtype=np.int8), "s": RNG.uniform(0.01, 0.2, (3, 4)).astype("f")}
    blocks = node("DequantizeLinear", ["q", "s"], ["f"], axis=0, block_size=3)
    assert_as_onnxruntime(model_of(blocks, node("MatMul", ["x", "f"], ["y"]), **stored))


def test_sum_and_nodes_that_nothing_reads():
    unread = node("Relu", ["h"], ["unread"]), node("Sin", ["x"], ["unread too"])
    assert_as_onnxruntime(model_of(DENSE, *unread, node("Sum", ["b", "h", "h"], ["y"]), b=W[0]))


def test_an_old_softmax_covers_all_axes_behind_its_own():
    steps = DENSE, node("Reshape", ["h", "shape"], ["r"]), node("Softmax", ["r"], ["y"])
    softmax = lambda scores: np.exp(scores - np.logaddexp.reduce(scores, axis=1, keepdims=True))  # noqa: E731
    assert_as_onnxruntime(model_of(*steps, opset=11, shape=[-1, 2, 2]), softmax)
    with pytest.raises(fb.NetworkError, match="Softmax"):
        imported(model_of(*steps, opset=13, shape=[-1, 2, 2]))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (model_of(DENSE, node("Identity", ["h"], ["y"]), opset=99), "opset 99"),
        (model_of(DENSE, node("Add", ["h", "b"], ["y"], axis=0, broadcast=1), opset=6, b=W[0]), "attribute axis=0"),
        (model_of(DENSE, node("ReduceSum", ["h"], ["y"], noop_with_empty_axes=1)), "noop_with_empty_axes"),
        (model_of(DENSE, node("Dropout", ["h", "p", "on"], ["y"]), p=np.float32(0.5), on=True), "at random"),
        (model_of(DENSE, node("Dropout", ["h"], ["kept", "y"])), "further output"),
        (
            model_of(
                node("DequantizeLinear", ["q", "s"], ["f"], output_dtype=10),
                node("MatMul", ["x", "f"], ["y"]),
                q=W.astype(np.int8),
                s=np.float32(1),
            ),
            "attribute output_dtype=10",
        ),
    ],
)
def test_what_is_not_implemented_is_refused(model, message):
    with pytest.raises(fb.NetworkError, match=message):
        imported(model)


def test_several_outputs():
    tail = node("Softmax", ["h"], ["p"]), node("ArgMax", ["p"], ["label"], axis=1)
    expected = imported(model_of(DENSE, outputs=["h"]))(X)
    for outputs in ["label", "p"], ["h", "p"], ["label"]:
        assert (imported(model_of(DENSE, *tail, outputs=outputs))(X) == expected).all()
    heads = model_of(DENSE, node("Neg", ["h"], ["y"]), outputs=["h", "y"])
    with pytest.raises(fb.NetworkError, match="set output to one of 'h', 'y'"):
        imported(heads)
    assert_as_onnxruntime(heads, output="y")
    joined = imported(heads, output=["y", 0], sample=X)
    assert (joined.outputs, joined.output.task) == (8, "regression")


def test_a_git_lfs_pointer_is_named(tmp_path):
    (tmp_path / "m.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n")
    with pytest.raises(fb.FileError, match="git lfs pull"):
        imported(tmp_path / "m.onnx")


def test_agreement_is_with_the_models_own_runtime(monkeypatch):
    """The importer is made to misread the weights, and to believe its own reading."""
    model = model_of(DENSE, outputs=["h"])
    assert "100.00% of 200" in imported(model, sample=X).notes["agreement"]
    monkeypatch.setattr(onnx.numpy_helper, "to_array", lambda tensor: W[::-1])
    with pytest.warns(fb.AgreementWarning, match="unlike the model"):
        net = imported(model, sample=X)
    assert f"{((X @ W).argmax(1) == (X @ W[::-1]).argmax(1)).mean():.2%} of 200" in net.notes["agreement"]


def test_a_poor_rounding_warns_even_where_one_class_is_nearly_all():
    layer = nn.Linear(8, 1)
    layer.bias.data.fill_(-99)
    with pytest.warns(fb.AgreementWarning, match="100.00%.*raise weight_bits"):
        fb.from_torch(layer, (8,), (0, 15), input_bits=1, weight_bits=1, task="binary", sample=X)


def test_ties_are_broken_as_by_the_models_own_quantiser():
    raw = fb.sample_mnist().test.x[:100]
    x, entry = (torch.tensor(raw) / 255 - 0.5) / 0.5, qnn.QuantIdentity(ShiftedUint8ActPerTensorFloat, bit_width=2)
    model = nn.Sequential(entry, nn.Flatten(), qnn.QuantLinear(784, 10, weight_bit_width=4))
    model(x)
    net = fb.from_torch(model.eval(), (1, 28, 28), mean=127.5, std=127.5, sample=raw, verbose=False)
    assert (net.quantize(raw) == (entry(x) / entry.act_quant.scale()).round().detach().numpy()).all()
    assert fb.compile(net).scheme == "bfv"


def test_several_sigmoids_are_several_labels():
    model = nn.Sequential(nn.Linear(8, 3), nn.Sigmoid())
    net = fb.from_torch(model, (8,), (0, 15), weight_bits=16, sample=X)
    assert net.output.task == "multilabel"
    assert (net.output.classify(net(X)) == (model(torch.tensor(X).float()) > 0.5).numpy()).all()
    assert not fb.from_torch(model, (8,), (0, 15), weight_bits=16, task="classes").output.has_probabilities


def quantised_mlp():
    dense = [qnn.QuantLinear(8, 8, weight_bit_width=2) for _ in range(3)]
    lone, beside_a_relu = qnn.QuantIdentity(bit_width=2), qnn.QuantIdentity(bit_width=4)
    model = nn.Sequential(
        qnn.QuantIdentity(), dense[0], nn.BatchNorm1d(8), lone, dense[1], beside_a_relu, nn.ReLU(), dense[2]
    )
    model(torch.rand(64, 8))
    return model.eval()


def squares_in(module):
    return sum(isinstance(layer, fb.Square) for layer in module.modules())


def test_a_quantiser_that_is_the_only_non_linearity_becomes_a_square(tmp_path):
    converted = fb.convert(quantised_mlp())
    assert [type(converted[index]) for index in (3, 5, 6)] == [fb.Square, nn.Identity, fb.Square]
    export_qonnx(quantised_mlp(), torch.rand(1, 8), tmp_path / "m.onnx", dynamo=False)
    assert squares_in(fb.convert(tmp_path / "m.onnx")) == 2
    inside = nn.Sequential(nn.Linear(8, 8), qnn.QuantLinear(8, 2, input_quant=ShiftedUint8ActPerTensorFloat))
    assert squares_in(fb.convert(inside)) == 1


def test_a_relu_that_onnxruntime_folded_into_a_quantiser_becomes_a_square(tmp_path):
    class Rows(CalibrationDataReader):
        batches = iter([{"x": X.astype("f")}])

        def get_next(self):
            return next(self.batches, None)

    model = model_of(DENSE, node("Relu", ["h"], ["r"]), node("MatMul", ["r", "v"], ["y"]), v=W[:4])
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["n", 4]))
    quantize_static(model, tmp_path / "m.onnx", Rows())
    assert "Relu" not in [each.op_type for each in onnx.load(tmp_path / "m.onnx").graph.node]
    assert squares_in(converted := fb.convert(tmp_path / "m.onnx")) == 1
    assert not is_linear(converted, (8,))


def test_a_converted_model_warns_until_its_weights_change():
    converted = fb.convert(nn.Sequential(nn.Linear(8, 4), nn.ReLU(), nn.Linear(4, 2)))
    with pytest.warns(fb.AgreementWarning, match="fine-tune"):
        fb.from_torch(converted, (8,), (0, 15), weight_bits=8)
    converted[0].bias.data += 1
    with warnings.catch_warnings(action="error", category=fb.AgreementWarning):
        for model in converted, fb.convert(nn.Sequential(nn.Linear(8, 4), fb.Square())):
            fb.from_torch(model, (8,), (0, 15), weight_bits=8)


def test_a_quantiser_of_one_bit_that_gives_nan_is_named_and_training_replaces_it():
    model = nn.Sequential(qnn.QuantLinear(8, 1, weight_bit_width=1))
    with pytest.raises(fb.NetworkError, match="weight_bit_width=1"):
        fb.from_torch(model, (8,), (0, 15))
    net = fb.train(model, (X, X[:, 0] > 7), weight_bits=1, epochs=1)
    assert set(net.nodes[-1].layer.weight.flat) <= {-1, 1}


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_every_call_works_in_any_gradient_mode(mode):
    def results():
        torch.manual_seed(0)
        model = fb.convert(nn.Sequential(nn.Linear(8, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2)), (8,))
        trained = fb.train(model, (X, X[:, 0] > 7), epochs=1, teacher=model)
        with warnings.catch_warnings(action="ignore"):
            rounded = fb.from_torch(model, (8,), (0, 15), weight_bits=8, sample=X)
        return trained.to_bytes(), rounded.to_bytes(), fb.forecast(model[3:], (4,)).routes["squares"].width_bits

    expected = results()
    with mode():
        assert results() == expected


@pytest.mark.parametrize("gate", ["Sigmoid", "Erf"])
def test_an_activation_that_is_written_out_becomes_one_square(gate):
    steps = node(gate, ["h"], ["g"]), node("Add", ["g", "one"], ["s"]), node("Mul", ["h", "s"], ["a"])
    converted = fb.convert(model_of(DENSE, *steps, node("MatMul", ["a", "v"], ["y"]), v=W[:4], one=np.float32(1)))
    assert np.allclose(converted(torch.tensor(X).float()).detach(), (X @ W) ** 2 @ W[:4], rtol=1e-3, atol=0.1)


def test_a_small_target_is_kept_beside_a_large_one():
    layer = nn.Linear(8, 2)
    layer.weight.data *= torch.tensor([[1e5], [1e-2]])
    layer.bias.data *= torch.tensor([1e5, 1e-2])
    net = fb.from_torch(layer, (8,), (0, 15), weight_bits=8, task="regression")
    expected = layer(torch.tensor(X).float()).detach().numpy()
    assert (np.abs(net.dequantize(net(X)) - expected).max(axis=0) < 0.1 * expected.std(axis=0)).all()
