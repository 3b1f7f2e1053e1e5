"""A network with staircases, as stages that each take one affine sum: to tables, to a square, or to the response."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, assert_never

import numpy as np

from bfv_runtime.compiler.frontend import stages
from bfv_runtime.compiler.frontend.functions import StepFunction, channel_ends, functions_of, series_for
from bfv_runtime.compiler.frontend.stages import Indices, Matrix
from bfv_runtime.compiler.frontend.sums import NO_TAPS, Sum, matrix, stacked
from bfv_runtime.plan.spec import Finish
from fewbits_base.arrays import Shape
from fewbits_base.errors import CapacityError
from fiw import layers
from fiw.graph import INPUT, Node
from fiw.network import Network
from fiw.tables import low_digit_bits

_MAX_BITS = 44  # of any value: a slot has 96 bits at the end, and 48 of them are its scale
_LEAST_PERIOD = 32  # of the table for a low digit: no table is shorter


@dataclass(frozen=True, eq=False)
class Stage:
    """A sum that is written out to slots, and then looked up, squared, or only kept. `name` is that of the result."""

    name: str
    label: str  # the node that it belongs to
    sum: Sum
    kind: Literal["lookup", "square", "keep"]
    functions: Sequence[StepFunction] = field(default=(), repr=False)  # a lookup's, for each channel
    unit: int = 1  # the sum is a multiple of this, and the functions take the quotient
    wraps: bool = False  # whether the sum is taken modulo the functions' extent


def to_lookups(net: Network) -> tuple[list[Stage], Finish]:
    """The stages that the logits need, in order, with the one that keeps them last; and what is left to the client."""
    nodes = list(net.nodes)
    builder, bounds = _Builder(net), net.tight_intervals
    for node in nodes:
        if bounds[node.name].range.bits > _MAX_BITS:
            raise CapacityError(
                f"{node.name}: its values have {bounds[node.name].range.bits} bits, and among staircases they may have "
                f"{_MAX_BITS}; give it fewer bits, or put a quantised activation before it"
            )
    last = nodes[-1]
    levels = (
        _one_to_one(functions_of(last.layer, bounds[last.inputs[0]]))
        if isinstance(last.layer, layers.Staircase)
        else None
    )
    for node in nodes if levels is None else nodes[:-1]:
        builder.add(node)
    if levels is None:
        logits, finish = _without_common_factors(builder.sums[last.name])
    else:
        lows = np.array([low for low, _ in channel_ends(bounds[last.inputs[0]])])
        logits, ones = builder.sums[last.inputs[0]].shifted(-lows), np.ones(net.outputs, dtype=np.int64)
        finish = Finish(ones, 0 * ones, levels.repeat(net.outputs // len(levels), axis=0))
    needed, kept = {each.source for each in logits.matrices}, [Stage("logits", last.name, logits, "keep")]
    for stage in reversed(builder.stages):
        if stage.name in needed:
            needed.update(each.source for each in stage.sum.matrices)
            kept.append(stage)
    return kept[::-1], finish


def _one_to_one(functions: list[StepFunction]) -> Indices | None:
    """[channel, input less its lowest] -> level, if no two inputs of a channel have the same."""
    if any(len(np.unique(each.levels)) < each.extent for each in functions):
        return None
    extent = max(each.extent for each in functions)
    return np.stack([np.pad(each.levels, (0, extent - each.extent), "edge") for each in functions])


def _without_common_factors(logits: Sum) -> tuple[Sum, Finish]:
    """A factor that all weights of a logit share would only magnify its error."""
    factors = np.zeros_like(logits.bias)
    for each in logits.matrices:
        np.gcd.at(factors, each.rows, each.weights)
    factors = np.maximum(factors, 1)
    matrices = tuple(replace(each, weights=each.weights // factors[each.rows]) for each in logits.matrices)
    bias, offsets = np.divmod(logits.bias, factors)
    return replace(logits, matrices=matrices, bias=bias), Finish(factors, offsets, np.zeros((0, 1), dtype=np.int64))


class _Builder:
    def __init__(self, net: Network) -> None:
        self._net, self._label = net, INPUT
        self.sums = {INPUT: Sum.of(INPUT, net.input.shape)}
        self.stages: list[Stage] = []

    def add(self, node: Node) -> None:
        net, self._label = self._net, node.name
        inputs, shape, layer = [self.sums[name] for name in node.inputs], net.shapes[node.name], node.layer
        x = inputs[0]
        match layer:
            case layers.Linear():
                stages.check_products(node.name, layer, shape, zero_skipping=True)
                every, all_kept = np.ones(x.shape, dtype=bool), np.ones(math.prod(shape), dtype=bool)
                weights = replace(stages.linear_matrix(layer, "", every, all_kept, skips=True), taps=NO_TAPS)
                stride = stages.stride_of(layer)
                bias = np.resize(layer.bias, shape[0]).astype(np.int64)
                result = self._through(x, weights, shape, stride).shifted(bias)
            case layers.Add():
                result = x.plus(inputs[1])
            case layers.Concat():
                result = stacked(inputs)
            case layers.Reshape():
                result = replace(x, shape=shape)
            case layers.Square():
                result = self._stage(x, "square")
            case layers.Staircase():
                result = self._look_up(x, functions_of(layer, net.tight_intervals[node.inputs[0]]))
            case layers.MaxPool():
                result = self._max_pool(x, layer, channel_ends(net.tight_intervals[node.inputs[0]]), shape)
            case _:
                assert_never(layer)
        self.sums[node.name] = result

    def _stage(
        self,
        x: Sum,
        kind: Literal["lookup", "square", "keep"],
        functions: Sequence[StepFunction] = (),
        unit: int = 1,
        wraps: bool = False,
    ) -> Sum:
        self.stages.append(Stage(f"stage {len(self.stages)}", self._label, x, kind, functions, unit, wraps))
        return Sum.of(self.stages[-1].name, x.shape)

    def _through(self, x: Sum, outer: Matrix, shape: Shape, stride: Shape = (1, 1)) -> Sum:
        """Where the product is too large, `x` is written out first, which takes a level or two more."""
        result = x.through(outer, shape, stride) or self._stage(x, "keep").through(outer, shape, stride)
        assert result is not None
        return result

    def _picked(self, x: Sum, values: Indices, shape: Shape, stride: Shape = (1, 1)) -> Sum:
        picks = matrix("", np.arange(values.size), values.ravel(), np.ones(values.size, int))
        return self._through(x, picks, shape, stride)

    def _channels(self, x: Sum, channels: Sequence[int]) -> Sum:
        values = np.arange(len(x.bias)).reshape(x.shape[0], -1)[list(channels)]
        return self._picked(x, values, (len(channels), *x.shape[1:]))

    def _look_up(self, x: Sum, functions: Sequence[StepFunction]) -> Sum:
        return self._stage(x, "lookup", functions) if series_for(functions) else self._by_digits(x, functions)

    def _max_pool(self, x: Sum, layer: layers.MaxPool, ends: list[tuple[int, int]], shape: Shape) -> Sum:
        """max(a, b) = b + relu(a - b), for half of a window's values at a time."""
        index = stages.windows(layer.windows, x.shape)  # [channel, tap, position]
        index = np.where(index < 0, index.max(axis=1, keepdims=True), index)  # padding repeats a value of its window
        if not x.is_source:
            x = self._stage(x, "keep")
        items = [self._picked(x, index[:, tap], shape, layer.stride) for tap in range(index.shape[1])]
        relus = [StepFunction.listed(low - high, np.arange(low - high, high - low + 1).clip(0)) for low, high in ends]
        while pairs := list(zip(items[::2], items[1::2], strict=False)):
            gains = self._look_up(stacked([a.plus(b, -1) for a, b in pairs]), relus * len(pairs))
            parts = np.arange(gains.shape[0]).reshape(len(pairs), -1).tolist()
            greater = [b.plus(self._channels(gains, part)) for (_, b), part in zip(pairs, parts, strict=True)]
            items = greater + items[2 * len(pairs) :]
        return items[0]

    def _by_digits(self, x: Sum, functions: Sequence[StepFunction]) -> Sum:
        """Three lookups: the low digit; by the high digit, the level at its start and where within it a threshold lies;
        and whether the low digit has reached that. Thresholds that share a high digit get a channel each.
        """
        base = 1 << low_digit_bits(max(each.extent for each in functions))
        count, x = len(functions), x.shifted(-np.array([each.low for each in functions]))
        remainder = StepFunction.listed(0, np.arange(max(base, _LEAST_PERIOD)) % base)
        low = self._stage(x, "lookup", [remainder] * count, wraps=True)
        starts = [StepFunction.listed(0, each(np.arange(each.low, each.high + 1, base))) for each in functions]
        pieces = [(channel, *piece) for channel, each in enumerate(functions) for piece in _pieces(each, base)]
        owners = [channel for channel, _, _ in pieces]
        whole_digits = self._channels(x.plus(low, -1), [*range(count), *owners])
        high = self._stage(whole_digits, "lookup", [*starts, *(lows for _, _, lows in pieces)], unit=base)
        level = self._channels(high, range(count))
        if not pieces:
            return level
        compared = self._channels(low, owners).plus(self._channels(high, range(count, count + len(pieces))), -1)
        jumps = [StepFunction(-base, base - 2, np.array([0]), np.array([0, jump])) for _, jump, _ in pieces]
        rows = np.arange(len(x.bias)).reshape(count, -1)[owners].ravel()
        added = matrix("", rows, np.arange(len(rows)), np.ones_like(rows))
        return level.plus(self._through(self._look_up(compared, jumps), added, x.shape))


def _pieces(function: StepFunction, base: int) -> list[tuple[int, StepFunction]]:
    """The thresholds that lie within a high digit, dealt out so that a piece has one jump, and one in a digit at most.

    Each piece comes with its threshold's low digit for each high digit, or `base` where it has none.
    """
    digits = -(-function.extent // base)
    pieces: dict[tuple[int, int], Indices] = defaultdict(lambda: np.full(digits, base))
    dealt: dict[tuple[int, int], int] = defaultdict(int)
    for threshold, jump in zip(function.thresholds.tolist(), np.diff(function.levels).tolist(), strict=True):
        high, low = divmod(threshold - function.low, base)
        if low:
            pieces[jump, dealt[jump, high]][high] = low
            dealt[jump, high] += 1
    return [(jump, StepFunction.listed(0, lows)) for (jump, _), lows in pieces.items()]
