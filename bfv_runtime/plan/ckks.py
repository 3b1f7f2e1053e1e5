"""The plans that run under CKKS: that of a network with staircases, and that of an approximate one."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from bfv_runtime.plan import circuit_costs
from bfv_runtime.plan.plan import Plan, SchemeName
from bfv_runtime.program import Diagonals, deviations
from bfv_runtime.program.circuit import Circuit
from bfv_runtime.program.expansion import circuit_of
from bfv_runtime.schemes.bfv import RESIDUE_BYTES
from bfv_runtime.schemes.ckks import CkksParams

_LOADING = 5  # while the largest key is read, expanded and packed, it takes this many times the size of its half


@dataclass(frozen=True, eq=False, repr=False)
class CkksPlan(Plan):
    """Its circuit and its errors follow from its steps, and are worked out when they are first asked for."""

    scheme: ClassVar[SchemeName] = "ckks"

    @property
    def params(self) -> CkksParams:
        assert isinstance(self.client_spec.params, CkksParams)
        return self.client_spec.params

    @cached_property
    def circuit(self) -> Circuit:
        return circuit_of(self.steps, self.schedule, self.params, self.client_spec.key_names)

    @cached_property
    def deviations(self) -> deviations.Deviations:
        spec = self.client_spec
        return deviations.follow(self.steps, self.schedule, self.params, spec.packing, max(map(abs, spec.input.range)))

    @property
    def weight_bytes(self) -> int:
        diagonals = sum(step.diagonals.nbytes for step in self.steps if isinstance(step, Diagonals))
        return circuit_costs.plaintext_bytes(self.circuit) + diagonals

    @property
    def working_bytes(self) -> int:
        return circuit_costs.working_bytes(self.circuit)

    def peak_bytes(self, workers: int = 1) -> int:
        params = self.params
        sizes = [math.prod(params.half_shape(name)) * RESIDUE_BYTES for name in self.client_spec.key_names]
        return 2 * sum(sizes) + self.weight_bytes + max(_LOADING * max(sizes, default=0), workers * self.working_bytes)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("circuit", "deviations")}

    def __repr__(self) -> str:
        return (
            f"Plan(scheme='ckks', table_calls={self.table_calls}, batch_size={self.batch_size}, "
            f"predicted_budget_bits={self.predicted_budget_bits})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class ApproximatePlan(CkksPlan):
    """Its spec says how far a score may be off. Its `miss_chance` is that of an input far outside one of the ranges."""

    exact: ClassVar[bool] = False

    def __repr__(self) -> str:
        approximation = self.client_spec.approximation
        assert approximation is not None
        return (
            f"Plan(scheme='ckks', exact=False, score_error={approximation.score_error:.2g}, n={self.params.n}, "
            f"bootstraps={self.bootstraps}, batch_size={self.batch_size})"
        )
