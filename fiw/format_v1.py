"""Version 1 of the network's file, frozen: tests/data/network-v1.fbn guards it, and docs/formats.md describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

import msgspec
from numpy.typing import NDArray

from fewbits_base.container import Format, pack
from fewbits_base.errors import FileError
from fewbits_base.records import Finite, Record, require
from fiw import layers
from fiw.graph import Node
from fiw.processing import InputSpec, OutputSpec


class InputRecord(Record, frozen=True):
    shape: tuple[int, ...]
    range: tuple[int, int]
    scale: tuple[Finite, ...] = (1.0,)
    offset: tuple[Finite, ...] = (0.0,)
    raw_type: Literal["float", "uint8"] = "float"
    out_of_range: Literal["refuse", "clip"] = "refuse"
    feature_names: tuple[str, ...] | None = None
    fill: tuple[Finite, ...] | None = None


class OutputRecord(Record, frozen=True):
    scale: Finite = 1.0
    offset: Finite = 0.0
    task: Literal["classes", "binary", "regression"] = "classes"
    class_names: tuple[str, ...] | None = None


class _Conv(Record, frozen=True):
    weight: NDArray[Any]
    bias: NDArray[Any]
    stride: tuple[int, int]
    padding: tuple[int, int, int, int]
    dilation: tuple[int, int]
    groups: int


class _Dense(Record, frozen=True):
    weight: NDArray[Any]
    bias: NDArray[Any]


class _SumPool(Record, frozen=True):
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int, int, int]


class _Reshape(Record, frozen=True):
    shape: tuple[int, ...]


class _Node(Record, frozen=True):
    name: str
    kind: str
    inputs: tuple[str, ...]
    layer: dict[str, Any]


_Input = TypeVar("_Input", bound=InputRecord)
_Output = TypeVar("_Output", bound=OutputRecord)


class _Network(Record, Generic[_Input, _Output], frozen=True):
    input: _Input
    output: _Output
    notes: dict[str, str]
    nodes: tuple[_Node, ...]


LAYER_TYPES: dict[str, type[layers.KnownLayer]] = {
    "conv": layers.Conv,
    "dense": layers.Dense,
    "sum_pool": layers.SumPool,
    "square": layers.Square,
    "add": layers.Add,
    "reshape": layers.Reshape,
}
"""The class of each stored kind of layer."""

_RECORDS: dict[str, type[Record]] = {
    "conv": _Conv,
    "dense": _Dense,
    "sum_pool": _SumPool,
    "square": Record,
    "add": Record,
    "reshape": _Reshape,
}


@dataclass(frozen=True)
class NetworkCodec:
    """One version of the file. Versions differ in the layers that they hold, and in what they say of both ends."""

    format: Format
    layer_types: Mapping[str, type[layers.KnownLayer]]
    records: Mapping[str, type[Record]]
    input_record: type[InputRecord] = InputRecord
    output_record: type[OutputRecord] = OutputRecord

    def encode(self, input: InputSpec, nodes: Sequence[Node], output: OutputSpec, notes: Mapping[str, str]) -> bytes:
        tree = {
            "input": self.input_record.of(input).tree(defaults=True),
            "output": self.output_record.of(output).tree(defaults=True),
            "notes": notes,
            "nodes": [self._encode_node(node).tree(defaults=True) for node in nodes],
        }
        return pack(self.format, tree)

    def decode(self, tree: object) -> tuple[InputSpec, tuple[Node, ...], OutputSpec, dict[str, str]]:
        """The arguments of `encode`, from a file's tree, for use under `refusing`."""
        stored = msgspec.convert(tree, _Network[self.input_record, self.output_record])  # type: ignore[name-defined]
        nodes = tuple(map(self._decode_node, stored.nodes))
        return stored.input.build(InputSpec), nodes, stored.output.build(OutputSpec), stored.notes

    def _encode_node(self, node: Node) -> _Node:
        for kind, layer_type in self.layer_types.items():
            if type(node.layer) is layer_type:
                return _Node(node.name, kind, node.inputs, self.records[kind].of(node.layer).tree(defaults=True))
        raise FileError(f"{node.name}: a file has no place for a {type(node.layer).__name__}; use one of fiw.layers")

    def _decode_node(self, node: _Node) -> Node:
        require(node.kind in self.layer_types, f"the layer {node.kind!r} is unknown")
        layer = msgspec.convert(node.layer, self.records[node.kind]).build(self.layer_types[node.kind])
        return Node(node.name, layer, node.inputs)


V1 = NetworkCodec(Format("network", version=1), LAYER_TYPES, _RECORDS)


def holds(input: InputSpec, output: OutputSpec, nodes: Sequence[Node] = ()) -> bool:
    """Whether version 1 has a place for all of these."""
    is_plain_input = input.edges is None and not input.channels_last and input.look is None
    is_plain_output = output.task != "multilabel" and output.units is None and output.has_probabilities
    return is_plain_input and is_plain_output and all(type(node.layer) in LAYER_TYPES.values() for node in nodes)
