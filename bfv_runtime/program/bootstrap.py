"""One table call as a circuit. docs/tables.md tells it in words.

level 4        x / period in each slot, as a share of a turn
level 1        the same in the coefficients, times the first prime: whole turns are lost
raised         the same plus a whole number of turns, 16 at most, as the secret is a sparse one for that moment
3 lower        back in the slots
9 lower        E = exp(2 pi i x / period), in which the whole turns vanish
out_level      the table's series in E, and its gate
"""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program import series
from bfv_runtime.program.circuit import Circuit, Combine, Multiply, Plaintexts, Products, Raise, RotateSum, Series, Wire
from bfv_runtime.program.steps import Lookup
from bfv_runtime.program.transforms import Factor, factors
from bfv_runtime.schemes.ckks import PRIMES, SCALE, CkksParams, KeyName
from bfv_runtime.schemes.security import SPARSE_WEIGHT

LOOKUP_LEVEL = 4
"""The level at which a table call reads its input."""

TURNS = (SPARSE_WEIGHT + 1) / 2
"""No raised coefficient is larger than this times the first prime: it sums that many halves of it, and no more."""

_SQUARINGS, _EXPONENTIAL_DEGREE = 3, 32
_LOW_BABIES = 8
_SPLITS = {32: (4, 2), 64: (4, 4), 128: (8, 4), 256: (8, 8), 512: (16, 8), 1024: (16, 16), 2048: (16, 16)}
"""By degree, how many low and how many middle powers a series takes. Every power is low * middle * high."""

# A plaintext with more coefficients is rounded in more places, so it gets a larger share of a transform's scale.
_DOWN_SCALES, _UP_SCALES = (2.0**43, 2.0**45.5), (2.0**46, 2.0**41)


def raised_level(step: Lookup) -> int:
    """The level that a table call starts from, to end at the step's `out_level`."""
    gate, transform = 2 * bool(step.guard), 3
    return step.out_level + gate + step.degree.bit_length() + _EXPONENTIAL_DEGREE.bit_length() + _SQUARINGS + transform


def scaled_factors(params: CkksParams, period: int) -> list[tuple[Factor, float]]:
    """The way to the coefficients, with scales that bring a turn to the first prime. Only the first factor's varies."""
    first = math.prod(params.q[:LOOKUP_LEVEL]) / (SCALE * period * math.prod(_DOWN_SCALES))
    return list(zip(factors(params.geometry.slots, to_slots=False), (first, *_DOWN_SCALES), strict=True))


class TableCalls:
    """Writes table calls into a circuit. They share the transforms, and the keys of the highest of them."""

    def __init__(self, circuit: Circuit, top_level: int) -> None:
        self._circuit, self._top_level, params = circuit, top_level, circuit.params
        slots = params.geometry.slots
        up = SCALE**3 / (TURNS * slots)
        self._down = cache(partial(_encoded, babies=_LOW_BABIES, stored=params.tier(LOOKUP_LEVEL) * 3 // 2))
        first, *rest = zip(factors(slots, True), (*_UP_SCALES, up / math.prod(_UP_SCALES)), strict=True)
        self._first = *first, _encoded(*first, first[0].count, top_level + 1 if params.stored else 0)
        self._up = [(factor, scale, _encoded(factor, scale, params.babies, PRIMES)) for factor, scale in rest]

    def look_up(self, x: Wire, step: Lookup, index: int) -> Wire:
        """The step's output `index`, from its source `x`."""
        circuit, places = self._circuit, shortest_period(step.places[index], 1 + bool(step.guard))
        phase = self._exponential(self._to_slots(self._to_coefficients(x, step), raised_level(step)))
        if not step.guard:
            return circuit.twice_real(
                self._series(phase, step.degree, places.size, partial(_columns, step, places), SCALE)
            )
        twins = np.stack([places, places + len(step.tables)], axis=1).ravel()
        scale = (SCALE * circuit.dropped(step.out_level + 2, 2)) ** (1 / 3)
        ramp = circuit.twice_real(self._series(phase, step.degree, twins.size, partial(_columns, step, twins), scale))
        first, height = (terms[places].repeat(2) for terms in series.gate_terms(step))
        fine = circuit.rotate_sum([(ramp, 1)], ramp.level, ramp.scale)
        inner = circuit.add_plain(circuit.multiply(ramp, fine, ramp.level, minus=fine), height, ramp.level - 1)
        return circuit.add_plain(circuit.multiply(ramp, inner, inner.level), first, step.out_level)

    def _to_coefficients(self, x: Wire, step: Lookup) -> Wire:
        """x / period in the coefficients. A gate puts x / degree beside it."""
        circuit = self._circuit
        if step.guard:
            (fine,) = circuit.add(Combine(LOOKUP_LEVEL, [x], [step.period / step.degree]), x.scale)
            x = circuit.rotate_sum([(x, 0), (fine, -1)], LOOKUP_LEVEL, x.scale)
        x = Wire(x.number, LOOKUP_LEVEL, x.scale * step.period)
        for factor, scale in scaled_factors(circuit.params, step.period):
            x = self._apply(x, factor, scale, self._down(factor, scale), _LOW_BABIES, LOOKUP_LEVEL)
        return x

    def _to_slots(self, x: Wire, level: int) -> Wire:
        """2 turns / TURNS in each slot, the whole ones included.

        A raised ciphertext is small, so a key for it needs one digit. The first factor therefore rotates it with keys
        from the sparse secret, which also bring it back to the dense one.
        """
        circuit, (factor, scale, plaintexts) = self._circuit, self._first
        slots = circuit.params.geometry.slots
        (x,) = circuit.add(RotateSum(1, [x], [KeyName(1, "to sparse")]), x.scale)
        (x,) = circuit.add(Raise(level, [x]), x.scale)
        keys = [KeyName(self._top_level, "from sparse", index * factor.stride % slots) for index in range(factor.count)]
        (x,) = circuit.add(Products(level, [x] * len(keys), keys, [range(len(keys))], plaintexts), x.scale * scale, 1)
        babies, top = circuit.params.babies, self._top_level - 1
        x = self._apply(self._apply(x, *self._up[0], babies, top), *self._up[1], babies, top, drops=0)
        x = circuit.twice_real(x, top)  # ahead of the division, which then shrinks its key's noise too
        return circuit.add(Combine(x.level, [x], [1], drops=1), x.scale * slots * TURNS, drops=1)[0]

    def _apply(
        self, x: Wire, factor: Factor, scale: float, plaintexts: Plaintexts, babies: int, tier: int, drops: int = 1
    ) -> Wire:
        circuit = self._circuit
        keys = [circuit.rotation_key(baby * factor.stride, tier) for baby in range(min(babies, factor.count))]
        rows = [range(min(babies, factor.count - start)) for start in range(0, factor.count, babies)]
        giant = circuit.rotation_key(babies * factor.stride, tier) if len(rows) > 1 else None
        products = Products(x.level, [x] * len(keys), keys, rows, plaintexts, giant, drops)
        return circuit.add(products, x.scale * scale, drops)[0]

    def _exponential(self, x: Wire) -> Wire:
        x = self._series(x, _EXPONENTIAL_DEGREE, 1, _exponential_terms, SCALE, chebyshev=True)
        for _ in range(_SQUARINGS):
            x = self._circuit.multiply(x, x, x.level)
        return x

    def _series(
        self,
        x: Wire,
        degree: int,
        period: int,
        terms: Callable[[], series.Spectra],
        scale: float,
        chebyshev: bool = False,
    ) -> Wire:
        """The sum of terms[k] times the k-th power of x, at `scale`. It takes log2(degree) + 1 levels."""
        circuit, (lows, middles) = self._circuit, _SPLITS[degree]
        last = x.level - (degree - 1).bit_length()
        low, middle, high = range(lows), range(0, lows * middles, lows), range(0, degree, lows * middles)
        powers = self._powers(x, dict.fromkeys(high, last) | dict.fromkeys([*low, *middle], last + 2), chebyshev)
        of_high, of_middle, of_low = (np.array([powers[k].scale for k in each]) for each in (high, middle, low))
        wanted = scale * circuit.dropped(last + 2, 3)
        scales = (wanted / (of_high[:, None, None] * of_middle[:, None] * of_low)).reshape(-1, 1)
        plaintexts = Plaintexts(degree, period, lambda: terms() * scales)
        inner = Series(last + 2, [powers[k] for k in (*low, *middle)], circuit.square_key(last + 2), lows, plaintexts)
        parts = circuit.add(inner, wanted / SCALE, drops=2, count=len(high))
        pairs = [each for part, k in zip(parts, high, strict=True) for each in (part, powers[k])]
        return circuit.add(Multiply(last, pairs, circuit.square_key(last)), scale * circuit.dropped(last), drops=1)[0]

    def _powers(self, x: Wire, levels: dict[int, int], chebyshev: bool) -> dict[int, Wire]:
        """Powers of x, each made at the lowest level that serves. Chebyshev's are 2 cos(k t), for x = 2 cos t."""
        circuit, halves = self._circuit, {k: 1 << (k - 1).bit_length() - 1 for k in sorted(levels) if k > 1}
        for k, half in reversed(halves.items()):
            for operand in (half, k - half):
                levels[operand] = max(levels[operand], levels[k] + 1)
        powers = {0: circuit.add(Combine(levels[0], [], [], constant=SCALE), SCALE)[0], 1: x}
        for k, half in halves.items():
            minus = powers[2 * half - k] if chebyshev and k < 2 * half else None
            constant = -2 if chebyshev and k == 2 * half else 0
            powers[k] = circuit.multiply(powers[half], powers[k - half], levels[k] + 1, minus, constant)
        return powers


def shortest_period(places: NDArray[np.int64], spacing: int = 1) -> NDArray[np.int64]:
    """The shortest row of tables that, repeated, gives every `spacing`-th slot its own. Unused slots may have any.

    >>> shortest_period(np.array([3, 4, 3, -1, -1, -1, -1, 4])).tolist()
    [3, 4]
    """
    row = places[::spacing]
    while len(row) > 1:
        left, right = np.split(row, 2)
        if ((left != right) & (left >= 0) & (right >= 0)).any():
            break
        row = np.maximum(left, right)
    return np.maximum(row, 0)


def _columns(step: Lookup, rows: NDArray[np.int64]) -> series.Spectra:
    return series.spectra(step)[rows].T


def _encoded(factor: Factor, scale: float, babies: int, stored: int) -> Plaintexts:
    return Plaintexts(factor.count, factor.period, lambda: factor.diagonals(babies) * scale, stored)


@cache
def _exponential_terms() -> series.Spectra:
    """exp(2 pi i turns / 2^_SQUARINGS), interpolated at Chebyshev's nodes, in the products that `_series` makes."""
    angles = np.pi * (np.arange(_EXPONENTIAL_DEGREE) + 0.5) / _EXPONENTIAL_DEGREE
    (lows, middles), k = _SPLITS[_EXPONENTIAL_DEGREE], np.arange(_EXPONENTIAL_DEGREE)
    parts = k % lows, k % (lows * middles) - k % lows, k - k % (lows * middles)
    basis = np.prod([np.where(part == 0, 1, 2 * np.cos(np.outer(angles, part))) for part in parts], axis=0)
    wanted = np.exp(2j * np.pi * TURNS * np.cos(angles) / 2**_SQUARINGS)
    return np.asarray(np.linalg.solve(basis, wanted)[:, None], dtype=np.complex128)
