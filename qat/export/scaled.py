"""Real tensors held as integers with a scale and a shift per channel, and the rounding of those two.

Scales and shifts are Fractions: each square doubles a scale's exponent, which can leave the range of a float.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from fiw.real.floatnet import Floats
from qat.export.builder import Exact

_MULTIPLIER_BITS = 48  # a longer multiplier keeps this many leading bits, so that it splits into weights
_CONSTANT_BITS = 16  # the precision of a tensor that no input changes


def exact(values: Floats, channels: int) -> Exact:
    """A per-channel array of floats, as Fractions."""
    return np.array([Fraction(float(v)) for v in np.broadcast_to(values, channels)], dtype=object)


def rounded(values: Iterable[Fraction]) -> Exact:
    """The nearest Python ints. Halves round to even."""
    return np.array([round(v) for v in values], dtype=object)


@dataclass(frozen=True, eq=False)
class Scaled:
    """The real tensor scale * x + shift, where node `node` gives the integers x, within [low, high] per channel."""

    node: str
    scale: Exact
    shift: Exact
    low: Exact
    high: Exact
    private: bool = True  # no other tensor is made of the same node
    sources: tuple[str, ...] = ()  # the nodes that made the scale differ between channels
    costs: Mapping[str, float] = field(default_factory=dict)  # the bits of this tensor's width that each fold added

    @property
    def span(self) -> Exact:
        """The length of each channel's interval."""
        span: Exact = self.high - self.low
        return span

    @property
    def uniform(self) -> bool:
        """Whether all channels have one scale, up to its sign."""
        return bool((np.abs(self.scale) == abs(self.scale[0])).all())

    @property
    def anchor(self) -> Exact:
        """The value of x that is nearest to a real zero. Where a scale is rounded, the real value there is kept."""
        zeros = [-t / s if s else Fraction(0) for s, t in zip(self.scale, self.shift, strict=True)]
        anchor: Exact = np.clip(np.array(zeros, dtype=object), self.low, self.high)
        return anchor

    def padded(self) -> "Scaled":
        """With the zeros of a padding among its integers."""
        return replace(self, low=np.minimum(self.low, 0), high=np.maximum(self.high, 0))

    def charged(self, names: Sequence[str], bits: float) -> "Scaled":
        """With `bits` of width shared out among the folds of these names."""
        added = {name: self.costs.get(name, 0.0) + max(bits, 0.0) / len(names) for name in names}
        return replace(self, costs={**self.costs, **added}) if bits > 0 else self


def common_scale(tensors: Sequence[Scaled], fold_bits: int) -> tuple[Fraction, list[Exact]]:
    """One positive unit, and each tensor's scales as whole multiples of it.

    The unit is the coarsest found at which no channel moves by more than 2^-(fold_bits + 1) of the widest real
    interval of its tensor. A channel with small integers and a large scale thus does not crowd out the others.
    """
    if len(tensors) == 1 and tensors[0].uniform and (unit := abs(tensors[0].scale[0])):
        return unit, [rounded(tensors[0].scale / unit)]
    live = [(x, real) for x in tensors if (real := np.abs(x.scale) * x.span).any()]
    base = min((abs(x.scale[np.argmax(real)]) for x, real in live), default=Fraction(1))
    ratios = _floats(s / base for x, _ in live for s in x.scale)
    reach = _floats(span * base / widest for x, real in live for widest in [real.max()] for span in x.span)
    unit = base / _least_gain(ratios, reach, 2.0 ** -(fold_bits + 1))
    return unit, [_shortened(rounded(x.scale * (x.span > 0) / unit), x.span, fold_bits) for x in tensors]


def whole_shift(x: Scaled, bias_bits: int) -> tuple[int, Exact, Exact]:
    """A multiplier m, addends r and new scales s such that s * (m * x + r) is the real tensor, up to rounding r.

    The multiplier exceeds 1 only if that rounding would exceed 2^-bias_bits of the widest real interval. A constant
    channel takes the finest scale of the others, as its own may be zero or huge.
    """
    real = np.abs(x.scale) * x.span
    live = real > 0
    shift = x.shift + x.scale * x.low * ~live
    size = real.max() or np.abs(shift).max() or Fraction(1)
    scale: Exact = np.where(live, x.scale, min(np.abs(x.scale[live]), default=size / 2**_CONSTANT_BITS))
    gain = _least_gain(_floats(shift / scale % 1), _floats(np.abs(scale) / size), 2.0**-bias_bits)
    return gain, rounded(shift / scale * gain) - gain * x.low * ~live, np.divide(scale, gain)


def _least_gain(values: Floats, reach: Floats, tolerance: float) -> int:
    """The first k tried for which rounding the values to multiples of 1 / k errs, times `reach`, within tolerance."""
    return next(
        k for k in _gains() if (np.abs(values * k - np.rint(values * k)) / k * reach).max(initial=0) <= tolerance
    )


def _gains() -> Iterator[int]:
    return itertools.chain(range(1, 256), (2**bits for bits in itertools.count(8)))


def _floats(values: Iterable[Fraction]) -> Floats:
    """Floats that stop at 2^400, so that products of two stay finite."""
    limit = Fraction(2**400)
    return np.array([float(max(-limit, min(v, limit))) for v in values], dtype=np.float64)


def _shortened(multipliers: Exact, span: Exact, fold_bits: int) -> Exact:
    """With a common power of two, unless that loses a channel which has a small multiplier and wide integers."""
    spare = 2 ** max(0, int(np.abs(multipliers).max()).bit_length() - _MULTIPLIER_BITS)
    short = np.array([round(Fraction(m, spare)) * spare for m in multipliers], dtype=object)
    error, widest = ((np.abs(each) * span).max() for each in (short - multipliers, multipliers))
    return short if error * 2 ** (fold_bits + 1) <= widest else multipliers
