"""The default back end: our C++ core."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cache, partial
from typing import Self

import numpy as np

from bfv_runtime import _core
from bfv_runtime.backends.base import Backend, Evaluator, ScalarRows, Slots
from bfv_runtime.errors import ParameterError
from bfv_runtime.plan.messages import out_of_range
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.bfv import NATIVE_PRIME_BITS, BfvParams
from bfv_runtime.schemes.core import instruction_set
from bfv_runtime.schemes.geometry import Rotation
from bfv_runtime.schemes.keyswitch import RELINEARISATION


class NativeBackend(Backend):
    """All instances share the ring's tables and the keys, and all key sets the tables."""

    name = "native"

    def __init__(self, params: BfvParams, keys: Mapping[Rotation, Residues], threads: int = 1) -> None:
        if params.prime_bits > NATIVE_PRIME_BITS:
            raise ParameterError(
                f"this plan has a prime of {params.prime_bits} bits, and the native core "
                f"takes {NATIVE_PRIME_BITS} at most; use backend='seal', or smaller primes"
            )
        self.params, self.ring = params, _core.Ring(params.n, params.q, instruction_set(), threads)
        self.encoder = cache(partial(_core.Encoder, self.ring))
        self.switch_keys = self._loaded(keys)

    def with_keys(self, keys: Mapping[Rotation, Residues]) -> Self:
        other = copy(self)
        other.switch_keys = self._loaded(keys)
        return other

    def occupied(self) -> _core.Ring:
        return self.ring

    def evaluator(self, t: int) -> "NativeEvaluator":
        return NativeEvaluator(self, t)

    def _loaded(self, keys: Mapping[Rotation, Residues]) -> dict[Rotation, _core.SwitchKey]:
        return {
            rotation: self.ring.load_key(
                self.params.geometry.galois_element(rotation), np.require(key, requirements=("C", "A"))
            )
            for rotation, key in keys.items()
        }


class NativeEvaluator(Evaluator[_core.Ciphertext, _core.Diagonal]):
    def __init__(self, backend: NativeBackend, t: int) -> None:
        self.n, self.ring, self.keys = backend.params.n, backend.ring, backend.switch_keys
        self.encoder = backend.encoder(t)

    def load(self, residues: Residues) -> _core.Ciphertext:
        try:
            return self.ring.load(np.require(residues, requirements=("C", "A")))
        except ValueError as error:  # the shape has been checked
            raise out_of_range("the request") from error

    def store(self, x: _core.Ciphertext) -> Residues:
        residues = np.empty((2, x.level, self.n), dtype=np.uint64)
        x.store(residues)
        return residues

    def encode(self, slots: Slots, level: int) -> _core.Diagonal:
        return self.encoder.encode(slots, level)

    def encode_for_one_use(self, slots: Slots, level: int) -> _core.Diagonal:
        return self.encoder.encode(slots, level, kept=False)

    def switch(self, x: _core.Ciphertext, level: int) -> _core.Ciphertext:
        return x if x.level == level else x.switch_modulus(level)

    def rotations(self, babies: Sequence[tuple[_core.Ciphertext, Rotation]], level: int) -> list[_core.Ciphertext]:
        return self.ring.hoisted_rotations(level, self._with_keys(babies))

    def diagonal_products(
        self,
        babies: Sequence[tuple[_core.Ciphertext, Rotation]],
        rows: Sequence[Sequence[tuple[int, _core.Diagonal]]],
        level: int,
    ) -> list[_core.Ciphertext]:
        return self.ring.diagonal_products(level, self._with_keys(babies), rows)

    def rotate_sum(self, terms: Sequence[tuple[_core.Ciphertext, Rotation]], level: int) -> _core.Ciphertext:
        return self.ring.rotate_sum(level, self._with_keys(terms))

    def combine(self, sources: Sequence[_core.Ciphertext], rows: ScalarRows, level: int) -> list[_core.Ciphertext]:
        return self.encoder.combine(level, sources, *map(np.ascontiguousarray, rows))

    def square_sums(self, sources: Sequence[_core.Ciphertext], rows: ScalarRows, level: int) -> list[_core.Ciphertext]:
        starts, columns, weights, biases = map(np.ascontiguousarray, rows)
        return self.encoder.square_sums(level, sources, starts, columns, weights, biases, self.keys[RELINEARISATION])

    def add_plain(self, x: _core.Ciphertext, slots: Slots) -> _core.Ciphertext:
        return self.encoder.add_plain(x, slots)

    def square(self, x: _core.Ciphertext) -> _core.Ciphertext:
        return self.encoder.square(x, self.keys[RELINEARISATION])

    def squares(self, sources: Sequence[_core.Ciphertext], level: int) -> list[_core.Ciphertext]:
        return self.encoder.squares(level, sources, self.keys[RELINEARISATION])

    def _with_keys(
        self, terms: Sequence[tuple[_core.Ciphertext, Rotation]]
    ) -> list[tuple[_core.Ciphertext, _core.SwitchKey | None]]:
        return [(x, self.keys[rotation] if rotation else None) for x, rotation in terms]
