"""Version 2 of the network's file: version 1, the layers around quantised activations, and more of both ends."""

from typing import Any, Literal

from numpy.typing import NDArray

from fewbits_base.container import Format
from fewbits_base.records import Finite, Record
from fiw import layers
from fiw.format_v1 import V1, InputRecord, NetworkCodec, OutputRecord


class EdgedInputRecord(InputRecord, frozen=True):
    edges: tuple[tuple[Finite, ...], ...] | None = None
    channels_last: bool = False
    look: Literal["light on dark", "dark on light", "digit"] | None = None


class OutputRecordV2(OutputRecord, frozen=True):
    task: Literal["classes", "binary", "multilabel", "regression"] = "classes"  # type: ignore[assignment]
    units: tuple[tuple[Finite, Finite], ...] | None = None
    has_probabilities: bool = True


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
    OutputRecordV2,
)
