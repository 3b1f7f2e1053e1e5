"""The alarm, which tells a client that a value has left its range. A series would wrap it to a plausible one.

From each phase comes w = (1 - cos angle) / (1 - cos of the angle at the end of the range). It passes 1 just where a
value leaves the range, and its 32nd power is next to nothing well inside. All those powers are added up.
"""

import math
from collections.abc import Sequence

import numpy as np

from bfv_runtime.compiler.approximate.stages import REACH
from bfv_runtime.compiler.approximate.ways import Noise, Slots
from bfv_runtime.compiler.frontend.stages import Indices
from bfv_runtime.compiler.lowering.draft import Writer
from bfv_runtime.compiler.lowering.folds import bits_of
from bfv_runtime.program import RotateSum, Square
from bfv_runtime.schemes.ckks import RESPONSE_LEVEL
from fiw.real.floatnet import Floats

LABEL = "range alarm"
_SQUARINGS = 5
_QUIET = 40  # deviations of the phase, before its noise could pass for a value out of range

LEVEL = RESPONSE_LEVEL + 1 + _SQUARINGS + 1
"""The level at which the alarm reads a phase."""


def is_quiet(period: int, noise: Noise) -> bool:
    """Whether noise will set off no alarm for this period."""
    return _QUIET * noise.phase < _at_the_end(period)


def miss_chance(period: int) -> float:
    """The chance that a value far out lands in a copy of the range."""
    return 2 * REACH / period


def loudness(v: Floats, period: int) -> Floats:
    """What each value adds to the alarm."""
    return np.asarray(((1 - np.cos(2 * np.pi / period * v)) / _at_the_end(period)) ** 2**_SQUARINGS)


def write_powers(writer: Writer, phase: int, period: int, channels: Indices) -> int:
    """The steps for one phase, on the slots that have a channel."""
    slots = Slots(writer, LABEL, np.minimum(channels, 0), clears=True)
    value = slots.fourier(phase, np.array([[0.5, -0.5]], dtype=np.complex128) / _at_the_end(period))
    for _ in range(_SQUARINGS):
        value = writer.add(Square(**slots.fields(value)))
    return value


def write_total(writer: Writer, powers: Sequence[int], lanes: int) -> int:
    """The sum of them all, in each input's first lane."""
    terms = tuple((index, 0) for index in range(sum(writer.ciphertexts[value] for value in powers)))
    total = writer.add(RotateSum(layer=LABEL, sources=tuple(powers), rows=(terms,)))
    return writer.fold(LABEL, total, bits_of(lanes - 1))


def _at_the_end(period: int) -> float:
    return 1 - math.cos(2 * math.pi * REACH / period)
