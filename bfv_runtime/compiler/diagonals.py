"""The one lowering of a linear layer: a sparse matrix between two layouts, cut into its non-zero diagonals.

A weight joins a source slot to an output slot, and their distance is a rotation. That distance is split by its bits:

    baby    the source is rotated by these bits, ahead of the product; all outputs share these rotations;
    giant   the sum of products is rotated by these bits, so the weights are stored shifted the other way;
    fold    bits that no output's address uses. Products land in such spare slots and are summed at the end, one
            rotation per bit. A fold over the top bits leaves copies of the output all over the ciphertext.

Weights with the same source ciphertext, output ciphertext, baby step and giant step make one diagonal.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.compiler import costs
from bfv_runtime.compiler.layouts import Layout
from bfv_runtime.compiler.stages import Indices
from bfv_runtime.errors import CapacityError
from bfv_runtime.program import Diagonals, RotateSum, Rotation, Step

MAX_DIAGONAL_SLOTS = 2**30  # in one layer


@dataclass(frozen=True, eq=False)
class Wires:
    """For each weight, the address of its source and of its output, and the period of its source's layout."""

    source: Indices
    output: Indices
    period: Indices


@dataclass(frozen=True, eq=False)
class Schedule:
    """A way to run one layer. `baby_bits` and `fold_bits` are masks over the bits of a rotation."""

    target: Layout  # before the folds
    period: int  # of the products
    baby_bits: int
    fold_bits: int
    cost: float

    @property
    def layout(self) -> Layout:
        """That of the output."""
        period = self.period
        while self.fold_bits & (period // 2):
            period //= 2
        return replace(self.target, period=period)


def schedule(wires: Wires, target: Layout, n: int) -> Schedule:
    """The cheapest split for these wires. They may be a sample of a layer's: any split is right for all of them."""
    longest = int(wires.period.max(initial=1))
    spare = (longest - 1) & ~int(np.bitwise_or.reduce(target.address[target.address >= 0]))
    top = spare & -target.period
    varying = int(np.bitwise_or.reduce(wires.source))
    distance, joined = _distances(wires, n), (wires.output // n << 20 | wires.source // n) * n
    everything = _distinct(joined | distance)
    options = []
    for fold_bits in sorted({spare, spare & varying, top, 0}):
        diagonals = _distinct(everything & ~fold_bits)
        for baby_bits, cost in _splits(diagonals, n):
            cost += costs.folds(fold_bits.bit_count(), target.ciphertexts)
            options.append(Schedule(target, max(longest, target.period), baby_bits, fold_bits, cost))
    return min(options, key=lambda option: option.cost)


def lower(
    name: str, sources: tuple[int, ...], value: int, wires: Wires, weights: NDArray[np.int64], plan: Schedule, n: int
) -> Iterator[Step]:
    """The steps of a scheduled layer. `value` is the number that the first step's result will have."""
    half, outputs = n // 2, range(plan.target.ciphertexts)
    distance = _distances(wires, n)
    baby = distance & plan.baby_bits & ~plan.fold_bits
    giant = distance & ~plan.baby_bits & ~plan.fold_bits
    landing = wires.output % n | distance & plan.fold_bits
    slot = ((landing + giant) % half | (landing ^ giant) & half) % plan.period

    # A group is an output ciphertext and a giant step. An output that is only a bias gets one empty group.
    groups, group = np.unique(wires.output // n * n | giant, return_inverse=True)
    babies, baby = np.unique(wires.source // n * n | baby, return_inverse=True)
    pairs, diagonal = np.unique(group * len(babies) + baby, return_inverse=True)
    if len(pairs) * plan.period > MAX_DIAGONAL_SLOTS:
        raise CapacityError(f"{name}: it needs {len(pairs):,} diagonals, too many to store; make the layer smaller")
    diagonals = np.zeros((len(pairs), plan.period), np.min_scalar_type(-int(np.abs(weights).max(initial=0)) - 1))
    diagonals[diagonal, slot] = weights
    rows: dict[int, list[tuple[int, int]]] = {int(key): [] for key in groups}
    for index, pair in enumerate(pairs.tolist()):
        rows[int(groups[pair // len(babies)])].append((pair % len(babies), index))
    fed = {key // n for key in rows}
    rows = dict(sorted((rows | {output * n: [] for output in outputs if output not in fed}).items()))
    steps = tuple(divmod(key, n) for key in babies.tolist())
    yield Diagonals(
        layer=name, sources=sources, babies=steps, rows=tuple(map(tuple, rows.values())), diagonals=diagonals
    )

    # SEAL makes no key that both shifts and swaps the rows, so the giant steps take two rounds.
    keys = list(rows)
    for bits in (half - 1, half):
        sums: dict[int, list[tuple[int, Rotation]]] = {}
        for index, key in enumerate(keys):
            sums.setdefault(key & ~bits, []).append((index, key & bits))
        if any(key & bits for key in keys):
            yield RotateSum(layer=name, sources=(value,), rows=tuple(map(tuple, sums.values())))
            value += 1
        keys = list(sums)
    for bit in range(plan.fold_bits.bit_length()):
        if plan.fold_bits >> bit & 1:
            yield RotateSum(layer=name, sources=(value,), rows=tuple(((i, 0), (i, 1 << bit)) for i in outputs))
            value += 1


def _distances(wires: Wires, n: int) -> Indices:
    """The rotation that brings the nearest copy of each source to its output. Its top bit swaps the rows."""
    half = n // 2
    distance: Indices = (wires.source - wires.output) & (np.minimum(wires.period, half) - 1)
    return distance | (wires.source ^ wires.output) & (wires.period // 2 & half)


def _splits(diagonals: Indices, n: int) -> Iterator[tuple[int, float]]:
    """Each mask of low or of high bits for the baby steps, and the cost with it."""
    half, rotation = n // 2, diagonals % n
    source, output = diagonals // n % 2**20, diagonals // n >> 20
    from_source, to_output = _distinct(source * n | rotation), _distinct(output * n | rotation)
    used = int(np.bitwise_or.reduce(rotation)) & (half - 1)
    low_masks = {used & ((1 << bits) - 1) for bits in range(n.bit_length())}
    for mask in sorted(low_masks | {used ^ low for low in low_masks}):
        babies = _distinct(from_source & (-n | mask))
        groups = _distinct(to_output & ~mask)
        shifts = groups & (half - 1)
        rotations = np.count_nonzero(shifts) + len(_distinct(groups[groups & half != 0] // n))
        keys = len(_distinct(np.concatenate([babies % n, shifts])))
        rotated = babies[babies % n != 0]
        cost = costs.diagonals(len(_distinct(rotated // n)), len(rotated), len(diagonals), len(groups))
        yield mask, cost + costs.rotate_sum(int(rotations), len(_distinct(groups // n))) + costs.keys(keys)


def _distinct(values: Indices) -> Indices:
    """np.unique, which is several times slower on arrays this small."""
    ordered = np.sort(values)
    first = np.ones(len(ordered), dtype=bool)
    first[1:] = ordered[1:] != ordered[:-1]
    return ordered[first]
