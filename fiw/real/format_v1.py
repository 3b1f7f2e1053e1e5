"""Version 1 of the approximate network's file. An array of floats is stored as the integers that have its bits."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fewbits_base.container import Format
from fewbits_base.records import Count, Finite, Record, require
from fiw import layers
from fiw.format_v2 import EdgedInputRecord, OutputRecordV2
from fiw.processing import InputSpec, OutputSpec
from fiw.real import floatnet, survey
from fiw.real.floatnet import FloatNet, FloatNode, Op
from fiw.real.formula import Formula

FORMAT = Format("approximate net", version=1)

Array = NDArray[Any]
Pair = tuple[int, int]
Padding = tuple[int, int, int, int]
Size = Annotated[float, msgspec.Meta(ge=0, le=1e100)]
Positive = Annotated[float, msgspec.Meta(ge=1e-100, le=1e100)]


class _Op(Record, frozen=True, tag_field="kind"):
    pass


class _Weighted(_Op, frozen=True, tag="weighted"):
    weight: Array
    bias: Array
    stride: Pair
    padding: Padding
    dilation: Pair
    groups: int


class _Pool(_Op, frozen=True, tag="pool"):
    kernel: Pair
    stride: Pair
    padding: Padding
    factor: Finite


class _ScaleShift(_Op, frozen=True, tag="scale and shift"):
    scale: Array
    shift: Array


class _Quadratic(_Op, frozen=True, tag="quadratic"):
    a: Array
    b: Array
    c: Array


class _Formula(_Op, frozen=True, tag="formula"):
    words: tuple[str | tuple[Finite, ...], ...]


class _Add(_Op, frozen=True, tag="add"):
    pass


class _Concat(_Op, frozen=True, tag="concat"):
    pass


class _Reshape(_Op, frozen=True, tag="reshape"):
    shape: tuple[int, ...]


class _Shortcut(_Op, frozen=True, tag="shortcut"):
    stride: Pair
    padding: Pair


class _Node(Record, frozen=True):
    name: str
    inputs: tuple[str, ...]
    op: _Weighted | _Pool | _ScaleShift | _Quadratic | _Formula | _Add | _Concat | _Reshape | _Shortcut


class _Reach(Record, frozen=True):
    centre: Array
    radius: Array
    quantiles: Array
    gain: Size
    channel_gain: Size
    layer_gain: Size


class _Survey(Record, frozen=True):
    reaches: dict[str, _Reach]
    headroom: Positive
    inputs: Count
    largest_score: Positive
    score_deviation: Positive


class _Network(Record, frozen=True):
    input: EdgedInputRecord
    shape: tuple[int, ...]
    nodes: tuple[_Node, ...]
    survey: _Survey
    output: OutputRecordV2
    notes: dict[str, str]


_RECORDS: dict[type[Op], type[_Op]] = {
    floatnet.Weighted: _Weighted,
    floatnet.FloatPool: _Pool,
    floatnet.ScaleShift: _ScaleShift,
    floatnet.Quadratic: _Quadratic,
    Formula: _Formula,
    layers.Add: _Add,
    layers.Concat: _Concat,
    layers.Reshape: _Reshape,
    layers.Shortcut: _Shortcut,
}
_KINDS = {record: kind for kind, record in _RECORDS.items()}

Parts = tuple[InputSpec, FloatNet, survey.Survey, OutputSpec, Mapping[str, str]]


def encode(
    spec: InputSpec, net: FloatNet, found: survey.Survey, output: OutputSpec, notes: Mapping[str, str]
) -> dict[str, Any]:
    reaches = {name: _tree(_Reach, reach) for name, reach in found.reaches.items()}
    return {
        "input": EdgedInputRecord.of(spec).tree(defaults=True),
        "shape": net.input_shape,
        "nodes": [{"name": n.name, "inputs": n.inputs, "op": _tree(_RECORDS[type(n.op)], n.op)} for n in net.nodes],
        "survey": _Survey.of(found, reaches=reaches).tree(defaults=True),
        "output": OutputRecordV2.of(output).tree(defaults=True),
        "notes": dict(notes),
    }


def decode(tree: Any) -> Parts:
    """The arguments of `encode`, from a file's tree, for use under `refusing`."""
    record = msgspec.convert(tree, _Network)
    nodes = tuple(FloatNode(node.name, _built(_KINDS[type(node.op)], node.op), node.inputs) for node in record.nodes)
    reaches = {name: _built(survey.Reach, reach) for name, reach in record.survey.reaches.items()}
    for reach in reaches.values():
        rows = np.vstack([reach.centre, reach.radius, reach.quantiles.T])
        is_shaped = reach.centre.ndim == reach.radius.ndim == reach.quantiles.ndim - 1 == 1 and reach.quantiles.size
        require(is_shaped and np.abs(rows).max() < 1e100 and reach.radius.min() > 1e-100, "a range is unusable")
    found = record.survey.build(survey.Survey, reaches=reaches)
    return (
        record.input.build(InputSpec),
        FloatNet(record.shape, nodes),
        found,
        record.output.build(OutputSpec),
        record.notes,
    )


def _tree(record: type[Record], item: Any) -> dict[str, Any]:
    values = {name: getattr(item, name) for name in record.__struct_fields__}
    if isinstance(item, Formula):
        values["words"] = [word if isinstance(word, str) else word.tolist() for word in item.words]
    bits = {name: v.astype(np.float64).view(np.int64) for name, v in values.items() if isinstance(v, np.ndarray)}
    return record(**values | bits).tree(defaults=True)


def _built(kind: type, record: Record) -> Any:
    if isinstance(record, _Formula):
        return Formula(tuple(word if isinstance(word, str) else np.array(word) for word in record.words))
    values = msgspec.structs.asdict(record).items()
    return record.build(
        kind, **{k: v.astype(np.int64).view(np.float64) for k, v in values if isinstance(v, np.ndarray)}
    )
