"""Version 2 of the network's file: version 1, and the layers and the input of networks with quantised activations."""

from typing import Any

from numpy.typing import NDArray

from fewbits_base.container import Format
from fewbits_base.records import Finite, Record
from fiw import layers
from fiw.format_v1 import V1, InputRecord, NetworkCodec


class EdgedInputRecord(InputRecord, frozen=True):
    edges: tuple[tuple[Finite, ...], ...] | None = None


class _Staircase(Record, frozen=True):
    thresholds: NDArray[Any]
    levels: NDArray[Any]


class _MaxPool(Record, frozen=True):
    kernel: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int, int, int]


class _Shortcut(Record, frozen=True):
    stride: tuple[int, int]
    padding: tuple[int, int]


V2 = NetworkCodec(
    Format("network", version=2),
    {
        **V1.layer_types,
        "staircase": layers.Staircase,
        "max_pool": layers.MaxPool,
        "concat": layers.Concat,
        "shortcut": layers.Shortcut,
    },
    {**V1.records, "staircase": _Staircase, "max_pool": _MaxPool, "concat": Record, "shortcut": _Shortcut},
    EdgedInputRecord,
)
