"""Which slot of which ciphertext holds each value of a tensor, and the layouts that are worth trying.

The address of a slot is ciphertext * n + row * n / 2 + column. Slots that a layout does not name hold leftovers of
earlier sums. They do no harm: the next layer's diagonals are zero there.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.compiler.stages import Indices
from fiw.checks import Shape

ABSENT = -1


@dataclass(frozen=True)
class Grid:
    """Images that keep their geometry, so that one tap of a convolution is one rotation for all pixels.

    After a stride the pixels stay where they were, `gap` apart, and other channels fill the gaps. With a gap of 2:

        a00 b00 a01 b01      channels a, b, c and d share a plane;
        c00 d00 c01 d01      a row has `pitch` slots
        a10 b10 a11 b11
    """

    pitch: int
    gap: tuple[int, int] = (1, 1)


@dataclass(frozen=True, eq=False)
class Layout:
    """`address[value]`, or ABSENT for a dead value. All slots repeat with `period`, a power of two up to n."""

    address: Indices
    period: int
    ciphertexts: int
    image: tuple[Shape, Grid] | None = None

    @classmethod
    def of(cls, address: Indices, n: int, image: tuple[Shape, Grid] | None = None) -> "Layout":
        """The layout with the shortest period that holds these addresses."""
        extent = int(address.max()) + 1
        return cls(address, min(power_of_two(extent), n), -(-extent // n), image)


def power_of_two(least: int) -> int:
    """The first power of two from `least` on.

    >>> power_of_two(1), power_of_two(720), power_of_two(1024)
    (1, 1024, 1024)
    """
    return 1 << (least - 1).bit_length()


def compact(kept: NDArray[np.bool_], n: int, block: int = 1, spacing: int = 1) -> Layout:
    """The kept values in their order: `block` of them side by side, and the blocks `spacing` apart.

    >>> compact(np.array([True, False, True, True]), n=16, block=2, spacing=8).address.tolist()
    [0, -1, 1, 8]
    """
    rank = np.cumsum(kept) - 1
    return Layout.of(np.where(kept, rank // block * spacing + rank % block, ABSENT), n)


def on_grid(kept: NDArray[np.bool_], shape: Shape, n: int, grid: Grid) -> Layout:
    """The kept channels on `grid`, plane after plane. A plane's size is a power of two, so planes wrap around evenly.

    >>> on_grid(np.ones(4, dtype=bool), (2, 1, 2), n=16, grid=Grid(pitch=4, gap=(1, 2))).address.tolist()
    [0, 2, 1, 3]
    """
    gap_y, gap_x = grid.gap
    channel, y, x = np.indices(shape).reshape(3, -1)
    rank = (np.cumsum(kept.reshape(shape[0], -1).any(axis=1)) - 1)[channel]
    plane, cell = np.divmod(rank, gap_y * gap_x)
    within = (y * gap_y + cell // gap_x) * grid.pitch + x * gap_x + cell % gap_x
    address = plane * power_of_two(shape[1] * gap_y * grid.pitch) + within
    return Layout.of(np.where(kept, address, ABSENT), n, (shape, grid))


def fresh_layouts(kept: NDArray[np.bool_], shape: Shape, n: int) -> Iterator[Layout]:
    """Layouts that owe nothing to an earlier one."""
    yield compact(kept, n)
    if len(shape) == 3 and shape[1] * shape[2] > 1:
        yield on_grid(kept, shape, n, Grid(power_of_two(shape[2])))


def following_layouts(
    kept: NDArray[np.bool_], shape: Shape, n: int, source: Layout, input_shape: Shape, stride: Shape
) -> Iterator[Layout]:
    """Layouts for a layer's output that suit the layout of its input."""
    yield from fresh_layouts(kept, shape, n)

    # A source that repeats has copies. Giving each its own block of outputs divides the number of diagonals.
    outputs = power_of_two(int(kept.sum()))
    block = min(outputs, source.period) // 2
    while block and outputs // block * source.period <= n:
        yield compact(kept, n, block, source.period)
        block //= 2

    if source.image is not None and source.image[0] == input_shape and len(shape) == 3:
        grid = source.image[1]
        gap = (grid.gap[0] * stride[0], grid.gap[1] * stride[1])
        if shape[2] * gap[1] <= grid.pitch and gap[0] <= n:
            yield on_grid(kept, shape, n, Grid(grid.pitch, gap))
