"""A budget of squares: which ones a network keeps, and the network without the others."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from fiw.graph import INPUT, Wired
from fiw.layers import Conv, Dense, Square
from fiw.network import Network


class _WiredDataclass(Wired, Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


AnyNode = TypeVar("AnyNode", bound=_WiredDataclass)


def over_budget(activations: Sequence[str], squares: int) -> list[str]:
    """Of the activations, in the order in which they run, those that a budget of `squares` drops.

    A square doubles the bits of all layers before it, so the earliest ones cost least.
    """
    return list(activations[squares:])


def bypassed(nodes: Sequence[AnyNode], names: Collection[str]) -> list[AnyNode]:
    """The nodes without those of `names`, each of which has one input. Their readers read that in their place.

    >>> from fiw.graph import chain
    >>> [(node.name, node.inputs) for node in bypassed(chain([Square()] * 4), ["square2", "square4"])]
    [('square1', ('input',)), ('square3', ('square1',))]
    """
    source, kept = {INPUT: INPUT}, []
    for node in nodes:
        inputs = tuple(source[name] for name in node.inputs)
        source[node.name] = inputs[0] if node.name in names else node.name
        if node.name not in names:
            kept.append(replace(node, inputs=inputs))
    while kept and kept[-1].name != source[nodes[-1].name]:  # the last node gives the output
        kept.pop()
    return kept


def square_nodes(net: Network) -> list[str]:
    """The names of the squares, in order."""
    return [node.name for node in net.nodes if isinstance(node.layer, Square)]


def without_square(net: Network, name: str) -> Network:
    """A stand-in for the network that training would give without one square. It computes nothing useful.

    The biases behind the square are on the scale of squared values, so they go too.
    """
    behind, nodes = {name}, []
    for node in net.nodes:
        if behind.intersection(node.inputs):
            behind.add(node.name)
        if node.name in behind and isinstance(node.layer, Conv | Dense):
            nodes.append(replace(node, layer=replace(node.layer, bias=np.zeros(1, dtype=object))))
        else:
            nodes.append(node)
    return replace(net, nodes=tuple(bypassed(nodes, [name]) or nodes))
