"""The reference back end: stock SEAL, through seal-python. Weights are encoded once, in NTT form."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import seal

from bfv_runtime.backends.base import Backend, Evaluator, ScalarRows, Slots
from bfv_runtime.messages import Residues
from bfv_runtime.program import Rotation
from bfv_runtime.seal_format import SealContext


class SealBackend(Backend):
    name = "seal"
    holds_gil = True

    def evaluator(self, t: int) -> "SealEvaluator":
        return SealEvaluator(SealContext(self.params, t), self.keys)


class SealEvaluator(Evaluator[seal.Ciphertext, seal.Plaintext]):
    def __init__(self, context: SealContext, keys: Mapping[Rotation, Residues]) -> None:
        self.context, self.seal = context, seal.Evaluator(context.context)
        self.relin_keys, self.galois_keys = context.relin_keys(keys), context.galois_keys(keys)

    def load(self, residues: Residues) -> seal.Ciphertext:
        return self.context.ciphertext(residues)

    def store(self, x: seal.Ciphertext) -> Residues:
        return self.context.residues(x)

    def encode(self, slots: Slots, level: int) -> seal.Plaintext:
        return self.seal.transform_to_ntt(self.context.encode(slots), self.context.parms_ids[level])

    def switch(self, x: seal.Ciphertext, level: int) -> seal.Ciphertext:
        result = x if x.coeff_modulus_size() == level else seal.Ciphertext(x)
        while result.coeff_modulus_size() > level:
            self._in_place(self.seal.mod_switch_to_next_inplace, result)
        return result

    def rotations(self, babies: Sequence[tuple[seal.Ciphertext, Rotation]], level: int) -> list[seal.Ciphertext]:
        return [self._rotate(x, rotation) for x, rotation in babies]

    def diagonal_products(
        self,
        babies: Sequence[tuple[seal.Ciphertext, Rotation]],
        rows: Sequence[Sequence[tuple[int, seal.Plaintext]]],
        level: int,
    ) -> list[seal.Ciphertext]:
        rotated = [self.seal.transform_to_ntt(self._rotate(x, rotation)) for x, rotation in babies]
        sums = [self._sum((self._multiply(rotated[b], d) for b, d in row), level) for row in rows]
        return [self.seal.transform_from_ntt(total) if total.is_ntt_form() else total for total in sums]

    def rotate_sum(self, terms: Sequence[tuple[seal.Ciphertext, Rotation]], level: int) -> seal.Ciphertext:
        return self._sum((self._rotate(x, rotation) for x, rotation in terms), level)

    def combine(self, sources: Sequence[seal.Ciphertext], rows: ScalarRows, level: int) -> list[seal.Ciphertext]:
        return [self._combine(sources, terms, bias, level) for terms, bias in rows.each()]

    def square_sums(self, sources: Sequence[seal.Ciphertext], rows: ScalarRows, level: int) -> list[seal.Ciphertext]:
        sums = self.combine([self._tensor(x) for x in sources], rows, level)
        return list(map(self._relinearised, sums))

    def add_plain(self, x: seal.Ciphertext, slots: Slots) -> seal.Ciphertext:
        return self.seal.add_plain(x, self.context.encode(slots))

    def square(self, x: seal.Ciphertext) -> seal.Ciphertext:
        return self._relinearised(self._tensor(x))

    def _tensor(self, x: seal.Ciphertext) -> seal.Ciphertext:
        result = seal.Ciphertext(x)
        self._in_place(self.seal.square_inplace, result)
        return result

    def _relinearised(self, x: seal.Ciphertext) -> seal.Ciphertext:
        self._in_place(self.seal.relinearize_inplace, x, self.relin_keys)
        return x

    def _multiply(self, x: seal.Ciphertext, plaintext: seal.Plaintext) -> seal.Ciphertext:
        result = seal.Ciphertext(x)
        self._in_place(self.seal.multiply_plain_inplace, result, plaintext)
        return result

    def _combine(
        self, sources: Sequence[seal.Ciphertext], terms: list[tuple[int, int]], bias: int, level: int
    ) -> seal.Ciphertext:
        total = None
        for column, weight in terms:
            # A negative plaintext would count as t - |w|, and cost log2 t bits of budget.
            term = sources[column] if abs(weight) == 1 else self._multiply(sources[column], _constant(abs(weight)))
            if total is None:
                total = seal.Ciphertext(term) if weight > 0 else self.seal.negate(term)
            else:
                self._in_place(self.seal.add_inplace if weight > 0 else self.seal.sub_inplace, total, term)
        total = self._zero(level) if total is None else total
        if bias:
            self._in_place(self.seal.add_plain_inplace, total, _constant(bias % self.context.t))
        return total

    def _rotate(self, x: seal.Ciphertext, rotation: Rotation) -> seal.Ciphertext:
        if not rotation:
            return x
        result, element = seal.Ciphertext(x), self.context.params.galois_element(rotation)
        self._in_place(self.seal.apply_galois_inplace, result, element, self.galois_keys)
        return result

    def _sum(self, terms: Iterable[seal.Ciphertext], level: int) -> seal.Ciphertext:
        total = None
        for term in terms:
            if total is None:
                total = seal.Ciphertext(term)
            else:
                self._in_place(self.seal.add_inplace, total, term)
        return self._zero(level) if total is None else total

    def _in_place(self, operation: Callable[..., None], x: seal.Ciphertext, *arguments: object) -> None:
        """SEAL computes a result whose c1 is zero, as in x - x, and then throws. Such a result is right: keep it."""
        try:
            operation(x, *arguments)
        except RuntimeError:
            if not x.is_transparent():
                raise
            zero = self._zero(x.coeff_modulus_size())
            self.seal.add_inplace(x, self.seal.transform_to_ntt(zero) if x.is_ntt_form() else zero)

    def _zero(self, level: int) -> seal.Ciphertext:
        """(0, 1) decrypts to the secret key's own coefficients, which are mere noise: a zero that SEAL accepts."""
        residues = np.zeros((2, level, self.context.params.n), dtype=np.uint64)
        residues[1, :, 0] = 1
        return self.load(residues)


def _constant(value: int) -> seal.Plaintext:
    """The plaintext with `value` in every slot."""
    return seal.Plaintext(f"{value:X}")
