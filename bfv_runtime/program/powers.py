"""Polynomials of a ciphertext as a circuit: series in a phase, and Chebyshev's in a real number."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program.approximate_steps import FEW_TERMS
from bfv_runtime.program.circuit import Circuit, Combine, Multiply, Plaintexts, Products, Series, Wire
from bfv_runtime.schemes.embedding import Slots

Spectra = NDArray[np.complex128]

_SPLITS = {
    8: (2, 2),
    16: (4, 2),
    32: (4, 2),
    64: (4, 4),
    128: (8, 4),
    256: (8, 8),
    512: (16, 8),
    1024: (16, 16),
    2048: (16, 16),
}
"""By its length, how many low and how many middle powers a series takes. Every power is low * middle * high."""


def series_levels(terms: int) -> int:
    """The levels that a series takes.

    >>> [series_levels(terms) for terms in (2, 3, 5, 8, 32)]
    [1, 2, 3, 4, 6]
    """
    return (terms - 2).bit_length() + 1


def series(
    circuit: Circuit,
    x: Wire,
    shape: tuple[int, int],
    terms: Callable[[], Spectra],
    scale: float,
    chebyshev: bool = False,
) -> Wire:
    """The sum of terms[k] times the k-th power of x, at `scale`. The terms have `shape`: [power, period]."""
    length, period = shape
    if length in FEW_TERMS:
        return _short_series(circuit, x, shape, terms, scale)
    (lows, middles), last = _SPLITS[length], x.level - (length - 1).bit_length()
    low, middle, high = range(lows), range(0, lows * middles, lows), range(0, length, lows * middles)
    powers = _powers(circuit, x, dict.fromkeys(high, last) | dict.fromkeys([*low, *middle], last + 2), chebyshev)
    of_high, of_middle, of_low = (np.array([powers[k].scale for k in each]) for each in (high, middle, low))
    wanted = scale * circuit.dropped(last + 2, 3)
    scales = (wanted / (of_high[:, None, None] * of_middle[:, None] * of_low)).reshape(-1, 1)
    plaintexts = Plaintexts(length, period, lambda: terms() * scales)
    inner = Series(last + 2, [powers[k] for k in (*low, *middle)], circuit.square_key(last + 2), lows, plaintexts)
    parts = circuit.add(inner, wanted / circuit.params.scale, drops=2, count=len(high))
    pairs = [each for part, k in zip(parts, high, strict=True) for each in (part, powers[k])]
    return circuit.add(Multiply(last, pairs, circuit.square_key(last)), scale * circuit.dropped(last), drops=1)[0]


def shallow_series(circuit: Circuit, x: Wire, terms: Spectra, scale: float) -> Wire:
    """A series of 2^k `nested` terms in only k levels, one less than `series` takes. It is split into halves, and the
    highest terms get their coefficients first, while there is a level to spare.
    """
    depth = len(terms).bit_length() - 1
    wanted = {0: x.level, 3: x.level - 2} | {1 << bit: x.level - bit for bit in range(depth)}
    powers = _powers(circuit, x, wanted, chebyshev=True)

    def few(terms: Spectra, level: int, scale: float, drops: int) -> Wire:
        low = [powers[k] for k in range(len(terms))]
        plaintexts = Plaintexts(len(low), 1, lambda: (terms * [scale / each.scale for each in low])[:, None])
        products = Products(level, low, [None] * len(low), [range(len(low))], plaintexts, drops=drops)
        return circuit.add(products, scale, drops)[0]

    def part(terms: Spectra, level: int, scale: float) -> Wire:
        level, scale, pairs = level + 1, scale * circuit.dropped(level + 1), list[Wire]()
        while len(terms) > 4 or powers[len(terms) - 1].level < level:
            terms, upper = np.split(terms, 2)
            pairs += part(upper, level, scale / powers[len(upper)].scale), powers[len(upper)]
        if not pairs:
            return few(terms, level, scale, drops=1)
        product = Multiply(level, [*pairs, few(terms, level, scale, drops=0)], circuit.square_key(level), [1])
        return circuit.add(product, scale, drops=1)[0]

    return part(terms, x.level - depth, scale)


def interpolated(function: Callable[[NDArray[np.float64]], Slots], length: int, nested: bool = False) -> Spectra:
    """The terms for Chebyshev's powers of 2 t that give `function` of t, at his nodes from -1 to 1.

    Term k multiplies a low, a middle and a high power; or, if `nested`, a low one and one for each further bit of k.
    """
    angles = np.pi * (np.arange(length) + 0.5) / length
    (lows, middles), k = _SPLITS[length], np.arange(length)
    ends = [1, *(1 << bit for bit in range(2, length.bit_length()))] if nested else [1, lows, lows * middles, length]
    parts = (k % high - k % low for low, high in pairwise(ends))
    basis = np.prod([np.where(part == 0, 1, 2 * np.cos(np.outer(angles, part))) for part in parts], axis=0)
    return np.asarray(np.linalg.solve(basis, function(np.cos(angles)))[:, None], dtype=np.complex128)


def _short_series(
    circuit: Circuit, x: Wire, shape: tuple[int, int], terms: Callable[[], Spectra], scale: float
) -> Wire:
    (length, period), last = shape, x.level + 1 - series_levels(shape[0])
    powers = list(_powers(circuit, x, dict.fromkeys(range(length), last), chebyshev=False).values())
    wanted = scale * circuit.dropped(last)
    plaintexts = Plaintexts(length, period, lambda: terms() * np.array([[wanted / each.scale] for each in powers]))
    return circuit.add(Products(last, powers, [None] * length, [range(length)], plaintexts), wanted, drops=1)[0]


def _powers(circuit: Circuit, x: Wire, levels: dict[int, int], chebyshev: bool) -> dict[int, Wire]:
    """Powers of x, each made at the lowest level that serves. Chebyshev's are 2 cos(k t), for x = 2 cos t."""
    halves, scale = {k: 1 << (k - 1).bit_length() - 1 for k in sorted(levels) if k > 1}, circuit.params.scale
    for k, half in reversed(halves.items()):
        for operand in (half, k - half):
            levels[operand] = max(levels[operand], levels[k] + 1)
    powers = {0: circuit.add(Combine(levels[0], [], [], constant=scale), scale)[0], 1: x}
    for k, half in halves.items():
        minus = powers[2 * half - k] if chebyshev and k < 2 * half else None
        constant = -2 if chebyshev and k == 2 * half else 0
        powers[k] = circuit.multiply(powers[half], powers[k - half], levels[k] + 1, minus, constant)
    return powers
