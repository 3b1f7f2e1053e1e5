"""Fit the series and the polynomials that stand for activations."""

import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from bfv_runtime.compiler.approximate.stages import REACH
from bfv_runtime.program.powers import Spectra
from fiw.real.floatnet import Floats

TIGHTEST = 11 * REACH // 4
"""The shortest period. What lies between two copies of the range lets a series find its way back."""

_PERIODS = {2: (64, 256, 1024, 4096), 3: (16, 48, 128), 5: (6, 12, 24), 8: (4, 6)}  # times REACH
_RIDGES = (2.0**-12, 2.0**-21)
_EXCHANGES, _SLACK = 30, 2.0**-10


@dataclass(frozen=True)
class Basis:
    """Fourier series of so many terms. A short one needs a long period, which magnifies the noise of the phase."""

    terms: int
    period: int
    ridge: float  # keeps the coefficients small, and with them the noise

    @property
    def nodes(self) -> Floats:
        count = max(4 * self.terms, 256)
        return (np.arange(count) + 0.5) * (2 * REACH / count) - REACH

    def fit(self, values: Floats) -> Spectra:
        """[row, term]: the series with the least squared error at the nodes, for each row of values there."""
        real, imaginary = np.split(values @ _solver(self), 2, axis=1)
        return np.asarray(real + 1j * imaginary)

    def spikes(self, v: Floats) -> Spectra:
        """For each point, the series that changes the value there at the least cost elsewhere."""
        real, imaginary = np.split(_solver(self)[np.abs(self.nodes - v[:, None]).argmin(axis=1)], 2, axis=1)
        return np.asarray(real + 1j * imaginary)

    def at(self, spectra: Spectra, v: Floats) -> Spectra:
        """[row, point]: twice the sum of each series, whose real part is the function. `v` may have rows too."""
        if v.ndim == 1:
            return np.asarray(2 * spectra @ _phases(self.terms, self.period, v.tobytes()))
        return np.asarray(
            2 * polynomial.polyval(np.exp(2j * np.pi / self.period * v), spectra.T[..., None], tensor=False)
        )


def bases(terms: int) -> list[Basis]:
    """Those that are worth trying for a series of this length."""
    periods = [REACH * each for each in _PERIODS[terms]] if terms in _PERIODS else [TIGHTEST]
    return [Basis(terms, period, ridge) for period in periods for ridge in _RIDGES[: 1 if terms > 128 else 2]]


@lru_cache(maxsize=2)
def _phases(terms: int, period: int, points: bytes) -> Spectra:
    return np.exp(2j * np.pi / period * np.outer(np.arange(terms), np.frombuffer(points)))


@lru_cache(maxsize=64)
def _solver(basis: Basis) -> Floats:
    """[node, real and then imaginary part of each term]. The nodes are symmetric, so the two parts are independent."""
    angles, count = 2 * np.pi / basis.period * np.outer(np.arange(basis.terms), basis.nodes), len(basis.nodes)
    parts = (2 * np.cos(angles), -2 * np.sin(angles))
    ridge = count * basis.ridge**2 * np.eye(basis.terms)
    return np.concatenate([np.linalg.solve(each @ each.T + ridge, each) for each in parts]).T


@cache
def composite_step(lengths: tuple[int, ...]) -> list[Floats]:
    """Chebyshev's coefficients of polynomials that, in turn, take t from -1 to 1 to about 1 or 0 by its sign.

    Each is the nearest to the sign, outside a gap around 0. The gap is that which makes t times the step nearest ReLU.
    """
    t = np.concatenate([np.geomspace(2.0**-16, 2.0**-4, 1000), np.linspace(2.0**-4, 1, 3000)])

    def error(polynomials: list[Floats]) -> float:
        return float(np.abs(t * (through(polynomials, t) - 1)).max())

    return min((_composite(lengths, 2.0 ** (-half_bits / 2)) for half_bits in range(6, 22)), key=error)


def through(polynomials: list[Floats], t: Floats) -> Floats:
    for each in polynomials:
        t = np.asarray(chebyshev.chebval(t, each), dtype=np.float64)
    return t


def _composite(lengths: tuple[int, ...], gap: float) -> list[Floats]:
    found = []
    for length in lengths:
        terms, error = _nearest_to_sign(length, gap)
        found.append(terms / (1 + error + _SLACK))
        gap = (1 - error) / (1 + error + _SLACK)
    return [*found[:-1], (terms + np.eye(length)[0]) / 2]


def _nearest_to_sign(length: int, gap: float) -> tuple[Floats, float]:
    """Remez's exchange for an odd polynomial that is near 1 from `gap` to 1; and its greatest error there."""
    count, gap = length // 2, min(gap, 0.7)  # past that it is exact to the last bit, and the exchange has no footing
    grid = np.sqrt(gap**2 + (1 - gap**2) * np.sin(np.linspace(0, math.pi / 2, 200 * count + 1)) ** 2)
    basis, chosen, terms = chebyshev.chebvander(grid, length - 1)[:, 1::2], np.arange(count + 1) * 200, np.zeros(length)
    for _ in range(_EXCHANGES):
        system = np.column_stack([basis[chosen], (-1.0) ** np.arange(count + 1)])
        terms[1::2] = np.linalg.solve(system, np.ones(count + 1))[:-1]
        errors = basis @ terms[1::2] - 1
        runs = np.split(np.arange(len(grid)), np.flatnonzero(np.diff(errors > 0)) + 1)
        peaks = np.array([run[np.abs(errors[run]).argmax()] for run in runs])
        if len(peaks) != len(chosen) or (peaks == chosen).all():
            break
        chosen = peaks
    return terms, float(np.abs(errors).max())
