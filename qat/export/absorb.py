"""Move a per-channel scale and shift through a network, into weights and biases, without changing its function."""

from dataclasses import replace

import numpy as np

from fiw.graph import INPUT
from fiw.layers import Add, Reshape
from qat.floatnet import (
    SQUARE,
    Affine,
    FloatNet,
    Floats,
    Op,
    Pool,
    Quadratic,
    Weighted,
    by_channel,
    by_input,
    regrouped,
    response,
)

IDENTITY = Affine(np.ones(1), np.zeros(1))

Changes = dict[str, Op]
"""New operations for some nodes, by name."""


def scales(affine: Affine) -> bool:
    """Whether any scale differs from one."""
    return bool((affine.scale != 1).any())


def is_identity(affine: Affine) -> bool:
    """Whether it leaves every value as it is."""
    return not scales(affine) and not affine.shift.any()


class Absorber:
    """Finds the changes to other nodes that stand in for an Affine. None means that there are none.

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
        """The changed network, without the Affine nodes that are left with nothing to do."""
        alias: dict[str, str] = {}
        nodes = []
        for node in self._nodes.values():
            inputs = tuple(alias.get(name, name) for name in node.inputs)
            if isinstance(node.op, Affine) and is_identity(node.op):
                alias[node.name] = inputs[0]
            else:
                nodes.append(replace(node, inputs=inputs))
        return FloatNet(self._shapes[INPUT], tuple(nodes))

    def backward(self, reader: str, affine: Affine) -> Changes | None:
        """Make the nodes before `reader` apply `affine` to what it reads."""
        return self._into(self._nodes[reader].inputs[0], affine)

    def _into(self, name: str, affine: Affine) -> Changes | None:
        if is_identity(affine):
            return {}
        if name == INPUT or self._readers[name] > 1:
            return None
        op, inputs = self._nodes[name].op, self._nodes[name].inputs
        scale, shift = affine.scale, affine.shift
        if isinstance(op, Weighted):
            if not scales(affine):
                return {name: replace(op, bias=op.bias + shift)}
            if self._keep_steps and (op.step is not None or (scale == scale[0]).all()):
                return None
            weight = op.weight * by_channel(scale, op.weight.ndim)
            return {name: replace(op, weight=weight, bias=op.bias * scale + shift, step=None)}
        if isinstance(op, Affine):
            if is_identity(op):
                return self._into(inputs[0], affine)
            return {name: Affine(op.scale * scale, op.shift * scale + shift)}
        if op is SQUARE:
            if self._keep_steps or shift.any() or (scale < 0).any():
                return None
            return self._into(inputs[0], Affine(np.sqrt(scale), shift))
        if isinstance(op, Quadratic):
            return {name: Quadratic(op.a * scale, op.b * scale, op.c * scale + shift)}
        if isinstance(op, Pool):
            if shift.any() and (any(op.padding) or not op.factor):
                return None
            return self._into(inputs[0], Affine(scale, shift / (_gain(op) or 1)))
        if isinstance(op, Reshape):
            moved = self._reshaped(affine, name, inputs[0])
            return None if moved is None else self._into(inputs[0], moved)
        for shifted, other in (inputs, inputs[::-1]):
            first, second = self._into(shifted, affine), self._into(other, Affine(scale, np.zeros(1)))
            if first is not None and second is not None:
                return first | second
        return None

    def forward(self, name: str, affine: Affine) -> Changes | None:
        """Make the nodes after `name` apply `affine` to its output."""
        owed, changes = {name: affine}, Changes()
        for node in self._nodes.values():
            op, (first, *others) = node.op, (owed.get(source, IDENTITY) for source in node.inputs)
            if all(map(is_identity, (first, *others))):
                continue
            scale, shift = first.scale, first.shift
            if shift.any() and (op is SQUARE or (isinstance(op, Weighted | Pool) and any(op.padding))):
                return None
            if isinstance(op, Weighted):
                changes[node.name] = _reading(op, first)
            elif isinstance(op, Affine):
                changes[node.name] = Affine(op.scale * scale, op.scale * shift + op.shift)
            elif op is SQUARE:
                owed[node.name] = Affine(scale**2, shift)
            elif isinstance(op, Quadratic):
                slope, height = 2 * op.a * shift + op.b, (op.a * shift + op.b) * shift + op.c
                changes[node.name] = Quadratic(op.a * scale**2, slope * scale, height)
            elif isinstance(op, Pool):
                owed[node.name] = Affine(scale, shift * _gain(op))
            elif isinstance(op, Add) and (scale == others[0].scale).all():
                owed[node.name] = Affine(scale, shift + others[0].shift)
            elif isinstance(op, Reshape) and (moved := self._reshaped(first, node.inputs[0], node.name)):
                owed[node.name] = moved
            else:
                return None
        return changes if is_identity(owed.get(self._output, IDENTITY)) else None

    def _reshaped(self, affine: Affine, old: str, new: str) -> Affine | None:
        scale, shift = (regrouped(v, self._shapes[old], self._shapes[new]) for v in (affine.scale, affine.shift))
        return None if scale is None or shift is None else Affine(scale, shift)


def _gain(pool: Pool) -> float:
    return pool.factor * pool.kernel[0] * pool.kernel[1]


def _reading(op: Weighted, affine: Affine) -> Weighted:
    bias: Floats = op.bias + response(op.weight, op.groups, affine.shift)
    if not scales(affine):
        return replace(op, bias=bias)
    return replace(op, weight=op.weight * by_input(affine.scale, op.weight.shape, op.groups), bias=bias, step=None)
