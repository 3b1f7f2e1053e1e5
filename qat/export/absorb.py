"""Move a per-channel scale and shift through a network, into weights and biases, without changing its function."""

from dataclasses import replace
from typing import assert_never

import numpy as np

from fiw.graph import INPUT
from fiw.layers import Add, Concat, MaxPool, Reshape, Shortcut
from fiw.real.activations import Activation, Quantiser
from fiw.real.channels import by_channel, by_input, regrouped, response
from fiw.real.floatnet import SQUARE, FloatNet, FloatPool, Floats, Op, Quadratic, ScaleShift, Weighted
from fiw.real.formula import Formula

IDENTITY = ScaleShift(np.ones(1), np.zeros(1))

Changes = dict[str, Op]
"""New operations for some nodes, by name."""


def scales(affine: ScaleShift) -> bool:
    """Whether any scale differs from one."""
    return bool((affine.scale != 1).any())


def is_identity(affine: ScaleShift) -> bool:
    """Whether it leaves every value as it is."""
    return not scales(affine) and not affine.shift.any()


class Absorber:
    """Finds the changes to other nodes that stand in for a ScaleShift. None means that there are none.

    With `keep_steps`, weights take only a scale that differs between channels, and only if they are floats. All
    other scales are left for the integer export to carry along.
    """

    def __init__(self, net: FloatNet, *, keep_steps: bool) -> None:
        self._nodes = {node.name: node for node in net.nodes}
        self._shapes, self._readers, self._output = net.shapes, net.readers, net.output
        self._keep_steps = keep_steps

    def change(self, changes: Changes) -> None:
        """Put the changes into effect."""
        self._nodes |= {name: replace(self._nodes[name], op=op) for name, op in changes.items()}

    def op(self, name: str) -> Op:
        """A node's operation, after the changes so far."""
        return self._nodes[name].op

    def result(self) -> FloatNet:
        """The changed network, without the ScaleShift nodes that are left with nothing to do."""
        alias: dict[str, str] = {}
        nodes = []
        for node in self._nodes.values():
            inputs = tuple(alias.get(name, name) for name in node.inputs)
            if isinstance(node.op, ScaleShift) and is_identity(node.op):
                alias[node.name] = inputs[0]
            else:
                nodes.append(replace(node, inputs=inputs))
        return FloatNet(self._shapes[INPUT], tuple(nodes))

    def backward(self, reader: str, affine: ScaleShift) -> Changes | None:
        """Make the nodes before `reader` apply `affine` to what it reads."""
        return self._into(self._nodes[reader].inputs[0], affine)

    def _into(self, name: str, affine: ScaleShift) -> Changes | None:
        if is_identity(affine):
            return {}
        if name == INPUT or self._readers[name] > 1:
            return None
        op, inputs = self._nodes[name].op, self._nodes[name].inputs
        scale, shift = affine.scale, affine.shift
        match op:
            case Weighted():
                if not scales(affine):
                    return {name: replace(op, bias=op.bias + shift)}
                if self._keep_steps and (op.step is not None or (scale == scale[0]).all()):
                    return None
                weight = op.weight * by_channel(scale, op.weight.ndim)
                return {name: replace(op, weight=weight, bias=op.bias * scale + shift, step=None)}
            case ScaleShift():
                return self._into(inputs[0], affine) if is_identity(op) else {name: _chained(op, affine)}
            case Quadratic() if op is SQUARE:
                is_movable = not (self._keep_steps or shift.any() or (scale < 0).any())
                return self._into(inputs[0], ScaleShift(np.sqrt(scale), shift)) if is_movable else None
            case Quadratic():
                return {name: Quadratic(op.a * scale, op.b * scale, op.c * scale + shift)}
            case FloatPool():
                is_movable = not (shift.any() and (any(op.padding) or not op.factor))
                return self._into(inputs[0], ScaleShift(scale, shift / (_gain(op) or 1))) if is_movable else None
            case Reshape():
                moved = self._reshaped(affine, name, inputs[0])
                return None if moved is None else self._into(inputs[0], moved)
            case Add():
                for shifted, other in (inputs, inputs[::-1]):
                    first, second = self._into(shifted, affine), self._into(other, ScaleShift(scale, np.zeros(1)))
                    if first is not None and second is not None:
                        return first | second
                return None
            case Activation() | Quantiser() | MaxPool() | Concat() | Shortcut() | Formula():
                return None
            case _:
                assert_never(op)

    def forward(self, name: str, affine: ScaleShift) -> Changes | None:
        """Make the nodes after `name` apply `affine` to its output."""
        owed, changes = {name: affine}, Changes()
        for node in self._nodes.values():
            op, (first, *others) = node.op, (owed.get(source, IDENTITY) for source in node.inputs)
            if all(map(is_identity, (first, *others))):
                continue
            scale, shift = first.scale, first.shift
            if shift.any() and (op is SQUARE or (isinstance(op, Weighted | FloatPool) and any(op.padding))):
                return None
            match op:
                case Weighted():
                    changes[node.name] = _reading(op, first)
                case ScaleShift():
                    changes[node.name] = _chained(first, op)
                case Quadratic() if op is SQUARE:
                    owed[node.name] = ScaleShift(scale**2, shift)
                case Quadratic():
                    slope, height = 2 * op.a * shift + op.b, (op.a * shift + op.b) * shift + op.c
                    changes[node.name] = Quadratic(op.a * scale**2, slope * scale, height)
                case FloatPool():
                    owed[node.name] = ScaleShift(scale, shift * _gain(op))
                case Add() if (scale == others[0].scale).all():
                    owed[node.name] = ScaleShift(scale, shift + others[0].shift)
                case Reshape() if moved := self._reshaped(first, node.inputs[0], node.name):
                    owed[node.name] = moved
                case Add() | Reshape() | Activation() | Quantiser() | MaxPool() | Concat() | Shortcut() | Formula():
                    return None
                case _:
                    assert_never(op)
        return changes if is_identity(owed.get(self._output, IDENTITY)) else None

    def _reshaped(self, affine: ScaleShift, old: str, new: str) -> ScaleShift | None:
        scale, shift = (regrouped(v, self._shapes[old], self._shapes[new]) for v in (affine.scale, affine.shift))
        return None if scale is None or shift is None else ScaleShift(scale, shift)


def _chained(first: ScaleShift, then: ScaleShift) -> ScaleShift:
    return ScaleShift(first.scale * then.scale, first.shift * then.scale + then.shift)


def _gain(pool: FloatPool) -> float:
    return pool.factor * pool.kernel[0] * pool.kernel[1]


def _reading(op: Weighted, affine: ScaleShift) -> Weighted:
    bias: Floats = op.bias + response(op.weight, op.groups, affine.shift)
    if not scales(affine):
        return replace(op, bias=bias)
    return replace(op, weight=op.weight * by_input(affine.scale, op.weight.shape, op.groups), bias=bias, step=None)
