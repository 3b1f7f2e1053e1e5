"""What compiling gives: a plan for the server, and within it the spec that a client needs."""

from dataclasses import dataclass, field, replace
from typing import Any

from bfv_runtime import memory, sizes, speed
from bfv_runtime.counts import count_operations
from bfv_runtime.packing import Packing
from bfv_runtime.params import BfvParams
from bfv_runtime.program import Rotation, Step
from bfv_runtime.storage import Saved
from bfv_runtime.tasks import Agenda
from fiw.bounds import Range
from fiw.checks import settle
from fiw.processing import InputSpec, OutputSpec


@dataclass(frozen=True)
class Width:
    """The logits that a client accepts, and the width that the plaintext moduli are chosen to hold."""

    accepted: Range
    modulus_bits: int
    proven: bool  # whether every valid input gives accepted logits


@dataclass(frozen=True, eq=False)
class ClientSpec(Saved):
    """All that a client needs in order to make keys, encrypt and decrypt. It holds no weights.

    Its plan sets `program_id`, the fingerprint of the steps and their weights, and `plan_id`, which covers all fields.
    """

    plan_id: str
    params: BfvParams
    key_levels: dict[Rotation, int] = field(repr=False)
    packing: Packing = field(repr=False)
    response_level: int
    input: InputSpec = field(repr=False)
    output: OutputSpec = field(repr=False)
    width: Width
    logit_dtype: type = field(repr=False)
    program_id: str = field(default="", repr=False)

    @property
    def key_bytes(self) -> int:
        """The size of the evaluation keys on the wire."""
        return sizes.keys_size(self.params, self.key_levels.values())

    @property
    def request_bytes(self) -> int:
        """The size of the request for one batch."""
        return self.request_size(1)

    @property
    def response_bytes(self) -> int:
        """The size of the response for one batch."""
        return self.response_size(1)

    def request_size(self, count: int, encrypted: bool = True) -> int:
        """The size on the wire of the request for `count` inputs."""
        ciphertexts, batches = self.packing.request_ciphertexts, self.packing.batches(count)
        return sizes.message_size(self.params, ciphertexts, self.params.top_level, batches, encrypted)

    def response_size(self, count: int, encrypted: bool = True) -> int:
        """The size on the wire of the response for `count` inputs."""
        ciphertexts, batches = self.packing.response_ciphertexts, self.packing.batches(count)
        return sizes.message_size(self.params, ciphertexts, self.response_level, batches, encrypted)

    def tree(self) -> dict[str, Any]:
        """All fields but `plan_id`, as a file holds them."""
        return self.codec.fingerprinted_tree(self)

    def fingerprint(self) -> str:
        """What `plan_id` must be. A client can work it out, so an edited spec cannot pose as the plan's own."""
        return self.codec.plan_id(self)


@dataclass(frozen=True)
class PlannedLayer:
    """A layer of a plan, or several that were fused. Counts are for one batch under one plaintext modulus."""

    name: str
    layout: str  # of its output
    skipped_products: int  # that zero weights would have taken
    skipped_values: int  # outputs that are constant or never read
    operations: dict[str, int]
    level: int  # how many primes of q its output has
    budget_bits: int  # the noise budget that is left at least
    cost: float = field(repr=False)  # of all instances, in NTTs of degree n
    n: int = field(repr=False)

    @property
    def predicted_seconds(self) -> float:
        """For one batch under all plaintext moduli, on one thread of this machine's native core."""
        return speed.seconds(self.cost, self.n)


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Saved):
    """A network as a program on ciphertexts, with its parameters. It holds the weights: it stays with the server."""

    client_spec: ClientSpec
    steps: tuple[Step, ...]
    agenda: Agenda
    layers: tuple[PlannedLayer, ...]
    miss_chance: float
    """The chance that decryption fails to flag a logit that wrapped. It is 0 where the width is proven."""

    def __post_init__(self) -> None:
        spec = replace(self.client_spec, program_id=self.codec.program_id(self.steps))
        settle(self, client_spec=replace(spec, plan_id=spec.fingerprint()))

    @property
    def params(self) -> BfvParams:
        return self.client_spec.params

    @property
    def batch_size(self) -> int:
        """How many inputs one run of the program takes. A request may hold any number."""
        return self.client_spec.packing.batch_size

    @property
    def predicted_budget_bits(self) -> int:
        """The noise budget that every ciphertext of a response has at least."""
        return self.layers[-1].budget_bits

    @property
    def predicted_seconds(self) -> float:
        """The server's time for one batch, on one thread of this machine's native core."""
        return sum(layer.predicted_seconds for layer in self.layers)

    @property
    def weight_bytes(self) -> int:
        """The memory that the encoded weights of all instances take."""
        return memory.weight_bytes(self.steps, self.params)

    @property
    def working_bytes(self) -> int:
        """The most memory that the ciphertexts of one running instance take at a time."""
        return memory.working_bytes(self.steps, self.agenda, self.params)

    def peak_bytes(self, workers: int = 1) -> int:
        """The most memory that a server takes for keys, weights, a request and its work."""
        return memory.peak_bytes(self.steps, self.agenda, self.params, workers)

    def __repr__(self) -> str:
        params = self.params
        return (
            f"Plan(n={params.n}, q_bits={params.q_bits}, moduli={params.moduli}, batch_size={self.batch_size}, "
            f"predicted_budget_bits={self.predicted_budget_bits})"
        )


def operation_counts(plan: Plan) -> dict[str, int]:
    """The operations on ciphertexts that one batch takes under one plaintext modulus."""
    return count_operations(plan.steps, plan.agenda.tasks)
