"""Where inputs go in the slots of a request, and where logits lie in those of a response.

Each ciphertext's n slots are cut into lanes of `batch_size` slots, one slot for each input of a batch:

    latency      batch_size = 1    | x0 | x1 | x2 | ...      n lanes, each a value of the one input
    throughput   batch_size = n    | x0 of input 0, of input 1, ... |      one lane

Under CKKS the inputs lie side by side, each with all its lanes, so that their weights and tables repeat:

    | x0 x1 x2 ... of input 0 | x0 x1 x2 ... of input 1 | ...
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.schemes.residues import multiply, to_coefficients, to_slots

EMPTY = -1


@dataclass(frozen=True, eq=False)
class Packing:
    """`inputs[ciphertext, lane]` is the flat index of an input value, or EMPTY for zeros; a value may recur.
    `outputs[logit]` is ciphertext * lanes + lane in the response.

    >>> packing = Packing(batch_size=2, inputs=np.array([[1, EMPTY]]), outputs=np.array([0]))
    >>> packing.pack(np.array([[5, 6], [7, 8]]), ciphertext=0, t=17).tolist()
    [6, 8, 0, 0]
    """

    batch_size: int
    inputs: NDArray[np.int64] = field(repr=False)
    outputs: NDArray[np.int64] = field(repr=False)
    coefficients: bool = False  # whether all this is of a plaintext's coefficients, and not of its slots
    divisor: int = 1  # the program multiplies by this, so the client divides its inputs by it, modulo t
    side_by_side: bool = False

    @property
    def request_ciphertexts(self) -> int:
        """How many ciphertexts a request has for one batch under one modulus."""
        return len(self.inputs)

    @property
    def response_ciphertexts(self) -> int:
        """How many ciphertexts a response has for one batch under one modulus."""
        return int(self.outputs.max()) // int(self.inputs.shape[1]) + 1

    def batches(self, count: int) -> int:
        """How many batches `count` inputs take."""
        return -(-count // self.batch_size)

    def batch_sizes(self, count: int) -> Iterator[int]:
        """How many of `count` inputs each batch holds."""
        return (min(self.batch_size, count - start) for start in range(0, count, self.batch_size))

    def slots(self, batch: NDArray[np.int64], ciphertext: int) -> NDArray[np.int64]:
        """The integers of one ciphertext, for a batch of flat inputs."""
        sources = self.inputs[ciphertext]
        slots = np.zeros((self.batch_size, len(sources)), dtype=np.int64, order="C" if self.side_by_side else "F")
        np.multiply(batch.take(sources, axis=1), sources != EMPTY, out=slots[: len(batch)])
        return slots.ravel(order="K")

    def pack(self, batch: NDArray[np.int64], ciphertext: int, t: int) -> NDArray[np.int64]:
        """BFV's slots of one ciphertext under the plaintext modulus t."""
        slots = self.slots(batch, ciphertext)
        return to_slots(multiply(slots % t, pow(self.divisor, -1, t), t), t) if self.coefficients else slots

    def unpack(self, slots: list[NDArray[np.int64]], count: int, t: int) -> NDArray[np.int64]:
        """[input, logit] modulo t, from the slots of each ciphertext of a response."""
        values = [to_coefficients(each, t) for each in slots] if self.coefficients else slots
        return np.concatenate(values)[self.logit_slots(count)]

    def logit_slots(self, count: int) -> NDArray[np.int64]:
        """[input, logit] -> an index into the response's slots, ciphertext after ciphertext."""
        lanes, inputs = self.inputs.shape[1], np.arange(count)[:, None]
        if not self.side_by_side:
            return self.outputs * self.batch_size + inputs
        ciphertext, lane = np.divmod(self.outputs, lanes)
        return np.asarray((ciphertext * self.batch_size + inputs) * lanes + lane)

    def logit_mask(self, count: int) -> NDArray[np.bool_]:
        """[ciphertext, slot] of a response: whether it holds a logit of one of `count` inputs."""
        mask = np.zeros((self.response_ciphertexts, self.inputs.shape[1] * self.batch_size), dtype=bool)
        mask.flat[self.logit_slots(count)] = True
        return mask
