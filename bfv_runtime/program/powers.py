"""Polynomials of a ciphertext as a circuit: series in a phase, and Chebyshev's in a real number."""

from collections.abc import Callable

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


def interpolated(function: Callable[[NDArray[np.float64]], Slots], length: int) -> Spectra:
    """The terms for Chebyshev's powers of 2 t that give `function` of t, at his nodes from -1 to 1."""
    angles = np.pi * (np.arange(length) + 0.5) / length
    (lows, middles), k = _SPLITS[length], np.arange(length)
    parts = k % lows, k % (lows * middles) - k % lows, k - k % (lows * middles)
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
