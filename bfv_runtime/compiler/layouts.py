"""Which slot of which ciphertext holds each value of a tensor, and the layouts that are worth trying.

The address of a slot is ciphertext * slots + slot, and SlotGeometry arranges the slots in rows. Slots that a layout
does not name hold leftovers of earlier sums. They do no harm: the next layer's diagonals are zero there.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bfv_runtime.compiler.frontend.stages import Affine, Indices, Mask, Matrix
from bfv_runtime.errors import ParameterError
from bfv_runtime.program.packing import EMPTY
from fewbits_base.arrays import Shape, within

ABSENT = -1


@dataclass(frozen=True)
class PixelGrid:
    """An image that keeps its rows and columns, so that one tap of a convolution is one rotation for all pixels.

    After a stride the pixels stay where they were, `gap` apart, and other channels fill the gaps. With a gap of 2:

        a00 b00 a01 b01      channels a, b, c and d share a plane;
        c00 d00 c01 d01      a row has `pitch` slots
        a10 b10 a11 b11

    With `phases` of 2x2, each of the four pixels of a pool's window lies in a copy of the grid of its own. The pool
    then adds whole blocks of slots, and leaves no gaps.
    """

    pitch: int
    gap: tuple[int, int] = (1, 1)
    phases: tuple[int, int] = (1, 1)

    @classmethod
    def of(cls, shape: Shape) -> "PixelGrid":
        return cls(power_of_two(shape[2]))

    @property
    def cell_bits(self) -> int | None:
        """The bits of an address that say which cell of a gap it is in, if the gaps are powers of two."""
        gap_y, gap_x = self.gap
        return None if gap_y & (gap_y - 1) or gap_x & (gap_x - 1) else (gap_y - 1) * self.pitch | (gap_x - 1)

    def plane(self, shape: Shape) -> int:
        """The slots of one plane. It is a power of two, so planes wrap around evenly."""
        return power_of_two(shape[1] * self.gap[0] * self.pitch)


@dataclass(frozen=True, eq=False)
class Layout:
    """Where a tensor lies: `address[value]` is a slot's address, or ABSENT for a value that is not kept.

    The slots of each ciphertext repeat with `period`, a power of two. A value also lies at its address with any of
    `copy_bits` set.
    """

    address: Indices = field(repr=False)
    period: int
    ciphertexts: int
    image: tuple[Shape, PixelGrid] | None = None
    copy_bits: int = 0

    @classmethod
    def of(cls, address: Indices, slots: int, image: tuple[Shape, PixelGrid] | None = None) -> "Layout":
        """The layout with the shortest period that holds these addresses, less the ciphertexts that stay empty."""
        if not isinstance(address, np.ndarray) or address.dtype.kind != "i" or (address < 0).all():
            raise ParameterError("a layout needs addresses; give a NumPy array of signed integers, one for each value")
        present, packed = address != ABSENT, address.astype(np.int64)
        ciphertext, slot = np.divmod(packed[present], slots)
        used, rank = np.unique(ciphertext, return_inverse=True)
        packed[present] = rank * slots + slot
        return cls(packed, power_of_two(int(slot.max()) + 1), len(used), image)

    @property
    def plane(self) -> int:
        """The slots of one plane of an image, which must stay together; otherwise 1."""
        return self.image[1].plane(self.image[0]) if self.image else 1

    def locate(self, matrix: Matrix, outputs: Indices) -> Indices:
        """The copy of each weight's operand that lies in the cell of its output."""
        return self.address[matrix.columns] | outputs & self.copy_bits

    def places(self, slots: int) -> tuple[Indices, Indices]:
        """The ciphertext and the slot of each value in the first period, both as [copy, value that is present]."""
        copies = _within_bits(self.copy_bits)
        return np.divmod(self.address[self.address != ABSENT] | copies[:, None], slots)

    def contents(self, slots: int) -> Indices:
        """[ciphertext, slot] -> the value that lies there, or EMPTY."""
        values = np.full((self.ciphertexts, self.period), EMPTY)
        values[self.places(slots)] = np.flatnonzero(self.address != ABSENT)
        return np.tile(values, slots // self.period)

    def check(self, name: str, kept: Mask, slots: int) -> None:
        """Refuse a layout for the tensor `name`, unless it gives each kept value slots of its own."""
        if np.array_equal(self.address != ABSENT, kept) and self.period > 0 and slots % self.period == 0:
            ciphertext, slot = self.places(slots)
            fits = (ciphertext.min(), ciphertext.max()) == (0, self.ciphertexts - 1) and within(slot, 0, self.period)
            if fits and len(distinct((ciphertext * slots + slot).ravel())) == slot.size:
                return
        raise ParameterError(
            f"{name}: the method's layout is unusable; pass Layout.of() an address for each of the {len(kept):,} "
            "values: ABSENT where the value is not kept, and otherwise a slot that no other value has"
        )

    def describe(self, slots: int) -> str:
        """The layout in a few words, for a report."""
        gap = self.image[1].gap if self.image else None
        kind = "flat" if gap is None else "grid" if gap == (1, 1) else f"grid with gap {gap[0]}x{gap[1]}"
        if self.image and self.image[1].phases != (1, 1):
            kind = "grid in pool phases"
        copies = slots // self.period << self.copy_bits.bit_count()
        return f"{self.ciphertexts} ct, {kind}" + (f", {copies} copies" if copies > 1 else "")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    @cached_property
    def _key(self) -> tuple[object, ...]:
        return self.address.tobytes(), self.period, self.image, self.copy_bits


def power_of_two(least: int) -> int:
    """The first power of two from `least` on.

    >>> power_of_two(1), power_of_two(720), power_of_two(1024)
    (1, 1024, 1024)
    """
    return 1 << (least - 1).bit_length()


def distinct(values: Indices) -> Indices:
    """The same as np.unique, which is several times slower on arrays this small."""
    ordered = np.sort(values)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def all_kept(shape: Shape) -> Mask:
    """The `kept` of an input, which has no dead values."""
    return np.ones(math.prod(shape), dtype=bool)


def compact(kept: Mask, slots: int) -> Layout:
    """The kept values side by side, in their order."""
    return Layout.of(np.where(kept, np.cumsum(kept) - 1, ABSENT), slots)


def spaced(layout: Layout, slots: int, block: int, spacing: int) -> Layout:
    """A layout cut into blocks, which lie `spacing` apart.

    >>> spaced(compact(np.array([True, False, True, True]), 16), slots=16, block=2, spacing=8).address.tolist()
    [0, -1, 1, 8]
    """
    address = np.where(layout.address == ABSENT, ABSENT, layout.address // block * spacing + layout.address % block)
    return Layout.of(address, slots, layout.image if block >= layout.plane else None)


def over_copies(layout: Layout, period: int, slots: int) -> dict[int, Layout]:
    """`layout` shared out over the copies of a source, keyed by their number. That divides the diagonals by it."""
    blocks = (1 << bits for bits in range(layout.plane.bit_length() - 1, min(layout.period, period).bit_length() - 1))
    fitting = [block for block in blocks if layout.ciphertexts == 1 and layout.period // block * period <= slots]
    return {layout.period // block: spaced(layout, slots, block, period) for block in fitting}


def on_grid(kept: Mask, shape: Shape, slots: int, grid: PixelGrid, cells: int = 0, spacing: int = 0) -> Layout:
    """The kept channels on `grid`, plane after plane, or with the planes `spacing` apart.

    A plane has one channel in each cell whose offset has no bits but those of `cells`.
    """
    return _in_cells(kept, shape, slots, grid, _within_bits(cells), max(spacing, grid.plane(shape)))


def multiplexed(kept: Mask, shape: Shape, slots: int, grid: PixelGrid) -> Layout:
    """The kept channels on `grid`, with one in every cell.

    >>> multiplexed(np.ones(4, dtype=bool), (2, 1, 2), slots=16, grid=PixelGrid(pitch=4, gap=(1, 2))).address.tolist()
    [0, 2, 1, 3]
    """
    y, x = np.indices(grid.gap).reshape(2, -1)
    return _in_cells(kept, shape, slots, grid, y * grid.pitch + x, grid.plane(shape))


def in_phases(kept: Mask, shape: Shape, slots: int, phases: tuple[int, int]) -> Layout:
    """A grid for each pixel of a pool's window, one after the other.

    >>> in_phases(np.ones(4, dtype=bool), (1, 1, 4), slots=16, phases=(1, 2)).address.tolist()
    [0, 2, 1, 3]
    """
    pooled = (shape[0], -(-shape[1] // phases[0]), -(-shape[2] // phases[1]))
    alive, grid = kept.reshape(shape[0], -1).any(axis=1), PixelGrid(PixelGrid.of(pooled).pitch, phases=phases)
    channel, y, x = np.indices(shape).reshape(3, -1)
    phase = y % phases[0] * phases[1] + x % phases[1]
    plane = phase * power_of_two(int(alive.sum())) + (np.cumsum(alive) - 1)[channel]
    address = plane * grid.plane(pooled) + y // phases[0] * grid.pitch + x // phases[1]
    return Layout.of(np.where(kept, address, ABSENT), slots, (shape, grid))


def in_tight_phases(kept: Mask, shape: Shape, slots: int, phases: tuple[int, int]) -> Layout:
    """A grid for each phase of a stride, with no spare columns. Planes start at multiples of a power of two that they
    may exceed, so a small image is not padded to twice its size, and a tap is still one rotation for all of them.

    >>> in_tight_phases(np.ones(5, dtype=bool), (1, 1, 5), slots=16, phases=(1, 2)).address.tolist()
    [0, 4, 1, 5, 2]
    """
    channel, y, x = (each[kept] for each in np.indices(shape).reshape(3, -1))
    grid = PixelGrid(int(x.max()) // phases[1] + 1, phases=phases)
    plane = (channel * phases[0] + y % phases[0]) * phases[1] + x % phases[1]
    offset, units = y // phases[0] * grid.pitch + x // phases[1], np.zeros(int(plane.max()) + 1, dtype=np.int64)
    unit = power_of_two(int(offset.max()) + 2) // 2
    np.maximum.at(units, plane, offset // unit + 1)
    address = np.full(len(kept), ABSENT)
    address[kept] = (np.cumsum(units) - units)[plane] * unit + offset
    return Layout.of(address, slots, (shape, grid))


def fresh_layouts(kept: Mask, shape: Shape, slots: int) -> Iterator[Layout]:
    """Layouts that owe nothing to an earlier one."""
    yield compact(kept, slots)
    if len(shape) == 3 and shape[1] * shape[2] > 1:
        yield on_grid(kept, shape, slots, PixelGrid.of(shape))


def natural_layout(kept: Mask, shape: Shape, slots: int) -> Layout:
    """An image on a grid of its own, and any other tensor compact."""
    return list(fresh_layouts(kept, shape, slots))[-1]


def following_grid(stage: Affine, source: Layout, slots: int) -> PixelGrid | None:
    """The grid on which each output pixel lies where its window starts, if the source has a grid with room for it."""
    if source.image is None or source.image[0] != stage.input_shape or len(stage.shape) != 3:
        return None
    grid = source.image[1]
    if grid.phases != (1, 1):
        return PixelGrid(grid.pitch) if stage.stride == grid.phases and stage.shape[2] <= grid.pitch else None
    gap = (grid.gap[0] * stage.stride[0], grid.gap[1] * stage.stride[1])
    return PixelGrid(grid.pitch, gap) if stage.shape[2] * gap[1] <= grid.pitch and gap[0] <= slots else None


def in_place(stage: Affine, source: Layout, slots: int) -> Layout | None:
    """Each output in the slot of its first operand. None if an output has no operand there, or two would share it."""
    matrix = stage.matrices[0]
    first, address = matrix.taps == 0, np.full(len(stage.kept), ABSENT)
    address[matrix.rows[first]] = source.address[matrix.columns[first]]
    if (address[stage.kept] == ABSENT).any() or len(distinct(address[stage.kept])) < stage.kept.sum():
        return None
    grid = following_grid(stage, source, slots)
    return Layout.of(address, slots, None if grid is None else (stage.shape, grid))


def _within_bits(mask: int) -> Indices:
    """The numbers that have no bits but those of `mask`."""
    return np.flatnonzero(np.arange(mask + 1) & ~mask == 0)


def _in_cells(kept: Mask, shape: Shape, slots: int, grid: PixelGrid, offsets: Indices, spacing: int) -> Layout:
    channel, y, x = np.indices(shape).reshape(3, -1)
    plane, cell = np.divmod((np.cumsum(kept.reshape(shape[0], -1).any(axis=1)) - 1)[channel], len(offsets))
    address = plane * spacing + offsets[cell] + y * grid.gap[0] * grid.pitch + x * grid.gap[1]
    return Layout.of(np.where(kept, address, ABSENT), slots, (shape, grid))
