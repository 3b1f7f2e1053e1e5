"""The stack of Legiest et al.: Pyfhel, and the SEAL that it bundles. It has no NTT form, so a product takes its own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bfv_runtime.adapters.pyfhel import PyCtxt, PyfhelContext, PyPtxt, drop_prime
from bfv_runtime.backends.base import Backend, Slots
from bfv_runtime.backends.stock import StockEvaluator
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.geometry import Rotation


class PyfhelBackend(Backend):
    name = "pyfhel"
    holds_gil = True

    def evaluator(self, t: int) -> "PyfhelEvaluator":
        return PyfhelEvaluator(PyfhelContext(self.params, t), self.keys)


class SignedPlaintext(NamedTuple):
    plaintext: PyPtxt
    negated: bool


class PyfhelEvaluator(StockEvaluator[PyCtxt, SignedPlaintext]):
    context: PyfhelContext

    def __init__(self, context: PyfhelContext, keys: Mapping[Rotation, Residues]) -> None:
        context.load_keys(keys)
        he, swap = context.he, context.params.geometry.swap
        self.context = context
        self._add, self._subtract, self._negate = he.add, he.sub, he.negate
        self._add_plaintext, self._multiply_plaintext = he.add_plain, he.multiply_plain
        self._square, self._relinearise, self._drop_prime = he.square, he.relinearize, drop_prime
        self._rotate = lambda x, rotation: he.flip(x) if rotation == swap else he.rotate(x, rotation)

    def encode(self, slots: Slots, level: int) -> SignedPlaintext:
        """SEAL takes a plaintext's only coefficient as t - |w| if it is negative, which costs log2 t bits of budget."""
        plaintext = self.context.encode(slots)
        coefficients = self.context.coefficients(plaintext)
        negated = np.count_nonzero(coefficients) == 1 and int(coefficients.max()) > self.context.t // 2
        return SignedPlaintext(self.context.encode(-slots) if negated else plaintext, bool(negated))

    def diagonal_products(
        self,
        babies: Sequence[tuple[PyCtxt, Rotation]],
        rows: Sequence[Sequence[tuple[int, SignedPlaintext]]],
        level: int,
    ) -> list[PyCtxt]:
        rotated = self.rotations(babies, level)
        return [self._sum((self._product(rotated[baby], diagonal) for baby, diagonal in row), level) for row in rows]

    def _product(self, x: PyCtxt, diagonal: SignedPlaintext) -> PyCtxt:
        product = self._applied(self._multiply_plaintext, x, diagonal.plaintext)
        return self._in_place(self._negate, product) if diagonal.negated else product

    def _copy(self, x: PyCtxt) -> PyCtxt:
        return x.copy()

    def _level(self, x: PyCtxt) -> int:
        return self.context.level(x)

    def _constant(self, value: int) -> PyPtxt:
        return self.context.encode(np.full(self.context.params.n, value))
