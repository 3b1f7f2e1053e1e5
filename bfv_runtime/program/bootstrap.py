"""A bootstrap as a circuit. docs/tables.md tells it in words.

level 3 or 4   x / period in each slot, as a share of a turn
level 1        the same in the coefficients, times the first prime: whole turns are lost
raised         the same plus a whole number of turns, 16 at most, as the secret is a sparse one for that moment
3 lower        back in the slots
8 or 9 lower   the phase E = exp(2 pi i x / period), in which the whole turns vanish
"""

import math
from functools import cache, partial
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program import powers
from bfv_runtime.program.circuit import Circuit, Plaintexts, Products, Raise, RotateSum, Wire
from bfv_runtime.program.transforms import Factor, factors, folded_factors
from bfv_runtime.schemes.ckks import CkksParams, KeyName, hybrid_basis
from bfv_runtime.schemes.security import SPARSE_WEIGHT

TURNS = (SPARSE_WEIGHT + 1) / 2
"""No raised coefficient is larger than this times the first prime: it sums that many halves of it, and no more."""

_LOW_BABIES = {128: 16, 255: 20}  # by a factor's diagonals, where 8 are too few
_STEADY = 10  # squarings of the phase through which its scale is to stay that of the parameters

Scaled = list[tuple[Factor, float]]
"""The factors of a transform, each with the scale of its plaintexts."""


def exponential(prime_bits: int) -> tuple[int, int]:
    """The length of the series for a root of the phase, and the squarings after it. Small primes drown a long one."""
    return (32, 3) if prime_bits > 32 else (16, 4)


@cache
def exponential_terms(length: int, squarings: int, nested: bool = False) -> powers.Spectra:
    return powers.interpolated(lambda t: np.exp(2j * np.pi * TURNS * t / 2**squarings), length, nested)


class Bootstraps:
    """Writes bootstraps into a circuit. They share the transforms, and the keys of the highest of them.

    These suit any ring and any primes, and leave the values in the lower half of the coefficients on the way.
    """

    LEVEL: ClassVar = 4
    """The level at which a bootstrap reads its input."""

    PHASE_LEVELS: ClassVar = 12
    """From the raised ciphertext to the phase."""

    _FOLDS: ClassVar = False

    # A plaintext with more coefficients is rounded in more places, so it gets a larger share of a transform's scale.
    _DOWN_SHARES: ClassVar[tuple[float, ...]] = (2.0**-5, 2.0**-2.5)
    _UP_SHARES: ClassVar = (2.0**-2, 2.0**-7)

    def __init__(self, circuit: Circuit, top_level: int) -> None:
        self._circuit, self._top_level, self._encoded = circuit, top_level, cache(_encoded)

    @classmethod
    def way_down(cls, params: CkksParams, turn: float, spared: int = 0) -> Scaled:
        """The way to the coefficients, with scales that bring a `turn` to the first prime, `spared` levels early."""
        later = [share * params.scale for share in cls._DOWN_SHARES]
        whole = (1 + cls._FOLDS) * params.q[0] * math.prod(params.q[1 + spared : cls.LEVEL + spared]) / turn
        return list(zip(cls._factors(params, to_slots=False), (whole / math.prod(later), *later), strict=True))

    def to_coefficients(self, x: Wire, period: int, spared: int = 0) -> Wire:
        """x / period in the coefficients, at level 1 + `spared`."""
        params = self._circuit.params
        x = Wire(x.number, self.LEVEL + spared, x.scale * period)
        for factor, scale in self.way_down(params, float(f"{x.scale:.14g}"), spared):  # near scales share plaintexts
            tier = params.tier(x.level)
            limbs = hybrid_basis(params.q, tier).raised_limbs(tier)
            x = self._apply(x, factor, scale, _LOW_BABIES.get(factor.count, 8), tier, stored=limbs)
        return x._replace(scale=x.scale / (1 + self._FOLDS))

    def phase(self, x: Wire, level: int, turns: NDArray[np.float64] | None = None) -> Wire:
        """From the coefficients to the phase at `level`, with each slot's `turns` added on the way."""
        x = self.to_slots(x, level + self.PHASE_LEVELS)
        x = self._circuit.twice_real(x, self._top_level - 2, drops=1)  # the division shrinks its key's noise too
        if turns is not None:
            x = self._circuit.add_plain(x, 2 * (turns - np.rint(turns)) / TURNS, x.level)
        return self.exponential(x, level)

    def to_slots(self, x: Wire, level: int) -> Wire:
        """Raises the coefficients to `level`, and gives turns / TURNS in each slot, the whole ones included. They are
        complex, and one division is still to come.

        A raised ciphertext is small, so a key for it needs one digit. The first factor therefore rotates it with keys
        from the sparse secret, which also bring it back to the dense one.
        """
        circuit, params, top = self._circuit, self._circuit.params, self._top_level
        (first, middle, last), scales = self._factors(params, True), [each * params.scale for each in self._UP_SHARES]
        (x,) = circuit.add(RotateSum(1, [x], [KeyName(1, "to sparse")]), x.scale)
        (x,) = circuit.add(Raise(level, [x], even=self._FOLDS), x.scale)
        offset = (1 << first.low) - (1 << self._factors(params, False)[-1].low)  # between the two ways' rotations
        rotations = (offset + first.stride * np.arange(first.count)) % params.geometry.slots
        keys = [KeyName(top, "from sparse", rotation) for rotation in rotations.tolist()]
        plaintexts = self._encoded(first, scales[0], first.count, top + 1 if params.stored else 0)
        (x,) = circuit.add(
            Products(level, [x] * len(keys), keys, [range(len(keys))], plaintexts), x.scale * scales[0], 1
        )
        babies = round(params.babies * math.sqrt(middle.count / last.count))
        x = self._apply(x, middle, scales[1], max(babies, 2), top - 1)
        rest = params.scale**3 / (TURNS * last.slots * math.prod(scales))
        x = self._apply(x, last, rest, params.babies, top - 2, drops=0)
        return x._replace(scale=x.scale * last.slots * TURNS)

    def exponential(self, x: Wire, level: int) -> Wire:
        """The phase at `level`, from 2 turns / TURNS."""
        circuit, (length, squarings) = self._circuit, exponential(self._circuit.params.prime_bits)
        scale = circuit.params.scale
        for prime in circuit.params.q[max(level - _STEADY, 0) : level + squarings]:
            scale = math.sqrt(scale * prime)
        x = self._root(x, length, squarings, scale)
        for _ in range(squarings):
            x = circuit.multiply(x, x, x.level)
        return x

    def _root(self, x: Wire, length: int, squarings: int, scale: float) -> Wire:
        terms = partial(exponential_terms, length, squarings)
        return powers.series(self._circuit, x, (length, 1), terms, scale, chebyshev=True)

    @classmethod
    def _factors(cls, params: CkksParams, to_slots: bool) -> list[Factor]:
        return (folded_factors if cls._FOLDS else factors)(params.geometry.slots, to_slots)

    def _apply(
        self, x: Wire, factor: Factor, scale: float, babies: int, tier: int, drops: int = 1, stored: int = 0
    ) -> Wire:
        circuit = self._circuit
        plaintexts = self._encoded(factor, scale, babies, stored or len(circuit.params.q))
        keys = [circuit.rotation_key(baby * factor.stride, tier) for baby in range(min(babies, factor.count))]
        rows = [range(min(babies, factor.count - start)) for start in range(0, factor.count, babies)]
        giant = circuit.rotation_key(babies * factor.stride, tier) if len(rows) > 1 else None
        products = Products(x.level, [x] * len(keys), keys, rows, plaintexts, giant, drops)
        return circuit.add(products, x.scale * scale, drops)[0]


class TableBootstraps(Bootstraps):
    """These take two levels less, and folded transforms. They need primes of 48 bits, and a sparse secret that has only
    even coefficients.
    """

    LEVEL, PHASE_LEVELS, _FOLDS = 3, 11, True
    _DOWN_SHARES: ClassVar[tuple[float, ...]] = (2.0**-4,)

    def _root(self, x: Wire, length: int, squarings: int, scale: float) -> Wire:
        return powers.shallow_series(self._circuit, x, exponential_terms(length, squarings, nested=True)[:, 0], scale)


def _encoded(factor: Factor, scale: float, babies: int, stored: int) -> Plaintexts:
    return Plaintexts(factor.count, factor.period, lambda: factor.diagonals(babies) * scale, stored)
