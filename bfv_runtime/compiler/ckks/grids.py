"""Layouts with the channels innermost, so that weights and tables repeat from pixel to pixel.

An address is made of bits. Those of the column and of the row each lie together, and the channel's fill the rest:

    compact       | row | column | channel |
    after stride 2, in place   | row | channel | column | channel |      a stride frees the lowest bit of each
"""

from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from bfv_runtime.compiler.frontend.stages import Indices
from bfv_runtime.compiler.layouts import Layout
from fewbits_base.arrays import Shape

Image = tuple[int, int, int]


@dataclass(frozen=True)
class Grid:
    """The lowest bit of the column and of the row. Values are `spacing` apart: a gate takes two slots for each."""

    column_bit: int
    row_bit: int
    spacing: int = 1

    @classmethod
    def compact(cls, image: Image, spacing: int = 1, least_column_bit: int = 0) -> "Grid":
        column_bit = max(_bits(image[0] * spacing), least_column_bit)
        return cls(column_bit, column_bit + _bits(image[2]), spacing)

    def strided(self, stride: Shape, image: Image, spacing: int) -> "Grid | None":
        """The grid that leaves each pixel of `image` where its window lay, if there is one."""
        grid = Grid(self.column_bit + _bits(stride[1]), self.row_bit + _bits(stride[0]), spacing)
        fits = _bits(spacing) <= grid.column_bit <= grid.row_bit - _bits(image[2])
        return grid if fits and all(step.bit_count() == 1 for step in stride) else None

    def addresses(self, image: Image) -> Indices:
        """[channel, row, column], with the ciphertexts one after the other.

        >>> Grid(column_bit=1, row_bit=3).addresses((4, 1, 2))[:, 0].tolist()
        [[0, 2], [1, 3], [4, 6], [5, 7]]
        """
        channel, row, column = np.indices(image, sparse=True)
        taken = {
            *range(self.column_bit, self.column_bit + _bits(image[2])),
            *range(self.row_bit, self.row_bit + _bits(image[1])),
        }
        free = (bit for bit in count(_bits(self.spacing)) if bit not in taken)
        spread = sum((channel >> bit & 1) << next(free) for bit in range(_bits(image[0]))) + 0 * channel
        return np.asarray(spread + (row << self.row_bit) + (column << self.column_bit))


def in_lanes(addresses: Indices, slots: int, lanes: int) -> Layout:
    """The layout that uses the first `lanes` slots of each ciphertext. The others hold other inputs, and no copies."""
    ciphertext, lane = np.divmod(addresses.ravel(), lanes)
    return replace(Layout.of(ciphertext * slots + lane, slots), period=slots)


def lane_addresses(layout: Layout, slots: int, lanes: int) -> Indices:
    """The inverse of `in_lanes`: ciphertext * lanes + lane for each value, as a Packing names its logits."""
    return layout.address // slots * lanes + layout.address % slots


def padded_size(image: Image, spacing: int) -> int:
    """The slots that a compact grid spans."""
    return spacing << sum(map(_bits, image))


def folded(image: Image, stride: Shape, least_column_bit: int) -> tuple[Indices, Grid]:
    """The addresses of an input that is read with a stride: the pixels between two steps lie as further channels.

    The grid is that which the pixels would have had, so that the reader's own follows from it.
    """
    rows, columns = (step if step.bit_count() == 1 else 1 for step in stride)
    channel, row, column = np.indices(image)
    coarse = (image[0] * rows * columns, -(-image[1] // rows), -(-image[2] // columns))
    grid = Grid.compact(coarse, least_column_bit=least_column_bit)
    cell = (row % rows * columns + column % columns) * image[0] + channel
    addresses = grid.addresses(coarse)[cell, row // rows, column // columns]
    return addresses, Grid(grid.column_bit - _bits(columns), grid.row_bit - _bits(rows))


def _bits(length: int) -> int:
    return (length - 1).bit_length()
