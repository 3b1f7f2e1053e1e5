"""What the client puts in the slots of a one-input request.

It depends on shapes, and on which outputs are constant or never read. It shows nothing else of the weights.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bfv_runtime.compiler.frontend.stages import Affine, Indices, Mask, Matrix, Stages, windows
from bfv_runtime.compiler.layouts import ABSENT, Layout, power_of_two
from bfv_runtime.compiler.lowering.base import Context, Lowering, Source
from bfv_runtime.compiler.lowering.draft import Writer
from bfv_runtime.program import Combine
from bfv_runtime.program.packing import EMPTY
from fewbits_base.arrays import Shape
from fiw.graph import INPUT
from fiw.layers import Conv, Linear

_MAX_CIPHERTEXTS = 512  # past this, sending every window costs more than any rotations would


def sole_reader(stages: Stages) -> Affine | None:
    """The layer that the client could pack its input for: a linear one that comes first, and alone reads the input."""
    readers = [stage for stage in stages.stages if INPUT in stage.sources]
    if readers == list(stages.stages[:1]) and readers and isinstance(readers[0], Affine):
        return readers[0] if isinstance(readers[0].layer, Linear) else None
    return None


@dataclass(frozen=True, eq=False)
class Packed:
    """An input that the client packed for the first layer."""

    inputs: Indices  # [ciphertext, slot] -> input value, or EMPTY

    @property
    def ciphertexts(self) -> int:
        return len(self.inputs)


@dataclass(frozen=True, eq=False)
class Windows(Packed):
    """A Source: the input written out window by window, so that its layer rotates no source.

    Tap k of the output at slot s lies at slot s of block k. Blocks as long as the output fill the ciphertexts:

        | tap 0 of every output | tap 1 of every output | ... |
    """

    period: int
    block: int
    holder: Indices  # [output ciphertext, tap] -> the ciphertext that has the tap

    @classmethod
    def pack(cls, stage: Affine, target: Layout, slots: int) -> "Windows | None":
        """The windows for outputs in `target`, or None if the request would be too large."""
        assert isinstance(stage.layer, Linear)
        taps = stage.layer.matrix.shape[2]
        blocks = min(slots // target.period, power_of_two(taps))
        per_output, period = math.ceil(taps / blocks), blocks * target.period
        if per_output * target.ciphertexts > _MAX_CIPHERTEXTS:
            return None
        index = windows(stage.layer, stage.input_shape)
        output, tap = np.flatnonzero(stage.kept)[:, None], np.arange(taps)
        holder, address = np.arange(target.ciphertexts)[:, None] * per_output + tap // blocks, target.address[output]
        inputs = np.full((per_output * target.ciphertexts, period), EMPTY)
        values = index[output // (len(stage.kept) // len(index)), tap, output % index.shape[2]]
        inputs[holder[address // slots, tap], address % slots + tap % blocks * target.period] = values

        # Output ciphertexts that hold other channels at the same pixels can share their windows.
        sent: dict[bytes, int] = {}
        number = np.array([sent.setdefault(row.tobytes(), len(sent)) for row in inputs])
        inputs = np.tile(inputs[np.unique(number, return_index=True)[1]], slots // period)
        return cls(inputs, period, target.period, number[holder])

    def locate(self, matrix: Matrix, outputs: Indices) -> Indices:
        ciphertext, slot = np.divmod(outputs, slots := int(self.inputs.shape[1]))
        address: Indices = self.holder[ciphertext, matrix.taps] * slots + slot
        return address + matrix.taps * self.block % self.period


@dataclass(frozen=True, eq=False)
class Patches(Packed):
    """A Source: the taps of each window in the slots of that pixel's output channels.

    The convolution is then one of 1x1, so its output may have any layout, and the request is about as large as that.
    """

    period: int
    address: Indices  # [tap, pixel]

    @classmethod
    def pack(
        cls, stage: Affine, lay_out: Callable[[Mask, Shape], Layout], slots: int, tight: bool = False
    ) -> "Patches | None":
        """The patches for outputs placed by `lay_out`, or None if the layer has groups or the request is too large.

        The channels count as the next power of two, whose diagonals wrap around, unless they are to be `tight`.
        """
        assert isinstance(stage.layer, Linear)
        index, kept = windows(stage.layer, stage.input_shape), stage.kept.reshape(stage.shape[0], -1)
        channels, needed = int(kept.any(axis=1).sum()), kept.any(axis=0)
        lanes = channels if tight else power_of_two(channels)
        layout = lay_out(np.tile(needed, lanes), (lanes, *stage.shape[1:]))
        block, lane = np.divmod(np.arange(index.shape[1]), lanes)
        if len(index) > 1 or (count := (int(block[-1]) + 1) * layout.ciphertexts) > _MAX_CIPHERTEXTS:
            return None
        address = block[:, None] * layout.ciphertexts * slots + layout.address.reshape(lanes, -1)[lane]
        inputs = np.full((count, layout.period), EMPTY)
        inputs[np.divmod(address[:, needed], slots)] = index[0][:, needed]
        return cls(np.tile(inputs, slots // layout.period), layout.period, address)

    def locate(self, matrix: Matrix, outputs: Indices) -> Indices:
        return self.address[matrix.taps, matrix.rows % len(self.address[0])]


@dataclass(frozen=True, eq=False)
class Taps(Packed, Lowering):
    """LoLa's convolution packing, and the lowering that reads it. Ciphertext k holds tap k of every window.

    A channel of the output is then a sum of ciphertexts times scalars. Rotations put the channels side by side.
    """

    starts: Indices  # the address of each channel that is kept

    @classmethod
    def pack(cls, stage: Affine, context: Context) -> "Taps | None":
        """The taps of a convolution, or None if they are too many or a channel of its output does not fit a row."""
        slots, row_length, costs = context.slots, context.geometry.row_length, context.costs
        if not isinstance(stage.layer, Conv) or (size := math.prod(stage.shape[1:])) > row_length:
            return None
        index = windows(stage.layer, stage.input_shape).reshape(-1, size)
        if len(index) > _MAX_CIPHERTEXTS:
            return None
        alive = stage.kept.reshape(-1, size).any(axis=1)
        row, place = np.divmod(np.cumsum(alive) - 1, row_length // size)
        starts = row * row_length + place * size
        layout = Layout.of(np.where(stage.kept, (starts[:, None] + np.arange(size)).ravel(), ABSENT), slots)
        period = min(power_of_two(int(starts.max()) + size), slots)
        inputs = np.full((len(index), period), EMPTY)
        inputs[:, :size] = index
        count = int(alive.sum())
        cost = costs.rotate_sum(count - 1, layout.ciphertexts) + context.key_cost(min(count, row_length // size))
        cost += costs.scalars(np.ones(count * len(index), dtype=np.int64), count + len(index))
        return cls(replace(layout, period=period), cost, 0, np.tile(inputs, slots // period), starts[alive])

    def products(self, stage: Affine, sources: Sequence[Source]) -> int:
        return int(self._entries(stage).shape[1])

    def write(self, writer: Writer, stage: Affine, sources: Sequence[Source], values: tuple[int, ...]) -> int:
        step = Combine.of(self._entries(stage), np.zeros_like(self.starts), stage.label, values)
        groups = [divmod(start, writer.geometry.slots) for start in self.starts.tolist()]
        return writer.gather(stage.label, writer.add(step), groups, right=True)

    def _entries(self, stage: Affine) -> Indices:
        assert isinstance(stage.layer, Conv)
        (matrix,), (_, per_group, taps) = stage.matrices, stage.layer.matrix.shape
        channel = matrix.rows // math.prod(stage.shape[1:])
        first = np.unique(channel * taps + matrix.taps, return_index=True)[1]
        rank = np.cumsum(stage.kept.reshape(stage.shape[0], -1).any(axis=1)) - 1
        return np.stack([rank[channel], channel // per_group * taps + matrix.taps, matrix.weights])[:, first]
