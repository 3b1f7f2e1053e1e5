"""The program's steps on SEAL's own operations, whichever bindings reach them."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

import numpy as np

from bfv_runtime.backends.base import Ciphertext, Diagonal, Evaluator, ScalarRows, Slots
from bfv_runtime.plan.messages import check_ranges
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.geometry import Rotation


class StockEvaluator(Evaluator[Ciphertext, Diagonal]):
    """A subclass names SEAL's operations in its bindings. Each of them changes its first argument in place."""

    context: Any  # the adapter of those bindings: a SealContext or a PyfhelContext
    _add: Callable[[Ciphertext, Ciphertext], object]
    _subtract: Callable[[Ciphertext, Ciphertext], object]
    _negate: Callable[[Ciphertext], object]
    _add_plaintext: Callable[[Ciphertext, Any], object]
    _multiply_plaintext: Callable[[Ciphertext, Any], object]
    _square: Callable[[Ciphertext], object]
    _relinearise: Callable[[Ciphertext], object]
    _rotate: Callable[[Ciphertext, Rotation], object]
    _drop_prime: Callable[[Ciphertext], object]

    @abstractmethod
    def _copy(self, x: Ciphertext) -> Ciphertext: ...

    @abstractmethod
    def _level(self, x: Ciphertext) -> int: ...

    @abstractmethod
    def _constant(self, value: int) -> Any:
        """The plaintext with `value`, which is centred modulo t, in every slot."""

    def load(self, residues: Residues) -> Ciphertext:
        check_ranges(residues, self.context.params.q[: residues.shape[1]], "the request")
        return cast(Ciphertext, self.context.ciphertext(residues))

    def store(self, x: Ciphertext) -> Residues:
        return cast(Residues, self.context.residues(x))

    def switch(self, x: Ciphertext, level: int) -> Ciphertext:
        drops = self._level(x) - level
        result = self._copy(x) if drops else x
        for _ in range(drops):
            self._in_place(self._drop_prime, result)
        return result

    def rotations(self, babies: Sequence[tuple[Ciphertext, Rotation]], level: int) -> list[Ciphertext]:
        return [self._rotated(x, rotation) for x, rotation in babies]

    def rotate_sum(self, terms: Sequence[tuple[Ciphertext, Rotation]], level: int) -> Ciphertext:
        match terms:  # SEAL shares no work between rotations, so two folds at once are faster one after the other
            case [(x, 0), (_, a), (_, b), (_, both)] if both == a + b < self.context.params.n // 2 and all(
                each is x for each, _ in terms
            ):
                half = self.rotate_sum([(x, 0), (x, a)], level)
                return self.rotate_sum([(half, 0), (half, b)], level)
        return self._sum((self._rotated(x, rotation) for x, rotation in terms), level)

    def combine(self, sources: Sequence[Ciphertext], rows: ScalarRows, level: int) -> list[Ciphertext]:
        return [self._combine(sources, terms, bias, level) for terms, bias in rows.each()]

    def square_sums(self, sources: Sequence[Ciphertext], rows: ScalarRows, level: int) -> list[Ciphertext]:
        sums = self.combine([self._applied(self._square, x) for x in sources], rows, level)
        return [self._in_place(self._relinearise, x) for x in sums]

    def add_plain(self, x: Ciphertext, slots: Slots) -> Ciphertext:
        return self._applied(self._add_plaintext, x, self.context.encode(slots))

    def square(self, x: Ciphertext) -> Ciphertext:
        return self._in_place(self._relinearise, self._applied(self._square, x))

    def _combine(
        self, sources: Sequence[Ciphertext], terms: list[tuple[int, int]], bias: int, level: int
    ) -> Ciphertext:
        total = None
        for column, weight in terms:
            term = sources[column]
            if abs(weight) != 1:  # a negative plaintext would count as t - |w|, and cost log2 t bits of budget
                term = self._applied(self._multiply_plaintext, term, self._constant(abs(weight)))
            if total is None:
                total = self._copy(term) if weight > 0 else self._applied(self._negate, term)
            else:
                self._in_place(self._add if weight > 0 else self._subtract, total, term)
        total = self._zero(level) if total is None else total
        return self._in_place(self._add_plaintext, total, self._constant(bias)) if bias else total

    def _rotated(self, x: Ciphertext, rotation: Rotation) -> Ciphertext:
        return self._applied(self._rotate, x, rotation) if rotation else x

    def _sum(self, terms: Iterable[Ciphertext], level: int) -> Ciphertext:
        total = None
        for term in terms:
            total = self._copy(term) if total is None else self._in_place(self._add, total, term)
        return self._zero(level) if total is None else total

    def _applied(self, operation: Callable[..., object], x: Ciphertext, *arguments: object) -> Ciphertext:
        return self._in_place(operation, self._copy(x), *arguments)

    def _in_place(self, operation: Callable[..., object], x: Ciphertext, *arguments: object) -> Ciphertext:
        """SEAL computes a result whose c1 is zero, as in x - x, and then throws. Such a result is right: keep it."""
        try:
            operation(x, *arguments)
        except RuntimeError as error:
            if "transparent" not in str(error):
                raise
            self._add(x, self._zero_like(x))
        return x

    def _zero_like(self, x: Ciphertext) -> Ciphertext:
        return self._zero(self._level(x))

    def _zero(self, level: int) -> Ciphertext:
        """(0, 1) decrypts to the secret key's own coefficients, which are mere noise: a zero that SEAL accepts."""
        residues = np.zeros((2, level, self.context.params.n), dtype=np.uint64)
        residues[1, :, 0] = 1
        return self.load(residues)
