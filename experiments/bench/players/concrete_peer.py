"""Concrete ML, on TFHE, with ternary weights and 2-bit inputs like ours.

Each square is a table look-up. Its rounding is approximate and it may err, which favours Concrete ML's speed. Narrower
activations do not: at 4 bits it compiles to twice the bootstraps.
"""

from typing import Any

import numpy as np
import torch
from concrete.fhe import Configuration
from concrete.ml.torch.compile import compile_brevitas_qat_model, compile_torch_model

from bench.players import tfc
from bench.players.protocol import Figures, memory_bytes, play, relative_error, timing, timing_server

WEIGHT_BITS, ACTIVATION_BITS, LOOKUP_BITS, P_ERROR = 2, 6, 6, 0.01
CONFIGURATION = Configuration(
    loop_parallelize=False, compress_input_ciphertexts=True, dump_artifacts_on_unexpected_failures=False
)


class Square(torch.nn.Module):
    def forward(self, x: Any) -> Any:
        return x**2


class Concrete:
    """On a network with squares."""

    def __init__(self, shape: list[int], layers: list[dict[str, Any]]) -> None:
        torch.manual_seed(0)
        self.model = torch.nn.Sequential(*map(_module, layers)).requires_grad_(False)
        for weight in self.model.parameters():
            weight.random_(-1, 2)
        self.images = torch.randint(4, (100, *shape)).float()

    def compiled(self) -> tuple[Any, str]:
        """The module, and how it was compiled."""
        module = compile_torch_model(
            self.model,
            self.images,
            n_bits={"op_inputs": ACTIVATION_BITS, "op_weights": WEIGHT_BITS},
            rounding_threshold_bits={"n_bits": LOOKUP_BITS, "method": "approximate"},
            p_error=P_ERROR,
            configuration=CONFIGURATION,
        )
        rounded = f"from sums rounded to {LOOKUP_BITS} bits to {ACTIVATION_BITS}-bit activations"
        return module, f"{WEIGHT_BITS}-bit weights, and squares as table look-ups {rounded}, with `p_error={P_ERROR}`"

    def set_up(self) -> Figures:
        figures: Figures = {}
        with timing(figures, "setup_s"):
            self.module, how = self.compiled()
            self.circuit = self.module.fhe_circuit
            self.circuit.keygen()
        count, bits = self.circuit.programmable_bootstrap_count, self.circuit.graph.maximum_integer_bit_width()
        return figures | {"ran": f"{how}: {count} bootstraps, on integers of up to {bits} bits"}

    def round(self) -> Figures:
        figures: Figures = {}
        image = self.images[:1]
        with timing(figures, "client_s"):
            request = self.circuit.encrypt(self.module.quantize_input(image.numpy()))
        self.sizes = {"request_bytes": len(request.serialize())}
        with timing_server(figures):
            response = self.circuit.run(request)
        self.sizes["response_bytes"] = len(response.serialize())
        with timing(figures, "client_s"):
            scores = self.module.dequantize_output(np.asarray(self.circuit.decrypt(response)))
        return figures | {"error": relative_error(scores, self.model(image).numpy())}

    def finish(self) -> Figures:
        keys = self.circuit.size_of_bootstrap_keys + self.circuit.size_of_keyswitch_keys
        return {"process_bytes": memory_bytes(), "key_bytes": keys, **self.sizes}


class BrevitasConcrete(Concrete):
    """On the Brevitas network that we run too."""

    def __init__(self) -> None:
        torch.manual_seed(0)
        self.model, self.images = tfc.model().requires_grad_(False), torch.randint(4, (100, tfc.SIZES[0])).float()

    def compiled(self) -> tuple[Any, str]:
        module = compile_brevitas_qat_model(self.model, self.images, configuration=CONFIGURATION)
        return module, "the Brevitas network at its defaults, which round ties upwards, and with ranges from 100 inputs"


def _module(layer: dict[str, Any]) -> Any:
    match layer:
        case {"kind": "conv", "weight": [outputs, inputs, kernel, _], "stride": stride, "padding": padding}:
            return torch.nn.Conv2d(inputs, outputs, kernel, stride=stride, padding=padding)
        case {"kind": "dense", "weight": [outputs, inputs]}:
            return torch.nn.Linear(inputs, outputs)
    return {"square": Square, "reshape": torch.nn.Flatten}[layer["kind"]]()


if __name__ == "__main__":
    play(lambda **outline: Concrete(**outline) if outline else BrevitasConcrete())
