"""The simulation: a scheme whose ciphertext is the plaintext's slots. It has no keys or noise, and hides nothing."""

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.schemes.base import Residues, RingParams, Scheme
from bfv_runtime.schemes.geometry import Rotation

_REAL_WORDS = 2**63  # a real slot travels as a word below this, with zero in the middle
_REAL_UNIT = 2.0**16  # the step between the words of two whole numbers


class Clear(Scheme):
    encrypts = False

    def ciphertext_shape(self, ring: RingParams, level: int) -> tuple[int, int, int]:
        return 1, 1, ring.n

    def limb_moduli(self, ring: RingParams, level: int, instance: int) -> tuple[int, ...]:
        return (ring.moduli[instance] if ring.moduli else _REAL_WORDS,)

    def limb_widths(self, ring: RingParams, level: int) -> tuple[int, ...]:
        return (8,)

    def keys_needed(self, levels: dict[Rotation, int]) -> dict[Rotation, int]:
        return {}

    def any_unmasked(self, ciphertexts: Residues) -> bool:
        return False


CLEAR = Clear()


def from_reals(slots: NDArray[np.float64]) -> Residues:
    """CKKS's real slots as a simulated ciphertext: in fixed point, with as many zeros behind them.

    >>> to_reals(from_reals(np.array([-1.5, 2.0**40]))).tolist()
    [-1.5, 1099511627776.0]
    """
    words = (
        np.rint(np.nan_to_num(slots, nan=2.0**45).clip(-(2.0**45), 2.0**45) * _REAL_UNIT).astype(np.int64)
        + _REAL_WORDS // 2
    )
    return np.pad(words.astype(np.uint64), (0, len(slots)))[None, None]


def to_reals(residues: Residues) -> NDArray[np.float64]:
    """The inverse of `from_reals`."""
    return (residues.ravel()[: residues.size // 2].astype(np.int64) - _REAL_WORDS // 2) / _REAL_UNIT
