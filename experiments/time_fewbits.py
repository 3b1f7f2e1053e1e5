"""Time one plan on one thread, on Linux. As a script, for latency.py, it takes MODEL BACKEND REPEATS."""

import ctypes
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import fewbits as fb
from bfv_runtime.messages import Part, Request

LONGEST_S = 600  # a plan that is predicted to take longer is not run
_ENOUGH_S = 10  # of timed runs


def time_plan(net: fb.Network, backend: str, repeats: int, **options: Any) -> dict[str, Any]:
    """Predictions and measurements, on seeded random inputs. Every logit is checked.

    `peak_mb` is the whole process's, compiler and client included. `server_mb` is what it grew by from the keys on.
    """
    start = perf_counter()
    plan = fb.compile(net, **options)
    spec, counts = plan.client_spec, fb.operation_counts(plan)
    result: dict[str, Any] = {
        "plan": repr(plan),
        "compile_s": round(perf_counter() - start, 2),
        "compile_mb": _memory_mb("VmHWM"),
        "rotations": counts.get("rotations", 0),
        "products": counts.get("plaintext products", 0),
        "bytes": {"keys": spec.key_bytes, "request": spec.request_bytes, "response": spec.response_bytes},
        "predicted_s": round(plan.predicted_seconds, 5),
        "predicted_mb": round(plan.peak_bytes() / 1e6),
    }
    if plan.predicted_seconds > LONGEST_S or not repeats:
        return result

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts anew
    before, start = _memory_mb("VmRSS"), perf_counter()
    client = fb.Client(spec)
    server = fb.Server(plan, client.evaluation_keys(), backend, workers=1)
    result["setup_s"] = round(perf_counter() - start, 2)
    if server.backend != backend:
        raise SystemExit(f"the {backend} back end is not installed")

    rng, runs = np.random.default_rng(0), list[tuple[float, float, int]]()
    while len(runs) <= repeats and sum(run[0] for run in runs) < _ENOUGH_S:
        runs.append(_run(net, client, server, rng.integers(*net.input.range, (1, *net.input.shape), endpoint=True)))
    server_s, client_s, budgets = zip(*(runs[1:] or runs), strict=True)  # the first run warms up, unless it is long
    result |= {"server_s": server_s, "client_s": client_s, "measured_budget_bits": min(budgets)}
    return result | {
        "server_mb": _memory_mb("VmHWM") - before,
        "peak_mb": max(_memory_mb("VmHWM"), result["compile_mb"]),
    }


def _run(net: fb.Network, client: fb.Client, server: fb.Server, x: Any) -> tuple[float, float, int]:
    """The server's and the client's seconds, and the noise budget."""
    encrypting = 0.0

    def parts(request: Request) -> Iterator[Part]:
        """A large request is encrypted while the server reads it."""
        nonlocal encrypting
        begun = perf_counter()
        for part in request:
            encrypting += perf_counter() - begun
            yield part
            begun = perf_counter()

    start = perf_counter()
    request = client.encrypt(x)
    sent = perf_counter()
    response = server.run(replace(request, parts=partial(parts, request)))
    server_s = perf_counter() - sent - encrypting
    logits = client.decrypt(response)
    client_s = perf_counter() - start - server_s
    if (logits != net(x)).any():
        raise SystemExit("a logit differs from the integer network's")
    return round(server_s, 5), round(client_s, 5), client.noise_budget_bits(response)


def _memory_mb(field: str) -> int:
    return round(int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6)


if __name__ == "__main__":
    print(json.dumps(time_plan(fb.pretrained(sys.argv[1]), sys.argv[2], int(sys.argv[3]))))
