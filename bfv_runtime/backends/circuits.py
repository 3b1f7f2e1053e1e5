"""Run a CKKS circuit on the native core."""

import os
from collections.abc import Iterable
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from bfv_runtime import _core
from bfv_runtime.plan.keys import SeededKey
from bfv_runtime.plan.messages import Watch, out_of_range
from bfv_runtime.program import circuit as gates
from bfv_runtime.program.circuit import Circuit, Operation
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.ckks import RESPONSE_LEVEL, KeyName
from bfv_runtime.schemes.core import instruction_set
from bfv_runtime.schemes.embedding import Slots, to_coefficients
from bfv_runtime.schemes.seeds import with_public_halves

_CONCEALING = 2.0**10  # the size of the noise in slots that hold no logit; their mask leaves next to nothing of them

Keys = dict[KeyName, _core.SwitchKey]
Mask = NDArray[np.bool_]


class NativeCircuit:
    """A circuit with its plaintexts encoded. It changes no state, so any number of threads may run it at once."""

    def __init__(self, circuit: Circuit, threads: int = 1) -> None:
        self._circuit, self._freed = circuit, circuit.last_uses()
        self._ring = _core.CkksRing(circuit.params.n, circuit.params.q, instruction_set(), threads)
        self._encoded = {each: self._encode(each.slots(), each.stored) for each in circuit.plaintexts()}

    def load_keys(self, keys: Iterable[SeededKey]) -> Keys:
        """The keys as the core holds them. Only one at a time exists in any other form."""
        return {key.name: self._load_key(key) for key in keys}

    def run(self, keys: Keys, request: list[Residues], logits: Mask, watch: Watch) -> list[Residues]:
        """The response, which shows only the slots [ciphertext, slot] in `logits`. `watch` is told of each gate."""
        circuit = self._circuit
        with self._ring:
            held = {x.number: self._load(each) for x, each in zip(circuit.request, request, strict=True)}
            for (operation, layer, results), freed in zip(circuit.gates, self._freed, strict=True):
                watch(layer)
                made = self._apply(operation, [held[x.number] for x in operation.operands], keys, logits)
                held.update((x.number, made.pop(0)) for x in results)
                for x in freed:
                    del held[x.number]
        response = [np.empty((2, RESPONSE_LEVEL, circuit.params.n), dtype=np.uint64) for _ in circuit.response]
        for x, residues in zip(circuit.response, response, strict=True):
            held[x.number].store(residues)
        return response

    def _apply(
        self,
        operation: Operation,
        operands: list[_core.CkksCiphertext],
        keys: Keys,
        logits: Mask,
    ) -> list[_core.CkksCiphertext]:
        ring, level = self._ring, operation.level

        def key(name: KeyName | None) -> _core.SwitchKey | None:
            return None if name is None else keys[name]

        match operation:
            case gates.Combine(factors=factors, constant=constant):
                return [ring.combine(level, list(zip(operands, factors, strict=True)), constant)]
            case gates.AddPlain():
                return [ring.add_plain(level, operands[0], self._encoded[operation.plaintexts])]
            case gates.RotateSum(drops=drops):
                return [ring.rotate_sum(level, list(zip(operands, map(key, operation.keys), strict=True)), drops)]
            case gates.Products(rows=rows, plaintexts=plaintexts, giant=giant, drops=drops):
                babies = list(zip(operands, map(key, operation.keys), strict=True))
                return ring.diagonal_products(level, babies, rows, self._encoded[plaintexts], key(giant), drops)
            case gates.Multiply(factors=factors, constant=constant):
                paired = len(operands) - len(factors)
                pairs = list(zip(operands[:paired:2], operands[1:paired:2], strict=True))
                terms = list(zip(operands[paired:], factors, strict=True))
                return [ring.multiply(level, pairs, terms, constant, keys[operation.key])]
            case gates.Series(low=low, plaintexts=plaintexts):
                return ring.series(
                    level, operands[:low], operands[low:], self._encoded[plaintexts], keys[operation.key]
                )
            case gates.Raise():
                return [operands[0].raised(level, operation.even)]
            case gates.Conceal():
                shown = logits[operation.index][None]
                mask = self._encode(shown * operation.mask_scale)
                (masked,) = ring.diagonal_products(level, [(operands[0], None)], [[0]], mask, None, 1)
                real, imaginary = np.frombuffer(os.urandom(16 * shown.size), np.int64).reshape(2, -1) / 2.0**63
                noise = (real * ~shown + 1j * imaginary) * _CONCEALING * self._circuit.params.scale
                return [ring.add_plain(level - 1, masked, self._encode(noise))]
            case _:
                assert_never(operation)

    def _encode(self, slots: Slots, stored: int = 0) -> _core.Plaintexts:
        return self._ring.encode(*to_coefficients(slots), stored)

    def _load(self, residues: Residues) -> _core.CkksCiphertext:
        try:
            return self._ring.load(np.require(residues, requirements=("C", "A")))
        except ValueError as error:  # the shape has been checked
            raise out_of_range("the request") from error

    def _load_key(self, key: SeededKey) -> _core.SwitchKey:
        params, level = self._circuit.params, key.name.level
        basis = params.basis_of(key.name)
        whole = with_public_halves(key.seed, key.residues, basis.key_primes(level))
        return self._ring.load_key(params.geometry.galois_element(key.name.rotation), level, basis.digit_size, whole)
