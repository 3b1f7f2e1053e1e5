"""Orion (Ebel et al.), on CKKS with Lattigo. Its time does not depend on the weights, which are random."""

from typing import Any

import orion
import torch
from orion import nn

from bench.players.protocol import Figures, memory_bytes, play, relative_error, timing, timing_server

SHALLOW = {"LogN": 13, "LogQ": [29] + 5 * [26], "LogP": [29, 29], "LogScale": 26}
DEEP = {"LogN": 14, "LogQ": [36] + 11 * [28], "LogP": [45, 45], "LogScale": 28}
"""The smallest rings that hold 5 and 11 levels at 128 bits with no bootstrapping. Each layer takes a level."""

OPTIONS = {
    "backend": "lattigo",
    "embedding_method": "hybrid",
    "fuse_modules": True,
    "margin": 2,
    "io_mode": "none",
    "debug": False,
}


class Chain(nn.Module):
    def __init__(self, layers: list[dict[str, Any]]) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(map(_module, layers))

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x


class Orion:
    def __init__(self, shape: list[int], layers: list[dict[str, Any]]) -> None:
        torch.manual_seed(0)
        self.model, self.image = Chain(layers), torch.rand(1, *shape)
        self.model.eval()
        self.sizes: Figures = {}
        self.expected = self.model(self.image).detach()[0]
        self.ring: dict[str, Any] = SHALLOW if sum(layer["kind"] != "reshape" for layer in layers) <= 5 else DEEP

    def set_up(self) -> Figures:
        figures: Figures = {"n": 2 ** self.ring["LogN"], "q_bits": sum(self.ring["LogQ"] + self.ring["LogP"])}
        with timing(figures, "setup_s"):
            ring = self.ring | {"H": 8192, "RingType": "ConjugateInvariant"}
            self.scheme = orion.init_scheme({"ckks_params": ring, "orion": OPTIONS})
            orion.fit(self.model, self.image)
            self.level = orion.compile(self.model)
            self.model.he()
        return figures

    def round(self) -> Figures:
        figures: Figures = {}
        with timing(figures, "client_s"):
            request = orion.encrypt(orion.encode(self.image, self.level))
        self.sizes["request_bytes"] = self._bytes(request)
        with timing_server(figures):
            response = self.model(request)
        self.sizes["response_bytes"] = self._bytes(response)
        self.sizes.setdefault("process_bytes", memory_bytes())  # later rounds only add garbage for Go to collect
        with timing(figures, "client_s"):
            scores = response.decrypt().decode().flatten()[: len(self.expected)]
        return figures | {"error": relative_error(scores, self.expected)}

    def finish(self) -> Figures:
        """Keys are those of the linear layers, and one to relinearise. Those for powers of two are left out."""
        elements = self.scheme.lt_evaluator.saved_rotation_keys - {1}
        key, _ = self.scheme.backend.GenerateAndSerializeRotationKey(min(elements))
        return self.sizes | {"key_bytes": (len(elements) + 1) * len(key)}

    def _bytes(self, tensor: Any) -> int:
        """Orion does not serialise ciphertexts. Lattigo would write eight bytes for each residue."""
        return int(len(tensor) * 2 * (tensor.level() + 1) * 2 ** self.ring["LogN"] * 8)


def _module(layer: dict[str, Any]) -> Any:
    match layer:
        case {"kind": "conv", "weight": [outputs, inputs, kernel, _], "stride": stride, "padding": padding}:
            return nn.Conv2d(inputs, outputs, kernel, stride=stride, padding=padding)
        case {"kind": "dense", "weight": [outputs, inputs]}:
            return nn.Linear(inputs, outputs)
        case {"kind": "sum_pool", "kernel": kernel}:
            return nn.AvgPool2d(kernel)
    return {"square": nn.Quad, "reshape": nn.Flatten}[layer["kind"]]()


if __name__ == "__main__":
    play(Orion)
