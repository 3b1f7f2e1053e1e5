"""What all ways to run a linear layer on one input share: their interface, their wires, and their sums of rotations."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bfv_runtime.compiler.frontend.stages import Affine, Indices, Matrix
from bfv_runtime.compiler.layouts import Layout
from bfv_runtime.compiler.lowering.draft import Writer
from bfv_runtime.program import Hoisting, RotateSum
from bfv_runtime.schemes.geometry import Rotation

SOURCE_BITS = 22
_TILE = 32


@dataclass(frozen=True)
class Setting:
    """What a search for layouts holds fixed."""

    n: int
    hoisting: Hoisting = "double"
    few_keys: bool = False  # spend time to save keys
    copies: int | None = None

    @property
    def level(self) -> int:
        """Layouts are chosen before the parameters are, so they are costed at a level that is typical of the ring."""
        return max(self.n // 3072 + 1, 2)

    def key_cost(self, count: int) -> float:
        """Keys take no time per request, but memory and set-up. The usual price only tips near ties towards fewer."""
        return count * self.level * (1000.0 if self.few_keys else 1.5)


class Source(Protocol):
    """Ciphertexts that a layer reads: a tensor in some layout, or an input that the client packed for that layer."""

    @property
    def ciphertexts(self) -> int: ...

    @property
    def period(self) -> int: ...

    def locate(self, matrix: Matrix, outputs: Indices) -> Indices:
        """For each weight, an address that holds its operand. `outputs` gives the address of its output."""


class Lowering(Protocol):
    """A way to run one linear layer. It is chosen on a sample of the weights, and is right for all of them."""

    @property
    def layout(self) -> Layout:
        """That of the output."""

    @property
    def cost(self) -> float: ...

    @property
    def depth(self) -> int:
        """How many plaintext products it takes, one after the other. Each costs about log2 t + 7 bits of budget."""

    def write(self, writer: Writer, stage: Affine, sources: Sequence[Source], values: tuple[int, ...]) -> int:
        """Add the steps, which read `values`, and give the value of the result. The bias is left out."""

    def products(self, stage: Affine, sources: Sequence[Source]) -> int:
        """How many products of a ciphertext these weights would take."""


@dataclass(frozen=True, eq=False)
class Wires:
    """For each weight, the address of its source and of its output, and the period of its source's layout."""

    source: Indices
    output: Indices
    period: Indices

    @classmethod
    def of(cls, stage: Affine, sources: Sequence[Source], target: Layout, n: int) -> "Wires":
        parts, first = [np.zeros((3, 0), dtype=np.int64)], 0
        for matrix, source in zip(stage.matrices, sources, strict=True):
            outputs = target.address[matrix.rows]
            addresses = first * n + source.locate(matrix, outputs)
            parts.append(np.stack([addresses, outputs, np.full(len(outputs), source.period)]))
            first += source.ciphertexts
        return cls(*np.concatenate(parts, axis=1))

    def distances(self, landing: Indices, n: int) -> Indices:
        """The rotation that brings the nearest copy of each source to its `landing`. The top bit swaps the rows."""
        half = n // 2
        distance: Indices = (self.source - landing) & (np.minimum(self.period, half) - 1)
        return distance | (self.source ^ landing) & (self.period // 2 & half)

    def joined(self, distances: Indices, n: int) -> Indices:
        """A number for each weight's output ciphertext, source ciphertext and distance."""
        return (self.output // n << SOURCE_BITS | self.source // n) * n | distances

    @staticmethod
    def parted(joined: Indices, n: int) -> tuple[Indices, Indices, Indices]:
        """The output ciphertexts, source ciphertexts and distances in what `joined` gave."""
        return joined // n >> SOURCE_BITS, joined // n % 2**SOURCE_BITS, joined % n


def gather(
    writer: Writer, layer: str, value: int, groups: list[int], n: int, *, bitwise: bool = False, right: bool = False
) -> int:
    """Giant steps: rotate each ciphertext of `value`, and add up those of one output.

    A group is output * n + rotation. `bitwise` rotates by one bit after the other, in a tree, and so needs a key for
    each bit and not for each rotation. With `right`, rotations go the other way. SEAL makes no key that both shifts and
    swaps the rows, so the swaps have a round of their own.
    """
    half = n // 2
    for bits in [1 << bit for bit in range(n.bit_length() - 1)] if bitwise else (half - 1, half):
        sums: dict[int, list[tuple[int, Rotation]]] = {}
        for index, group in enumerate(groups):
            rotation = group & bits
            sums.setdefault(group & ~bits, []).append((index, backwards(rotation, n) if right else rotation))
        if any(group & bits for group in groups):
            value = writer.add(
                RotateSum(
                    layer=layer,
                    sources=(value,),
                    rows=tuple(map(tuple, sums.values())),
                    tile_starts=even_tiles(len(sums)),
                )
            )
        groups = list(sums)
    return value


def fold(writer: Writer, layer: str, value: int, rotations: Iterable[Rotation]) -> int:
    """Add each ciphertext to itself under one rotation after the other."""
    for rotation in rotations:
        rows = tuple(((i, 0), (i, rotation)) for i in range(writer.ciphertexts[value]))
        value = writer.add(RotateSum(layer=layer, sources=(value,), rows=rows, tile_starts=even_tiles(len(rows))))
    return value


def even_tiles(outputs: int) -> tuple[int, ...]:
    """For a step whose outputs share no work, so that they need not all exist at once."""
    return tuple(range(_TILE, outputs, _TILE))


def backwards(rotation: Rotation, n: int) -> Rotation:
    """The rotation that undoes this one.

    >>> backwards(1, 16), backwards(0, 16), backwards(8, 16)
    (7, 0, 8)
    """
    return rotation if rotation == n // 2 else -rotation % (n // 2)


def bits_of(mask: int) -> tuple[int, ...]:
    """
    >>> bits_of(0b1010)
    (2, 8)
    """
    return tuple(1 << bit for bit in range(mask.bit_length()) if mask >> bit & 1)


def distinct(values: Indices) -> Indices:
    """np.unique, which is several times slower on arrays this small."""
    ordered = np.sort(values)
    first = np.ones(len(ordered), dtype=bool)
    first[1:] = ordered[1:] != ordered[:-1]
    return ordered[first]
