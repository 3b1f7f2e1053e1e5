"""Time Orion (Ebel et al.) on an architecture, for latency.py. Arguments: ARCHITECTURE_AS_JSON REPEATS.

It runs in Orion's own environment. The CKKS parameters suit an MNIST network with five levels.
"""

import json
import resource
import sys
from time import perf_counter
from typing import Any

import orion
import torch
from orion import nn

SCHEME = {
    "ckks_params": {
        "LogN": 13,
        "LogQ": [29, 26, 26, 26, 26, 26],
        "LogP": [29, 29],
        "LogScale": 26,
        "H": 8192,
        "RingType": "ConjugateInvariant",
    },
    "orion": {
        "backend": "lattigo",
        "embedding_method": "hybrid",
        "fuse_modules": True,
        "margin": 2,
        "io_mode": "none",
        "debug": False,
    },
}


def module_for(layer: dict[str, Any]) -> Any:
    match layer:
        case {"kind": "conv", "weight": [outputs, inputs, kernel, _], "stride": stride}:
            return nn.Conv2d(inputs, outputs, kernel, stride=stride)
        case {"kind": "dense", "weight": [outputs, inputs]}:
            return nn.Linear(inputs, outputs)
    return {"square": nn.Quad, "reshape": nn.Flatten}[layer["kind"]]()


class Chain(nn.Module):
    def __init__(self, layers: list[dict[str, Any]]) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(map(module_for, layers))

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x


architecture, repeats = json.loads(sys.argv[1]), int(sys.argv[2])
torch.manual_seed(0)
image = torch.rand(1, *architecture["input"])

start = perf_counter()
orion.init_scheme(SCHEME)
model = Chain(architecture["layers"])
model.eval()
expected = model(image).detach()[0]
orion.fit(model, image)
level = orion.compile(model)
model.he()
setup_s = perf_counter() - start

server_s = []
for _ in range(repeats + 1):
    request = orion.encrypt(orion.encode(image, level))
    start = perf_counter()
    response = model(request)
    server_s.append(round(perf_counter() - start, 4))
scores = response.decrypt().decode().flatten()[: len(expected)]

result = {
    "server_s": server_s[1:],
    "setup_s": round(setup_s, 2),
    "peak_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6),  # Linux counts KiB
    "relative_error": round(float((scores - expected).abs().max() / expected.abs().max()), 4),
}
print(json.dumps(result))
