"""One forward NTT: ours, SEAL's, or the time that its multiplications would take at the processor's FMA peak."""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from time import perf_counter

import numpy as np
import seal

from bench.players.protocol import Figures, play
from bfv_runtime.adapters.seal import SealContext
from bfv_runtime.backends import calibration
from bfv_runtime.schemes.bfv import NATIVE_PRIME_BITS, BfvParams
from bfv_runtime.schemes.core import instruction_set
from fiw.primes import primes_below

N = 8192
BUTTERFLIES = N // 2 * (N.bit_length() - 1)
MULTIPLICATIONS_PER_BUTTERFLY = 4
"""Field::multiply in kernels_generic.hpp: the product, its low half, the quotient, and that times p. Each takes a turn
on an FMA unit. A butterfly has four additions besides, which the peak does not count."""

LANES = {"avx512": 8, "avx2": 4}  # other vectors hold two doubles
LIMBS = 30  # in one of SEAL's rounds: few enough to stay in the cache


class Ntt:
    def __init__(self, kind: str) -> None:
        kinds: dict[str, Callable[[], float]] = {
            "native": partial(calibration.ntt_seconds, N),
            "seal": self._seal,
            "peak": self._peak,
        }
        self.seconds = kinds[kind]
        primes = primes_below(2**NATIVE_PRIME_BITS, N)
        self.params = BfvParams(N, tuple(next(primes) for _ in range(4)), (65537,))
        self.rng = np.random.default_rng(0)

    def set_up(self) -> Figures:
        return {"setup_s": 0, "n": N, "multiplications": BUTTERFLIES * MULTIPLICATIONS_PER_BUTTERFLY}

    def round(self) -> Figures:
        return {"server_s": self.seconds()}

    def finish(self) -> Figures:
        return {}

    def _seal(self) -> float:
        context, shape = SealContext(self.params, self.params.moduli[0]), (2, self.params.top_level, N)
        evaluator, limbs = seal.Evaluator(context.context), shape[0] * shape[1]
        residues = self.rng.integers(0, min(self.params.q), (LIMBS // limbs, *shape), dtype=np.uint64)
        ciphertexts, start = list(map(context.ciphertext, residues)), perf_counter()
        for ciphertext in ciphertexts:
            evaluator.transform_to_ntt_inplace(ciphertext)
        return (perf_counter() - start) / (len(ciphertexts) * limbs)

    def _peak(self) -> float:
        loop, start = self._library.fused_multiply_adds, perf_counter()
        count: int = loop(ctypes.c_long(2_000_000), ctypes.c_double(0.5))
        return (perf_counter() - start) / count * BUTTERFLIES * MULTIPLICATIONS_PER_BUTTERFLY

    @cached_property
    def _library(self) -> ctypes.CDLL:
        source, target = Path(__file__).with_name("fma_peak.cpp"), Path(tempfile.mkdtemp(), "fma_peak.so")
        flags = f"-O2 -march=native -ffp-contract=fast -shared -fPIC -DLANES={LANES.get(instruction_set(), 2)}"
        subprocess.run([os.environ.get("CXX", "c++"), *flags.split(), source, "-o", target], check=True)
        library = ctypes.CDLL(str(target))
        library.fused_multiply_adds.restype = ctypes.c_long
        return library


if __name__ == "__main__":
    play(Ntt)
