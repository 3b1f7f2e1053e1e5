"""The ways to run an activation: the levels that each takes, its steps, and the error that it leaves in the scores."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bfv_runtime.compiler.approximate.fitting import Basis, composite_step, through
from bfv_runtime.compiler.approximate.stages import REACH, Curve
from bfv_runtime.compiler.frontend.stages import Indices
from bfv_runtime.compiler.lowering.draft import Writer
from bfv_runtime.program import AddPlain, Chebyshev, Fourier, Product
from bfv_runtime.program.approximate_steps import fixed_point
from bfv_runtime.program.bootstrap import exponential
from bfv_runtime.program.deviations import PHASE, slot_noise
from bfv_runtime.program.powers import Spectra, series_levels
from bfv_runtime.schemes.ckks import CkksParams
from fiw.real.floatnet import Floats

WEIGHT_BITS = 30
_SHORT_EXPONENTIAL = 2.0**-13  # how far the phase is off with the shorter series that small primes take
_SWITCHES = 3  # a linear layer's output has about the noise of so many key switches, besides that of its sources
_IN_STEP = 2  # a fit's errors follow the values, and so add up to more than independent ones would
_ANYWHERE, _RARE = 32, 0.01  # so many points stand for this share of the values
_MANY = 3  # a value counts as one that many share if more quantiles than this equal it
_MARGIN = 1 - 2.0**-8  # a composite's input stays within this


class Noise(NamedTuple):
    """The deviation that a slot gains by a rounding and by a key switch, and that of a phase."""

    rounding: float
    switching: float
    phase: float

    @classmethod
    def of(cls, params: CkksParams) -> "Noise":
        rounding, switching = slot_noise(params.n, params.scale)
        is_short = exponential(params.prime_bits)[0] < 32
        return cls(rounding, 2 * switching, math.hypot(PHASE * rounding, _SHORT_EXPONENTIAL if is_short else 2.0**-29))

    def of_sum(self, weight_norm: float) -> float:
        """The deviation of a sum's values."""
        return math.hypot(self.switching * math.hypot(_SWITCHES, weight_norm), REACH * 2.0 ** (4 - WEIGHT_BITS))


class Response(NamedTuple):
    """[channel, point]: what a way gives, and the squares of how far it moves for each unit of noise."""

    values: Floats
    by_input: Floats
    by_phase: Floats | float
    by_rounding: Floats | float
    by_switching: Floats | float

    def variance(self, noise: Noise, of_sum: float) -> Floats:
        inner = self.by_input * of_sum**2 + self.by_phase * noise.phase**2
        return inner + self.by_rounding * noise.rounding**2 + self.by_switching * noise.switching**2


@dataclass(frozen=True)
class Slots:
    """Writes steps on one stage's ciphertexts. `channels[ciphertext, lane]` is each slot's channel, or -1."""

    writer: Writer
    label: str
    channels: Indices
    clears: bool = False  # whether a series must leave zeros in the other slots

    def fourier(self, phase: int, spectra: Spectra) -> int:
        rows = np.concatenate([spectra, np.zeros_like(spectra[:1])])
        integers, shift = fixed_point(np.stack([rows.real, rows.imag], axis=-1))
        places = self.channels % len(rows) if self.clears else self.channels
        return self.writer.add(Fourier(**self.fields(phase), spectra=integers, places=places, shift=shift))

    def product(self, a: int, b: int) -> int:
        return self.writer.add(Product(layer=self.label, sources=(a, b), count=len(self.channels)))

    def times_shifted(self, value: int, offset: Floats) -> int:
        """v (v + offset)."""
        integers, shift = fixed_point(np.append(offset, 0)[self.channels])
        shifted = AddPlain(layer=self.label, sources=(value,), plaintexts=integers, shift=shift)
        return self.product(value, self.writer.add(shifted) if integers.any() else value)

    def fields(self, source: int) -> dict[str, Any]:
        """Those of a step that takes one ciphertext at a time."""
        count = len(self.channels)
        return {"layer": self.label, "sources": (source,), "count": count, "tile_starts": tuple(range(1, count))}


@dataclass(frozen=True, eq=False)
class Way(ABC):
    curve: Curve

    @property
    @abstractmethod
    def lengths(self) -> tuple[int, ...]:
        """The lengths of the series that it takes, one after the other. A product of two values counts as 0."""

    @abstractmethod
    def response(self, v: Floats) -> Response: ...

    @abstractmethod
    def write(self, slots: Slots, value: int) -> int:
        """Add the steps, from the stage's sum or else from its phase, and give the value of the result."""

    @property
    def levels(self) -> int:
        return sum(series_levels(length) if length else 1 for length in self.lengths)

    def squared_error(self, noise: Noise, of_sum: float) -> float:
        """What it adds to the mean square of a score's error."""
        of_fit, response = self._weighed
        return of_fit + float(response.variance(noise, of_sum))

    @cached_property
    def _weighed(self) -> tuple[float, Response]:
        """At the sample's quantiles, and a few points all over the range. Values that are equal err alike."""
        curve, reach = self.curve, self.curve.reach
        usual, share = curve.usual, curve.scale / reach.radius
        v = np.hstack([usual, np.tile(np.linspace(-REACH, REACH, _ANYWHERE), (len(usual), 1))])
        weights = np.repeat([1 / usual.shape[1], _RARE / _ANYWHERE], [usual.shape[1], _ANYWHERE])
        found = self.response(v)

        def weighed(squares: Floats | float) -> Floats:
            return np.asarray(reach.gain**2 * np.mean(share**2 * (weights * squares).sum(axis=-1)))

        errors = found.values - curve(v)
        means, repeated = share * (errors @ weights), np.pad(np.diff(usual) == 0, ((0, 0), (1, _ANYWHERE)))
        by_channel = np.mean(means**2 + share**2 * ((errors**2 * repeated) @ weights))
        alike = reach.channel_gain**2 * by_channel + (reach.layer_gain * means.mean()) ** 2
        return _IN_STEP * float(weighed(errors**2) + alike), Response(*map(weighed, found))


@dataclass(frozen=True, eq=False)
class Levelled(Way):
    """A quadratic as one product. It holds for values of any size."""

    @property
    def lengths(self) -> tuple[int, ...]:
        return (0,)

    def response(self, v: Floats) -> Response:
        offset = self.curve.offset
        assert offset is not None
        return Response(v * (v + offset[:, None]), (2 * v + offset[:, None]) ** 2, 0.0, 1.0, 0.0)

    def write(self, slots: Slots, value: int) -> int:
        assert self.curve.offset is not None
        return slots.times_shifted(value, self.curve.offset)

    def __str__(self) -> str:
        return "levelled"


@dataclass(frozen=True, eq=False)
class Bootstrapped(Way):
    """A way that starts from the phase of a bootstrap."""

    basis: Basis

    def _fit(self, function: Callable[[Floats], Floats]) -> Spectra:
        nodes = self.basis.nodes
        return self.basis.fit(np.broadcast_to(function(nodes), (len(self.curve.scale), len(nodes))))

    def _series(self, spectra: Spectra, v: Floats) -> Response:
        k = np.arange(self.basis.terms)
        values, moments = self.basis.at(spectra, v), self.basis.at(spectra * k, v)
        slopes, powers = moments.imag * (2 * np.pi / self.basis.period), 4 * np.abs(spectra) ** 2 @ k
        return Response(values.real, slopes**2, np.abs(moments) ** 2, powers[:, None], 1.0)


@dataclass(frozen=True, eq=False)
class InSeries(Bootstrapped):
    """Our own: the activation is the bootstrap's series."""

    @property
    def lengths(self) -> tuple[int, ...]:
        return (self.basis.terms,)

    def response(self, v: Floats) -> Response:
        return self._series(self._spectra, v)

    def write(self, slots: Slots, value: int) -> int:
        return slots.fourier(value, self._spectra)

    @property
    def _spectra(self) -> Spectra:
        """The fit, made exact at a value that many share: the errors of those would all add up."""
        spectra, usual = self._fit(self.curve), self.curve.usual
        repeats = (usual[:, :, None] == usual[:, None]).sum(axis=2)
        mode = np.take_along_axis(usual, repeats.argmax(axis=1)[:, None], axis=1)
        spikes, errors = self.basis.spikes(mode[:, 0]), self.basis.at(spectra, mode).real - self.curve(mode)
        return np.asarray(
            spectra - (repeats.max(axis=1) > _MANY)[:, None] * errors / self.basis.at(spikes, mode).real * spikes
        )

    def __str__(self) -> str:
        return f"series of {self.basis.terms}"


@dataclass(frozen=True, eq=False)
class Refreshed(Bootstrapped):
    """A plain bootstrap, which gives back what it took, and then the quadratic."""

    @property
    def lengths(self) -> tuple[int, ...]:
        return self.basis.terms, 0

    def response(self, v: Floats) -> Response:
        inner = self._series(self._fit(lambda v: v), v)
        outer = Levelled(self.curve).response(inner.values)
        return Response(outer.values, *(outer.by_input * each for each in inner[1:]))

    def write(self, slots: Slots, value: int) -> int:
        return Levelled(self.curve).write(slots, slots.fourier(value, self._fit(lambda v: v)))

    def __str__(self) -> str:
        return "bootstrap, levelled"


@dataclass(frozen=True, eq=False)
class Composite(Bootstrapped):
    """Kim and Guyot's ReLU: a plain bootstrap, and then its result times a step that polynomials make of it."""

    polynomials: tuple[int, ...]

    @property
    def lengths(self) -> tuple[int, ...]:
        return self.basis.terms, *self.polynomials, 0

    def response(self, v: Floats) -> Response:
        inner, t = self._series(self._fit(self._line), v), self.basis.at(self._fit(self._within_one), v).real
        with np.errstate(over="ignore", invalid="ignore"):
            step = np.nan_to_num(through(composite_step(self.polynomials), t)).clip(-1e9, 1e9)
        return Response(inner.values * step, *(step**2 * each for each in inner[1:]))

    def write(self, slots: Slots, value: int) -> int:
        step, polynomials = slots.fourier(value, 2 * self._fit(self._within_one)), composite_step(self.polynomials)
        for each in polynomials:
            terms, shift = fixed_point(each if each is polynomials[-1] else 2 * each)
            step = slots.writer.add(Chebyshev(**slots.fields(step), terms=terms, shift=shift))
        return slots.product(step, slots.fourier(value, self._fit(self._line)))

    def _line(self, v: Floats) -> Floats:
        return self.curve.inputs(v) / self.curve.scale[:, None]

    def _within_one(self, v: Floats) -> Floats:
        reach = self.curve.reach
        return _MARGIN * self.curve.inputs(v) / (np.abs(reach.centre) + reach.radius)[:, None]

    def __str__(self) -> str:
        return f"bootstrap, degrees {', '.join(str(length - 1) for length in self.polynomials)}"
