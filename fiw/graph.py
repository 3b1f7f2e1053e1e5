"""Layers wired into a graph, and the one way to walk it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from fewbits_base.arrays import Shape
from fewbits_base.checks import name_tuple, store_checked
from fewbits_base.errors import NetworkError
from fiw.layers import KnownLayer, check_size, is_known

INPUT = "input"
"""The name under which nodes read the network's input."""

Value = TypeVar("Value")


@dataclass(frozen=True)
class Node:
    """A layer, and the names of the nodes that feed it."""

    name: str
    layer: KnownLayer
    inputs: tuple[str, ...]

    def __post_init__(self) -> None:
        name_tuple([self.name], "layer names")
        store_checked(self, inputs=name_tuple(self.inputs or (), "layer names"))
        if not is_known(self.layer):
            raise NetworkError(
                f"{self.name}: {self.layer!r} is no integer layer that fewbits knows; take one from fiw.layers"
            )
        if len(self.inputs) not in (arity := self.layer.arity):
            wanted = f"{arity[0]} to {arity[-1]}" if len(arity) > 1 else arity[0]
            raise NetworkError(f"{self.name}: a {self.layer.kind} layer takes {wanted} input(s)")

    def output_shape(self, *shapes: Shape) -> Shape:
        """The layer's output shape, with this node's name on any error."""
        try:
            shape = self.layer.output_shape(*shapes)
            check_size(shape)
        except NetworkError as error:
            raise NetworkError(f"{self.name}: {error}") from None
        return shape


def chain(layers: Sequence[KnownLayer]) -> tuple[Node, ...]:
    """Nodes that feed each layer into the next, named conv1, square1, conv2 and so on."""
    nodes: list[Node] = []
    for layer in layers:
        number = 1 + sum(node.layer.kind == layer.kind for node in nodes)
        nodes.append(Node(f"{layer.kind}{number}", layer, (nodes[-1].name if nodes else INPUT,)))
    return tuple(nodes)


def unused(name: str, taken: Collection[str]) -> str:
    """`name`, or `name` with the first number that makes it new.

    >>> unused("pool", {"pool", "pool_2"})
    'pool_3'
    """
    candidates = (name if number == 1 else f"{name}_{number}" for number in range(1, len(taken) + 3))
    return next(candidate for candidate in candidates if candidate not in taken and candidate != INPUT)


def infer_shapes(nodes: Sequence[Node], input_shape: Shape) -> dict[str, Shape]:
    """The shape of the input and of every node. Refuses nodes that are out of order or that share a name."""
    shapes = {INPUT: input_shape}
    for node in nodes:
        if node.name in shapes:
            raise NetworkError(f"the name {node.name!r} is taken; give every layer its own")
        for name in node.inputs:
            if name not in shapes:
                raise NetworkError(f"{node.name}: its input {name!r} is not defined before it; reorder the layers")
        shapes[node.name] = node.output_shape(*(shapes[name] for name in node.inputs))
    return shapes


class Wired(Protocol):
    """A node of any kind of network."""

    @property
    def name(self) -> str: ...

    @property
    def inputs(self) -> tuple[str, ...]: ...


def walk(nodes: Sequence[Wired], start: Value, apply: Callable[..., Value]) -> Iterator[tuple[str, Value]]:
    """Yield the input's value, then each node's, as `apply(node, *inputs)`. Keeps only values still to be read."""
    last_reader = {name: node.name for node in nodes for name in node.inputs}
    values = {INPUT: start}
    yield INPUT, start
    for node in nodes:
        values[node.name] = apply(node, *(values[name] for name in node.inputs))
        yield node.name, values[node.name]
        for name in set(node.inputs):
            if last_reader[name] == node.name:
                del values[name]
