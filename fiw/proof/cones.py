"""What an output position depends on, a few linear layers back, and which positions depend on it alike.

Values go by their flat index in their tensor. A window is one (position, group) of a layer: its rows are the
outputs that read the same taps.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fewbits_base.arrays import Shape
from fiw.layers import Linear
from fiw.proof.rounding import Floats

Indices = NDArray[np.intp]

PADDING = -1  # the index of a tap on padding, so that a zero appended to a flat tensor is its value
MAX_CHAIN = 4  # linear layers composed into one
MAX_REACH_SIZE = 2**20  # rows and taps of one cone in one layer; with MAX_CHAIN, it limits the roundings in a result
_MAX_TRACED = 2**23  # rows and taps of all the cones of a layer
_POSITION_COST = 2**10  # the fixed cost of one cone, in the same unit
_MAX_VALUES = 2**25  # in the matrices that the classes of a layer need


@dataclass(frozen=True, eq=False)
class Reach:
    """The windows of one layer that give some wanted outputs."""

    groups: Indices  # [windows]
    slots: Indices  # [wanted]: window * rows + row
    taps: Indices  # [windows, taps]: the inputs that they read


class Stencil:
    """A linear layer as floats, with the input that each tap reads at each position."""

    def __init__(self, layer: Linear, input_shape: Shape) -> None:
        flat = np.arange(math.prod(input_shape), dtype=np.int32).reshape(*input_shape, 1)
        self.taps = layer.patches(flat, PADDING)
        self.groups, self.fan_in, self.positions = self.taps.shape
        self.rows = layer.matrix.shape[1]
        self.channels = self.groups * self.rows
        self.matrix = np.broadcast_to(layer.matrix.astype(np.float64), (self.groups, self.rows, self.fan_in))
        self.bias = np.resize(layer.bias.astype(np.float64), (self.groups, self.rows))

    def reach(self, wanted: Indices) -> Reach | None:
        """The windows behind these outputs, in the order of their positions. None if they are too many."""
        channel, position = np.divmod(wanted, self.positions)
        group, row = np.divmod(channel, self.rows)
        windows, window = np.unique(position * self.groups + group, return_inverse=True)
        if (
            len(windows) * (self.rows + self.fan_in) > MAX_REACH_SIZE
            or len(windows) * self.matrix[0].size > _MAX_VALUES
        ):
            return None
        positions, groups = np.divmod(windows, self.groups)
        return Reach(groups, window * self.rows + row, self.taps[groups, :, positions].astype(np.intp))

    def by_window(self, reach: Reach, weights: Floats) -> Floats:
        """Weights [wanted, sums] on outputs -> [windows, rows, sums]."""
        result = np.zeros((len(reach.groups) * self.rows, weights.shape[1]))
        result[reach.slots] = weights
        return result.reshape(len(reach.groups), self.rows, -1)


@dataclass(frozen=True, eq=False)
class Cone:
    """All that one output position depends on: its reach in each layer, and last the values `ends`."""

    position: int
    reaches: tuple[Reach, ...]  # with taps renumbered: 0 is padding, then the values read, in order
    ends: Indices
    inner: Reach | None  # through the layer under a square, if the ends are squares


@dataclass(frozen=True, eq=False)
class Sums:
    """ends @ weights + constant, with the magnitudes of both in the sense of `fiw.proof.rounding`."""

    weights: Floats  # [ends, sums]
    constant: Floats  # [sums]
    weight_magnitudes: Floats
    constant_magnitude: Floats

    def magnitude(self, largest: Floats) -> Floats:
        """The magnitude of each sum, where the ends are at most `largest` [..., ends] from zero."""
        return largest @ self.weight_magnitudes + self.constant_magnitude


def trace(chain: Sequence[Stencil], inner: Stencil | None) -> list[list[Cone]]:
    """The cones of the positions of `chain[0]`, in classes that weigh their ends alike. Empty if they are too large."""
    classes: dict[tuple[bytes, ...], list[Cone]] = {}
    traced = chain[0].positions * _POSITION_COST
    for position in range(chain[0].positions):
        wanted = np.arange(chain[0].channels) * chain[0].positions + position
        reaches: list[Reach] = []
        for stencil in chain:
            if traced > _MAX_TRACED or (reach := stencil.reach(wanted)) is None:
                return []
            read, numbers = np.unique(np.append(reach.taps, PADDING), return_inverse=True)
            reaches.append(Reach(reach.groups, reach.slots, numbers[:-1].reshape(reach.taps.shape)))
            wanted, traced = read[1:], traced + reach.slots.size + reach.taps.size
        last = inner.reach(wanted) if inner and wanted.size else None
        key = [part.tobytes() for reach in reaches for part in (reach.groups, reach.slots, reach.taps)]
        if last:
            key += [last.groups.tobytes(), last.slots.tobytes()]
            traced += last.taps.size
        if wanted.size:  # a position that reads only padding is a constant, which intervals know exactly
            classes.setdefault(tuple(key), []).append(Cone(position, tuple(reaches), wanted, last))
    pairs = (pair for members in classes.values() for pair in zip(chain, members[0].reaches, strict=True))
    values = chain[0].channels * sum(len(reach.groups) * (stencil.rows + stencil.fan_in) for stencil, reach in pairs)
    return list(classes.values()) if values <= _MAX_VALUES else []


def compose(chain: Sequence[Stencil], cone: Cone) -> Sums:
    """The cone's outputs in terms of its ends: one sum for each channel, then one for its negative."""
    return Sums(
        *(np.concatenate([part, -part], axis=-1) for part in _pull_back(chain, cone, magnitudes=False)),
        *(np.concatenate([part, part], axis=-1) for part in _pull_back(chain, cone, magnitudes=True)),
    )


def _pull_back(chain: Sequence[Stencil], cone: Cone, *, magnitudes: bool) -> tuple[Floats, Floats]:
    channels = chain[0].channels
    weights, constant = np.eye(channels), np.zeros(channels)
    for stencil, reach in zip(chain, cone.reaches, strict=True):
        matrix, bias = (np.abs(stencil.matrix), np.abs(stencil.bias)) if magnitudes else (stencil.matrix, stencil.bias)
        outputs = stencil.by_window(reach, weights)
        constant = constant + bias[reach.groups].ravel() @ outputs.reshape(-1, channels)
        taps = (matrix if stencil.groups == 1 else matrix[reach.groups]).transpose(0, 2, 1) @ outputs
        places = reach.taps[..., None] * channels + np.arange(channels)
        weights = np.bincount(places.ravel(), taps.ravel()).astype(np.float64).reshape(-1, channels)[1:]
    return weights, constant


def share(reaches: Sequence[Reach]) -> Iterator[tuple[Indices, Reach, Indices]]:
    """Split reaches with the same windows into sets that one quadratic form can stand for.

    Yields which reaches a set holds, their common reach with taps renumbered as variables, and the input that each
    variable stands for in each of them, [reaches, variables]. A reach may have padding where the set has a variable.
    """
    taps = np.stack([reach.taps.ravel() for reach in reaches])
    left = np.argsort((taps == PADDING).sum(axis=1), kind="stable")
    while left.size:
        model = reaches[left[0]]
        read, first, variables = np.unique(model.taps.ravel(), return_index=True, return_inverse=True)
        inputs = np.where(read == PADDING, PADDING, taps[left][:, first])
        fits = (inputs[:, variables] == taps[left]).all(axis=1)
        yield left[fits], Reach(model.groups, model.slots, variables.reshape(model.taps.shape)), inputs[fits]
        left = left[~fits]
