"""What operations cost on the native core, in NTTs of one limb.

experiments/costs.py fits the constants to the times of the shipped models' steps. They are fixed, so that every machine
compiles the same plan; speed.py turns a cost into seconds on this one.
"""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np

from bfv_runtime import program
from bfv_runtime.program import Hoisting

_NTT = 1.0
_MULTIPLY = 0.125  # one limb times a scalar, with a reduction
_ADD = 0.03  # the same without one: the scalar is 8 or less
_MOVE = 0.25  # one limb read from memory or written to it, or permuted
_KEY = 0.49  # one limb times the two of a key
_DIAGONAL = 0.39  # the two limbs of a ciphertext times one of a diagonal, which comes from memory
_ENCODE = 6.5  # from integers to a plaintext
_WIRE = 20.0  # per level of one ciphertext: SEAL's encryption or decryption, and the way there

SMALL_WEIGHT = 8


class Products(NamedTuple):
    """The counts of a Diagonals step, or of one of its rounds."""

    sources: int
    decomposed: int  # the sources that are rotated at all
    rotations: int
    products: int
    outputs: int


def diagonals(counts: Products, hoisting: Hoisting, level: int) -> float:
    """A Diagonals step whose weights are encoded already."""
    sources, decomposed, rotations, products, outputs = counts
    if hoisting == "none":
        decomposed = rotations
    total = decomposed * _decomposition(level) + rotations * _key_product(level) + sources * 2 * level * (_NTT + _MOVE)
    if hoisting != "double":  # each rotation leaves NTT form, and enters it again
        total += rotations * (_division(level) + 2 * level * (_NTT + _MOVE))
    return total + products * (level + 1) * _DIAGONAL + outputs * _division(level)


def rotate_sum(rotations: int, outputs: int, level: int) -> float:
    """A RotateSum step."""
    each = _decomposition(level) + _key_product(level) + level * (_MOVE + 3 * _MULTIPLY)
    return rotations * each + min(rotations, outputs) * _division(level) + outputs * 2 * level * _MOVE


def scalars(small: int, large: int, moved: int, level: int) -> float:
    """A Combine step: its terms by the size of their weights, and the ciphertexts that it reads and writes."""
    return 2 * level * (small * _ADD + large * (_ADD + _MULTIPLY) + moved * _MOVE)


def squares(count: int, outputs: int, level: int) -> float:
    """Squares that are scaled down and relinearised as `outputs` ciphertexts. They take level + 1 further primes."""
    limbs, conversion = 2 * level + 1, (level + 1) * (level + 3) * _MULTIPLY
    tensor = 2 * conversion + limbs * (2 * _NTT + 3 * _MULTIPLY + _MOVE)
    finish = 3 * limbs * _NTT + 6 * conversion + _decomposition(level) + _key_product(level) + _division(level)
    return count * tensor + outputs * finish


def square_sums(count: int, small: int, large: int, outputs: int, level: int) -> float:
    """A SquareSums step. Its terms are of 3 polynomials, on the further primes too."""
    return squares(count, outputs, level) + 1.5 * scalars(2 * small, large, outputs, 2 * level + 1)


def transfer(ciphertexts: int, level: int) -> float:
    """The client's work on ciphertexts of a request or of a response."""
    return ciphertexts * level * _WIRE


def loading(ciphertexts: int, level: int) -> float:
    """The server's work on them."""
    return ciphertexts * 2 * level * 3 * _MOVE


def switching(ciphertexts: int, level: int, target: int) -> float:
    """Dropping primes, down to `target`."""
    return ciphertexts * sum(2 * each * (3 * _MULTIPLY + _MOVE) for each in range(target, level))


def by_level(step: program.Step, reads: int) -> Callable[[int], float]:
    """The cost of a step, as a function of its level. `reads` counts the ciphertexts that its tiles read."""
    match step:
        case program.Diagonals():
            counts = Products(*map(sum, zip(Products(0, 0, 0, 0, 0), *_rounds(step), strict=True)))
            encoded = 0 if step.stored else counts.products
            return lambda level: diagonals(counts, step.hoisting, level) + encoded * (_ENCODE + (level + 1) * _NTT)
        case program.RotateSum():
            rotations = sum(rotation != 0 for row in step.rows for _, rotation in row)
            return lambda level: rotate_sum(rotations, step.outputs, level)
        case program.Combine() | program.SquareSums():
            large = int(np.count_nonzero(np.abs(step.weights) > SMALL_WEIGHT))
            small = len(step.weights) - large
            if isinstance(step, program.SquareSums):
                return lambda level: square_sums(reads, small, large, step.outputs, level)
            return lambda level: scalars(small, large, reads + step.outputs, level)
        case program.Square():
            return lambda level: squares(step.outputs, step.outputs, level)
    return lambda level: step.outputs * (2 * _ENCODE + 4 * level * _MOVE)


def _rounds(step: program.Diagonals) -> list[Products]:
    counts = []
    for used, rows in chain.from_iterable(step.rounds.values()):
        babies = [step.babies[baby] for baby in used]
        rotated, products = [source for source, rotation in babies if rotation], sum(map(len, rows.values()))
        counts.append(
            Products(len({source for source, _ in babies}), len(set(rotated)), len(rotated), products, len(rows))
        )
    return counts


def _decomposition(level: int) -> float:
    return level * (level + 1) * _NTT


def _key_product(level: int) -> float:
    return (level + 1) * (level * _KEY + 2 * _MOVE)


def _division(level: int) -> float:
    return 2 * (level + 1) * (_NTT + 3 * _MULTIPLY)
