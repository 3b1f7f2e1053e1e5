"""The time and the memory that a CKKS circuit takes on the native core. Time is counted in NTTs of one limb.

experiments/costs.py fits the constants.
"""

from typing import assert_never

from bfv_runtime.program import circuit as gates
from bfv_runtime.program.circuit import Circuit, Gate, Operation, Plaintexts, keys_of
from bfv_runtime.schemes.bfv import RESIDUE_BYTES
from bfv_runtime.schemes.ckks import CkksParams
from bfv_runtime.schemes.keyswitch import KeySwitchBasis

_NTT = 0.97  # speed.py scales from a smaller ring, which stays in the cache
_TERM = 0.03  # one limb times a scalar, within a sum
_MOVE = 0.24  # one limb read from memory or written to it
_KEY = 0.45  # one limb times the two of a key
_RUN = 0.13  # the two limbs of a ciphertext times a plaintext that repeats
_SHARED = 0.35  # what a series saves of that, as its sums share their operands
_PACKED = 0.15  # the product of _RUN, with a plaintext that does not repeat
_LEAST_RUN = 16  # the core's kLeastRun


class CkksCosts:
    """The costs at one level, under one basis for key switching."""

    def __init__(self, basis: KeySwitchBasis, level: int, n: int) -> None:
        self.basis, self.level, self.n, self.raised = basis, level, n, basis.raised_limbs(level)
        sizes = [min(basis.digit_size, level - start) for start in range(0, level, basis.digit_size)]
        self.mod_up = sum(_extension(size, self.raised - size) for size in sizes)
        self.key_product = self.raised * (len(sizes) * _KEY + 2 * _MOVE)

    def mod_down(self, drops: int = 0) -> float:
        """Of both polynomials."""
        kept = self.level - drops
        return 2 * (_extension(self.raised - kept, kept) + 2 * kept * _TERM) if kept < self.raised else 0

    def rotate_sum(self, rotations: int, outputs: int) -> float:
        each = self.mod_up + self.key_product + self.level * _MOVE
        return rotations * each + min(rotations, outputs) * self.mod_down() + outputs * 2 * self.raised * _MOVE

    def plain_product(self, coefficients: int, limbs: int, stored: bool) -> float:
        """One product with a plaintext, and unless it is `stored`, its transform."""
        share = coefficients / self.n
        if _has_runs(coefficients, self.n):
            return limbs * (_RUN + (0 if stored else share * (_NTT + 4 * _MOVE)))
        return limbs * (_PACKED + (0 if stored else share * (_NTT + _TERM) + 2 * _MOVE))


def gate_cost(gate: Gate, params: CkksParams) -> float:
    operation, level, results = gate.operation, gate.operation.level, len(gate.results)
    costs, switches = CkksCosts(_basis(operation, params), level, params.n), len(keys_of(operation))
    relinearisation = costs.mod_up + costs.key_product + 2 * level * _MOVE
    match operation:
        case gates.Combine():
            return 2 * level * (len(operation.operands) + 1) * _MOVE
        case gates.AddPlain():
            return costs.plain_product(operation.plaintexts.coefficients, level, stored=False) + 2 * level * _MOVE
        case gates.RotateSum():
            return costs.rotate_sum(switches, 1)
        case gates.Products(plaintexts=plaintexts, rows=rows):
            rotated = [x.number for x, key in zip(operation.operands, operation.keys, strict=True) if key]
            each = costs.plain_product(plaintexts.coefficients, costs.raised, plaintexts.stored > 0)
            giants = (len(rows) - results) * (costs.mod_down() / 2 + costs.mod_up + costs.key_product)
            sums = plaintexts.count * each + 2 * (len(rows) * costs.raised + level) * _MOVE
            babies = len(set(rotated)) * costs.mod_up + len(rotated) * costs.key_product
            return babies + sums + giants + results * costs.mod_down(operation.drops)
        case gates.Multiply():
            is_fused = len(operation.operands) == 2 and not operation.constant  # then no tensor is written out
            moved = 2 * len(operation.operands) + (1 if is_fused else 5)
            return moved * level * _MOVE + relinearisation + costs.mod_down(1)
        case gates.Series(plaintexts=plaintexts):
            tensors = 2 * plaintexts.count // operation.low * level * _RUN + 2 * len(operation.operands) * level * _MOVE
            products = plaintexts.count * costs.plain_product(plaintexts.coefficients, level, stored=False)
            products -= plaintexts.count * level * _RUN * _SHARED * _has_runs(plaintexts.coefficients, params.n)
            return products + tensors + results * (relinearisation + costs.mod_down(2))
        case gates.Raise():
            return 2 * (level + 1) * _NTT
        case gates.Conceal():
            return 2 * costs.plain_product(params.n, level, stored=False) + costs.mod_down(1) + 40 * _NTT
        case _:
            assert_never(operation)


def plaintext_bytes(circuit: Circuit) -> int:
    """The memory of the coefficients of all plaintexts, and of the limbs that are stored."""
    n = circuit.params.n
    return sum(8 * each.count * each.coefficients + each.stored * _limb_bytes(each, n) for each in circuit.plaintexts())


def working_bytes(circuit: Circuit, threads: int = 1) -> int:
    """The most memory that one run takes at a time, with its operations split over `threads`."""
    limb_bytes = 8 * circuit.params.n
    live, peak = sum(2 * x.level * limb_bytes for x in circuit.request), 0
    for gate, freed in zip(circuit.gates, circuit.last_uses(), strict=True):
        live += sum(2 * x.level * limb_bytes for x in gate.results)
        peak = max(peak, live + _scratch_bytes(gate, circuit.params, threads))
        live -= sum(2 * x.level * limb_bytes for x in freed)
    return peak


def _scratch_bytes(gate: Gate, params: CkksParams, threads: int) -> int:
    operation, level = gate.operation, gate.operation.level
    raised = _basis(operation, params).raised_limbs(level)
    limbs, encoded = 4 * level + 3 * raised, 0
    if isinstance(operation, gates.Products | gates.Series):
        sums = (
            2 * raised * len(operation.rows) if isinstance(operation, gates.Products) else 3 * level * len(gate.results)
        )
        limbs += sums + 2 * level * len({x.number for x in operation.operands}) * isinstance(operation, gates.Products)
        encoded = 0 if operation.plaintexts.stored else threads * _limb_bytes(operation.plaintexts, params.n)
    return 8 * params.n * limbs + encoded


def _limb_bytes(plaintexts: Plaintexts, n: int) -> int:
    return plaintexts.count * (
        8 * plaintexts.coefficients if _has_runs(plaintexts.coefficients, n) else RESIDUE_BYTES * n
    )


def _has_runs(coefficients: int, n: int) -> bool:
    return coefficients * _LEAST_RUN <= n


def _basis(operation: Operation, params: CkksParams) -> KeySwitchBasis:
    keys = keys_of(operation)
    return params.basis_of(keys[0]) if keys else KeySwitchBasis(params.q, (), 1)


def _extension(given: int, wanted: int) -> float:
    return given * (_NTT + _MOVE + _TERM) + wanted * (_NTT + (given + 1) * _TERM)
