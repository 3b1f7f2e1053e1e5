"""A layer whose matrix repeats from block to block of the slots, as a convolution's does from pixel to pixel.

Its diagonals would repeat too, and so be small, were it not for the padding and the strides. Two products keep that:

    inner    each kind of block matrix, such as one tap's, is applied to every block, by diagonals that repeat
    outer    the blocks that count are moved to their outputs; its diagonals are a few masks

Kinds are found from the addresses alone, so this takes groups, shortcuts, pools and odd sizes as they come.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.compiler.frontend.stages import Affine, Indices
from bfv_runtime.compiler.frontend.sums import affine, matrix
from bfv_runtime.compiler.layouts import ABSENT, Layout
from bfv_runtime.compiler.lowering.base import Lowering, Source
from bfv_runtime.compiler.lowering.draft import Writer

_MAX_PAIRS = 2**24  # of a source's block and an output's

Product = Callable[[Affine, Sequence[Layout], Layout, int, bool], Lowering]
"""Lowers a stage from its sources to a target, with diagonals of a period; the flag says whether it may fold."""


@dataclass(frozen=True, eq=False)
class _Part:
    lowering: Lowering
    stage: Affine
    sources: Sequence[Layout]


@dataclass(frozen=True, eq=False)
class BlockProduct(Lowering):
    """The two products. They hold the weights, so this serves only the stage that it was made for."""

    inner: _Part
    outer: _Part

    def write(self, writer: Writer, stage: Affine, sources: Sequence[Source], values: tuple[int, ...]) -> int:
        for part in (self.inner, self.outer):
            values = (part.lowering.write(writer, part.stage, part.sources, values),)
        return values[0]


def by_blocks(
    stage: Affine, sources: Sequence[Layout], target: Layout, slots: int, lanes: int, size: int, product: Product
) -> BlockProduct | None:
    """The product in blocks of `size` slots, where each ciphertext uses `lanes`. None if its blocks hardly repeat."""
    each = lanes // size  # blocks in a ciphertext
    firsts = np.cumsum([0, *(source.ciphertexts for source in sources)]) * each
    width = int(firsts[-1])
    if not 0 < target.ciphertexts * each * width <= _MAX_PAIRS:
        return None

    def block(layout: Layout) -> Indices:
        return layout.address // slots * each + layout.address % slots // size

    pairs = [
        (block(target) * width)[weights.rows] + (block(source) + first)[weights.columns]
        for weights, source, first in zip(stage.matrices, sources, firsts, strict=False)
    ]
    prints = _fingerprints(stage, sources, target, pairs, slots, size, target.ciphertexts * each * width)
    used = np.flatnonzero(prints)
    _, examples, kinds = np.unique(prints[used], return_index=True, return_inverse=True)
    if not 0 < 2 * len(examples) <= len(used):
        return None

    kind_of_example = np.full(len(prints), -1, dtype=np.int32)
    kind_of_example[used[examples]] = np.arange(len(examples))
    kept, matrices = np.zeros(len(examples) * size, dtype=bool), []
    for weights, pair in zip(stage.matrices, pairs, strict=True):
        at = np.flatnonzero(kind_of_example[pair] >= 0)
        rows = kind_of_example[pair[at]] * np.int64(size) + target.address[weights.rows[at]] % size
        matrices.append(matrix(weights.source, rows, weights.columns[at], weights.weights[at]))
        kept[rows] = True
    kind, offset = np.divmod(np.arange(len(kept)), size)
    in_kinds = Layout.of(np.where(kept, kind * slots + offset, ABSENT), slots)
    in_a_block = [
        replace(source, address=source.address // slots * slots + source.address % size) for source in sources
    ]
    inner = affine(stage.label, kept, matrices)

    pair, offset = np.nonzero(kept.reshape(-1, size)[kinds])
    output_block, source_block = np.divmod(used[pair], width)
    value_at = np.zeros(target.ciphertexts * lanes, dtype=np.int64)
    value_at[block(target) * size + target.address % size] = np.arange(len(target.address))
    partial_sums = Layout(kinds[pair] * slots + source_block % each * size + offset, slots, len(examples))
    moves = matrix("", value_at[output_block * size + offset], np.arange(len(pair)), np.ones_like(pair))
    outer = affine(stage.label, stage.kept, [moves])

    first = _Part(product(inner, in_a_block, in_kinds, size, False), inner, in_a_block)
    second = _Part(product(outer, [partial_sums], target, lanes, True), outer, [partial_sums])
    return BlockProduct(target, first.lowering.cost + second.lowering.cost, 2, first, second)


def _fingerprints(
    stage: Affine, sources: Sequence[Layout], target: Layout, pairs: list[Indices], slots: int, size: int, count: int
) -> NDArray[np.uint64]:
    """For each pair of blocks, its matrix between two random vectors, modulo 2^64. Each source ciphertext has one."""
    rng, prints = np.random.default_rng(0), np.zeros(count, dtype=np.uint64)
    left = (rng.integers(2**64, size=size, dtype=np.uint64) | np.uint64(1))[target.address % size]
    for weights, source, pair in zip(stage.matrices, sources, pairs, strict=True):
        vectors = rng.integers(2**64, size=(source.ciphertexts, size), dtype=np.uint64) | np.uint64(1)
        terms = vectors[source.address // slots, source.address % size][weights.columns]
        terms *= left[weights.rows]
        terms *= weights.weights.view(np.uint64)
        np.add.at(prints, pair, terms)
    return prints
