"""The table calls that a network's staircases cost under encryption, and what stands in the way of any.

A call evaluates one function for each channel on a ciphertext full of integers, as a series of some degree. The number
of calls sets a deep network's time, far more than its bits do. docs/staircases.md has the method.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, assert_never

import numpy as np
from numpy.typing import NDArray

from fiw.accumulators import Accumulator, accumulators
from fiw.graph import INPUT, Node, walk
from fiw.layers import Add, Concat, Linear, MaxPool, Reshape, Square, Staircase
from fiw.network import Network

PLAIN_VALUES, GATED_VALUES = 2**15, 2**14
"""The values of one call. A gate takes two slots for each."""

MAX_PLAIN_BITS, MAX_GATED_BITS, MAX_DIGIT_BITS = 11, 16, 22
TAIL = 20
"""How many deviations an error is taken to reach. Errors have heavy tails."""
MAX_ERROR = 2.0**-5
"""The most that an accumulator may be off its integer."""
MAX_LOGIT_ERROR = 2.0**-2
"""The most that a logit may be off its integer. The client only rounds it."""

_LEAST_DEGREE, _GATED_DEGREES = 32, (128, 256, 512, 1024)
_EDGE = 2.45  # a gate of degree d on a period p needs this many times p / d integers for each of its two edges
_TABLE_ERROR = 2.0**-19.5 / 15  # the deviation of a table's output, for each unit of its height
_STEEPNESS = 32  # a plain table errs as much as a gated one whose height is its degree over this
_DIGIT_CALLS, _PROBES = 3, 24

Deviations = NDArray[np.float64]


@dataclass(frozen=True)
class Table:
    """How one accumulator is looked up. `kind` is None where no table takes it.

    A plain table has a term for each integer of the range. A gated one has a term for each integer of the span, and a
    smooth gate for the rest. Digits split the accumulator in two, and take three calls in place of one.
    """

    accumulator: Accumulator
    kind: Literal["plain", "gated", "digits"] | None
    degree: int
    calls: int
    error: float  # the most that the accumulator is expected to be off its integer

    @property
    def values_per_pass(self) -> int:
        """How many values are looked up together. That takes one call, or three with digits."""
        return PLAIN_VALUES if self.kind == "plain" else GATED_VALUES

    @property
    def room(self) -> int:
        """How many values its calls could take."""
        return self.calls // (_DIGIT_CALLS if self.kind == "digits" else 1) * self.values_per_pass

    @property
    def fill(self) -> float:
        """The share of its calls' slots that hold a value."""
        return sum(self.accumulator.rounds) / self.room if self.calls else 0.0


class Series(NamedTuple):
    """The degree of a table that takes one call, and the period at which its input wraps. A gate's is the longer."""

    degree: int
    period: int

    @property
    def is_gated(self) -> bool:
        return self.period > self.degree


def single_series(extent: int, span: int) -> Series | None:
    """The least series for inputs of `extent` integers and thresholds within `span`, if one call will do.

    >>> single_series(200, 80), single_series(3000, 80), single_series(3000, 2000)
    (Series(degree=256, period=256), Series(degree=256, period=4096), None)
    """
    if (bits := (extent - 1).bit_length()) <= MAX_PLAIN_BITS:
        return Series(*[max(2**bits, _LEAST_DEGREE)] * 2)
    for degree in _GATED_DEGREES:
        for period_bits in range(bits, MAX_GATED_BITS + 1):
            if extent <= max_gated_extent(period_bits, degree) and span <= max_span(period_bits, degree):
                return Series(degree, 2**period_bits)
    return None


def low_digit_bits(extent: int) -> int:
    """Where an accumulator is split into digits: as low as leaves a high digit that a plain table takes."""
    return (extent - 1).bit_length() - MAX_PLAIN_BITS


def max_span(bits: int, degree: int = _GATED_DEGREES[-1]) -> int:
    """The widest span that a gated table takes, on an accumulator of `bits` bits.

    >>> max_span(15), max_span(16), max_span(13, degree=256)
    (866, 710, 98)
    """
    return degree - _edges(bits, degree)


def max_gated_extent(bits: int, degree: int = _GATED_DEGREES[-1]) -> int:
    """The most integers that a gate with a period of `bits` bits takes. The period must hold both edges too."""
    return (1 << bits) - _edges(bits, degree) - 2


def gated_span(accumulator: Accumulator, degree: int = _GATED_DEGREES[-1]) -> int:
    """The widest span that a gated table takes on this accumulator's range. It is negative where there is none."""
    periods = range(accumulator.bits, MAX_GATED_BITS + 1)
    return next(
        (max_span(bits, degree) for bits in periods if accumulator.extent <= max_gated_extent(bits, degree)), -1
    )


def tables(net: Network) -> list[Table]:
    """The cheapest table for each staircase and max pool."""
    return _tables_and_logit_error(net)[0]


def obstacles(net: Network) -> dict[str, str]:
    """The layers that cannot be made exact under encryption, each with the cause and the remedy."""
    found, logit_error = _tables_and_logit_error(net)
    causes = {table.accumulator.name: cause for table in found if (cause := _obstacle(table))}
    if logit_error > MAX_LOGIT_ERROR:
        causes.setdefault(net.nodes[-1].name, too_noisy(logit_error, MAX_LOGIT_ERROR, "the logits"))
    return causes


def cheapest_table(accumulator: Accumulator, error: float = 0.0) -> Table:
    """The table with the fewest calls, at the least degree that will do."""

    def calls(values_each: int) -> int:
        return sum(math.ceil(values / values_each) for values in accumulator.rounds)

    if (series := single_series(accumulator.extent, accumulator.span)) is not None:
        if series.is_gated:
            return Table(accumulator, "gated", series.degree, calls(GATED_VALUES), error)
        return Table(accumulator, "plain", series.degree, calls(PLAIN_VALUES), error)
    if accumulator.kind == "staircase" and accumulator.bits <= MAX_DIGIT_BITS:
        crowd = _crowd(accumulator)
        passes = sum(math.ceil(values * crowd / GATED_VALUES) for values in accumulator.rounds)
        return Table(accumulator, "digits", 2**MAX_PLAIN_BITS, _DIGIT_CALLS * passes, error)
    return Table(accumulator, None, 0, 0, error)


def _tables_and_logit_error(net: Network) -> tuple[list[Table], float]:
    if not (found := accumulators(net)):
        return [], 0.0
    errors, sources = _errors(net, found), {node.name: node.inputs[0] for node in net.nodes}
    operands = {"staircase": 1, "max_pool": 2}
    chosen = [cheapest_table(each, errors[sources[each.name]] * operands[each.kind]) for each in found]
    return chosen, errors[net.nodes[-1].name]


def _edges(bits: int, degree: int) -> int:
    return 2 * math.ceil(_EDGE * (1 << bits) / degree)


def _crowd(accumulator: Accumulator) -> int:
    """How many thresholds of a channel can have the same high digit. Each of those takes slots of its own."""
    base = 2 ** low_digit_bits(accumulator.extent)
    return max(min(-(-base // each.gap), each.span // each.gap + 1) if each.gap else 1 for each in accumulator.channels)


def _obstacle(table: Table) -> str | None:
    accumulator = table.accumulator
    if table.kind is None and accumulator.kind == "max_pool":
        return (
            f"it compares values that lie up to {accumulator.height:,} apart, too far for a table; "
            "put it behind a quantised activation of 10 bits or fewer"
        )
    if table.kind is None:
        cause = f"its accumulator has {accumulator.bits} bits and a table takes {MAX_DIGIT_BITS}"
        for_the_error = math.ceil(math.log2(max(table.error / MAX_ERROR, 1)))
        return f"{cause}; {_narrow_by(max(accumulator.bits - MAX_DIGIT_BITS, for_the_error), 'it')}"
    return too_noisy(table.error, MAX_ERROR, "it") if table.error > MAX_ERROR else None


def too_noisy(error: float, allowed: float, reader: str) -> str:
    """The cause and the remedy, where the tables' errors reach `reader` larger than is `allowed`."""
    cause = f"the errors of the tables before {reader} can add up to {error:.2g}, and {allowed:.2g} is allowed"
    return f"{cause}; {_narrow_by(math.ceil(math.log2(error / allowed)), reader)}"


def _narrow_by(bits: int, reader: str) -> str:
    return f"take {bits} bit(s) or more off the weights or the activations before {reader}"


def _deviation(accumulator: Accumulator) -> float:
    """Roughly the deviation of the error in a table's outputs. The compiler works out each table's own."""
    table = cheapest_table(accumulator)
    return _TABLE_ERROR * max(accumulator.height, 0 if table.kind == "gated" else table.degree / _STEEPNESS)


def _errors(net: Network, found: list[Accumulator]) -> dict[str, float]:
    """How far each node's values may be off their integers, by a model of the deviation of each value."""
    own = {each.name: _deviation(each) for each in found}

    def deviations(node: Node, *inputs: Deviations) -> Deviations:
        layer, x, shape = node.layer, inputs[0], (*net.shapes[node.name], 1)
        match layer:
            case Linear():
                variances: Deviations = layer.matrix.astype(np.float64) ** 2 @ layer.patches(x**2)
                return np.sqrt(variances).reshape(shape)
            case Staircase():  # a table cleans the error of its input away
                return np.full(shape, own[node.name])
            case MaxPool():
                rounds = math.ceil(math.log2(math.prod(layer.kernel)))
                variances = layer.greatest(x**2) + rounds * own[node.name] ** 2
                return np.asarray(np.sqrt(variances))
            case Concat():
                return np.concatenate(inputs)
            case Square():
                proven = net.tight_intervals[node.inputs[0]].range
                return 2.0 * min(max(-proven.low, proven.high), 2**200) * x
            case Add():  # the two branches may share their errors
                return x + inputs[1]
            case Reshape():
                return x.reshape(shape)
            case _:
                assert_never(layer)

    with np.errstate(over="ignore"):
        errors = {}
        for name, each in walk(net.nodes, np.zeros((*net.input.shape, 1)), deviations):
            if name == net.nodes[-1].name and TAIL * each.max() > MAX_LOGIT_ERROR:
                each = each.ravel() / _common_factors(net)
            errors[name] = TAIL * min(float(each.max()), 2.0**200)
        return errors


def _common_factors(net: Network) -> NDArray[np.int64]:
    """For each logit, a factor of all its weights since the last tables. The client applies it, so it adds no error.

    It is found as the divisor of what those weights make of random integers.
    """
    rng = np.random.default_rng(0)

    def probes(name: str) -> Deviations:
        return rng.integers(-2, 3, (*net.shapes[name], _PROBES)).astype(np.float64)

    def sums(node: Node, *inputs: Deviations) -> Deviations:
        layer, shape = node.layer, (*net.shapes[node.name], _PROBES)
        if isinstance(layer, Linear):
            return np.reshape(layer.matrix.astype(np.float64) @ layer.patches(inputs[0]), shape)
        if isinstance(layer, Add):
            return inputs[0] + inputs[1]
        return np.concatenate(inputs).reshape(shape) if isinstance(layer, Concat | Reshape) else probes(node.name)

    (logits,) = (each for name, each in walk(net.nodes, probes(INPUT), sums) if name == net.nodes[-1].name)
    whole = np.where(np.abs(logits) < 2**53, logits, 1).astype(np.int64).reshape(-1, _PROBES)
    return np.asarray(np.maximum(np.gcd.reduce(whole, axis=1), 1))
