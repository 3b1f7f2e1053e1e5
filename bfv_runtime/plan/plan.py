"""The plan: a program with its parameters, and what the compiler predicts of it."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal

from bfv_runtime.plan import memory, speed
from bfv_runtime.plan.spec import ClientSpec
from bfv_runtime.plan.storage import Saved
from bfv_runtime.program import Bootstrap, Lookup, Step
from bfv_runtime.program.schedule import Schedule, count_operations
from bfv_runtime.schemes import Params
from fewbits_base.checks import store_checked

SchemeName = Literal["bfv", "ckks"]


@dataclass(frozen=True)
class PlannedLayer:
    """A layer of a plan, or several that were fused. Counts are for one batch under one plaintext modulus."""

    name: str
    layout: str  # of its output
    skipped_products: int  # that zero weights would have taken
    skipped_values: int  # outputs that are constant or never read
    operations: dict[str, int]
    level: int  # how many primes of q its output has
    budget_bits: int  # the least noise budget that is left; in an approximate plan, the scores' precision so far
    cost: float = field(repr=False)  # of all instances, in NTTs of degree n
    n: int = field(repr=False)

    @property
    def predicted_seconds(self) -> float:
        """The layer's time for one batch under all plaintext moduli, in the way of `Plan.predicted_seconds`."""
        return speed.seconds(self.cost, self.n)


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Saved):
    """A network as a program on ciphertexts, with its parameters. It holds the weights: it stays with the server."""

    scheme: ClassVar[SchemeName] = "bfv"
    exact: ClassVar[bool] = True
    """Whether the decrypted logits are the integer network's, bit for bit."""

    client_spec: ClientSpec
    steps: tuple[Step, ...]
    schedule: Schedule
    layers: tuple[PlannedLayer, ...]
    miss_chance: float
    """The chance that decryption fails to flag a logit that wrapped. It is 0 where the width is proven."""

    def __post_init__(self) -> None:
        spec = replace(self.client_spec, program_id=self.codec.program_id(self.steps))
        store_checked(self, client_spec=replace(spec, plan_id=spec.fingerprint()))

    @property
    def params(self) -> Params:
        return self.client_spec.params

    @property
    def agenda(self) -> Schedule:
        """The released name of `schedule`."""
        return self.schedule

    @property
    def batch_size(self) -> int:
        """How many inputs one run of the program takes. A request may hold any number."""
        return self.client_spec.packing.batch_size

    @property
    def table_calls(self) -> int:
        """How many table calls one batch takes. They set the time of a network with staircases."""
        return sum(step.outputs for step in self.steps if isinstance(step, Lookup))

    @property
    def bootstraps(self) -> int:
        """How many bootstraps one batch takes. Each table call is one."""
        return sum(step.outputs for step in self.steps if isinstance(step, Lookup | Bootstrap))

    @property
    def predicted_budget_bits(self) -> int:
        """The noise budget that every ciphertext of a response has at least."""
        return self.layers[-1].budget_bits

    @property
    def predicted_seconds(self) -> float:
        """The server's time for one batch, on one thread of the native core.

        It is this machine's time once `calibrate()` has run, and until then that of the reference machine.
        """
        return sum(layer.predicted_seconds for layer in self.layers)

    @property
    def weight_bytes(self) -> int:
        """The memory that the encoded weights of all instances take."""
        return memory.weight_bytes(self.steps, self.client_spec.bfv)

    @property
    def working_bytes(self) -> int:
        """The most memory that the ciphertexts of one running instance take at a time."""
        return memory.working_bytes(self.steps, self.schedule, self.client_spec.bfv)

    def peak_bytes(self, workers: int = 1) -> int:
        """The most memory that a server takes for keys, weights, a request and its work."""
        spec = self.client_spec
        return memory.peak_bytes(self.steps, self.schedule, spec.bfv, workers, seeded=spec.transport is not None)

    def __repr__(self) -> str:
        params = self.params
        return (
            f"Plan(n={params.n}, q_bits={params.q_bits}, moduli={params.moduli}, batch_size={self.batch_size}, "
            f"predicted_budget_bits={self.predicted_budget_bits})"
        )


def operation_counts(plan: Plan) -> dict[str, int]:
    """The operations on ciphertexts that one batch takes under one plaintext modulus."""
    return count_operations(plan.steps, plan.schedule.tasks)
