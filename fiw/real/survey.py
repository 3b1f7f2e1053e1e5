"""What a sample shows of a network over the reals: how far its values reach, and how much their errors matter."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from fewbits_base.errors import InputError
from fiw.real.channels import by_channel
from fiw.real.floatnet import FloatNet, FloatNode, Floats, Quadratic, apply
from fiw.real.formula import Formula

HEADROOM = 2.0
LEAST_SAMPLE = 32
CHUNK = 32
"""How many inputs run at a time."""

_DEVIATIONS = 4  # a range covers so many to each side of the mean, whatever a small sample happened to hold
_NARROWEST = 0.25  # of the median channel's range: one that slept through the sample may yet wake
_NUDGE, _NUDGED = 1e-7, 4  # the errors by which gains are measured, as a share of the range; and on how many inputs

Bend = Quadratic | Formula
"""The operations that are not linear."""


@dataclass(frozen=True, eq=False)
class Reach:
    """The values that go into an activation, by channel. They may lie up to `radius` from `centre`.

    A gain is the error of a score, as a root mean square, for errors of the size of `radius` in the activation's
    outputs: `gain` if those are independent, and `shared_gain` if all of a channel are alike.
    """

    centre: Floats
    radius: Floats
    mean: Floats
    deviation: Floats
    gain: float
    shared_gain: float


@dataclass(frozen=True, eq=False)
class Survey:
    """The reach of each activation, by its name; and the greatest size and the standard deviation of the scores."""

    reaches: dict[str, Reach]
    headroom: float
    inputs: int
    largest_score: float
    score_deviation: float

    @property
    def note(self) -> str:
        return f"the ranges are {self.headroom:g} times as wide as {self.inputs:,} sample inputs need"


def survey(net: FloatNet, x: Floats, headroom: float) -> Survey:
    """From the inputs `x`. Each range is `headroom` times as wide as they need."""
    if len(x) < LEAST_SAMPLE:
        raise InputError(
            f"the sample has {len(x)} input(s), and the ranges of an approximate network come from it; "
            f"give at least {LEAST_SAMPLE} typical ones, and better a thousand"
        )
    seen: dict[str, list[Floats]] = defaultdict(list)

    def watch(node: FloatNode, *inputs: Floats) -> Floats:
        if isinstance(node.op, Bend):
            rows = inputs[0].reshape(len(inputs[0]), -1)
            seen[node.name].append(np.stack([rows.min(1), rows.max(1), rows.mean(1), rows.var(1)]))
        return apply(node.op, *inputs)

    chunks = np.array_split(x, -(-len(x) // CHUNK))
    with np.errstate(all="ignore"):
        scores = np.concatenate([net.run(chunk, watch) for chunk in chunks])
    if not (np.isfinite(scores).all() and all(np.isfinite(each).all() for each in seen.values())):
        raise InputError("the model overflows on the sample; check the sample against input_range, mean and std")
    if not (deviation := float(np.sqrt(scores.var(axis=0).mean()))) > 1e-12 * np.abs(scores).max():
        raise InputError("the model gives every input of the sample the same scores; give a sample of typical inputs")
    reaches = {name: _reach(net, x[:_NUDGED], name, np.array(each), headroom) for name, each in seen.items()}
    return Survey(reaches, float(headroom), len(x), float(np.abs(scores).max()), deviation)


def _reach(net: FloatNet, x: Floats, name: str, chunks: Floats, headroom: float) -> Reach:
    lows, highs, means, variances = chunks.swapaxes(0, 1)
    mean, deviation = means.mean(0), np.sqrt(variances.mean(0) + means.var(0))
    low = np.minimum(lows.min(0), mean - _DEVIATIONS * deviation)
    high = np.maximum(highs.max(0), mean + _DEVIATIONS * deviation)
    radius = headroom * (high - low) / 2
    radius = np.maximum(radius, _NARROWEST * np.median(radius[radius > 0]) if radius.any() else 1.0)
    return Reach((low + high) / 2, radius, mean, deviation, *_gains(net, x, name, radius))


def _gains(net: FloatNet, x: Floats, name: str, radius: Floats) -> tuple[float, float]:
    """Runs the inputs three times over: as they are, and with each kind of error."""
    rng = np.random.default_rng(0)

    def nudged(node: FloatNode, *inputs: Floats) -> Floats:
        y = apply(node.op, *inputs)
        if node.name != name:
            return y
        own = rng.choice([-1.0, 1.0], (*y.shape[:-1], len(x)))
        shared = np.broadcast_to(own[:, *[slice(1)] * (y.ndim - 2)], own.shape)
        return np.asarray(y + _NUDGE * by_channel(radius, y.ndim) * np.concatenate([0 * own, own, shared], axis=-1))

    plain, *others = np.split(net.run(np.concatenate([x] * 3), nudged), 3)
    independent, shared = (float(np.sqrt(np.mean((each - plain) ** 2))) / _NUDGE for each in others)
    return independent, shared
