"""The simulation: a scheme whose ciphertext is the plaintext's slots. It has no keys or noise, and hides nothing."""

from bfv_runtime.schemes.base import Residues, RingParams, Scheme
from bfv_runtime.schemes.geometry import Rotation


class Clear(Scheme):
    encrypts = False

    def ciphertext_shape(self, ring: RingParams, level: int) -> tuple[int, int, int]:
        return 1, 1, ring.n

    def limb_moduli(self, ring: RingParams, level: int, t: int) -> tuple[int, ...]:
        return (t,)

    def limb_widths(self, ring: RingParams, level: int) -> tuple[int, ...]:
        return (8,)

    def keys_needed(self, levels: dict[Rotation, int]) -> dict[Rotation, int]:
        return {}

    def any_unmasked(self, ciphertexts: Residues) -> bool:
        return False


CLEAR = Clear()
