"""The record of what a model does to its input. Both importers write it, one operation at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fewbits_base.arrays import Shape
from fewbits_base.errors import NetworkError
from fiw.graph import INPUT, unused
from fiw.layers import Reshape
from qat.channels import regrouped
from qat.floatnet import FloatNet, FloatNode, Floats, Op, ScaleShift, Weighted, geometry
from qat.importing.refusals import QUANTISER, UnsupportedModelError, no_integer_form

_BATCH_MOVED = "it moves or merges the batch axis; keep the batch first, and flatten each input before a dense layer"


@dataclass(frozen=True)
class Place:
    """Where in the model an operation is: its layer's name and kind."""

    name: str
    kind: str


@dataclass(frozen=True)
class Symbol:
    """A tensor that depends on the input: the values of `node`, in `shape`. Shapes leave out the batch."""

    node: str
    shape: Shape
    shaped_at: Place | None = None


@dataclass(frozen=True)
class Entry:
    """A recorded operation. One with no integer form has a `cause` in place of an `op`.

    One that has both needs a network with quantised activations, and `cause` says why one of squares refuses it.
    """

    place: Place
    op: Op | None
    inputs: tuple[str, ...]
    shape: Shape
    cause: str = ""
    droppable: bool = False  # if it ends the model


@dataclass(frozen=True, eq=False)
class InputQuantiser:
    """A model's own rounding of its input x to (x - offset) / scale per channel, clipped to `range`."""

    layer: str
    scale: Floats
    offset: Floats
    range: tuple[int, int]


@dataclass(frozen=True)
class Traced:
    """A model as a FloatNet, less any quantiser on its input and any softmax or sigmoid (`dropped`) at its end."""

    net: FloatNet
    quantiser: InputQuantiser | None
    dropped: Place | None


class Graph:
    """Operations in the order that they ran, on a batch of `batch` inputs. `place` is where the present one is."""

    def __init__(self, input_shape: Shape, batch: int) -> None:
        self.input, self.batch = Symbol(INPUT, input_shape), batch
        self.place = Place(INPUT, INPUT)
        self.entries = {INPUT: Entry(self.place, None, (), input_shape)}
        self._quantiser: InputQuantiser | None = None
        self._reshapes: dict[tuple[str, Shape], str] = {}
        self._fatal: list[str] = []
        self.refusals: list[Symbol] = []

    def record(self, translate: Callable[[], Symbol], sources: Sequence[Symbol], full_shape: Shape) -> Symbol:
        """The result of one operation, which gave a tensor of `full_shape`.

        If `translate` refuses, that is noted and the record goes on, so that one error names every such layer.
        """
        try:
            result = translate()
            if (self.batch, *result.shape) != full_shape:
                raise NetworkError(_BATCH_MOVED)
        except NetworkError as error:
            return self.refuse(str(error), sources, full_shape[1:])
        return result

    def refuse(self, cause: str, sources: Sequence[Symbol], shape: Shape = (), *, fatal: bool = False) -> Symbol:
        """Note an operation with no integer form. Unless `fatal`, it counts only if the output depends on it."""
        result = self._append(Entry(self.place, None, tuple(x.node for x in sources), shape, cause))
        self._fatal += [result.node] if fatal else []
        self.refusals.append(result)
        return result

    def emit(self, op: Op, *inputs: str, cause: str = "") -> Symbol:
        """Append an operation on nodes. A network of squares refuses one that has a `cause`."""
        shape = geometry(op).output_shape(*(self.entries[name].shape for name in inputs))
        return self._append(Entry(self.place, op, inputs, shape, cause))

    def reshape(self, x: Symbol, full_shape: Shape) -> Symbol:
        """`x` in another shape, given with the batch. It costs a node only once a layer needs that shape."""
        if full_shape[:1] != (self.batch,) or math.prod(full_shape[1:]) != math.prod(x.shape):
            raise NetworkError(_BATCH_MOVED)
        return x if full_shape[1:] == x.shape else Symbol(x.node, full_shape[1:], self.place)

    def node_in(self, x: Symbol, shape: Shape) -> str:
        """A node that holds the values of `x` in `shape`."""
        if self.entries[x.node].shape == shape:
            return x.node
        if (x.node, shape) not in self._reshapes:
            place = x.shaped_at or self.place
            self._reshapes[x.node, shape] = self._append(Entry(place, Reshape(shape), (x.node,), shape)).node
        return self._reshapes[x.node, shape]

    def squash(self, x: Symbol, operation: str, axis: int | None) -> Symbol:
        """A softmax over `axis`, or a sigmoid. Neither changes which output is greatest, so a last one is dropped."""
        over_classes = axis is None or (self.batch, *x.shape)[axis] == math.prod(x.shape)
        droppable = over_classes and (axis is None or axis % (len(x.shape) + 1) > 0)
        place = replace(self.place, kind=operation.strip("_"))
        return self._append(Entry(place, None, (x.node,), x.shape, no_integer_form(operation), droppable))

    def quantise(self, x: Symbol, step: Floats, low: float, high: float) -> Symbol:
        """Rounding to between `low` and `high` steps. Only the input may be rounded, after scaling and shifting."""
        before = [self.entries[name].op for name in self._ancestors([x.node])]
        if self._quantiser is not None or not all(isinstance(op, ScaleShift | Reshape) for op in before):
            raise NetworkError(QUANTISER)
        shape = self.input.shape
        shift, at_one = self._net(x.node)(np.stack([np.zeros(shape), np.ones(shape)]))
        steps = np.broadcast_to(step, (1, *x.shape)).ravel() if np.shape(step)[:1] != (self.batch,) else step.flat[0]
        if not ((at_one > shift).all() and np.all(steps > 0) and low == round(low) < high == round(high)):
            raise NetworkError("its steps are not those of an integer input; use a plain integer quantiser")
        scale, offset = (regrouped(v / (at_one - shift), shift.shape, shape) for v in (steps, -shift))
        if scale is None or offset is None:
            raise NetworkError("its step differs within a channel of the input; use one step for each channel")
        self._quantiser = InputQuantiser(self.place.name, scale, offset, (round(low), round(high)))
        return x

    def finish(self, output: Symbol, *, keep_activations: bool = False) -> Traced:
        """The network that gives `output`. Refuses one with offending layers, and names them all."""
        last, dropped = self.entries[output.node], None
        if last.droppable:
            output, dropped = replace(output, node=last.inputs[0]), last.place
        needed = [self.entries[name] for name in self._ancestors([output.node, *self._fatal])]
        refused = [entry for entry in needed if entry.op is None or (entry.cause and not keep_activations)]
        if offences := [(entry.place.name, entry.place.kind, entry.cause) for entry in refused]:
            raise UnsupportedModelError(offences)
        net = self._net(self.node_in(output, output.shape or (1,)))
        net.check_parameters()
        return Traced(net, self._quantiser, dropped)

    def _append(self, entry: Entry) -> Symbol:
        name = f"#{len(self.entries)}"
        self.entries[name] = entry
        return Symbol(name, entry.shape)

    def _ancestors(self, ends: Sequence[str]) -> list[str]:
        needed = set(ends)
        for name in reversed(self.entries):
            if name in needed:
                needed.update(self.entries[name].inputs)
        return [name for name in self.entries if name in needed and name != INPUT]

    def _net(self, output: str) -> FloatNet:
        """Nodes take their layers' names. Where a layer gave several, its weights have the first claim."""
        entries = {key: self.entries[key] for key in self._ancestors([output])}
        names = {INPUT: INPUT}
        for key in sorted(entries, key=lambda k: (not isinstance(entries[k].op, Weighted), _reshapes(entries[k]))):
            name, taken = entries[key].place.name, set(names.values())
            names[key] = unused(f"{name}.reshape" if name in taken and _reshapes(entries[key]) else name, taken)
        nodes = (FloatNode(names[k], e.op, tuple(names[n] for n in e.inputs)) for k, e in entries.items() if e.op)
        return FloatNet(self.input.shape, tuple(nodes))


def _reshapes(entry: Entry) -> bool:
    return isinstance(entry.op, Reshape)
