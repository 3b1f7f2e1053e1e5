"""A convolution within a bootstrap, on values that lie in a polynomial's coefficients. It is Kim and Guyot's.

The B channels of a pixel lie side by side. For each pair of channels, the convolution is a product with a polynomial in
X^B, whatever the kernel's size. Picking the channels apart and packing them again takes the B automorphisms that keep
X^B. So all of it is a sum of B rotations, each times a plaintext, in baby and giant steps.
"""

import math

import numpy as np
from numpy.typing import NDArray

from bfv_runtime.program.approximate_steps import Bootstrap
from bfv_runtime.program.circuit import Circuit, Plaintexts, Products, Wire
from bfv_runtime.program.reals import Reals
from bfv_runtime.program.transforms import factors
from bfv_runtime.schemes.embedding import bit_reversal, exponents


def convolve(circuit: Circuit, x: Wire, step: Bootstrap) -> Wire:
    """The step's kernel on what the way to the coefficients gave. It keeps the scale."""
    slots, lanes, scale = circuit.params.geometry.slots, step.lanes, circuit.dropped(x.level)
    babies, stride = 1 << lanes.bit_length() // 2, slots // lanes
    keys = [circuit.rotation_key(baby * stride, x.level) for baby in range(babies)]
    giant = circuit.rotation_key(babies * stride, x.level)
    plaintexts = Plaintexts(lanes, slots, lambda: _diagonals(step, slots, babies) * scale)
    products = Products(x.level, [x] * babies, keys, [range(babies)] * (lanes // babies), plaintexts, giant)
    return circuit.add(products, x.scale * scale, drops=1)[0]


def convolved(step: Bootstrap, x: Reals) -> Reals:
    """The same on plain slots."""
    order = bit_reversal(len(x))
    pixels = np.pad(x[order], (0, len(x))).reshape(-1, step.lanes)
    ring = np.concatenate([pixels, -pixels])
    taps = zip(step.taps, np.ldexp(step.kernel, -step.shift), strict=True)
    return np.asarray(sum(np.roll(ring, -tap, axis=0) @ weights.T for tap, weights in taps)).ravel()[order]


def _diagonals(step: Bootstrap, slots: int, babies: int) -> NDArray[np.complex128]:
    lanes, index = step.lanes, np.arange(step.lanes)
    powers = exponents(slots).reshape(lanes, -1).T  # [the slots that share a value of X^B, each of those]

    def root(exponent: NDArray[np.int64]) -> NDArray[np.complex128]:
        return np.exp(2j * math.pi * (exponent % (4 * slots)) / (4 * slots))

    weights = np.tensordot(root(-np.outer(powers[:, 0], step.taps * lanes)), np.ldexp(step.kernel, -step.shift), 1)
    at_roots = root(powers[:, :, None] * index)
    matrices = at_roots @ weights @ at_roots.conj().swapaxes(1, 2) / lanes  # [group, output's slot, input's slot]
    diagonals = matrices[:, index, (index[:, None] + index) % lanes].transpose(1, 2, 0).reshape(lanes, slots)
    rotated = (1 << factors(slots, to_slots=False)[-1].low) - 1  # as the way to the coefficients leaves them
    giants = index // babies * babies * (slots // lanes)
    return np.stack([np.roll(row, giant - rotated) for row, giant in zip(diagonals, giants, strict=True)])
