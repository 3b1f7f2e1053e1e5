"""A search for the valid input with the widest logit: a lower bound on the width, to set against the proven one.

Floats steer the search, by gradient ascent on one logit per candidate. Exact evaluation picks the winner.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fiw.gradients import FloatNetwork, Floats
from fiw.network import Network

_CANDIDATES = 60
_STEPS = 25
_FINALISTS = 6  # the widest candidates, which climb on
_FINAL_STEPS = 100
_TRIES = 3  # candidates for one goal; the first starts from the widest given input
_MOMENTUM = 0.6
_VALUES_PER_CHUNK = 2**20


def widest_input(net: Network, x: ArrayLike | None = None, *, seed: int = 0) -> NDArray[np.int64]:
    """A batch of one valid input whose widest logit is as wide as the search could make it.

    It is at least as wide as any of the integer inputs `x`. The same arguments give the same input.

    >>> from fiw.graph import chain
    >>> from fiw.layers import Dense, Square
    >>> from fiw.processing import InputSpec
    >>> widest_input(Network(InputSpec((3,), (0, 3)), chain([Dense([[2, -1, 1]]), Square()]))).tolist()
    [[3, 0, 3]]
    """
    rng, (low, high) = np.random.default_rng(seed), net.input.range
    given = np.zeros((0, *net.input.shape), dtype=np.int64) if x is None else net.input.check(x)
    starts = rng.uniform(low, high, (_CANDIDATES, *net.input.shape))
    if len(given):
        given = starts[::_TRIES] = given[_widest(net, given, 1)]

    # Each candidate pushes one logit one way. The logits with the widest intervals go first.
    plain = net.intervals[net.nodes[-1].name]
    goals = np.argsort(np.concatenate([-plain.high.ravel(), plain.low.ravel()]), kind="stable")[: _CANDIDATES // _TRIES]
    goals = np.sort(np.resize(goals, _CANDIDATES))
    aims = np.zeros((_CANDIDATES, net.outputs))
    aims[np.arange(_CANDIDATES), goals % net.outputs] = np.where(goals < net.outputs, 1, -1)

    floats = FloatNetwork(net)
    size = max(1, _VALUES_PER_CHUNK // max(map(math.prod, net.shapes.values())))

    def climb(x: Floats, aims: Floats, steps: int) -> NDArray[np.int64]:
        chunks = [slice(i, i + size) for i in range(0, len(x), size)]
        return np.concatenate([_climb(floats, x[chunk], aims[chunk], net.input.range, steps) for chunk in chunks])

    found = climb(starts, aims, _STEPS)
    best = _widest(net, found, _FINALISTS)
    found = np.concatenate([given, found[best], climb(found[best].astype(np.float64), aims[best], _FINAL_STEPS)])
    return found[_widest(net, found, 1)]


def _climb(floats: FloatNetwork, x: Floats, aims: Floats, ends: tuple[int, int], steps: int) -> NDArray[np.int64]:
    """Projected ascent with momentum, in steps that shrink. Only the direction of a gradient counts, not its scale."""
    (low, high), axes, velocity = ends, tuple(range(1, x.ndim)), np.zeros_like(x)
    for length in np.geomspace(1, 0.1, steps) * (high - low):
        gradient = floats.gradient(x, aims)
        typical = np.abs(gradient).mean(axis=axes, keepdims=True)
        velocity = _MOMENTUM * velocity + gradient / np.where(typical > 0, typical, 1)
        x = np.clip(x + length * velocity, low, high)
    return np.rint(x).astype(np.int64)


def _widest(net: Network, x: NDArray[np.int64], count: int) -> NDArray[np.intp]:
    """Where in the batch the `count` inputs with the widest logits are."""
    logits = net(x)
    reach = np.maximum(logits, ~logits).max(axis=1)  # ~v needs as many bits as v
    return np.argsort(-reach, kind="stable")[:count]
