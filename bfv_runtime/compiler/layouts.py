"""Which slot of which ciphertext holds each value of a tensor, and the layouts that are worth trying.

The address of a slot is ciphertext * n + row * n / 2 + column. Slots that a layout does not name hold leftovers of
earlier sums. They do no harm: the next layer's diagonals are zero there.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.compiler.frontend.stages import Affine, Indices, Matrix
from fewbits_base.arrays import Shape

ABSENT = -1


@dataclass(frozen=True)
class Grid:
    """Images that keep their geometry, so that one tap of a convolution is one rotation for all pixels.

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
    def of(cls, shape: Shape) -> "Grid":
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
    """`address[value]`, or ABSENT for a dead value.

    The slots of each ciphertext repeat with `period`, a power of two up to n. A value also lies at its address with any
    of `copy_bits` set.
    """

    address: Indices = field(repr=False)
    period: int
    ciphertexts: int
    image: tuple[Shape, Grid] | None = None
    copy_bits: int = 0

    @classmethod
    def of(cls, address: Indices, n: int, image: tuple[Shape, Grid] | None = None) -> "Layout":
        """The layout with the shortest period that holds these addresses, less the ciphertexts that stay empty."""
        present, packed = address != ABSENT, address.copy()
        used, ciphertext = np.unique(address[present] // n, return_inverse=True)
        packed[present] = ciphertext * n + address[present] % n
        return cls(packed, power_of_two(int((address[present] % n).max()) + 1), len(used), image)

    def locate(self, matrix: Matrix, outputs: Indices) -> Indices:
        """The copy of each weight's operand that lies in the cell of its output."""
        return self.address[matrix.columns] | outputs & self.copy_bits

    def places(self, n: int) -> tuple[Indices, Indices]:
        """The ciphertext and the slot, within a period, as [copy, value that is present]."""
        copies = _within_bits(self.copy_bits)
        return np.divmod(self.address[self.address != ABSENT] | copies[:, None], n)

    def describe(self, n: int) -> str:
        """For a report."""
        gap = self.image[1].gap if self.image else None
        kind = "flat" if gap is None else "grid" if gap == (1, 1) else f"grid with gap {gap[0]}x{gap[1]}"
        if self.image and self.image[1].phases != (1, 1):
            kind = "grid in pool phases"
        copies = n // self.period << self.copy_bits.bit_count()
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


def all_kept(shape: Shape) -> NDArray[np.bool_]:
    """The `kept` of an input, which has no dead values."""
    return np.ones(math.prod(shape), dtype=bool)


def compact(kept: NDArray[np.bool_], n: int) -> Layout:
    """The kept values side by side, in their order."""
    return Layout.of(np.where(kept, np.cumsum(kept) - 1, ABSENT), n)


def spaced(layout: Layout, n: int, block: int, spacing: int) -> Layout:
    """A layout cut into blocks, which lie `spacing` apart.

    >>> spaced(compact(np.array([True, False, True, True]), 16), n=16, block=2, spacing=8).address.tolist()
    [0, -1, 1, 8]
    """
    address = np.where(layout.address == ABSENT, ABSENT, layout.address // block * spacing + layout.address % block)
    return Layout.of(
        address, n, layout.image if layout.image and block >= layout.image[1].plane(layout.image[0]) else None
    )


def over_copies(layout: Layout, period: int, n: int) -> dict[int, Layout]:
    """By the number of copies: `layout` shared out over a source's copies, which divides the number of diagonals."""
    least = layout.image[1].plane(layout.image[0]) if layout.image else 1
    blocks = (1 << bits for bits in range(least.bit_length() - 1, min(layout.period, period).bit_length() - 1))
    fitting = [block for block in blocks if layout.ciphertexts == 1 and layout.period // block * period <= n]
    return {layout.period // block: spaced(layout, n, block, period) for block in fitting}


def on_grid(kept: NDArray[np.bool_], shape: Shape, n: int, grid: Grid, cells: int = 0, spacing: int = 0) -> Layout:
    """The kept channels on `grid`, plane after plane, or with the planes `spacing` apart.

    A plane has one channel in each cell whose offset has no bits but those of `cells`.
    """
    return _in_cells(kept, shape, n, grid, _within_bits(cells), max(spacing, grid.plane(shape)))


def multiplexed(kept: NDArray[np.bool_], shape: Shape, n: int, grid: Grid) -> Layout:
    """The same with a channel in every cell.

    >>> multiplexed(np.ones(4, dtype=bool), (2, 1, 2), n=16, grid=Grid(pitch=4, gap=(1, 2))).address.tolist()
    [0, 2, 1, 3]
    """
    y, x = np.indices(grid.gap).reshape(2, -1)
    return _in_cells(kept, shape, n, grid, y * grid.pitch + x, grid.plane(shape))


def in_phases(kept: NDArray[np.bool_], shape: Shape, n: int, phases: tuple[int, int]) -> Layout:
    """A grid for each pixel of a pool's window, one after the other.

    >>> in_phases(np.ones(4, dtype=bool), (1, 1, 4), n=16, phases=(1, 2)).address.tolist()
    [0, 2, 1, 3]
    """
    pooled = (shape[0], -(-shape[1] // phases[0]), -(-shape[2] // phases[1]))
    alive, grid = kept.reshape(shape[0], -1).any(axis=1), Grid(Grid.of(pooled).pitch, phases=phases)
    channel, y, x = np.indices(shape).reshape(3, -1)
    plane = (y % phases[0] * phases[1] + x % phases[1]) * power_of_two(int(alive.sum())) + (np.cumsum(alive) - 1)[
        channel
    ]
    address = plane * grid.plane(pooled) + y // phases[0] * grid.pitch + x // phases[1]
    return Layout.of(np.where(kept, address, ABSENT), n, (shape, grid))


def fresh_layouts(kept: NDArray[np.bool_], shape: Shape, n: int) -> Iterator[Layout]:
    """Layouts that owe nothing to an earlier one."""
    yield compact(kept, n)
    if len(shape) == 3 and shape[1] * shape[2] > 1:
        yield on_grid(kept, shape, n, Grid.of(shape))


def natural_layout(kept: NDArray[np.bool_], shape: Shape, n: int) -> Layout:
    """An image on a grid of its own, and any other tensor compact."""
    return list(fresh_layouts(kept, shape, n))[-1]


def following_grid(stage: Affine, source: Layout, n: int) -> Grid | None:
    """The grid on which each output pixel lies where its window starts, if the source has a grid with room for it."""
    if source.image is None or source.image[0] != stage.input_shape or len(stage.shape) != 3:
        return None
    grid = source.image[1]
    if grid.phases != (1, 1):
        return Grid(grid.pitch) if stage.stride == grid.phases and stage.shape[2] <= grid.pitch else None
    gap = (grid.gap[0] * stage.stride[0], grid.gap[1] * stage.stride[1])
    return Grid(grid.pitch, gap) if stage.shape[2] * gap[1] <= grid.pitch and gap[0] <= n else None


def in_place(stage: Affine, source: Layout, n: int) -> Layout | None:
    """Each output in the slot of its first operand. None if an output has no operand there, or two would share it."""
    matrix = stage.matrices[0]
    first, address = matrix.taps == 0, np.full(len(stage.kept), ABSENT)
    address[matrix.rows[first]] = source.address[matrix.columns[first]]
    if (address[stage.kept] == ABSENT).any() or len(np.unique(address[stage.kept])) < stage.kept.sum():
        return None
    grid = following_grid(stage, source, n)
    return Layout.of(address, n, None if grid is None else (stage.shape, grid))


def _within_bits(mask: int) -> Indices:
    """The numbers that have no bits but those of `mask`."""
    return np.flatnonzero(np.arange(mask + 1) & ~mask == 0)


def _in_cells(kept: NDArray[np.bool_], shape: Shape, n: int, grid: Grid, offsets: Indices, spacing: int) -> Layout:
    channel, y, x = np.indices(shape).reshape(3, -1)
    plane, cell = np.divmod((np.cumsum(kept.reshape(shape[0], -1).any(axis=1)) - 1)[channel], len(offsets))
    address = plane * spacing + offsets[cell] + y * grid.gap[0] * grid.pitch + x * grid.gap[1]
    return Layout.of(np.where(kept, address, ABSENT), n, (shape, grid))
