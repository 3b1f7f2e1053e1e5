"""A table as a Fourier series, 2 Re sum of a[k] E^k in E = exp(2 pi i x / period), and how errors pass through it.

A plain table is one series. It is flat at every integer, so a small error e of the input comes out as about e^2.

A gated table gives each value two slots. The first holds a smooth ramp S, which climbs from 0 to 1 across the table
and falls back where no input lies. The second holds a series F whose period is the table's length:

    output = first + S (height + (1 - S) F)

Beside the table S is 0 or 1, and F, which has wrapped there, does not count. Within it, F makes the output right and
flat at every integer.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bfv_runtime.program.powers import Spectra
from bfv_runtime.program.reals import Reals
from bfv_runtime.program.steps import Lookup


class Response(NamedTuple):
    """How far each table's output moves at its worst input."""

    per_radian: Reals  # for a relative error of E
    per_square: Reals  # for the square of an error of the input
    per_series: Reals  # for an error of a series' value
    leak: Reals  # with no error at all, because a gate never shuts entirely


@dataclass(frozen=True, eq=False)
class _Edge:
    """A smooth step from 0 to 1, less the slope of 1 / period that brings it back."""

    spectrum: Spectra
    values: Reals  # of the step itself, at each integer from the period's start
    moments: Spectra  # 2 sum of k a[k] E^k there

    @classmethod
    def of(cls, period: int, degree: int, guard: int, start: float, length: int) -> "_Edge":
        """A straight ramp from `start`, blurred by a Kaiser window whose main lobe reaches `guard` to either side."""
        beta = np.sqrt(max((2 * np.pi * degree * guard / period) ** 2 - np.pi**2, 0))
        k, middle = np.arange(1, degree), start + length / 2
        window = np.i0(min(beta, 700) * np.sqrt(1 - (k / degree) ** 2)) / np.i0(min(beta, 700))
        turned = np.sinc(k * length / period) * np.exp(-2j * np.pi * k * middle / period)
        spectrum = np.append(0, window * turned / (2j * np.pi * k))
        values = _at_integers(spectrum, period).real + 0.5 + (np.arange(period) - middle) / period
        return cls(spectrum, values, _at_integers(spectrum * np.arange(degree), period))


@lru_cache(maxsize=4)
def _edges(period: int, degree: int, guard: int) -> tuple[_Edge, _Edge]:
    """A gate's rise across the table, and its fall if that were at 0."""
    return _Edge.of(period, degree, guard, guard - 0.5, degree - 2 * guard), _Edge.of(period, degree, guard, 0, 0)


def spectra(step: Lookup) -> Spectra:
    """[table, degree]: the coefficients of plain tables. For gated ones, those of every S, and then of every -F."""
    if not step.guard:
        return _hermite(step.tables.astype(np.float64))
    rise, fall = _edges(step.period, step.degree, step.guard)
    falls = (step.ends.sum(axis=1) + step.period) / 2
    ramps = rise.spectrum - fall.spectrum * np.exp(-2j * np.pi * np.outer(falls, np.arange(step.degree)) / step.period)
    ramps[:, 0] = (falls - (step.degree - 1) / 2) / step.period / 2
    return np.concatenate([ramps, -_hermite(*_fine(step))])


def gate_terms(step: Lookup) -> tuple[Reals, Reals]:
    """The `first` and the `height` of each gated table."""
    first, last = (step.tables[:, end].astype(np.float64) for end in (0, -1))
    return first, last - first


def stray_bound(step: Lookup) -> float:
    """The most that a call leaves in a slot with no value. A gate's second slots hold about the square of F."""
    sampled = np.abs(_at_integers(spectra(step), 4 * step.degree).real)
    most = float(sampled.max()) * 2**0.5  # between such samples, a series exceeds them by no more than this
    if not step.guard:
        return most
    first, height = (float(np.abs(terms).max()) for terms in gate_terms(step))
    return first + most * (height + most + 1)


def response(step: Lookup) -> Response:
    degree, k = step.degree, np.arange(step.degree)
    unit = 1 if step.guard else step.period // degree
    series = _hermite(*_fine(step)) if step.guard else spectra(step)
    is_input = (step.ends[:, :1] <= k * unit) & (k * unit <= step.ends[:, 1:])
    slopes = np.abs(_at_integers(series * k, degree))
    bends = np.abs(_at_integers(series * (2 * np.pi * k / degree / unit) ** 2, degree).real) / 2

    def worst(values: Reals) -> Reals:
        return np.asarray(values.max(axis=1, where=is_input, initial=0))

    if not step.guard:
        return Response(worst(slopes), worst(bends), np.ones(len(series)), np.zeros(len(series)))
    rise, fall = _edges(step.period, degree, step.guard)
    ramp, fine, height = rise.values[:degree], _fine(step)[0], gate_terms(step)[1]
    by_fine, by_ramp = ramp * (1 - ramp), np.abs(height[:, None] + (1 - 2 * ramp) * fine)
    by_ramp_beside = np.abs(height) + np.abs(fine).max(axis=1)

    def past_the_room(values: Reals) -> Reals:  # the greatest that lies as far from the fall as the inputs do
        room = (step.period - step.ends[:, 1] + step.ends[:, 0]) // 2
        return np.asarray(np.maximum.accumulate(np.abs(values[step.period // 2 :: -1]))[::-1][room])

    from_fall = past_the_room(np.abs(fall.moments))
    within = worst(np.hypot(by_fine * slopes, by_ramp * (np.abs(rise.moments[:degree]) + from_fall[:, None])))
    beside = by_ramp_beside * np.maximum(np.abs(rise.moments[degree:]).max(), from_fall)
    leak = np.abs(rise.values[degree:] - 1).max() + past_the_room(fall.values - 1)
    return Response(np.maximum(within, beside), worst(by_fine * bends), by_ramp_beside + 1, by_ramp_beside * leak)


def _fine(step: Lookup) -> tuple[Reals, Reals]:
    """F and its slope at each entry of each gated table."""
    rise, (first, height) = _edges(step.period, step.degree, step.guard)[0], gate_terms(step)
    ramp, ramp_slope = rise.values[: step.degree], (1 - 2 * np.pi * rise.moments.imag[: step.degree]) / step.period
    above, height = step.tables - first[:, None], height[:, None]
    # Where the ramp is nearly 0 or 1, the table is at its first or last level, and one of these terms is exactly 0.
    low, high = (
        np.divide(part, share, out=np.zeros(above.shape), where=part != 0)
        for part, share in ((above, ramp), (above - height, 1 - ramp))
    )
    slopes = ramp_slope * (
        np.divide(high, 1 - ramp, out=np.zeros(above.shape), where=high != 0)
        - np.divide(low, ramp, out=np.zeros(above.shape), where=low != 0)
    )
    slopes[:, 0] -= slopes.sum(axis=1)  # a series needs them to add up to 0, and the gate is shut at this entry
    return low + high, slopes


def _hermite(values: Reals, slopes: Reals | None = None) -> Spectra:
    """The series that has these values and slopes at the integers, and their number as its period and its degree."""
    degree = values.shape[1]
    series: Spectra = np.fft.fft(values) * (degree - np.arange(degree)) / degree**2
    if slopes is not None:
        series += np.fft.fft(slopes) / (2j * np.pi * degree)
    series[:, 0] = values.mean(axis=1) / 2
    return series


def _at_integers(series: Spectra, period: int) -> Spectra:
    """2 sum of a[k] E^k at each integer of the period."""
    return 2 * np.fft.ifft(series, period, norm="forward")
