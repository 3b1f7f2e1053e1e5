"""OpenFHE's functional bootstrap, EvalFBT, on one staircase at N = 2^16. Its wheel is for Python 3.10.

Its own check of security is off, so that it takes our ring, which is the smallest that could hold the work.
"""

from typing import Any

import numpy as np
import openfhe

from bench.players.protocol import Figures, memory_bytes, play, timing, timing_server

PRIME_BITS, OUTPUTS, SHRINK, ORDER = 47, 16, 32, 1  # its series is scaled down by SHRINK, and flat to the first ORDER
FACTORS, SECRET = [3, 3], openfhe.SecretKeyDist.SPARSE_ENCAPSULATED
Rlwe = openfhe.SchemeletRLWEMP


class OpenFhe:
    def __init__(self, values: int, bits: int, thresholds: list[int]) -> None:
        self.values, self.bits = values, bits
        self.table = np.searchsorted(thresholds, np.arange(2**bits), side="right")

    def set_up(self) -> Figures:
        figures: Figures = {"n": 2 * self.values}
        inputs = 2**self.bits
        with timing(figures, "setup_s"):
            self.series = openfhe.GetHermiteTrigCoefficients(self.table.tolist().__getitem__, inputs, ORDER, SHRINK)
            self.depth = openfhe.CryptoContext.GetFBTDepth(FACTORS, self.series, inputs, ORDER, SECRET)
            self.context = context = openfhe.GenCryptoContext(self._parameters())
            for feature in ("PKE", "KEYSWITCH", "LEVELEDSHE", "ADVANCEDSHE", "FHE"):
                context.Enable(getattr(openfhe.PKESchemeFeature, feature))
            self.keys = context.KeyGen()
            sizes = self.values, inputs, OUTPUTS, 2**PRIME_BITS
            context.EvalFBTSetup(self.series, *sizes, self.keys.publicKey, [0, 0], FACTORS, 0, 0, ORDER)
            context.EvalBootstrapKeyGen(self.keys.secretKey, self.values)
            context.EvalMultKeyGen(self.keys.secretKey)
        return figures

    def round(self) -> Figures:
        figures: Figures = {}
        secret, q, fresh_q = self.keys.secretKey, 2**PRIME_BITS, 2**60
        ring, x = (
            Rlwe.GetElementParams(secret, self.depth),
            np.random.default_rng().integers(2**self.bits, size=self.values),
        )
        request = Rlwe.EncryptCoeff(x.tolist(), fresh_q, 2**self.bits, secret, ring)
        Rlwe.ModSwitch(request, q, fresh_q)
        request = Rlwe.ConvertRLWEToCKKS(self.context, request, self.keys.publicKey, q, self.values, self.depth)
        with timing_server(figures):
            response = self.context.EvalFBT(request, self.series, self.bits, ring.GetModulus(), SHRINK, 0, ORDER)
        found = Rlwe.DecryptCoeff(
            Rlwe.ConvertCKKSToRLWE(response, q), q, OUTPUTS, secret, ring, self.values, self.values
        )
        return figures | {"error": float(((found - self.table[x]) % OUTPUTS != 0).mean())}

    def finish(self) -> Figures:
        return {"process_bytes": memory_bytes()}

    def _parameters(self) -> Any:
        parameters = openfhe.CCParamsCKKSRNS()
        parameters.SetRingDim(2 * self.values)
        parameters.SetBatchSize(self.values)
        parameters.SetSecurityLevel(openfhe.SecurityLevel.HEStd_NotSet)
        parameters.SetSecretKeyDist(SECRET)
        parameters.SetMultiplicativeDepth(self.depth)
        parameters.SetScalingTechnique(openfhe.ScalingTechnique.FIXEDMANUAL)
        parameters.SetScalingModSize(PRIME_BITS)
        parameters.SetFirstModSize(PRIME_BITS)
        parameters.SetNumLargeDigits(3)
        return parameters


if __name__ == "__main__":
    play(OpenFhe)
