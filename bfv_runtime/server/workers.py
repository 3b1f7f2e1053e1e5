"""A plan with its weights encoded once for all key sets, under either scheme."""

from collections.abc import Callable

import numpy as np

from bfv_runtime.backends.base import Backend
from bfv_runtime.backends.simulation import Simulation
from bfv_runtime.plan import Plan
from bfv_runtime.plan.ckks import CkksPlan
from bfv_runtime.plan.keys import Keys, KeyStream
from bfv_runtime.plan.messages import EvaluationKeys, Instance, part_members, with_ranges_checked
from bfv_runtime.schemes import CLEAR
from bfv_runtime.schemes.base import Residues
from bfv_runtime.schemes.clear import from_reals, to_reals
from bfv_runtime.server.interpreter import Interpreter

Answer = Callable[[Instance], Instance]
"""The response to one instance, under one key set."""


class Worker:
    """`under` gives the function that answers under one key set. `noise` is for the simulation of staircases."""

    def __init__(self, plan: Plan, backend: type[Backend], threads: int = 1, noise: float = 0) -> None:
        if not isinstance(plan, CkksPlan):
            self._under = _bfv(plan, backend, threads)
        else:
            self._under = _native(plan, threads) if backend.scheme.encrypts else _simulated(plan, noise)

    def under(self, keys: Keys) -> Answer:
        return self._under(keys)


def _bfv(plan: Plan, kind: type[Backend], threads: int) -> Callable[[Keys], Answer]:
    keyless = kind(plan.client_spec.bfv, {}, threads)
    encoded = [Interpreter(plan, keyless.evaluator(t), t) for t in plan.params.moduli]

    def under(keys: Keys) -> Answer:
        assert isinstance(keys, EvaluationKeys)
        used = kind.scheme.keys_needed(plan.client_spec.key_levels)
        is_all = set(keys.keys) == set(used)  # then they need not all be whole at once
        backend = keyless.with_keys(keys.keys if is_all else {rotation: keys.keys[rotation] for rotation in used})
        interpreters = [each.on(backend.evaluator(each.t)) for each in encoded]

        def answer(request: Instance) -> Instance:
            with backend.occupied():
                return interpreters[request.modulus].run(request)

        return answer

    return under


def _native(plan: CkksPlan, threads: int) -> Callable[[Keys], Answer]:
    from bfv_runtime.backends.circuits import NativeCircuit  # it imports the core, which an install may lack

    circuit, packing = NativeCircuit(plan.circuit, threads), plan.client_spec.packing

    def under(keys: Keys) -> Answer:
        assert isinstance(keys, KeyStream)
        loaded = circuit.load_keys(keys)
        return lambda request: _response(
            request, circuit.run(loaded, _ciphertexts(request), packing.logit_mask(request.count), request.watch)
        )

    return under


def _simulated(plan: CkksPlan, noise: float) -> Callable[[Keys], Answer]:
    simulation = Simulation(plan, noise)

    def answer(request: Instance) -> Instance:
        inputs = map(to_reals, _ciphertexts(with_ranges_checked(request, plan.params, CLEAR, "the request")))
        return _response(request, list(map(from_reals, simulation.run(list(inputs), request.count, request.watch))))

    return lambda keys: answer


def _ciphertexts(request: Instance) -> list[Residues]:
    return [residues for part in request.residues for residues in part]


def _response(request: Instance, ciphertexts: list[Residues]) -> Instance:
    parts = [np.stack(ciphertexts[members.start : members.stop]) for members in part_members(len(ciphertexts))]
    return Instance(request.batch, request.modulus, request.count, parts)
