"""Export a network over the reals as an integer network."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from fewbits_base.checks import check_within
from fewbits_base.errors import InputError, WidthError
from fiw.layers import Add
from fiw.network import Network
from fiw.processing import InputSpec, OutputSpec
from fiw.real.floatnet import FloatNet, Quadratic, ScaleShift
from qat.export.fold import fold_for_export, with_plain_squares
from qat.export.lowering import Precision, lower
from qat.export.ptq import PtqScale, WeightBits, bits_by_layer
from qat.export.staircases import lower_staircases
from qat.export.thresholds import FloatType

FOLD_BITS = 8
BIAS_BITS = 4
_PLAIN_OUTPUT = OutputSpec()


@dataclass(frozen=True)
class FoldCost:
    """About how many bits a node's multipliers add to the final integer width, by interval arithmetic."""

    name: str
    bits: float


@dataclass(frozen=True)
class Export:
    """An integer network, and what its folds cost.

    Each BatchNorm, general quadratic and add has a cost, if only zero. Other layers have one where they needed a
    multiplier: for steps that differ between channels, or to round a bias finely enough. A network with quantised
    activations has no such costs, and has the `uneven` and `tied` layers of `Lowered` instead.
    """

    network: Network
    fold_costs: tuple[FoldCost, ...]
    uneven: tuple[str, ...] = ()
    tied: tuple[str, ...] = ()


def export(
    net: FloatNet,
    spec: InputSpec,
    *,
    weight_bits: WeightBits = None,
    ptq_scale: PtqScale = "max",
    fold_bits: int = FOLD_BITS,
    bias_bits: int = BIAS_BITS,
    output: OutputSpec = _PLAIN_OUTPUT,
    notes: Mapping[str, str] | None = None,
    dtype: FloatType = np.float64,
) -> Export:
    """The integer form of `net`, which takes the integers of `spec`. Its scores are those of `output` on `net`'s.

    Weights with a step keep their integers, and the others are quantised to `weight_bits`. A scale that differs
    between channels and meets quantised weights, an add or the output becomes multipliers of about `fold_bits`.
    A layer is multiplied by a small integer if rounding its bias would move it by more than 2^-bias_bits of its
    widest interval, which only the few integers of a first layer can; `bias_bits=0` turns that off.

    With quantised activations, each chain of scales, shifts, activations and quantisers becomes one staircase, whose
    thresholds are those of the chain's arithmetic in `dtype`. `fold_bits` and `bias_bits` then apply only to the
    output, to squares, and to a shift ahead of padding that is no whole number of steps.
    """
    net.check_input(spec.shape)
    check_precision(fold_bits, bias_bits)
    precision = Precision(bits_by_layer(net, weight_bits, ptq_scale), ptq_scale, fold_bits, bias_bits)
    if net.has_staircase_ops:
        lowered = lower_staircases(with_plain_squares(net), spec.range, precision, dtype)
        shifted = replace(output, offset=output.offset + output.scale * lowered.offset)
        scores = composed(shifted, lowered.output.scale[0], net.output)
        return Export(Network(spec, lowered.nodes, scores, notes or {}), (), lowered.uneven, lowered.tied)
    folded, origins = fold_for_export(net)
    nodes, result = lower(folded, spec.range, precision)
    folds = (node for node in net.nodes if isinstance(node.op, ScaleShift | Add | Quadratic))
    costs = {node.name: 0.0 for node in folds if not (isinstance(node.op, Quadratic) and node.op.is_square)}
    for name, bits in result.costs.items():
        source = origins.get(name, name)
        costs[source] = costs.get(source, 0.0) + bits
    network = Network(spec, nodes, composed(output, result.scale[0], net.output), notes or {})
    return Export(network, tuple(FoldCost(name, round(bits, 1)) for name, bits in costs.items()))


def check_precision(fold_bits: int, bias_bits: int) -> None:
    """Refuse a precision that is out of range."""
    check_within("fold_bits", fold_bits, 1, 32, InputError)
    check_within("bias_bits", bias_bits, 0, 32, InputError)


def composed(output: OutputSpec, scale: Fraction, name: str) -> OutputSpec:
    """`output` for integers that count steps of `scale`, which node `name` gives."""
    total = Fraction(output.scale) * scale
    if not sys.float_info.min <= total <= sys.float_info.max:
        exponent = total.numerator.bit_length() - total.denominator.bit_length()
        raise WidthError(
            f"{name}: the output's scale is about 2^{exponent}, beyond a float64; use fewer weight bits or squares"
        )
    return replace(output, scale=float(total))
