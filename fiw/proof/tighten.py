"""The tight proof of a whole network: intervals, cut down at each linear layer by looking further back.

    box -> inner linear layer -> square -> chain of linear layers, the last of which is being bounded

The chain is composed into one map. That alone beats intervals, where weights cancel. With a square and a linear
layer before it, each output is also a quadratic form over the box, which knows that the squares share their inputs.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fewbits_base.arrays import Shape
from fiw.bounds import Intervals, propagate
from fiw.graph import INPUT, Node
from fiw.layers import Linear, Reshape, Square
from fiw.proof import cones, quadratic
from fiw.proof.cones import Stencil
from fiw.proof.rounding import MAX_FLOAT_BITS, Floats, cap, round_up

# The work allowed for the quadratic forms of one layer, in the unit of Problem.work: a base, more for each product
# that evaluating the network takes, and a cap.
_BASE_WORK = 8e10
_WORK_PER_PRODUCT = 5e4
MAX_WORK = 6e11


def tighten(nodes: Sequence[Node], plain: Mapping[str, Intervals]) -> dict[str, Intervals]:
    """Intervals for the input and for each node that lie within the `plain` ones, and hold for the same inputs."""
    graph = _Graph(nodes, plain)
    products = sum(plain[n.name].low.size * n.layer.matrix.shape[2] for n in nodes if isinstance(n.layer, Linear))
    max_work = min(_BASE_WORK + _WORK_PER_PRODUCT * products, MAX_WORK)
    known = {INPUT: plain[INPUT]}
    for node in nodes:
        intervals = propagate(node, *(known[name] for name in node.inputs))
        chain, source = graph.chain(node.name, cones.MAX_CHAIN) if isinstance(node.layer, Linear) else ([], INPUT)
        inner, box = graph.under_square(source) if node.name in graph.decisive else ([], source)
        if chain and len(chain + inner) > 1:
            stencils = [Stencil(layer, shape) for layer, shape in chain]
            under = Stencil(*inner[0]) if inner else None
            with np.errstate(all="ignore"):  # an overflow ends as an infinite bound
                intervals = _cut(intervals, stencils, _floats(known[source]), under, _floats(known[box]), max_work)
        known[node.name] = intervals
    return known


class _Graph:
    """The patterns that the proof looks for."""

    def __init__(self, nodes: Sequence[Node], plain: Mapping[str, Intervals]) -> None:
        self.nodes, self.plain = {node.name: node for node in nodes}, plain
        # Other layers only lie inside a chain, which looks past them: quadratic forms would be wasted there.
        ends = [name for node in nodes if not isinstance(node.layer, Linear | Reshape) for name in node.inputs]
        ends += [self.under_square(node.name)[1] for node in nodes if isinstance(node.layer, Square)]
        self.decisive = {self.chain(name, 0)[1] for name in (*ends, nodes[-1].name)}

    def chain(self, name: str, most: int) -> tuple[list[tuple[Linear, Shape]], str]:
        """Up to `most` linear layers that end in `name`, last first and with their input shapes; and their source."""
        chain: list[tuple[Linear, Shape]] = []
        while name in self.nodes:
            layer, source = self.nodes[name].layer, self.nodes[name].inputs[0]
            if isinstance(layer, Linear) and len(chain) < most and self._fits_floats(name, source):
                chain.append((layer, self.plain[source].low.shape))
            elif not isinstance(layer, Reshape):
                break
            name = source
        return chain, name

    def under_square(self, name: str) -> tuple[list[tuple[Linear, Shape]], str]:
        """The linear layer whose outputs `name` squares, if there is one, as a chain."""
        if name in self.nodes and isinstance(self.nodes[name].layer, Square):
            return self.chain(self.nodes[name].inputs[0], 1)
        return [], name

    def _fits_floats(self, *names: str) -> bool:
        return all(self.plain[name].range.bits <= MAX_FLOAT_BITS for name in names)


def _cut(
    intervals: Intervals, chain: Sequence[Stencil], ends: Floats, inner: Stencil | None, box: Floats, max_work: float
) -> Intervals:
    """Tighten the outputs of `chain`, given bounds on its source (`ends`) and on the inputs of `inner` (`box`)."""
    # A lower bound is proven as an upper bound on the negative: rows are the channels, then their negatives.
    before = np.concatenate([intervals.high, -intervals.low]).reshape(-1, chain[0].positions)
    bounds = np.full(before.shape, np.inf)
    problems: list[quadratic.Problem] = []
    work = 0.0
    for members in cones.trace(chain, inner):
        sums = cones.compose(chain, members[0])
        low, high = ends[:, np.stack([cone.ends for cone in members])]
        top = high @ np.maximum(sums.weights, 0) + low @ np.minimum(sums.weights, 0) + sums.constant
        bounds[:, [cone.position for cone in members]] = round_up(top, sums.magnitude(np.maximum(-low, high))).T
        if inner and members[0].inner and work <= max_work:
            for problem in quadratic.problems(members, sums, inner, box, high):
                problems.append(problem)
                if (work := work + problem.work) > max_work:
                    problems.clear()
                    break
    for problem in problems:
        at = problem.positions
        known = np.minimum(before[:, at].astype(np.float64), bounds[:, at]).max(axis=1)
        bounds[:, at] = np.minimum(bounds[:, at], problem.solve(known)[:, None])
    high, negated_low = cap(before, bounds).reshape(2, *intervals.low.shape)
    return Intervals(-negated_low, high)


def _floats(intervals: Intervals) -> Floats:
    """[2, values + 1]: the low and the high ends, each followed by the zero that padding reads."""
    return np.pad(np.stack([intervals.low, intervals.high]).reshape(2, -1).astype(np.float64), ((0, 0), (0, 1)))
