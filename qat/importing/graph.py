"""The record of what a model does to its input. Both importers write it, one operation at a time."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape
from fewbits_base.errors import NetworkError
from fiw.graph import INPUT, unused
from fiw.layers import Reshape
from fiw.real.activations import Activation, Quantiser
from fiw.real.channels import by_channel, regrouped
from fiw.real.floatnet import FloatNet, FloatNode, Floats, Op, ScaleShift, Weighted, geometry
from fiw.real.plain import ROUNDS
from qat.export.staircases import NO_QUANTISER, unquantised
from qat.export.thresholds import FloatType
from qat.importing.branches import without_concatenation
from qat.importing.refusals import UnsupportedModelError, no_integer_form

Keep = Literal["squares", "quantised", "all", "real"]
"""What a trace may hold: a network of squares only, also one whose activations are quantised, any activation that a
staircase can follow, or any function of a value at all."""

Choice = str | int | Sequence[str | int] | None
"""Which of a model's outputs to take, by name or by place. Several are joined."""

Runtime = Callable[[Floats], Floats]
"""Runs the user's own model, as the user would, on a batch. Gives [batch, outputs]."""

MAX_GATHERED = 2**24
"""The most entries of a matrix that only picks or sums values."""

# The order in which a layer's operations get its name. Any other kind ranks as 2.
_CLAIMS: dict[type, int] = {Weighted: 0, Quantiser: 1, Reshape: 3}
_BATCH_MOVED = "it moves or merges the batch axis; keep the batch first, and flatten each input before a dense layer"


@dataclass(frozen=True)
class Place:
    """Where in the model an operation is: its layer's name and kind."""

    name: str
    kind: str


@dataclass(frozen=True, eq=False)
class Symbol:
    """A tensor that depends on the input: the values of `node`, in `shape`. Shapes leave out the batch.

    After a transpose or a slice, `pick` says where in the flattened node each value lies. A dense layer takes that into
    its weights, so it mostly costs no node.
    """

    node: str
    shape: Shape
    shaped_at: Place | None = None
    pick: NDArray[np.intp] | None = None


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
    """A model as a FloatNet, less any softmax or sigmoid (`dropped`) at its end."""

    net: FloatNet  # without `quantiser`
    quantiser: InputQuantiser | None  # a first one that only rounds to the nearest step
    dropped: Place | None
    complete: FloatNet  # with every quantiser
    places: Mapping[str, Place]  # of the nodes of `complete`
    observed: Mapping[str, Floats]  # the model's values around each quantiser, by node and with the batch last
    dtype: FloatType = np.float32  # of the model's own arithmetic
    channels_last: bool = False  # whether the model takes them so; the networks here have them first in any case
    runtime: Runtime | None = field(default=None, repr=False)
    is_regression: bool = False  # whether the file says so
    is_classifier: bool = False  # whether the model itself picks a class, which `class_names` may name
    class_names: tuple[str, ...] | None = None
    has_probabilities: bool = True
    is_changed: bool = False  # whether a conversion has replaced anything


class Graph:
    """Operations in the order that they ran, on a batch of `batch` inputs. `place` is where the present one is."""

    def __init__(self, input_shape: Shape, batch: int, channels_last: bool = False, keep: Keep = "squares") -> None:
        self.keep = keep
        self.batch, self.place, self._channels_last = batch, Place(INPUT, INPUT), channels_last
        self._shape = (input_shape[-1], *input_shape[:-1]) if channels_last else input_shape
        self.entries = {INPUT: Entry(self.place, None, (), self._shape)}
        self.input = Symbol(INPUT, self._shape)
        if channels_last:
            self.input = self.picked(self.input, np.moveaxis(self.places(self.input), 0, -1))
        self._gathered: dict[tuple[str, bytes], str] = {}
        self._observed: dict[str, Floats] = {}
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
        return x if full_shape[1:] == x.shape else replace(x, shape=full_shape[1:], shaped_at=self.place)

    def size(self, x: Symbol) -> int:
        """How many values the node of `x` has."""
        return math.prod(self.entries[x.node].shape)

    def places(self, x: Symbol) -> NDArray[np.intp]:
        """For each value of `x`, in its shape, where it lies in its node."""
        return (np.arange(self.size(x)) if x.pick is None else x.pick).reshape(x.shape)

    def values_of(self, x: Symbol, of_node: Floats) -> Floats:
        """[batch, values]: those of `x`, given those of its node."""
        return of_node.reshape(self.batch, -1)[:, self.places(x).ravel()]

    def picked(self, x: Symbol, places: NDArray[np.intp]) -> Symbol:
        """The tensor that has these `places` of the node of `x`."""
        if not places.size:
            raise NetworkError("it leaves no value; check its indices")
        is_all = np.array_equal(places.ravel(), np.arange(self.size(x)))
        return Symbol(x.node, places.shape, self.place, None if is_all else places.ravel())

    def plain(self, x: Symbol) -> Symbol:
        """`x` with a node that holds just its values, in their order. A dense layer gives those rows of its own."""
        if x.pick is None:
            return x
        if (key := (x.node, x.pick.tobytes())) not in self._gathered:
            entry, size = self.entries[x.node], self.size(x)
            if isinstance(op := entry.op, Weighted) and op.weight.ndim == 2:
                step = None if op.step is None else op.step[x.pick]
                rows = replace(op, weight=op.weight[x.pick], bias=op.bias[x.pick], step=step)
                self._gathered[key] = self._append(replace(entry, op=rows, shape=x.pick.shape)).node
            elif size * len(x.pick) > MAX_GATHERED:
                raise NetworkError(
                    f"it rearranges {size:,} values, which is too many; put a dense layer right behind it"
                )
            else:
                choice = Weighted(np.equal.outer(x.pick, np.arange(size)).astype(np.float64), np.zeros(len(x.pick)))
                source = self.node_in(replace(x, pick=None), (size,))
                place = x.shaped_at or self.place
                self._gathered[key] = self._append(Entry(place, choice, (source,), x.pick.shape)).node
        return replace(x, node=self._gathered[key], pick=None)

    def whole(self, x: Symbol) -> Symbol:
        """`x` with a node that holds each of its values once, in any order. That does for work value by value."""
        return x if x.pick is None or np.array_equal(np.sort(x.pick), np.arange(self.size(x))) else self.plain(x)

    def node_in(self, x: Symbol, shape: Shape) -> str:
        """A node that holds the values of `x` in `shape`."""
        if self.entries[(x := self.plain(x)).node].shape == shape:
            return x.node
        if (x.node, shape) not in self._reshapes:
            place = x.shaped_at or self.place
            self._reshapes[x.node, shape] = self._append(Entry(place, Reshape(shape), (x.node,), shape)).node
        return self._reshapes[x.node, shape]

    def squash(self, x: Symbol, operation: str, axis: int | None) -> Symbol:
        """A softmax over `axis`, or a sigmoid. Neither changes which output is greatest, so a last one is dropped."""
        x = self.whole(x) if axis is None and len(x.shape) > 1 else self.plain(x)
        over_classes = axis is None or (self.batch, *x.shape)[axis] == math.prod(x.shape)
        droppable = over_classes and (axis is None or axis % (len(x.shape) + 1) > 0)
        place = replace(self.place, kind=operation.strip("_"))
        op = Activation("sigmoid") if axis is None else None
        entry = Entry(place, op, (x.node,), self.entries[x.node].shape, no_integer_form(operation), droppable)
        return replace(x, node=self._append(entry).node)

    def observe(self, x: Symbol, values: Floats) -> None:
        """Keep the values that `x` has in the model itself, to check the record against."""
        x, rows = self.whole(x), values.reshape(self.batch, -1)
        rows = rows if x.pick is None else rows[:, np.argsort(x.pick)]
        self._observed[x.node] = np.moveaxis(rows.reshape(self.batch, *self.entries[x.node].shape), 0, -1)

    def finish(self, output: Symbol) -> Traced:
        """The network that gives `output`. Refuses one with offending layers, and names them all."""
        last, dropped = self.entries[output.node], None
        if last.droppable and output.pick is None:
            output, dropped = replace(output, node=last.inputs[0]), last.place
        output = self.plain(output)
        keys = self._ancestors([output.node])
        first, quantiser = self._input_quantiser(keys)
        causes = self._causes([key for key in self._ancestors([output.node, *self._fatal]) if key != first])
        if offences := [(self.entries[k].place.name, self.entries[k].place.kind, c) for k, c in causes.items() if c]:
            raise UnsupportedModelError(offences)
        keys = self._ancestors([self.node_in(output, output.shape or (1,))])
        names = self._names(keys)
        complete = net = self._net(keys, names)
        complete.check_parameters()
        if first:
            others = [key for key in keys if key != first]
            own = self._names(others)
            net = self._net(others, own | {first: own[self.entries[first].inputs[0]]})
        places = {names[key]: self.entries[key].place for key in keys}
        observed = {names[key]: values for key, values in self._observed.items() if key in names}
        net = without_concatenation(net)
        return Traced(net, quantiser, dropped, complete, places, observed, channels_last=self._channels_last)

    def _causes(self, keys: Sequence[str]) -> dict[str, str]:
        """Why each of these entries is refused, if it is."""
        keep, entries = self.keep, {key: self.entries[key] for key in keys}
        has_quantisers = any(isinstance(entry.op, Quantiser) for entry in entries.values())
        if keep == "squares" or (keep == "quantised" and not has_quantisers):
            return {key: entry.cause for key, entry in entries.items()}
        causes = {key: "" if entry.op else entry.cause for key, entry in entries.items()}
        if keep == "real":
            causes |= {key: ROUNDS for key, entry in entries.items() if isinstance(entry.op, Quantiser)}
        if keep == "quantised":
            stand_in = ScaleShift(np.ones(1), np.zeros(1))  # for a refused layer, whose replacement is unknown
            nodes = (FloatNode(key, entry.op or stand_in, entry.inputs) for key, entry in entries.items())
            causes |= dict.fromkeys(unquantised(FloatNet(self._shape, tuple(nodes))), NO_QUANTISER)
        return causes

    def _input_quantiser(self, keys: Sequence[str]) -> tuple[str | None, InputQuantiser | None]:
        """The entry that rounds all of the input, once scaled and shifted, to the nearest step; and how it does."""
        count = next((i for i, key in enumerate(keys) if not isinstance(self.entries[key].op, ScaleShift | Reshape)), 0)
        before, later = keys[:count], keys[count + 1 :]
        if not keys or not isinstance(op := (entry := self.entries[keys[count]]).op, Quantiser):
            return None, None
        low, high = op.low - op.zero_point, op.high - op.zero_point
        is_plain = op.rounding == "half_even" and op.grid is None and len(low) == len(high) == 1 and low[0] % 1 == 0
        if not is_plain or any({INPUT, *before} & set(self.entries[key].inputs) for key in later):
            return None, None
        shape, ahead = self._shape, self._net(before, self._names(before))
        shift, at_one = ahead(np.stack([np.zeros(shape), np.ones(shape)]))
        if not (at_one > shift).all():
            return None, None
        steps = np.broadcast_to(by_channel(op.scale, len(entry.shape)), entry.shape).ravel()
        scale, offset = (regrouped(v / (at_one - shift), shift.shape, shape) for v in (steps, -shift))
        if scale is None or offset is None:
            return None, None
        return keys[count], InputQuantiser(entry.place.name, scale, offset, (round(low[0]), round(high[0])))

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

    def _names(self, keys: Sequence[str]) -> dict[str, str]:
        """Nodes take their layers' names. Where a layer gave several, its weights have the first claim."""
        names = {INPUT: INPUT}
        for key in sorted(keys, key=lambda k: _CLAIMS.get(type(self.entries[k].op), 2)):
            entry, taken = self.entries[key], set(names.values())
            name = entry.place.name
            names[key] = unused(f"{name}.reshape" if name in taken and isinstance(entry.op, Reshape) else name, taken)
        return names

    def _net(self, keys: Sequence[str], names: Mapping[str, str]) -> FloatNet:
        entries = {key: self.entries[key] for key in keys}
        nodes = (FloatNode(names[k], e.op, tuple(names[n] for n in e.inputs)) for k, e in entries.items() if e.op)
        return FloatNet(self._shape, tuple(nodes))
