"""A model of BFV's noise that holds for every back end. docs/architecture.md has its formulas.

Noise is SEAL's invariant noise v: a ciphertext decrypts to m + v, and is right while every coefficient has
|v| < 1/2. The model follows the deviation of those coefficients, and takes the worse case wherever back ends differ.
"""

import math
from collections import Counter
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple, assert_never

import numpy as np

from bfv_runtime import program
from bfv_runtime.schemes.bfv import FLOODED_BUDGET_BITS
from bfv_runtime.schemes.forms import Trims
from bfv_runtime.schemes.keyswitch import KeySwitchBasis

MARGIN_BITS = 4
"""The least budget that the model must predict for a plan to be accepted."""

_ERROR = 3.26  # the deviation of SEAL's centred binomial error (3.24), with the rounding of the message
_TAIL = 8.0  # deviations; a normal variable passes that with a chance of 2^-49
_SCATTER = 2.0  # between keys and encryptions: a few frequencies can hold much of the noise


class Noise(NamedTuple):
    rms: float  # the deviation, averaged over the coefficients
    peak: float  # that of the worst coefficient: a fold piles noise up in those that its rotations leave in place
    secrets: int  # how many factors of the secret key the noise has


class _Sum(NamedTuple):
    """What the model needs to know of the worst row of a step."""

    gain: float  # by how much the sources' deviation grows, plaintexts apart
    terms: int
    rotations: int

    def gain_under(self, t: int) -> float:
        """The gain of scalar weights modulo t, each of which acts as its residue nearest zero."""
        return max(min(self.gain, self.terms * t / 2), 1)


class Ends(NamedTuple):
    """How the request is encrypted, and what is trimmed off it and off the response."""

    public_key: bool = False
    request_trims: Trims = (0, 0)
    response_trims: Trims = (0, 0)


class NoiseModel:
    """The noise of one program, for any parameters and levels.

    Where the response is to be flooded, the last budget is less by the `reserve_bits` that flooding needs.
    """

    def __init__(self, n: int, steps: Sequence[program.Step], ends: Ends | None = None) -> None:
        self.n, self.steps, self.sums = n, steps, [_sum_of(step) for step in steps]
        self.ends, self.reserve_bits = ends or Ends(), 0.0

    def with_ends(self, ends: Ends) -> "NoiseModel":
        other = copy(self)
        other.ends = ends
        return other

    def flooded(self, level_bits: int | None, instances: int) -> "NoiseModel":
        """The model for a response whose noise must vanish, but for 2^-level_bits, in that which flooding adds.

        Noise e shifts a uniform value from -B to B by a statistical distance of |e| / 2B, in each coefficient.
        """
        other, coefficients = copy(self), self.n * self.steps[-1].outputs * instances
        if level_bits:
            other.reserve_bits = level_bits + math.log2(coefficients) + FLOODED_BUDGET_BITS - MARGIN_BITS
        return other

    def trimming(self, trims: Trims) -> float:
        """The deviation that these trims add to a coefficient of c0 + c1 s."""
        first, second = (2.0**bits / math.sqrt(12) if bits else 0 for bits in trims)
        return math.hypot(first, second * math.sqrt(2 * self.n / 3))

    def budgets(self, basis: KeySwitchBasis, t: int, levels: Sequence[int]) -> list[float]:
        """The budget in bits that each step's result has at least. It is negative once the noise has won."""
        n, top, special = self.n, len(basis.primes), math.prod(basis.special)
        spread = math.sqrt((1 + 2 * n / 3) / 12)  # of c0 + c1 s, with c0 and c1 uniform in (-1/2, 1/2)
        unit = {level: t / math.prod(map(float, basis.primes[:level])) for level in {top, *levels}}
        # SEAL's digits are uniform below their moduli: four times the variance of the native core's signed ones.
        digits = {at: _ERROR * math.sqrt(n / 3) * math.hypot(*basis.digit_moduli(at)) / special for at in unit}
        key_switches = {level: math.hypot(digits[level], spread) * unit[level] for level in unit}
        fresh = {level: Noise(_ERROR * unit[level], _ERROR * unit[level], 0) for level in unit}

        # Under a public key, SEAL divides by the special prime, which leaves the noise of that rounding.
        zero = math.hypot(spread, _ERROR * math.sqrt(4 * n / 3) / special)
        sent = math.hypot(_ERROR, zero * self.ends.public_key, self.trimming(self.ends.request_trims)) * unit[top]
        values = [(Noise(sent, sent, int(self.ends.public_key)), top)]
        for step, row, level in zip(self.steps, self.sums, levels, strict=True):
            rounding, key_switch = spread * unit[level], key_switches[level]
            sources = [_plus(values[s][0], rounding) if values[s][1] > level else values[s][0] for s in step.sources]
            rms, peak, secrets = map(max, fresh[level], *sources) if sources else fresh[level]
            # A product spreads one coefficient over all the others, and that one may have come out large.
            mixed, secrets = rms if peak <= rms else math.hypot(rms, _TAIL * peak / math.sqrt(n)), int(secrets)
            match step:
                case program.RotateSum():
                    noise = Noise(row.gain * rms, row.terms * peak, secrets)
                    noise = _plus(noise, math.sqrt(row.rotations) * key_switch)
                case program.Square() | program.SquareSums():
                    # The secret is the same in every square, and E|s|^2k = k! (E|s|^2)^k at each frequency.
                    rms = 2 * mixed * t * math.sqrt(n * (secrets + 1)) * spread * row.gain_under(t)
                    noise = _plus(Noise(rms, rms, secrets + 1), key_switch)
                case program.Diagonals(polynomials=True):
                    noise = _plus(Noise(row.gain_under(t) * rms, row.gain_under(t) * peak, secrets), rounding)
                case program.Diagonals():
                    rms = t * math.sqrt(n / 12) * math.hypot(row.gain * mixed, math.sqrt(row.rotations) * key_switch)
                    noise = _plus(Noise(rms, rms, secrets), rounding)
                case program.Combine() | program.AddPlain() | program.Conceal():
                    gain, added = row.gain_under(t), unit[level] / 2  # a plaintext is rounded to a multiple of t / Q
                    noise = Noise(math.hypot(gain * rms, added), math.hypot(gain * peak, added), secrets)
                case program.CkksOnly():
                    raise AssertionError("that step is CKKS's alone")
                case _:
                    assert_never(step)
            values.append((noise, level))
        *earlier, last = (noise.peak for noise, _ in values[1:])
        hidden = math.hypot(last, math.hypot(zero, self.trimming(self.ends.response_trims)) * unit[levels[-1]])
        return [*map(budget_of, earlier), budget_of(hidden) - self.reserve_bits]


def budget_of(deviation: float) -> float:
    """The bits that noise of this deviation leaves at least."""
    return -math.log2(2 * _TAIL * _SCATTER * deviation)


def _plus(noise: Noise, deviation: float) -> Noise:
    """The sum with independent noise from a rounding or a key switch, which has one factor of the secret."""
    return Noise(math.hypot(noise.rms, deviation), math.hypot(noise.peak, deviation), max(noise.secrets, 1))


def _sum_of(step: program.Step) -> _Sum:
    match step:
        case program.Diagonals(polynomials=True):
            norms = np.abs(step.diagonals.astype(np.float64)).sum(axis=1)
            gain = max(sum(norms[diagonal] for _, diagonal in row) for row in step.rows)
            return _Sum(float(gain), max(map(len, step.rows)) * step.diagonals.shape[1], 0)
        case program.Diagonals():
            rows = [[step.babies[baby] for baby, _ in row] for row in step.rows]
            terms = max(map(len, rows))
            # Fresh ciphertexts are independent. Later ones may be copies of each other, and then their noise adds up.
            shared = max(sum(map(math.sqrt, Counter(source for source, _ in row).values())) for row in rows)
            gain = math.sqrt(terms) if step.sources == (0,) else shared
            return _Sum(gain, terms, max(sum(rotation != 0 for _, rotation in row) for row in rows))
        case program.RotateSum():
            terms = max(map(len, step.rows))
            return _Sum(math.sqrt(terms), terms, max(sum(rotation != 0 for _, rotation in row) for row in step.rows))
        case program.Combine() | program.SquareSums():
            return _Sum(step.gain, int(np.diff(step.starts).max()), 0)
        case program.AddPlain() | program.Square() | program.Conceal():
            return _Sum(1, 1, 0)
        case program.CkksOnly():
            raise AssertionError("that step is CKKS's alone")
        case _:
            assert_never(step)
