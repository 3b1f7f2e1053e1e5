"""What operations cost on the native core, in NTTs of one limb. The compiler only compares these figures.

Layouts are chosen before the parameters are, so they are costed at a typical level.
"""

from collections.abc import Callable

from bfv_runtime import program

_TYPICAL_LEVEL = 3
_PASS = 0.25  # one multiply-add, or one permutation, over a limb
_WIRE = 12.0  # per level of one ciphertext: SEAL's encryption or decryption, and the way there


def diagonals(decomposed: int, rotations: int, products: int, outputs: int, level: int = _TYPICAL_LEVEL) -> float:
    """A Diagonals step: how many sources are rotated at all, how many rotations, products and outputs there are."""
    return (level + 1) * (
        decomposed * (level + 1)
        + rotations * (2 * level + 3) * _PASS
        + products * 2 * _PASS
        + outputs * 2 * (1 + 2 * _PASS)
    )


def rotate_sum(rotations: int, outputs: int, level: int = _TYPICAL_LEVEL) -> float:
    """A RotateSum step."""
    return (level + 1) * (rotations * (level + (2 * level + 6) * _PASS) + min(rotations, outputs) * 2 * (1 + 3 * _PASS))


def folds(rounds: int, ciphertexts: int) -> float:
    """Rounds of rotating and adding."""
    return rounds * rotate_sum(ciphertexts, ciphertexts)


def squares(count: int, level: int = _TYPICAL_LEVEL) -> float:
    """A Square step: 5 transforms on each limb of Q and B, 8 base conversions, and a key switch."""
    return count * (5 * (2 * level + 1) + 8 * (level + 1) * (level + 2) * _PASS + rotate_sum(1, 1, level))


def keys(count: int) -> float:
    """Keys take no time per request, but memory and set-up. This tips near ties towards fewer."""
    return 4.0 * count


def transfer(ciphertexts: int, level: int = _TYPICAL_LEVEL) -> float:
    """Ciphertexts of a request or of a response."""
    return ciphertexts * level * _WIRE


def by_level(step: program.Step) -> Callable[[int], float]:
    """The cost of a step, as a function of its level."""
    match step:
        case program.Diagonals():
            rotated = [source for source, rotation in step.babies if rotation]
            counts = len(set(rotated)), len(rotated), len(step.diagonals), step.outputs
            return lambda level: diagonals(*counts, level)
        case program.RotateSum():
            rotations = sum(rotation != 0 for row in step.rows for _, rotation in row)
            return lambda level: rotate_sum(rotations, step.outputs, level)
        case program.Combine():
            return lambda level: len(step.weights) * 2 * level * _PASS
        case program.Square():
            return lambda level: squares(step.outputs, level)
        case program.Conceal():
            return lambda level: transfer(step.outputs, level)
    return lambda level: step.outputs * (1 + 2 * level * _PASS)
