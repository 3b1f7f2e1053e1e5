"""Read an ONNX model, and refuse a damaged one."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx
import onnx.inliner
from numpy.typing import NDArray

from fewbits_base.arrays import Shape
from fewbits_base.checks import int_tuple
from fewbits_base.errors import FileError, InputError, NetworkError
from fewbits_base.files import PathLike, read_bytes
from fewbits_base.readers.checks import listing
from fiw.layers import check_size

_MAX_FILE_BYTES = 2**31  # protobuf's own limit
_MAX_BATCH = 4096


def load_model(source: PathLike | onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, NDArray[Any]]]:
    """The model, with its local functions written out, and its stored tensors by name."""
    if hasattr(source, "state_dict"):
        raise InputError(f"a {type(source).__name__} is no ONNX model; import a module with fb.from_torch")
    in_memory = isinstance(source, onnx.ModelProto)
    data = b"" if isinstance(source, onnx.ModelProto) else read_bytes(source, _MAX_FILE_BYTES)
    what = "the model" if in_memory else str(source)
    if data.startswith(b"version https://git-lfs"):
        raise FileError(f"{what} is a Git LFS pointer, and not the model; install Git LFS, and run `git lfs pull`")
    if data.startswith(b"\x89HDF"):
        raise FileError(f"{what} is a Keras or HDF5 file; load it in Keras, and call model.export(path, format='onnx')")
    if data.startswith(b"PK"):
        raise FileError(f"{what} is a zip archive, such as torch.save writes; load it yourself and use fb.from_torch")
    try:
        if isinstance(source, onnx.ModelProto):
            model = source
        else:
            model = onnx.load_model_from_string(data)
            onnx.load_external_data_for_model(model, os.path.dirname(os.path.abspath(os.path.expanduser(source))))
        if not model.graph.output or not model.opset_import:
            raise ValueError("it holds no complete graph")
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        return model, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    except Exception as error:  # protobuf, onnx and NumPy each raise their own kinds
        raise FileError(
            f"{what} is not a readable ONNX model ({error}); export it again, and keep any .data file beside it"
        ) from error


def model_input(model: onnx.ModelProto, given: Iterable[int] | None) -> tuple[str, Shape, int | None]:
    """The name and the shape of the model's one input, and its batch size if that is fixed."""
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs = [value for value in model.graph.input if value.name not in stored]
    if len(inputs) != 1:
        raise NetworkError(
            f"the model has {len(inputs)} inputs ({listing(value.name for value in inputs)}); give it one, "
            "or for a scikit-learn pipeline on a data frame use fb.from_sklearn"
        )
    dims = inputs[0].type.tensor_type.shape.dim
    batch, *sizes = [dim.dim_value if dim.dim_value > 0 else None for dim in dims] or [None]
    if given is None and not (sizes and all(sizes)):
        raise InputError("the model does not fix the shape of its input; pass input_shape, without the batch axis")
    shape = int_tuple([size or 0 for size in sizes] if given is None else given, "input_shape", least=1)
    if sizes and (len(sizes) != len(shape) or any(a not in (None, b) for a, b in zip(sizes, shape, strict=True))):
        raise InputError(f"input_shape is {shape} but the model takes {tuple(sizes)}; leave input_shape out")
    check_size(shape)
    if (batch or 0) > _MAX_BATCH:
        raise NetworkError(f"the model takes batches of exactly {batch:,}; export it with a batch of one")
    return inputs[0].name, shape, batch


def input_type(model: onnx.ModelProto, name: str) -> int:
    """The TensorProto type that a model declares for the values of an input."""
    (declared,) = (value.type.tensor_type.elem_type for value in model.graph.input if value.name == name)
    return int(declared)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value for name, value in values.items()
    }


def with_graph(model: onnx.ModelProto, nodes: Iterable[onnx.NodeProto], outputs: Sequence[str]) -> onnx.ModelProto:
    """A copy of a model with these outputs, and with those of `nodes` and of its inputs that they need."""
    needed, kept = set(outputs), []
    for node in reversed(list(nodes)):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(filter(None, _reads(node)))
    result = onnx.ModelProto()
    result.CopyFrom(model)
    inputs = [value for value in model.graph.input if value.name in needed] or model.graph.input[:1]
    for name in ("node", "input", "output"):
        result.graph.ClearField(name)
    result.graph.node.extend(reversed(kept))
    result.graph.input.extend(inputs)
    result.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    return result


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and those of the graphs within it."""
    yield from node.input
    for graph in (each for entry in node.attribute for each in (entry.g, *entry.graphs)):
        yield from (name for inner in graph.node for name in _reads(inner))
