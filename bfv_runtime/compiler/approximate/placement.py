"""Choose a way for each activation: where the bootstraps go, and how long their series are.

The search goes back from the scores. Its state is the level that each value must have which is read later on, so a
shortcut and the branch beside it are weighed together.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from bfv_runtime.compiler.approximate import alarm
from bfv_runtime.compiler.approximate.fitting import TIGHTEST
from bfv_runtime.compiler.approximate.stages import Stages
from bfv_runtime.compiler.approximate.ways import Bootstrapped, Levelled, Noise, Way
from bfv_runtime.compiler.approximate.writing import Block, Linear
from bfv_runtime.compiler.ckks.sums import LinearCosts
from bfv_runtime.compiler.lowering.base import Products
from bfv_runtime.plan.circuit_costs import CkksCosts, gate_cost
from bfv_runtime.program import Diagonals, RotateSum, powers
from bfv_runtime.program.bootstrap import Bootstraps
from bfv_runtime.program.circuit import Circuit
from bfv_runtime.schemes.ckks import RESPONSE_LEVEL, CkksParams, hybrid_basis
from bfv_runtime.schemes.embedding import LEAST_PERIOD
from bfv_runtime.schemes.security import bars_bootstraps

_BEAM = 300


@dataclass(frozen=True)
class Placement:
    """`squared_errors` is what each stage adds to the mean square of a score's error. `cost` is in NTTs, roughly."""

    params: CkksParams
    ways: Mapping[str, Way]
    squared_errors: Mapping[str, float]
    cost: float

    @property
    def score_error(self) -> float:
        return float(np.sqrt(sum(self.squared_errors.values())))


class Ladders:
    """The ways of each stage. They keep what they have worked out, for all the parameters that are tried."""

    def __init__(self, linear: Linear) -> None:
        curves = {block.stage.name: block.stage.curve for block in linear.blocks if block.stage.curve}
        self.rungs = {name: list(linear.style.ladder(curve)) for name, curve in curves.items()}
        quadratics = (name for name, curve in curves.items() if curve.offset is not None and linear.style.may_level)
        self.levelled = {name: Levelled(curves[name]) for name in quadratics}


class _Path(NamedTuple):
    cost: float
    ways: dict[str, Way]


def place(stages: Stages, linear: Linear, ladders: Ladders, params: CkksParams, precision: float) -> Placement | None:
    """The cheapest placement that meets `precision`, or else the most precise. None if the levels do not suffice.

    `params` has keys at every level that may be used.
    """
    search, noise = _Search(linear, params), Noise.of(params)
    of_sum = {stage.name: noise.of_sum(stage.weight_norm) for stage in stages.stages}
    last = stages.stages[-1].name

    def squared_error(name: str, way: Way) -> float:
        return way.squared_error(noise, of_sum[name])

    def climb(name: str) -> Iterator[Bootstrapped]:
        """Ever better ways."""
        least = np.inf
        for rung in () if bars_bootstraps(params.n) else ladders.rungs[name]:
            usable = [way for way in rung if alarm.is_quiet(way.basis.period, noise) and way.levels <= search.room]
            if usable and (error := min(squared_error(name, way) for way in usable)) < 0.8 * least:
                least = error
                yield min(usable, key=lambda way: squared_error(name, way))

    climbs = {name: climb(name) for name in ladders.rungs}
    chosen, best = {name: next(each, None) for name, each in climbs.items()}, None
    while path := search.cheapest(
        {name: [*filter(None, (way, ladders.levelled.get(name)))] for name, way in chosen.items()}
    ):
        errors = {name: squared_error(name, way) for name, way in reversed(path.ways.items())}
        best = Placement(params, path.ways, errors | {last: (of_sum[last] * stages.score_unit) ** 2}, path.cost)
        errors, has_climbed = dict(best.squared_errors), False
        climbing = {name for name, way in path.ways.items() if isinstance(way, Bootstrapped)}
        while climbing and sum(errors.values()) > precision**2:
            name = max(sorted(climbing), key=errors.__getitem__)
            if (way := next(climbs[name], None)) is None:
                climbing.remove(name)
            else:
                chosen[name], errors[name], has_climbed = way, squared_error(name, way), True
        if not has_climbed:
            break
    return best


class _Search:
    def __init__(self, linear: Linear, params: CkksParams) -> None:
        self._blocks, self._params, self._most = linear.blocks, params, max(params.tiers)
        self._costs = cache(lambda level: CkksCosts(hybrid_basis(params.q, level), level, params.n))
        self._sum, self._series, self._phase = cache(self._sum_cost), cache(self._series_cost), cache(self._phase_cost)
        self.room = self._most + 1 - Bootstraps.PHASE_LEVELS - Bootstraps.LEVEL - 1
        """The most levels that a way can take after its bootstrap."""

    def cheapest(self, options: Mapping[str, list[Way]]) -> _Path | None:
        paths = {frozenset({(self._blocks[-1].stage.name, RESPONSE_LEVEL + 1)}): _Path(0.0, {})}
        for block in reversed(self._blocks):
            name, further = block.stage.name, dict[frozenset[tuple[str, int]], _Path]()
            for state, path in paths.items():
                later = dict(state)
                wanted = later.pop(name, RESPONSE_LEVEL)
                for way in options.get(name, [None]):
                    if (found := self._through(block, way, wanted)) is None:
                        continue
                    reads = {each.source: max(found[1], later.get(each.source, 0)) for each in block.stage.sum.matrices}
                    key, cost = frozenset((later | reads).items()), path.cost + found[0]
                    if key not in further or cost < further[key].cost:
                        further[key] = _Path(cost, path.ways | ({name: way} if way else {}))
            paths = dict(sorted(further.items(), key=lambda item: item[1].cost)[:_BEAM])
        return min(paths.values(), key=lambda path: path.cost, default=None)

    def _through(self, block: Block, way: Way | None, level: int) -> tuple[float, int] | None:
        """The cost of a stage that ends at `level`, and the level that it asks of its sources."""
        cost, count, has_bootstrap = 0.0, block.written.layout.ciphertexts, isinstance(way, Bootstrapped)
        top = level + way.levels if way else level
        if (max(top, alarm.LEVEL) + Bootstraps.PHASE_LEVELS - 1 if has_bootstrap else top) > self._most:
            return None
        for length in reversed(way.lengths if way else ()):
            level += powers.series_levels(length) if length else 1
            cost += count * self._series(length, level)
        if has_bootstrap:
            cost += count * self._phase(max(top, alarm.LEVEL))
            level = Bootstraps.LEVEL + bool(block.written.convolution)
        found = self._sum(block, level)
        return found and (cost + found[0], found[1])

    def _sum_cost(self, block: Block, level: int) -> tuple[float, int] | None:
        cost = 0.0
        for step in reversed(block.steps.values()):
            if (level := level + isinstance(step, Diagonals)) > self._most:
                return None
            if isinstance(step, Diagonals):
                rotated = [source for source, rotation in step.babies if rotation]
                counts = Products(0, len(set(rotated)), len(rotated), sum(map(len, step.rows)), step.outputs)
                period = max(step.diagonals.shape[1], LEAST_PERIOD)
                cost += LinearCosts(self._costs(level), period).diagonals(counts, "double")
            elif isinstance(step, RotateSum):
                cost += self._costs(level).rotate_sum(step.counts(range(step.outputs))["rotations"], step.outputs)
        return cost, level

    def _series_cost(self, length: int, level: int) -> float:
        circuit = Circuit(self._params)
        x = circuit.wire(level, self._params.scale)
        if length:
            circuit.twice_real(powers.series(circuit, x, (length, 1), lambda: np.zeros(0, np.complex128), x.scale))
        else:
            circuit.multiply(x, x, level)
        return sum(gate_cost(gate, self._params) for gate in circuit.gates)

    def _phase_cost(self, level: int) -> float:
        circuit = Circuit(self._params)
        bootstraps = Bootstraps(circuit, level + Bootstraps.PHASE_LEVELS)
        x = circuit.wire(Bootstraps.LEVEL, self._params.scale)
        bootstraps.phase(bootstraps.to_coefficients(x, TIGHTEST), level)
        return sum(gate_cost(gate, self._params) for gate in circuit.gates)
