"""What BFV's operations cost on the native core, in NTTs of one limb.

experiments/costs.py fits the constants to the times of the shipped models' steps. They are fixed, so that every machine
compiles the same plan; plan/speed.py turns a cost into seconds on this one.
"""

from itertools import chain
from typing import assert_never

import numpy as np

from bfv_runtime import program
from bfv_runtime.compiler.frontend.stages import Indices
from bfv_runtime.compiler.lowering.base import Products
from bfv_runtime.schemes.bfv import bfv_basis
from bfv_runtime.schemes.keyswitch import KeySwitchBasis

_NTT = 1.0
_MULTIPLY = 0.11  # one limb times a scalar, with a reduction
_ADD = 0.04  # the same without one: the scalar is 8 or less
_MOVE = 0.33  # one limb read from memory or written to it, or permuted
_KEY = 0.33  # one limb times the two of a key
_DIAGONAL = 0.38  # the two limbs of a ciphertext times one of a diagonal, which comes from memory
_ENCODE = 4.0  # from integers to a plaintext
_WIRE = 20.0  # per level of one ciphertext: SEAL's encryption or decryption, and the way there
_SMALL_WEIGHT = 8


class BfvCosts:
    """The costs at one level, under one basis for key switching. `link` is that of one limb on the way."""

    def __init__(self, basis: KeySwitchBasis, level: int, link: float = 0) -> None:
        self.link = link
        self.basis, self.level, self._raised = basis, level, basis.raised_limbs(level)
        self._mod_up = basis.digits(level) * self._raised * _NTT
        self._key_product = self._raised * (basis.digits(level) * _KEY + 2 * _MOVE)
        self._mod_down = 2 * self._raised * (_NTT + 3 * _MULTIPLY)

    @classmethod
    def typical(cls, n: int, link: float = 0) -> "BfvCosts":
        """The costs at a level that is usual for ring degree `n`. They count primes, so these need no values yet."""
        level = max(n // 3072 + 1, 2)
        return cls(bfv_basis((0,) * (level + 1)), level, link)

    def at(self, level: int) -> "BfvCosts":
        return BfvCosts(self.basis, level, self.link)

    def diagonals(self, counts: Products, hoisting: program.Hoisting) -> float:
        """The cost of a Diagonals step whose weights are encoded already."""
        sources, decomposed, rotations, products, outputs = counts
        total = (rotations if hoisting == "none" else decomposed) * self._mod_up + rotations * self._key_product
        total += sources * 2 * self.level * (_NTT + _MOVE)
        if hoisting != "double":  # each rotation leaves NTT form, and enters it again
            total += rotations * (self._mod_down + 2 * self.level * (_NTT + _MOVE))
        return total + products * self._raised * _DIAGONAL + outputs * self._mod_down

    def rotate_sum(self, rotations: int, outputs: int) -> float:
        """The cost of a RotateSum step."""
        each = self._mod_up + self._key_product + self.level * _MOVE  # as a rule, the first polynomial stays raised
        return rotations * each + min(rotations, outputs) * self._mod_down * 3 / 4 + outputs * 2 * self.level * _MOVE

    def scalars(self, weights: Indices, moved: int) -> float:
        """The cost of a Combine step with these weights, which reads and writes `moved` ciphertexts."""
        return 2 * self.level * _scalar_terms(weights, moved)

    def squares(self, count: int, outputs: int) -> float:
        """The cost of `count` squares that are scaled down and relinearised as `outputs` ciphertexts."""
        auxiliary = self.level + 1  # the further primes that a product of ciphertexts takes
        limbs, conversion = self.level + auxiliary, auxiliary * (self.level + 3) * _MULTIPLY
        tensor = 2 * conversion + limbs * (2 * _NTT + 3 * _MULTIPLY + _MOVE)
        finish = 3 * limbs * _NTT + 6 * conversion + self._mod_up + self._key_product + self._mod_down
        return count * tensor + outputs * finish

    def square_sums(self, count: int, weights: Indices, outputs: int) -> float:
        """The cost of a SquareSums step. Its terms are of 3 polynomials, on the auxiliary primes too."""
        return self.squares(count, outputs) + 1.5 * (2 * (2 * self.level + 1) * _scalar_terms(weights, outputs, adds=2))

    def transfer(self, ciphertexts: int) -> float:
        """The client's work on ciphertexts of a request or of a response, and their time on the link."""
        return ciphertexts * self.level * (_WIRE + self.link)

    def loading(self, ciphertexts: int) -> float:
        """The server's work on the ciphertexts of a request."""
        return ciphertexts * 2 * self.level * 3 * _MOVE

    def switching(self, ciphertexts: int, target: int) -> float:
        """The cost of dropping primes, down to the level `target`."""
        return ciphertexts * sum(2 * each * (3 * _MULTIPLY + _MOVE) for each in range(target, self.level))

    def step(self, step: program.Step, reads: int) -> float:
        """The cost of a step whose tiles read `reads` ciphertexts."""
        match step:
            case program.Diagonals():
                counts = _products(step)
                encoded = 0 if step.stored else counts.products
                return self.diagonals(counts, step.hoisting) + encoded * (_ENCODE + self._raised * (_NTT + _MOVE))
            case program.RotateSum():
                rotated = [[source for source, rotation in row if rotation] for row in step.rows]
                shared = sum(len(row) - len(set(row)) for row in rotated)
                return self.rotate_sum(sum(map(len, rotated)), step.outputs) - shared * self._mod_up
            case program.Combine():
                return self.scalars(step.weights, reads + step.outputs)
            case program.SquareSums():
                return self.square_sums(reads, step.weights, step.outputs)
            case program.Square():
                return self.squares(step.outputs, step.outputs)
            case program.AddPlain() | program.Conceal():
                return step.outputs * (2 * _ENCODE + 4 * self.level * _MOVE)
            case program.CkksOnly():
                raise AssertionError("that step is CKKS's alone")
            case _:
                assert_never(step)


def _scalar_terms(weights: Indices, moved: int, adds: int = 1) -> float:
    """The cost of scalar sums for each limb, if a small weight takes `adds` additions."""
    large = int(np.count_nonzero(np.abs(weights) > _SMALL_WEIGHT))
    return adds * (len(weights) - large) * _ADD + large * (_ADD + _MULTIPLY) + moved * _MOVE


def _products(step: program.Diagonals) -> Products:
    counts = [(0, 0, 0, 0, 0)]
    for used, rows in chain.from_iterable(step.rounds.values()):
        babies = [step.babies[baby] for baby in used]
        sources, rotated = {source for source, _ in babies}, [source for source, rotation in babies if rotation]
        counts.append((len(sources), len(set(rotated)), len(rotated), sum(map(len, rows.values())), len(rows)))
    return Products(*map(sum, zip(*counts, strict=True)))
