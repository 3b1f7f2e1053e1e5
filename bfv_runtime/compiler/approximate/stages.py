"""An approximate network as stages, which each take one affine sum to an activation, and at last to the scores.

Every value in a slot is brought to about the same size, REACH, since the noise of CKKS is the same for all.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, assert_never

import numpy as np

from bfv_runtime.compiler.frontend.stages import Matrix, check_products, linear_matrix, stride_of
from bfv_runtime.compiler.frontend.sums import NO_TAPS, Sum, stacked
from fewbits_base.arrays import Shape
from fewbits_base.errors import CapacityError
from fiw import layers
from fiw.graph import INPUT
from fiw.real import formula
from fiw.real.activations import Activation, Quantiser
from fiw.real.floatnet import FloatNode, FloatPool, Floats, Quadratic, ScaleShift, Weighted, apply
from fiw.real.formula import Formula
from fiw.real.network import ApproximateNetwork
from fiw.real.survey import Bend, Reach

REACH = 16
_FARTHEST_ROOT = 64 * REACH  # a quadratic whose other root lies further out is too nearly linear for one product


@dataclass(frozen=True, eq=False)
class Curve:
    """An activation on the values v of the slots, which are REACH at the end of its range.

    It gives g(v), and the activation's own output is `scale` g + `shift`. Arrays are by channel.
    """

    op: Bend
    reach: Reach
    scale: Floats
    shift: Floats
    offset: Floats | None = None  # if g(v) = v (v + offset), which takes one level

    @classmethod
    def of(cls, op: Bend, reach: Reach) -> "Curve":
        plain = cls(op, reach, np.ones_like(reach.radius), np.zeros_like(reach.radius))
        if isinstance(op, Quadratic):
            square, linear = op.a * plain.unit**2, (2 * op.a * reach.centre + op.b) * plain.unit
            if (np.abs(linear) < _FARTHEST_ROOT * np.abs(square)).all():
                return cls(op, reach, square, plain(np.zeros(1))[:, 0], linear / square)
        sizes = np.abs(plain(np.linspace(-REACH, REACH, 65))).max(axis=1) / REACH
        return replace(plain, scale=np.where(sizes > 0, sizes, sizes.max() or 1))

    @property
    def unit(self) -> Floats:
        """The activation's input that one unit of v stands for."""
        return self.reach.radius / REACH

    @property
    def usual(self) -> Floats:
        """[channel, quantile]: the sample's values of v."""
        return (self.reach.quantiles - self.reach.centre[:, None]) / self.unit[:, None]

    @property
    def is_relu(self) -> bool:
        return isinstance(self.op, Formula) and self.op.is_like(formula.RELU)

    def inputs(self, v: Floats) -> Floats:
        """[channel, point]: the activation's inputs at these points."""
        return self.reach.centre[:, None] + self.unit[:, None] * v

    def __call__(self, v: Floats) -> Floats:
        """[channel, point]: g at these points."""
        return (apply(self.op, self.inputs(v)) - self.shift[:, None]) / self.scale[:, None]


@dataclass(frozen=True, eq=False)
class Stage:
    """A sum of floats that is written out to slots, and then bent by its `curve`, or only kept."""

    name: str
    label: str  # the node that it belongs to
    sum: Sum
    curve: Curve | None = None

    @cached_property
    def weight_norm(self) -> float:
        """By how much the sum magnifies the noise of its sources, as a root mean square."""
        return math.sqrt(sum(float(each.weights @ each.weights) for each in self.sum.matrices) / len(self.sum.bias))


class Stages(NamedTuple):
    """The stages in order, with the scores last; and what 1 in a slot stands for at both ends."""

    stages: list[Stage]
    input_shape: Shape
    input_unit: float
    score_unit: float

    @property
    def shapes(self) -> dict[str, Shape]:
        """The shape of the input and of each stage, by name."""
        return {INPUT: self.input_shape} | {stage.name: stage.sum.shape for stage in self.stages}


class _Tensor(NamedTuple):
    """`scale` times a sum, plus `shift`, value by value. These wait for the next weights, which take them for free."""

    sum: Sum
    scale: Floats
    shift: Floats

    @classmethod
    def of(cls, x: Sum) -> "_Tensor":
        return cls(x, np.ones(len(x.bias)), np.zeros(len(x.bias)))

    def then(self, scale: Floats, shift: Floats) -> "_Tensor":
        """With a further scale and shift by channel."""
        scale, shift = (np.repeat(each, len(self.scale) // len(each)) for each in (scale, shift))
        return _Tensor(self.sum, self.scale * scale, self.shift * scale + shift)

    def settled(self) -> Sum:
        matrices = tuple(replace(each, weights=each.weights * self.scale[each.rows]) for each in self.sum.matrices)
        return replace(self.sum, matrices=matrices, bias=self.sum.bias * self.scale + self.shift, is_source=False)


def to_stages(net: ApproximateNetwork) -> Stages:
    input_unit, score_unit = max(map(abs, net.input.range)) / REACH, net.survey.largest_score / REACH
    builder = _Builder(net)
    builder.tensors[INPUT] = _Tensor.of(Sum.of(INPUT, net.graph.input_shape)).then(np.array([input_unit]), np.zeros(1))
    for node in net.graph.nodes:
        builder.add(node)
    builder.stage(builder.tensors[net.graph.output].then(np.array([1 / score_unit]), np.zeros(1)), net.graph.output)
    return Stages(builder.stages, net.graph.input_shape, input_unit, score_unit)


class _Builder:
    def __init__(self, net: ApproximateNetwork) -> None:
        self._net, self.tensors, self.stages = net, dict[str, _Tensor](), list[Stage]()

    def add(self, node: FloatNode) -> None:
        inputs, shape, op = [self.tensors[name] for name in node.inputs], self._net.shapes[node.name], node.op
        x = inputs[0]
        match op:
            case Weighted():  # the integer layer holds each weight's number
                is_kept = (op.weight != 0) | (not op.weight.any())
                numbers = np.arange(1, op.weight.size + 1).reshape(op.weight.shape) * is_kept
                layer = op.layer(numbers, np.zeros(len(numbers), dtype=np.int64))
                result = self._through(node, x, layer, np.append(0, op.weight)).then(np.ones(1), op.bias)
            case FloatPool():
                result = self._through(node, x, op.layer(), np.array([0, op.factor]))
            case layers.Shortcut():
                result = self._through(node, x, op, np.array([0.0, 1.0]))
            case ScaleShift():
                result = x.then(op.scale, op.shift)
            case layers.Add():
                result = _Tensor.of(x.settled().plus(inputs[1].settled()))
            case layers.Concat():
                result = _Tensor.of(stacked([each.settled() for each in inputs]))
            case layers.Reshape():
                result = x._replace(sum=replace(x.sum, shape=shape))
            case Quadratic() | Formula():
                curve = Curve.of(op, self._net.survey.reaches[node.name])
                v = x.then(1 / curve.unit, -curve.reach.centre / curve.unit)
                result = self.stage(v, node.name, curve).then(curve.scale, curve.shift)
            case Activation() | Quantiser() | layers.MaxPool():
                raise AssertionError("an approximate network holds none of these")
            case _:
                assert_never(op)
        self.tensors[node.name] = result

    def stage(self, x: _Tensor, label: str, curve: Curve | None = None) -> _Tensor:
        settled = x.settled()
        if not settled.matrices:
            raise CapacityError(f"{label}: its values do not depend on the input; take it out of the model")
        largest_first = tuple(sorted(settled.matrices, key=lambda each: -len(each.rows)))
        self.stages.append(Stage(f"stage {len(self.stages)}", label, replace(settled, matrices=largest_first), curve))
        return _Tensor.of(Sum.of(self.stages[-1].name, settled.shape))

    def _through(self, node: FloatNode, x: _Tensor, layer: layers.Linear, weights: Floats) -> _Tensor:
        """Where the product is too large, `x` is written out first, which takes a level or two more."""
        shape = self._net.shapes[node.name]
        check_products(node.name, layer, shape, zero_skipping=True)
        outer = linear_matrix(layer, "", np.ones(x.sum.shape, bool), np.ones(math.prod(shape), bool), skips=True)
        outer = replace(outer, weights=weights[outer.weights], taps=NO_TAPS)
        stride = stride_of(layer)
        if (result := _product(outer, x, shape, stride)) is None:
            size = np.array([Stage("", "", x.settled()).weight_norm])
            kept = self.stage(x.then(1 / size, np.zeros(1)), node.inputs[0]).then(size, np.zeros(1))
            result = _product(outer, kept, shape, stride)
        assert result is not None
        return result


def _product(outer: Matrix, x: _Tensor, shape: Shape, stride: Shape) -> _Tensor | None:
    found = x.sum.through(replace(outer, weights=outer.weights * x.scale[outer.columns]), shape, stride)
    shift = np.bincount(outer.rows, outer.weights * x.shift[outer.columns], math.prod(shape)).astype(np.float64)
    return None if found is None else _Tensor(found, np.ones(len(shift)), shift)
