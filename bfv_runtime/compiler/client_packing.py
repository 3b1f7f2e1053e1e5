"""What the client puts in the slots of a one-input request. It may depend on shapes, and never on a weight's value."""

import math
from dataclasses import dataclass

import numpy as np

from bfv_runtime.compiler.diagonals import Wires
from bfv_runtime.compiler.layouts import Layout, power_of_two
from bfv_runtime.compiler.stages import Affine, Indices, Stages, windows
from bfv_runtime.packing import EMPTY
from fiw.graph import INPUT
from fiw.layers import Linear

_MAX_CIPHERTEXTS = 512  # past this, sending every window costs more than any rotations would


def as_laid_out(layout: Layout, n: int) -> Indices:
    """[ciphertext, slot] -> input value, for an input that is sent as it is."""
    inputs = np.full(layout.ciphertexts * layout.period, EMPTY)
    inputs[layout.address] = np.arange(len(layout.address))
    return np.tile(inputs.reshape(layout.ciphertexts, -1), n // layout.period)


def sole_reader(stages: Stages) -> Affine | None:
    """The layer that the client could pack its input for: a linear one, if nothing else reads the input."""
    readers = [stage for stage in stages.stages if INPUT in stage.sources]
    if len(readers) == 1 and isinstance(readers[0], Affine) and isinstance(readers[0].layer, Linear):
        return readers[0]
    return None


@dataclass(frozen=True, eq=False)
class Windows:
    """The input written out window by window (LoLa's convolution packing), so that its layer rotates no source.

    Tap k of the output at slot s lies at slot s of block k. Blocks as long as the output fill the ciphertexts:

        | tap 0 of every output | tap 1 of every output | ... |
    """

    inputs: Indices  # [ciphertext, slot] -> input value
    wires: Wires

    @classmethod
    def pack(cls, stage: Affine, target: Layout, n: int) -> "Windows | None":
        """None if the request would be too large."""
        assert isinstance(stage.layer, Linear)
        taps = stage.layer.matrix.shape[2]
        blocks = min(n // target.period, power_of_two(taps))
        per_output, period = math.ceil(taps / blocks), blocks * target.period
        if per_output * target.ciphertexts > _MAX_CIPHERTEXTS:
            return None

        def place(output: Indices, tap: Indices) -> tuple[Indices, Indices]:
            address = target.address[output]
            return address // n * per_output + tap // blocks, address % n + tap % blocks * target.period

        index = windows(stage.layer, stage.input_shape)
        output, tap = np.flatnonzero(stage.kept)[:, None], np.arange(taps)
        inputs = np.full((per_output * target.ciphertexts, period), EMPTY)
        inputs[place(output, tap)] = index[output // (len(stage.kept) // len(index)), tap, output % index.shape[2]]

        # Output ciphertexts that hold other channels at the same pixels can share their windows.
        sent: dict[bytes, int] = {}
        number = np.array([sent.setdefault(row.tobytes(), len(sent)) for row in inputs])
        (matrix,) = stage.matrices
        ciphertext, slot = place(matrix.rows, matrix.taps)
        wires = Wires(number[ciphertext] * n + slot, target.address[matrix.rows], np.full(len(slot), period))
        return cls(np.tile(inputs[np.unique(number, return_index=True)[1]], n // period), wires)
