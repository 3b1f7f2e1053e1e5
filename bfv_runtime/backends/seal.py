"""The reference back end: stock SEAL, through seal-python. Weights are encoded once, in NTT form."""

from collections.abc import Mapping, Sequence

import seal

from bfv_runtime.adapters.seal import SealContext
from bfv_runtime.backends.base import Backend, Slots
from bfv_runtime.backends.stock import StockEvaluator
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.geometry import Rotation


class SealBackend(Backend):
    name = "seal"
    holds_gil = True

    def evaluator(self, t: int) -> "SealEvaluator":
        return SealEvaluator(SealContext(self.params, t), self.keys)


class SealEvaluator(StockEvaluator[seal.Ciphertext, seal.Plaintext]):
    context: SealContext

    def __init__(self, context: SealContext, keys: Mapping[Rotation, Residues]) -> None:
        self.context = context
        self.seal = stock = seal.Evaluator(context.context)
        relin_keys, galois_keys = context.relin_keys(keys), context.galois_keys(keys)
        element = context.params.geometry.galois_element
        self._add, self._subtract, self._negate = stock.add_inplace, stock.sub_inplace, stock.negate_inplace
        self._add_plaintext, self._multiply_plaintext = stock.add_plain_inplace, stock.multiply_plain_inplace
        self._square, self._drop_prime = stock.square_inplace, stock.mod_switch_to_next_inplace
        self._relinearise = lambda x: stock.relinearize_inplace(x, relin_keys)
        self._rotate = lambda x, rotation: stock.apply_galois_inplace(x, element(rotation), galois_keys)

    def encode(self, slots: Slots, level: int) -> seal.Plaintext:
        return self.seal.transform_to_ntt(self.context.encode(slots), self.context.parms_ids[level])

    def diagonal_products(
        self,
        babies: Sequence[tuple[seal.Ciphertext, Rotation]],
        rows: Sequence[Sequence[tuple[int, seal.Plaintext]]],
        level: int,
    ) -> list[seal.Ciphertext]:
        rotated = [self.seal.transform_to_ntt(self._rotated(x, rotation)) for x, rotation in babies]
        products = ((self._applied(self._multiply_plaintext, rotated[b], d) for b, d in row) for row in rows)
        sums = [self._sum(terms, level) for terms in products]
        return [self.seal.transform_from_ntt(total) if total.is_ntt_form() else total for total in sums]

    def _copy(self, x: seal.Ciphertext) -> seal.Ciphertext:
        return seal.Ciphertext(x)

    def _level(self, x: seal.Ciphertext) -> int:
        return int(x.coeff_modulus_size())

    def _constant(self, value: int) -> seal.Plaintext:
        return seal.Plaintext(f"{value % self.context.t:X}")

    def _zero_like(self, x: seal.Ciphertext) -> seal.Ciphertext:
        zero = super()._zero_like(x)
        return self.seal.transform_to_ntt(zero) if x.is_ntt_form() else zero
