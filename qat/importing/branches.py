"""Take the concatenations out of a network of squares: a layer on joined tensors is the sum of one on each."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fewbits_base.arrays import Shape
from fiw.graph import unused
from fiw.layers import Add, Concat, Reshape
from fiw.real.floatnet import FloatNet, FloatNode, FloatPool, Op, Quadratic, ScaleShift, StaircaseOp, Weighted, geometry


def without_concatenation(net: FloatNet) -> FloatNet:
    """The same function. A network with tables keeps its concatenations, which are free there."""
    if {type(node.op) for node in net.nodes if isinstance(node.op, StaircaseOp)} != {Concat}:
        return net
    return _Splitter(net).result()


class _Splitter:
    """Holds each tensor as a list of nodes, whose channels follow each other."""

    def __init__(self, net: FloatNet) -> None:
        self._net, self._shapes, self._nodes = net, net.shapes, list[FloatNode]()
        self._made: dict[str, Shape] = dict(self._shapes)
        self._parts = {name: [name] for name in self._shapes}

    def result(self) -> FloatNet:
        for node in self._net.nodes:
            parts = [part for name in node.inputs for part in self._parts[name]]
            if isinstance(node.op, Concat):
                self._parts[node.name] = parts
            elif len(parts) > 1 and isinstance(node.op, Weighted) and node.op.groups == 1:
                self._parts[node.name] = [self._summed(node.name, node.op, parts)]
            elif len(parts) > 1 and (each := self._by_part(node, parts)):
                self._parts[node.name] = [self._add(node.name, op, part) for op, part in zip(each, parts, strict=True)]
            else:
                self._parts[node.name] = [self._add(node.name, node.op, *map(self._joined, node.inputs))]
        self._joined(self._net.output)
        return FloatNet(self._net.input_shape, tuple(self._nodes)).pruned()

    def _by_part(self, node: FloatNode, parts: list[str]) -> list[Op]:
        """What an operation does to each part, if it keeps them apart."""
        op, shapes = node.op, [self._made[part] for part in parts]
        if isinstance(op, FloatPool):
            return [op] * len(parts)
        if isinstance(op, Reshape):
            row = math.prod(op.shape[1:])
            fits = all(math.prod(shape) % row == 0 for shape in shapes)
            return [Reshape((math.prod(shape) // row, *op.shape[1:])) for shape in shapes] if fits else []
        if not isinstance(op, ScaleShift | Quadratic):
            return []
        varying: dict[str, Any] = {name: np.split(v, self._starts(parts)) for name, v in vars(op).items() if len(v) > 1}
        return [replace(op, **{k: v[i] for k, v in varying.items()}) if varying else op for i in range(len(parts))]

    def _summed(self, name: str, op: Weighted, parts: list[str]) -> str:
        total = ""
        for part, weight in zip(parts, np.split(op.weight, self._starts(parts), axis=1), strict=True):
            term = self._add(name, replace(op, weight=weight, bias=0 * op.bias if total else op.bias), part)
            total = self._add(f"{name}.sum", Add(), total, term) if total else term
        return total

    def _joined(self, name: str) -> str:
        """One node for a tensor, by weights that put each part in its place."""
        shape, parts = self._shapes[name], self._parts[name]
        if len(parts) > 1 and len(shape) in (1, 3):
            identity = np.eye(shape[0]).reshape(shape[0], shape[0], *[1] * (len(shape) - 1))
            self._parts[name] = [self._summed(name, Weighted(identity, np.zeros(shape[0])), parts)]
        elif len(parts) > 1:
            images = [self._add(name, Reshape((self._made[part][0], 1, math.prod(shape[1:]))), part) for part in parts]
            placing = Weighted(np.eye(shape[0])[:, :, None, None], np.zeros(shape[0]))
            self._parts[name] = [self._add(name, Reshape(shape), self._summed(name, placing, images))]
        return self._parts[name][0]

    def _starts(self, parts: list[str]) -> list[int]:
        return list(np.cumsum([self._made[part][0] for part in parts[:-1]]))

    def _add(self, name: str, op: Op, *inputs: str) -> str:
        taken = {node.name for node in self._nodes}
        name = unused(name, taken | self._shapes.keys()) if name in taken or name not in self._shapes else name
        self._made[name] = geometry(op).output_shape(*(self._made[source] for source in inputs))
        self._nodes.append(FloatNode(name, op, inputs))
        return name
