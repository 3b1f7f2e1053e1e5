"""What the client puts in the slots of a one-input request.

It depends on shapes, and on which outputs are constant or never read. It shows nothing else of the weights.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.compiler.frontend.stages import Affine, Indices, Matrix, Stages, windows
from bfv_runtime.compiler.layouts import ABSENT, Layout, power_of_two
from bfv_runtime.compiler.lowering import costs
from bfv_runtime.compiler.lowering.base import Setting, Source, gather
from bfv_runtime.compiler.lowering.draft import Writer
from bfv_runtime.program import Combine
from bfv_runtime.program.packing import EMPTY
from fewbits_base.arrays import Shape
from fiw.graph import INPUT
from fiw.layers import Conv, Linear

_MAX_CIPHERTEXTS = 512  # past this, sending every window costs more than any rotations would


def as_laid_out(layout: Layout, n: int) -> Indices:
    """[ciphertext, slot] -> input value, for an input that is sent as it is."""
    inputs = np.full((layout.ciphertexts, layout.period), EMPTY)
    inputs[layout.places(n)] = np.arange(len(layout.address))
    return np.tile(inputs, n // layout.period)


def sole_reader(stages: Stages) -> Affine | None:
    """The layer that the client could pack its input for: a linear one that comes first, and alone reads the input."""
    readers = [stage for stage in stages.stages if INPUT in stage.sources]
    if readers == list(stages.stages[:1]) and readers and isinstance(readers[0], Affine):
        return readers[0] if isinstance(readers[0].layer, Linear) else None
    return None


@dataclass(frozen=True, eq=False)
class Windows:
    """A Source: the input written out window by window, so that its layer rotates no source.

    Tap k of the output at slot s lies at slot s of block k. Blocks as long as the output fill the ciphertexts:

        | tap 0 of every output | tap 1 of every output | ... |
    """

    inputs: Indices  # [ciphertext, slot] -> input value
    period: int
    block: int
    holder: Indices  # [output ciphertext, tap] -> the ciphertext that has the tap

    @classmethod
    def pack(cls, stage: Affine, target: Layout, n: int) -> "Windows | None":
        """None if the request would be too large."""
        assert isinstance(stage.layer, Linear)
        taps = stage.layer.matrix.shape[2]
        blocks = min(n // target.period, power_of_two(taps))
        per_output, period = math.ceil(taps / blocks), blocks * target.period
        if per_output * target.ciphertexts > _MAX_CIPHERTEXTS:
            return None
        index = windows(stage.layer, stage.input_shape)
        output, tap = np.flatnonzero(stage.kept)[:, None], np.arange(taps)
        holder, address = np.arange(target.ciphertexts)[:, None] * per_output + tap // blocks, target.address[output]
        inputs = np.full((per_output * target.ciphertexts, period), EMPTY)
        values = index[output // (len(stage.kept) // len(index)), tap, output % index.shape[2]]
        inputs[holder[address // n, tap], address % n + tap % blocks * target.period] = values

        # Output ciphertexts that hold other channels at the same pixels can share their windows.
        sent: dict[bytes, int] = {}
        number = np.array([sent.setdefault(row.tobytes(), len(sent)) for row in inputs])
        inputs = np.tile(inputs[np.unique(number, return_index=True)[1]], n // period)
        return cls(inputs, period, target.period, number[holder])

    @property
    def ciphertexts(self) -> int:
        return len(self.inputs)

    def locate(self, matrix: Matrix, outputs: Indices) -> Indices:
        n = int(self.inputs.shape[1])
        return self.holder[outputs // n, matrix.taps] * n + outputs % n + matrix.taps * self.block % self.period


@dataclass(frozen=True, eq=False)
class Patches:
    """A Source: the taps of each window in the slots of that pixel's output channels.

    The convolution is then one of 1x1, so its output may have any layout, and the request is about as large as that.
    """

    inputs: Indices
    period: int
    address: Indices  # [tap, pixel]

    @classmethod
    def pack(cls, stage: Affine, lay_out: Callable[[NDArray[np.bool_], Shape], Layout], n: int) -> "Patches | None":
        """`lay_out` gives the output's layout. None if the layer has groups, or the request would be too large."""
        assert isinstance(stage.layer, Linear)
        index, kept = windows(stage.layer, stage.input_shape), stage.kept.reshape(stage.shape[0], -1)
        lanes, needed = power_of_two(int(kept.any(axis=1).sum())), kept.any(axis=0)
        layout = lay_out(np.tile(needed, lanes), (lanes, *stage.shape[1:]))
        block, lane = np.divmod(np.arange(index.shape[1]), lanes)
        if len(index) > 1 or (count := (int(block[-1]) + 1) * layout.ciphertexts) > _MAX_CIPHERTEXTS:
            return None
        address = block[:, None] * layout.ciphertexts * n + layout.address.reshape(lanes, -1)[lane]
        inputs = np.full((count, layout.period), EMPTY)
        inputs[np.divmod(address[:, needed], n)] = index[0][:, needed]
        return cls(np.tile(inputs, n // layout.period), layout.period, address)

    @property
    def ciphertexts(self) -> int:
        return len(self.inputs)

    def locate(self, matrix: Matrix, outputs: Indices) -> Indices:
        return self.address[matrix.taps, matrix.rows % len(self.address[0])]


@dataclass(frozen=True, eq=False)
class Taps:
    """LoLa's convolution packing, with the Lowering that reads it. Ciphertext k holds tap k of every window.

    A channel of the output is then a sum of ciphertexts times scalars. Rotations put the channels side by side.
    """

    inputs: Indices
    layout: Layout
    starts: Indices  # the address of each channel that is kept
    cost: float
    depth: int = 0

    @classmethod
    def pack(cls, stage: Affine, setting: Setting) -> "Taps | None":
        """None unless the layer is a convolution with few enough taps, each of whose channels fits a row."""
        n, half = setting.n, setting.n // 2
        if not isinstance(stage.layer, Conv) or (size := math.prod(stage.shape[1:])) > half:
            return None
        index = windows(stage.layer, stage.input_shape).reshape(-1, size)
        if len(index) > _MAX_CIPHERTEXTS:
            return None
        alive = stage.kept.reshape(-1, size).any(axis=1)
        row, place = np.divmod(np.cumsum(alive) - 1, half // size)
        starts = row * half + place * size
        layout = Layout.of(np.where(stage.kept, (starts[:, None] + np.arange(size)).ravel(), ABSENT), n)
        period = min(power_of_two(int(starts.max()) + size), n)
        inputs = np.full((len(index), period), EMPTY)
        inputs[:, :size] = index
        count = int(alive.sum())
        cost = costs.rotate_sum(count - 1, layout.ciphertexts, setting.level) + setting.key_cost(
            min(count, half // size)
        )
        cost += costs.scalars(count * len(index), 0, count + len(index), setting.level)
        return cls(
            np.tile(inputs, n // period), Layout(layout.address, period, layout.ciphertexts), starts[alive], cost
        )

    @property
    def ciphertexts(self) -> int:
        return len(self.inputs)

    def products(self, stage: Affine, sources: Sequence[Source]) -> int:
        return int(self._entries(stage).shape[1])

    def write(self, writer: Writer, stage: Affine, sources: Sequence[Source], values: tuple[int, ...]) -> int:
        step = Combine.of(self._entries(stage), np.zeros_like(self.starts), stage.label, values)
        return gather(writer, stage.label, writer.add(step), self.starts.tolist(), self.inputs.shape[1], right=True)

    def _entries(self, stage: Affine) -> Indices:
        assert isinstance(stage.layer, Conv)
        (matrix,), (_, per_group, taps) = stage.matrices, stage.layer.matrix.shape
        channel = matrix.rows // math.prod(stage.shape[1:])
        first = np.unique(channel * taps + matrix.taps, return_index=True)[1]
        rank = np.cumsum(stage.kept.reshape(stage.shape[0], -1).any(axis=1)) - 1
        return np.stack([rank[channel], channel // per_group * taps + matrix.taps, matrix.weights])[:, first]


Packed = Windows | Patches | Taps
"""An input that the client packed for the first layer."""
