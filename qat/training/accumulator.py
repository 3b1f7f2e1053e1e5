"""Keep the sum that goes into each staircase an integer, and within what one table call takes.

In each channel, that sum is a constant plus `unit` times an integer, the accumulator. Its terms are weighted layers
and taps, which are branches that bring activations with no weights. A coarser unit shrinks both the accumulator's
range and the span of the thresholds, at the price of coarser weights. So before each step, every channel gets the
finest unit at which both fit, and its terms are rounded to that.
This caps the staircase's step in accumulator units, and bounds the L1 norm of each row as Colbert et al.'s A2Q does.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fiw.graph import INPUT
from fiw.network import Network
from fiw.tables import MAX_GATED_BITS, MAX_PLAIN_BITS, max_gated_extent, max_span, obstacles, tables
from qat.training import blocks
from qat.training.blocks import Block, precise
from qat.training.errors import ConfigError
from qat.training.settings import QuantSettings
from qat.training.staircase import StaircaseBlock, SummandBlock, TapBlock

Wiring = Sequence[tuple[str, tuple[str, ...]]]

_LEAST_GROWTH = 1.02
_MEAN_WEIGHT = 1 / 3  # of the largest, for bell-shaped weights
_LEAST_GAIN = 1e-9  # stands in for a batch norm's gain of zero
_LEAST_UNIT = 1e-30


@dataclass(frozen=True)
class _Activations:
    """Integers from `low` to `high` with one real unit: `scale` times the step of `staircase`, or of the input."""

    staircase: StaircaseBlock | None
    low: float
    high: float
    scale: float = 1.0

    @property
    def unit(self) -> float:
        return self.scale * (1.0 if self.staircase is None else self.staircase.step)

    @property
    def height(self) -> float:
        """The distance between the extremes, with the zeros of any padding."""
        return max(self.high, 0) - min(self.low, 0)


@dataclass(frozen=True)
class _Term:
    """One term of an accumulator: `source`, through `weights` unless it is a tap, and then through `path`."""

    source: _Activations
    weights: SummandBlock | None
    path: tuple[Block, ...]
    add: tuple[TapBlock, int] | None  # the add that it alone is an input of, and which input

    @property
    def height(self) -> float:
        """How far a weight of 1 can move the accumulator."""
        pools = (block.op.kernel for block in self.path if isinstance(block, blocks.PoolBlock))
        return self.source.height * math.prod(map(math.prod, pools))

    def value(self) -> Tensor:
        """By channel, the real value at the staircase of 1 in the source, times a latent weight of 1 if it has any."""
        value = torch.tensor([self.source.unit], dtype=torch.float64)
        if self.weights is not None:
            value = value * self.weights.latent_value()
        for block in self.path:
            if isinstance(block, blocks.PoolBlock):
                value = value * block.op.factor
            elif isinstance(block, blocks.PolynomialBlock):
                value = value * precise(block.coefficients()[1]).abs().clamp(min=_LEAST_GAIN)
        return value.abs()


class TrainedAccumulator:
    """The terms that go into one staircase, and the limits that they are held to."""

    def __init__(self, staircase: StaircaseBlock, terms: Sequence[_Term], quant: QuantSettings) -> None:
        self.staircase, self.terms = staircase, terms
        usual = sum(t.height * t.weights.latent.shape[1] * t.weights.largest * _MEAN_WEIGHT for t in terms if t.weights)
        # The widest period leaves a shorter span, so it is only for layers that need it.
        bits = MAX_GATED_BITS if usual > 2 ** (MAX_GATED_BITS - 1) else MAX_GATED_BITS - 1
        bits = min(bits, quant.max_acc_bits or bits)
        self.max_extent = max_gated_extent(bits) if bits > MAX_PLAIN_BITS else 2**bits
        self.max_span = min(max_span(bits) if bits > MAX_PLAIN_BITS else math.inf, quant.max_span or math.inf)

    @torch.no_grad()
    def round_terms(self) -> None:
        """Choose each channel's unit from the parameters as they stand, and round the terms to it."""
        values = [term.value() for term in self.terms]
        finest = [v * t.weights.finest_steps() if t.weights else v for t, v in zip(self.terms, values, strict=True)]
        # Thresholds are rounded up to integers, which half an integer less allows for.
        least = self.staircase.step * (self.staircase.top - 1) / (self.max_span - 0.5)
        unit = torch.stack(torch.broadcast_tensors(*finest)).amin(0).clamp(min=max(least, _LEAST_UNIT))
        while True:
            extent = torch.ones_like(unit)
            for term, value, own in zip(self.terms, values, finest, strict=True):
                extent += term.height * _round_term(term, value, own, unit)
            if not (is_over := extent > self.max_extent).any():
                return
            unit = torch.where(is_over, unit * (extent / self.max_extent).clamp(min=_LEAST_GROWTH), unit)

    @torch.no_grad()
    def lost_share(self) -> float:
        """The share of the weights' and taps' energy that rounding the weights loses, each at its real value."""
        self.round_terms()
        lost, whole = torch.zeros(1, dtype=torch.float64), torch.zeros(1, dtype=torch.float64)
        for term in self.terms:
            error, energy = (0, 1) if term.weights is None else term.weights.squared_error_and_norm()
            reach = (term.value() * term.height).square()
            lost, whole = lost + reach * error, whole + reach * energy
        return float(lost.sum() / whole.sum()) if whole.any() else 0.0


def _round_term(term: _Term, value: Tensor, finest: Tensor, unit: Tensor) -> Tensor:
    """Make a term a whole number of units, and return the L1 norm of its integers in each channel."""
    if term.weights is not None:
        multiplier = (finest / unit).ceil().clamp(min=1)  # above 1 only for the coarser of two weighted branches
        term.weights.row_steps = multiplier * unit / value
        return multiplier * precise(term.weights.integers(term.weights.row_steps).abs().sum(1))
    tap = (value / unit).round()
    if term.add is not None:
        add, side = term.add
        add.factors[side] = tap * unit / value
    return tap


def find_accumulators(
    wiring: Wiring, by_name: Mapping[str, Block], input_range: tuple[int, int], quant: QuantSettings
) -> dict[str, TrainedAccumulator]:
    """The accumulator of each staircase. Refuses a model in which one would not be an integer, and names each cause."""
    graph = _Graph(wiring, by_name, input_range)
    found = {
        name: TrainedAccumulator(block, list(graph.terms(inputs[0], (), None)), quant)
        for name, inputs in wiring
        if isinstance(block := by_name[name], StaircaseBlock)
    }
    if graph.faults:
        raise ConfigError(listed("cannot be trained with quant.act_bits", graph.faults))
    return found


class _Graph:
    """Tells the tensors that are activations from those that are sums, and notes the `faults` that it meets."""

    def __init__(self, wiring: Wiring, by_name: Mapping[str, Block], input_range: tuple[int, int]) -> None:
        self.inputs, self.by_name = dict(wiring), by_name
        self.activations = {INPUT: _Activations(None, *input_range)}
        self.faults: dict[str, str] = {}
        self._summed: set[str] = set()
        for name, inputs in wiring:
            block = by_name[name]
            if (output := _passed_on(block, self.activations.get(inputs[0]))) is not None:
                self.activations[name] = output
            elif isinstance(block, blocks.MaxPoolBlock):
                self.faults[name] = "it compares whole sums, which no single table takes; put it next to a ReLU"
            elif isinstance(block, blocks.SquareBlock) or _degree(block) == 2:
                self.faults[name] = "squares and staircases do not train together; use a ReLU here"

    def terms(self, name: str, path: tuple[Block, ...], add: tuple[TapBlock, int] | None) -> Iterator[_Term]:
        """The terms of the tensor `name`, which reaches its staircase through `path`."""
        if name in self.activations:
            yield _Term(self.activations[name], None, path, add)
            return
        block, inputs = self.by_name[name], self.inputs[name]
        if name in self._summed:
            self.faults.setdefault(name, "its sums go into a ReLU by two ways; put a ReLU behind it, and branch there")
            return
        self._summed.add(name)
        if isinstance(block, SummandBlock) and inputs[0] in self.activations:
            yield _Term(self.activations[inputs[0]], block, path, add)
        elif isinstance(block, SummandBlock):
            if inputs[0] not in self.faults:
                self.faults[name] = f"it reads {inputs[0]}, whose values are not quantised; put a ReLU between the two"
        elif isinstance(block, TapBlock):
            for side, source in enumerate(inputs):
                yield from self.terms(source, path, (block, side))
        elif isinstance(block, blocks.PoolBlock) or _degree(block) == 1:
            yield from self.terms(inputs[0], (*path, block), add)
        elif add is None and _is_overtaken(block, path):
            self.faults.pop(name, None)
            yield from self.terms(inputs[0], path, add)
        else:
            self.faults.setdefault(name, "it rearranges sums on their way into a ReLU; put it behind a ReLU")


def _is_overtaken(block: Block, path: Sequence[Block]) -> bool:
    """Whether the export moves a staircase, with the `path` that leads to it, ahead of `block`."""
    if isinstance(block, blocks.MaxPoolBlock):
        return all(_degree(each) == 1 for each in path)
    return isinstance(block, blocks.ReshapeBlock) and not path


def _degree(block: Block) -> int | None:
    return len(block.coefficients()) - 1 if isinstance(block, blocks.PolynomialBlock) else None


def _passed_on(block: Block, x: _Activations | None) -> _Activations | None:
    """The output of a block, if it is integers with one unit for all channels. `x` is its input, if that is."""
    if isinstance(block, StaircaseBlock):
        return _Activations(block, 0, block.top)
    if x is None or isinstance(block, blocks.MaxPoolBlock | blocks.ReshapeBlock | blocks.ShortcutBlock):
        return x
    if isinstance(block, blocks.PoolBlock):
        taps = math.prod(block.op.kernel)
        return replace(x, low=min(x.low, 0) * taps, high=max(x.high, 0) * taps, scale=x.scale * abs(block.op.factor))
    if isinstance(block, blocks.FixedPolynomialBlock) and _degree(block) == 1 and x.staircase is None:
        shift, scale = block.coefficients()
        if x.scale == 1 and (scale == 1).all() and (shift == shift.round()).all():
            return replace(x, low=x.low + shift.min().item(), high=x.high + shift.max().item())
    return None


def misfits(net: Network, quant: QuantSettings) -> dict[str, str]:
    """By the proof, the layers that take more than one table call for a value, or that are over a budget, and why."""
    found = obstacles(net)
    for table in tables(net):
        name, bits, span = table.accumulator.name, table.accumulator.bits, table.accumulator.span
        if bits > (quant.max_acc_bits or bits):
            found[name] = f"its accumulator has {bits} bits; raise quant.max_acc_bits, or use fewer bits before it"
        elif span > (quant.max_span or span):
            found[name] = f"its thresholds span {span:,} integers; raise quant.max_span, or use fewer bits before it"
        elif table.kind == "digits":
            found[name] = f"no single table takes its {bits} bits and span of {span:,}; use fewer bits before it"
    return found


def listed(trouble: str, causes: Mapping[str, str]) -> str:
    """The text of one error that names each layer."""
    return f"{len(causes)} layer(s) {trouble}:" + "".join(f"\n  {name}: {cause}" for name, cause in causes.items())
