"""Predict what an approximate plan gives, fast enough for a whole test set.

It runs the network in the clear, with the plan's own series in place of each activation, the noise that the error
model expects, the alarm, and the client's rounding.
"""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bfv_runtime.compiler.approximate import alarm
from bfv_runtime.compiler.approximate.fitting import TIGHTEST
from bfv_runtime.compiler.approximate.planner import Planned
from bfv_runtime.compiler.approximate.stages import REACH
from bfv_runtime.compiler.approximate.ways import Bootstrapped, Noise, Way
from bfv_runtime.errors import ApproximationWarning
from bfv_runtime.plan import Plan
from bfv_runtime.plan.spec import ALARM
from fewbits_base.errors import InputError
from fewbits_base.progress import progress_bar
from fiw.real.floatnet import FloatNode, Floats, apply
from fiw.real.network import ApproximateNetwork
from fiw.real.survey import spread_over

_POINTS = 2**13  # of a table, which is read between its points along a line
_COMPARED = 256  # inputs on which the scores are compared with the model's
_MISJUDGED = 2  # an error of over so many times the predicted one gets a warning
_FAINT = 0.55 * REACH  # no smaller value adds anything to the alarm


@dataclass(frozen=True, eq=False)
class Simulation:
    """What `simulate` found for each input: its logits, whether a value `left` its range, and whether it was `flagged`.

    Decryption refuses an input that is flagged, and its logits here are zeros.
    """

    plan: Plan
    logits: NDArray[np.int64]
    left: NDArray[np.bool_]
    flagged: NDArray[np.bool_]
    score_error: float
    """How far the scores are from the model's before they are rounded, on a few hundred inputs within the ranges."""

    def accuracy(self, labels: ArrayLike) -> float:
        """The share of the inputs that get their class. One that is flagged gets none."""
        classes, given = self.plan.client_spec.output.classify(self.logits), np.asarray(labels)
        if given.shape != classes.shape or not len(given):
            raise InputError(f"the labels have shape {given.shape}; give one for each of the {len(classes):,} inputs")
        return float(((classes == given).T & ~self.flagged).mean())

    def __repr__(self) -> str:
        counts = f"inputs={len(self.left)}, left={self.left.sum()}, flagged={self.flagged.sum()}"
        return f"Simulation(approximate, {counts})"


def run(net: ApproximateNetwork, planned: Planned, x: ArrayLike) -> Simulation:
    plan, stages, placement = planned
    noise, rng, spec = Noise.of(plan.params), np.random.default_rng(0), plan.client_spec
    ways = ((stage, placement.ways[stage.name]) for stage in stages.stages if stage.curve)
    tables = {stage.label: _Table(way, noise, noise.of_sum(stage.weight_norm), rng) for stage, way in ways}
    watched = [np.zeros((2, 0))]

    def step(node: FloatNode, *inputs: Floats) -> Floats:
        return tables[node.name](inputs[0], watched[-1]) if node.name in tables else apply(node.op, *inputs)

    def chunk(batch: Floats) -> Floats:
        watched.append(np.zeros((2, len(batch))))
        advance(len(batch))
        return net.graph.run(batch, step)

    with progress_bar("Simulating", len(x := net.input.check(x))) as advance:
        scores = net.in_chunks(x, chunk)
    scores += rng.normal(0, np.sqrt(placement.squared_errors[stages.stages[-1].name]), scores.shape)
    (farthest, loudness), logits = np.concatenate(watched, axis=1), scores / net.output.scale
    is_accepted = (np.abs(logits) <= spec.width.accepted.high).all(axis=1)
    flagged = ~(is_accepted & (loudness < ALARM))
    left, approximation = ~(is_accepted & (farthest <= REACH)), spec.approximation
    assert approximation is not None
    some = spread_over(np.flatnonzero(~left), _COMPARED)
    errors = scores[some] - net.in_chunks(x[some], net.graph)
    if (error := float(np.sqrt((errors**2).sum() / max(errors.size, 1)))) > _MISJUDGED * approximation.score_error:
        warnings.warn(
            f"on these inputs a score is off by {error:.2g}, where the plan predicts {approximation.score_error:.2g}; "
            "import the model with a sample that is more like them, or ask for a smaller precision",
            ApproximationWarning,
            stacklevel=4,
        )
    return Simulation(plan, approximation.rounded(logits, flagged), left, flagged, error)


class _Table:
    """One activation as its way runs it."""

    def __init__(self, way: Way, noise: Noise, of_sum: float, rng: np.random.Generator) -> None:
        response = way.response(np.linspace(-TIGHTEST / 2, TIGHTEST / 2, _POINTS + 1))
        self._way, self._rng, self._values = way, rng, response.values.ravel()
        self._slopes = np.diff(self._values, append=0)
        self._deviations = np.sqrt(response.variance(noise, of_sum)).ravel()

    def __call__(self, x: Floats, watched: Floats) -> Floats:
        """Keeps in `watched`, for each input, the farthest value and the alarm."""
        way, curve = self._way, self._way.curve
        v = (x.reshape(len(x), -1) - curve.reach.centre[:, None]) / curve.unit[:, None]
        if isinstance(way, Bootstrapped):
            period, loud = way.basis.period, np.flatnonzero(~(np.abs(v) < _FAINT))
            np.maximum.at(watched[0], loud % x.shape[-1], np.abs(v.flat[loud]))
            np.add.at(watched[1], loud % x.shape[-1], alarm.loudness(v.flat[loud], period))
            v.flat[loud] = np.nan_to_num((v.flat[loud] + period / 2) % period - period / 2)
        place = np.nan_to_num(v * (_POINTS / TIGHTEST) + _POINTS / 2, copy=False).clip(0, _POINTS)
        place += np.arange(len(v))[:, None] * (_POINTS + 1)
        at: NDArray[Any] = place.astype(np.intp)
        g = self._values[at] + self._slopes[at] * (place - at) if isinstance(way, Bootstrapped) else curve(v)
        g += self._deviations[at] * self._rng.standard_normal(g.shape, dtype=np.float32)
        return np.asarray(g * curve.scale[:, None] + curve.shift[:, None]).reshape(x.shape)
