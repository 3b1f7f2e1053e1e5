"""Record a quantiser of activations, whichever format it comes from."""

from dataclasses import replace

import numpy as np

from fewbits_base.errors import NetworkError
from fiw.real.activations import Quantiser, Rounding
from fiw.real.floatnet import Floats
from qat.importing.graph import Graph, Symbol
from qat.importing.pointwise import per_channel
from qat.importing.refusals import QUANTISER

_ROUNDINGS: dict[str, Rounding] = {
    "ROUND": "half_even",
    "HALF_EVEN": "half_even",
    "HALF_UP": "half_away",
    "HALF_DOWN": "half_to_zero",
    "FLOOR": "floor",
    "CEIL": "ceil",
    "DOWN": "to_zero",
    "ROUND_TO_ZERO": "to_zero",
    "UP": "away",
    "DPU": "dpu",
}


def rounding_named(mode: str) -> Rounding:
    """The rounding that Brevitas or QONNX calls `mode`."""
    if mode.upper() not in _ROUNDINGS:
        raise NetworkError(f"its rounding mode {mode!r} is no fixed rule; pick one of {', '.join(_ROUNDINGS)}")
    return _ROUNDINGS[mode.upper()]


def integer_range(bits: int, *, signed: bool, narrow: bool) -> tuple[float, float]:
    """The least and the greatest integer of a quantiser. A narrow one leaves out the integer farthest from zero."""
    spare = 1 if narrow else 0
    return (spare - 2.0 ** (bits - 1), 2.0 ** (bits - 1) - 1) if signed else (0, 2.0**bits - 1 - spare)


def quantise(graph: Graph, x: Symbol, op: Quantiser, outputs: Floats) -> Symbol:
    """Record `op`, whose arrays broadcast against a batch of `x`. `outputs` is what the model made of this batch."""
    arrays = {name: value for name, value in vars(op).items() if isinstance(value, np.ndarray)}
    node, columns = per_channel(graph, x := graph.whole(x), list(arrays.values()))
    op = replace(op, **dict(zip(arrays, columns, strict=True)))  # type: ignore[arg-type]
    if (op.scale <= 0).any() or (op.low >= op.high).any():
        raise NetworkError("its scale is not positive, or it has a single level; calibrate it, and give it more bits")
    result = replace(x, node=graph.emit(op, node, cause=QUANTISER).node)
    graph.observe(result, outputs)
    return result
