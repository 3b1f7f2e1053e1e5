"""What compiling gives: a plan for the server, and within it the spec that a client needs."""

from dataclasses import dataclass, field

from bfv_runtime.packing import Packing
from bfv_runtime.params import BfvParams
from bfv_runtime.program import Diagonals, Rotation, Step, last_readers
from fiw.bounds import Range
from fiw.processing import InputSpec, OutputSpec


@dataclass(frozen=True)
class Width:
    """The logits that a client accepts, and the width that the plaintext moduli are chosen to hold."""

    accepted: Range
    modulus_bits: int
    proven: bool  # whether every valid input gives accepted logits


@dataclass(frozen=True, eq=False)
class ClientSpec:
    """All that a client needs in order to make keys, encrypt and decrypt. It holds no weights."""

    plan_id: str
    params: BfvParams
    key_levels: dict[Rotation, int] = field(repr=False)
    packing: Packing = field(repr=False)
    response_level: int
    input: InputSpec = field(repr=False)
    output: OutputSpec = field(repr=False)
    width: Width
    logit_dtype: type = field(repr=False)

    @property
    def key_bytes(self) -> int:
        """The size of the evaluation keys."""
        return sum(level * self.params.ciphertext_bytes(level + 1) for level in self.key_levels.values())


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """A network as a program on ciphertexts, with its parameters. It holds the weights: it stays with the server."""

    client_spec: ClientSpec
    steps: tuple[Step, ...]
    predicted_budget_bits: int
    """The noise budget that every ciphertext of a response has at least."""
    miss_chance: float
    """The chance that decryption fails to flag a logit that wrapped. It is 0 where the width is proven."""

    @property
    def params(self) -> BfvParams:
        return self.client_spec.params

    @property
    def batch_size(self) -> int:
        """How many inputs one run of the program takes. A request may hold any number."""
        return self.client_spec.packing.batch_size

    @property
    def weight_bytes(self) -> int:
        """The memory that the encoded weights of all instances take."""
        limbs = sum(len(step.diagonals) * (step.level + 1) for step in self.steps if isinstance(step, Diagonals))
        return limbs * self.params.n * 8 * len(self.params.moduli)

    @property
    def working_bytes(self) -> int:
        """The most memory that the ciphertexts of one running instance take at a time."""
        params, readers = self.params, last_readers(self.steps)
        live = {0: self.client_spec.packing.request_ciphertexts * params.ciphertext_bytes(params.top_level)}
        peak = 0
        for index, step in enumerate(self.steps):
            live[index + 1] = step.outputs * params.ciphertext_bytes(step.level)
            peak = max(peak, sum(live.values()))
            live = {value: size for value, size in live.items() if readers.get(value, 0) > index}
        return peak

    def __repr__(self) -> str:
        params = self.params
        return (
            f"Plan(n={params.n}, q_bits={params.q_bits}, moduli={params.moduli}, batch_size={self.batch_size}, "
            f"predicted_budget_bits={self.predicted_budget_bits})"
        )
