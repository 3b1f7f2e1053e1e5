"""Ways to run a plan from end to end, for the tests of the runtime."""

from types import SimpleNamespace

import numpy as np

from bfv_runtime.backends.clear import ClearEvaluator
from bfv_runtime.client import Client
from bfv_runtime.plan.messages import Instance
from bfv_runtime.server import Server
from bfv_runtime.server.interpreter import Interpreter

GOALS = ("latency", "throughput")
BACKENDS = ("clear", "seal", "native")


def respond(plan, x, backend, workers=1):
    """A new client, and the server's response to its inputs `x`."""
    client = Client(plan.client_spec, backend)
    with Server(plan, client.evaluation_keys(), backend, workers) as server:
        assert server.backend == backend
        return client, server.run(client.encrypt(x))


def logits_of(plan, x, backend, workers=1):
    """The decrypted logits, as nested lists."""
    client, response = respond(plan, x, backend, workers)
    return client.decrypt(response).tolist()


def draft_logits(draft, geometry, one_input, t):
    """The logits modulo `t` that a draft gives on clear slots. A draft has no parameters, so its ring may be tiny."""
    n, packing, evaluator = geometry.slots, draft.packing, ClearEvaluator(geometry.degree, t)
    evaluator.geometry, spec = geometry, SimpleNamespace(packing=packing)
    plan = SimpleNamespace(steps=draft.steps, schedule=draft.schedule, params=SimpleNamespace(n=n), client_spec=spec)
    slots = [packing.pack(one_input.reshape(1, -1), each, t) % t for each in range(packing.request_ciphertexts)]
    response = Interpreter(plan, evaluator, t).run(Instance(0, 0, 1, [np.array(slots, dtype=np.uint64)]))
    return (
        packing.unpack(list(np.concatenate(response.residues).reshape(-1, n).astype(np.int64)), 1, t)[0] % t
    ).tolist()
