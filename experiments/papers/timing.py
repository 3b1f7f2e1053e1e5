"""Run plans under encryption, check every logit, and time the server in CPU seconds on one thread."""

from dataclasses import replace
from time import process_time
from typing import Any

import numpy as np
from numpy.typing import NDArray

import fewbits as fb
from bfv_runtime.program import key_levels

_ENOUGH_S = 1.0  # of timed runs


def server_seconds(
    net: fb.Network, plan: fb.Plan, backend: str = "native", x: NDArray[np.int64] | None = None, repeats: int = 5
) -> float:
    """The fastest of up to `repeats` runs on the input `x`, or on a random one. A slow plan gets fewer runs."""
    if x is None:
        x = np.random.default_rng(0).integers(*net.input.range, (1, *net.input.shape), endpoint=True)
    client, times = fb.Client(plan.client_spec), list[float]()
    request = client.encrypt(x)
    with fb.Server(plan, client.evaluation_keys(), backend, workers=1) as server:
        if server.backend != backend:
            raise SystemExit(f"the {backend} back end is not installed")
        while len(times) < repeats and sum(times) < _ENOUGH_S:
            start = process_time()
            response = server.run(request)
            times.append(process_time() - start)
    if (client.decrypt(response) != net(x)).any():
        raise SystemExit("a logit differs from the integer network's")
    return round(min(times), 6)


def summary(plan: fb.Plan) -> dict[str, Any]:
    """Counts are for one instance, and the native core's predicted time is for all."""
    fb.calibrate()
    counts = fb.operation_counts(plan)
    return {
        "n": plan.params.n,
        "instances": len(plan.params.moduli),
        "rotations": counts.get("rotations", 0),
        "products": counts.get("plaintext products", 0),
        "predicted_s": round(plan.predicted_seconds, 6),
    }


def at_full_q(plan: fb.Plan) -> fb.Plan:
    """The plan with every step on all primes of q. The planner drops them as early as the noise allows."""
    top = plan.params.top_level
    steps = tuple(replace(step, level=top) for step in plan.steps)
    spec = replace(plan.client_spec, key_levels=key_levels(steps), response_level=top)
    return replace(plan, steps=steps, client_spec=spec)
