"""The steps that only an approximate program has. Their integers are fractions, with `shift` bits behind the point."""

from dataclasses import dataclass, field
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program.base import CkksOnly
from fewbits_base.arrays import within

FEW_TERMS = (2, 3, 5)
TERMS = (*FEW_TERMS, *(2**bits for bits in range(3, 11)))
"""The lengths that a series may have."""

MAX_LANES = 2**9


def fixed_point(values: NDArray[Any], bits: int = 52) -> tuple[NDArray[np.int64], int]:
    """Integers below 2^bits, and the `shift` that makes them these values.

    >>> fixed_point(np.array([0.75, -0.1]), bits=8)
    (array([192, -26]), 8)
    """
    shift = bits - int(np.frexp(np.abs(values).max(initial=0))[1])
    return np.rint(np.ldexp(values, shift)).astype(np.int64), shift


@dataclass(frozen=True, eq=False, kw_only=True)
class ApproximateStep(CkksOnly):
    count: int

    @property
    def outputs(self) -> int:
        return self.count


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Bootstrap(ApproximateStep):
    """Each slot's x becomes the phase E = exp(2 pi i x / period), at `out_level`. Only a Fourier step reads that.

    With a `kernel`, x first passes a convolution while it lies in the coefficients, and then gains `bias`. Slot j is
    then coefficient number j with its bits reversed, and a pixel is a run of as many coefficients as there are lanes.
    The kernel is [tap, output lane, input lane], and `taps` says how many pixels further on each tap reads.
    """

    period: int
    out_level: int = 0
    kernel: NDArray[np.int64] = field(default_factory=lambda: np.zeros((0, 1, 1), np.int64), repr=False)
    taps: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64), repr=False)
    bias: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64), repr=False)
    shift: int = 0

    def counts(self, tile: range) -> dict[str, int]:
        return {"bootstraps": len(tile), "plaintext products": len(tile) * self.lanes}

    @property
    def lanes(self) -> int:
        """0 if there is no convolution."""
        return int(self.kernel.shape[1]) if len(self.kernel) else 0

    def is_sound(self, available: int) -> bool:
        lanes = self.kernel.shape[-1]
        is_square = self.kernel.shape == (len(self.taps), lanes, lanes) and self.taps.ndim == self.bias.ndim == 1
        fits = is_square and lanes.bit_count() == 1 and lanes <= MAX_LANES and within(self.taps, -(2**16), 2**16)
        return super().is_sound(available) and fits and 0 < self.period <= 2**20


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Fourier(ApproximateStep):
    """2 Re sum of a[k] E^k for each phase E, with the series a of its slot. One that has none gets any of them."""

    spectra: NDArray[np.int64] = field(repr=False)  # [series, term, real and imaginary part]
    places: NDArray[np.int64] = field(repr=False)  # [source, slot] -> a series, or -1; it repeats to fill the slots
    shift: int

    @property
    def terms(self) -> int:
        return int(self.spectra.shape[1])

    def coefficients(self) -> NDArray[np.complex128]:
        """[series, term]."""
        return np.asarray(np.ldexp(self.spectra, -self.shift) @ [1, 1j])

    def counts(self, tile: range) -> dict[str, int]:
        return {"series": len(tile)}

    def is_sound(self, available: int) -> bool:
        is_shaped = self.spectra.ndim == 3 and self.spectra.shape[2] == 2 and self.places.ndim == 2
        fits = is_shaped and self.terms in TERMS and len(self.places) == self.count and len(self.spectra) > 0
        return super().is_sound(available) and fits and within(self.places, -1, len(self.spectra))


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Chebyshev(ApproximateStep):
    """The sum of terms[k] T_k(x / 2), for each x from -2 to 2."""

    terms: NDArray[np.int64] = field(repr=False)
    shift: int

    def counts(self, tile: range) -> dict[str, int]:
        return {"polynomials": len(tile)}

    def is_sound(self, available: int) -> bool:
        return super().is_sound(available) and self.terms.shape in ((8,), (16,), (32,))


@final
@dataclass(frozen=True, eq=False, kw_only=True)
class Product(ApproximateStep):
    """Each ciphertext of the first source times its like of the second."""

    def reads(self, tile: range) -> NDArray[np.int64]:
        return np.add.outer(np.arange(tile.start, tile.stop), [0, self.count]).ravel()

    def counts(self, tile: range) -> dict[str, int]:
        return {"squares": len(tile), "relinearisations": len(tile)}

    def is_sound(self, available: int) -> bool:
        return 2 * self.count == available
