"""A bootstrap as a circuit. docs/tables.md tells it in words.

level 4        x / period in each slot, as a share of a turn
level 1        the same in the coefficients, times the first prime: whole turns are lost
raised         the same plus a whole number of turns, 16 at most, as the secret is a sparse one for that moment
3 lower        back in the slots
9 lower        the phase E = exp(2 pi i x / period), in which the whole turns vanish
"""

import math
from functools import cache, partial

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program import powers
from bfv_runtime.program.circuit import Circuit, Combine, Plaintexts, Products, Raise, RotateSum, Wire
from bfv_runtime.program.transforms import Factor, factors
from bfv_runtime.schemes.ckks import CkksParams, KeyName
from bfv_runtime.schemes.security import SPARSE_WEIGHT

LOOKUP_LEVEL = 4
"""The level at which a bootstrap reads its input."""

PHASE_LEVELS = 12
"""From the raised ciphertext to the phase."""

TURNS = (SPARSE_WEIGHT + 1) / 2
"""No raised coefficient is larger than this times the first prime: it sums that many halves of it, and no more."""

_LOW_BABIES = 8
_STEADY = 10  # squarings of the phase through which its scale is to stay that of the parameters

# A plaintext with more coefficients is rounded in more places, so it gets a larger share of a transform's scale.
_DOWN_SHARES, _UP_SHARES = (2.0**-5, 2.0**-2.5), (2.0**-2, 2.0**-7)


def exponential(prime_bits: int) -> tuple[int, int]:
    """The length of the series for a root of the phase, and the squarings after it. Small primes drown a long one."""
    return (32, 3) if prime_bits > 32 else (16, 4)


@cache
def exponential_terms(length: int, squarings: int) -> powers.Spectra:
    return powers.interpolated(lambda t: np.exp(2j * np.pi * TURNS * t / 2**squarings), length)


def scaled_factors(params: CkksParams, turn: float, spared: int = 0) -> list[tuple[Factor, float]]:
    """The way to the coefficients, with scales that bring a `turn` to the first prime, `spared` levels early."""
    later = [share * params.scale for share in _DOWN_SHARES]
    first = params.q[0] * math.prod(params.q[1 + spared : LOOKUP_LEVEL + spared]) / (turn * math.prod(later))
    return list(zip(factors(params.geometry.slots, to_slots=False), (first, *later), strict=True))


class Bootstraps:
    """Writes bootstraps into a circuit. They share the transforms, and the keys of the highest of them."""

    def __init__(self, circuit: Circuit, top_level: int) -> None:
        self._circuit, self._top_level, params = circuit, top_level, circuit.params
        slots, scales = params.geometry.slots, [share * params.scale for share in _UP_SHARES]
        up = params.scale**3 / (TURNS * slots)
        self._down = cache(partial(_encoded, babies=_LOW_BABIES))
        first, *rest = zip(factors(slots, True), (*scales, up / math.prod(scales)), strict=True)
        self._first = *first, _encoded(*first, first[0].count, top_level + 1 if params.stored else 0)
        self._up = [(factor, scale, _encoded(factor, scale, params.babies, len(params.q))) for factor, scale in rest]

    def to_coefficients(self, x: Wire, period: int, spared: int = 0) -> Wire:
        """x / period in the coefficients, at level 1 + `spared`."""
        params, level = self._circuit.params, LOOKUP_LEVEL + spared
        x = Wire(x.number, level, x.scale * period)
        for factor, scale in scaled_factors(params, float(f"{x.scale:.14g}"), spared):  # near scales share plaintexts
            plaintexts = self._down(factor, scale, stored=-(-params.tier(level) * 3 // 2))
            x = self._apply(x, factor, scale, plaintexts, _LOW_BABIES, level)
        return x

    def phase(self, x: Wire, level: int, turns: NDArray[np.float64] | None = None) -> Wire:
        """From the coefficients to the phase at `level`, with each slot's `turns` added on the way."""
        circuit, (length, squarings) = self._circuit, exponential(self._circuit.params.prime_bits)
        x = self._to_slots(x, level + PHASE_LEVELS)
        if turns is not None:
            x = circuit.add_plain(x, 2 * (turns - np.rint(turns)) / TURNS, x.level)
        scale = circuit.params.scale
        for prime in circuit.params.q[max(level - _STEADY, 0) : level + squarings]:
            scale = math.sqrt(scale * prime)
        x = powers.series(circuit, x, (length, 1), partial(exponential_terms, length, squarings), scale, chebyshev=True)
        for _ in range(squarings):
            x = circuit.multiply(x, x, x.level)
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


def _encoded(factor: Factor, scale: float, babies: int, stored: int) -> Plaintexts:
    return Plaintexts(factor.count, factor.period, lambda: factor.diagonals(babies) * scale, stored)
