"""An ordinary bootstrap like Lattigo's, from the parts of a table call: 32,768 complex slots, with ten levels left.

No network needs one, so it exists only here. With t for a slot's angle, (8 sin t - sin 2t) / 6 is t but for t^5 / 30.
"""

import math
from collections.abc import Sequence
from time import perf_counter

import numpy as np

from bench.players.protocol import Figures, memory_bytes, play, precision, timing
from bfv_runtime.backends.circuits import NativeCircuit
from bfv_runtime.client.reals import SealReals
from bfv_runtime.plan.sizes import stream_size
from bfv_runtime.program.bootstrap import Bootstraps, TableBootstraps
from bfv_runtime.program.circuit import Circuit, Multiply, Plaintexts, Products, RotateSum, Wire
from bfv_runtime.schemes.ckks import CkksParams, KeyName, chain
from bfv_runtime.schemes.security import CKKS_DEGREE
from bfv_runtime.schemes.seeds import public_half

LEVELS_LEFT, PERIOD, BABIES = 10, 2**7, 16


class ComplexBootstraps(TableBootstraps):
    """Complex slots fill all coefficients, so nothing is folded."""

    LEVEL, _FOLDS, _DOWN_SHARES = Bootstraps.LEVEL, False, Bootstraps._DOWN_SHARES


class Bootstrap:
    def set_up(self) -> Figures:
        figures: Figures = {}
        with timing(figures, "setup_s"):
            tiers = (2, 3, 4, 14, 16, 18, 20, 22, 24, 25)
            params = CkksParams(CKKS_DEGREE, chain(CKKS_DEGREE), Bootstraps.LEVEL, tiers, BABIES, stored=True)
            self.circuit, self.cipher = _circuit(params), SealReals(params)
            self.native = NativeCircuit(self.circuit)
            self.keys = self.native.load_keys(self.cipher.keys(self.circuit.keys()))
        return figures | {"n": params.n, "q_bits": params.q_bits, "key_bytes": stream_size(params, self.circuit.keys())}

    def round(self) -> Figures:
        params, starts, rng = self.circuit.params, dict[str, float](), np.random.default_rng()
        given = rng.uniform(-1, 1, (2, params.geometry.slots))
        masks = (public_half(rng.bytes(32), 0, params.q[: params.top_level], params.n) for _ in given)
        request = list(map(self.cipher.encrypt_with_mask, given, masks))

        def watch(layer: str) -> None:
            starts.setdefault(layer, perf_counter())

        response = self.native.run(self.keys, request, np.zeros((0, 0), dtype=bool), watch)
        scales = [[params.scale / each.scale] for each in self.circuit.response]
        errors = np.array(list(map(self.cipher.decrypt, response))) * scales - given
        return {"server_s": starts["after"] - starts["bootstrap"], **precision(errors)}

    def finish(self) -> Figures:
        return {"process_bytes": memory_bytes()}


def _circuit(params: CkksParams) -> Circuit:
    """The real and the imaginary parts come and go apart, as the client has only real slots. That is not timed."""
    circuit, level = Circuit(params), Bootstraps.LEVEL + LEVELS_LEFT + 1
    bootstraps = ComplexBootstraps(circuit, top := level + ComplexBootstraps.PHASE_LEVELS)
    circuit.request = [circuit.wire(params.top_level, params.scale) for _ in range(2)]

    def mixed(sources: Sequence[Wire], matrix: list[list[complex]], drops: int = 0) -> list[Wire]:
        plaintexts = Plaintexts(np.size(matrix), 1, lambda: np.array(matrix, dtype=np.complex128).reshape(-1, 1))
        rows, x = [range(len(sources))] * len(matrix), sources[0]
        products = Products(x.level, sources, [None] * len(sources), rows, plaintexts, drops=drops)
        return circuit.add(products, x.scale, drops, len(matrix))

    def conjugation(x: Wire) -> KeyName:
        return KeyName(params.tier(x.level), "rotation", params.geometry.swap)

    (z,) = mixed(circuit.request, [[1, 1j]])
    circuit.layer = "bootstrap"
    z = bootstraps.to_slots(bootstraps.to_coefficients(z, PERIOD), top)
    (conjugate,) = circuit.add(RotateSum(z.level, [z], [conjugation(z)]), z.scale)
    waves = []
    for part in mixed([z, conjugate], [[1, 1], [-1j, 1j]], drops=1):
        phase = bootstraps.exponential(part, level)
        product = Multiply(level, [phase] * 3, circuit.square_key(level), [-8.0 * round(phase.scale)])
        waves += circuit.add(product, phase.scale**2, drops=1)  # E^2 - 8 E
    a, b = mixed(waves, [[1j, -1], [1j, 1]])
    (z,) = circuit.add(RotateSum(a.level, [a, b], [None, conjugation(b)]), a.scale * 24 * math.pi / PERIOD)
    assert z.level - Bootstraps.LEVEL == LEVELS_LEFT
    circuit.layer = "after"
    circuit.response = mixed([z], [[1], [-1j]])
    return circuit


if __name__ == "__main__":
    play(Bootstrap)
