"""What a sample shows of a network over the reals: how far its values reach, and how much their errors matter."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
_NUDGE = 1e-7  # the errors by which gains are measured, as a share of the range
_NUDGED, _NUDGED_VALUES = (8, 256), 2**22  # the fewest and the most inputs for that, and about how many values
_LEAST_GAIN = 0.5  # of the scores' deviation: what a later activation hid on those inputs may show on others
_QUANTILES, _DRAWN = 64, 4096

Bend = Quadratic | Formula
"""The operations that are not linear."""


@dataclass(frozen=True, eq=False)
class Reach:
    """The values that go into an activation, by channel. They may lie up to `radius` from `centre`.

    `quantiles` says how they are spread, and shows any value that many share, such as that of a flat background.

    A gain is the error of a score, as a root mean square, for errors of the size of `radius` in the activation's
    outputs: `gain` if those are independent, `channel_gain` if all of a channel are alike, and `layer_gain` if all are.
    """

    centre: Floats
    radius: Floats
    quantiles: Floats  # [channel, quantile]
    gain: float
    channel_gain: float
    layer_gain: float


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
    """What the inputs `x` show of `net`. Each range is `headroom` times as wide as they need."""
    if len(x) < LEAST_SAMPLE:
        raise InputError(
            f"the sample has {len(x)} input(s), and the ranges of an approximate network come from it; "
            f"give at least {LEAST_SAMPLE} typical ones, and better a thousand"
        )
    seen: dict[str, list[Floats]] = defaultdict(list)
    drawn: dict[str, list[Floats]] = defaultdict(list)
    rng = np.random.default_rng(0)
    chunks = np.array_split(x, -(-len(x) // CHUNK))

    def watch(node: FloatNode, *inputs: Floats) -> Floats:
        if isinstance(node.op, Bend):
            rows = inputs[0].reshape(len(inputs[0]), -1)
            seen[node.name].append(np.stack([rows.min(1), rows.max(1), rows.mean(1), rows.var(1)]))
            drawn[node.name].append(rows[:, rng.permutation(rows.shape[1])[: -(-_DRAWN // len(chunks))]])
        return apply(node.op, *inputs)

    with np.errstate(all="ignore"):
        scores = np.concatenate([net.run(chunk, watch) for chunk in chunks])
    if not (np.isfinite(scores).all() and all(np.isfinite(each).all() for each in seen.values())):
        raise InputError("the model overflows on the sample; check the sample against input_range, mean and std")
    if not (deviation := float(np.sqrt(scores.var(axis=0).mean()))) > 1e-12 * np.abs(scores).max():
        raise InputError("the model gives every input of the sample the same scores; give a sample of typical inputs")
    count = np.clip(_NUDGED_VALUES // sum(map(math.prod, net.shapes.values())), *_NUDGED)
    few, reaches = spread_over(x, int(count)), {}
    plain = net(few)
    for name, figures in seen.items():
        centre, radius = _range(np.array(figures), headroom)
        shares = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
        quantiles = np.quantile(np.hstack(drawn[name]), shares, axis=1, method="nearest").T.astype(np.float32)
        gains = (_gain(net, few, plain, name, radius, axes) for axes in (len(net.shapes[name]), 1, 0))
        reaches[name] = Reach(
            centre, radius, quantiles.astype(np.float64), *(max(g, _LEAST_GAIN * deviation) for g in gains)
        )
    return Survey(reaches, float(headroom), len(x), float(np.abs(scores).max()), deviation)


def spread_over(x: NDArray[Any], count: int) -> NDArray[Any]:
    """At most so many inputs, from all over a batch that may be sorted."""
    return x[:: max(-(-len(x) // count), 1)]


def _range(chunks: Floats, headroom: float) -> tuple[Floats, Floats]:
    lows, highs, means, variances = chunks.swapaxes(0, 1)
    mean, deviation = means.mean(0), np.sqrt(variances.mean(0) + means.var(0))
    low = np.minimum(lows.min(0), mean - _DEVIATIONS * deviation)
    high = np.maximum(highs.max(0), mean + _DEVIATIONS * deviation)
    radius = headroom * (high - low) / 2
    return (low + high) / 2, np.maximum(radius, _NARROWEST * np.median(radius[radius > 0]) if radius.any() else 1.0)


def _gain(net: FloatNet, x: Floats, plain: Floats, name: str, radius: Floats, axes: int) -> float:
    """The gain of activation `name`, for errors whose signs vary along `axes` axes. `plain` has the true scores."""

    def nudged(node: FloatNode, *inputs: Floats) -> Floats:
        y = apply(node.op, *inputs)
        if node.name != name:
            return y
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (*y.shape[:axes], *[1] * (y.ndim - 1 - axes), len(x)))
        return np.asarray(y + _NUDGE * by_channel(radius, y.ndim) * signs)

    return float(np.sqrt(np.mean((net.run(x, nudged) - plain) ** 2))) / _NUDGE
