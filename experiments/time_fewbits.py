"""Time a shipped MNIST model on one back end, for latency.py. Arguments: MODEL BACKEND REPEATS.

The peak memory is that of the whole process: the compiler's and the client's count too.
"""

import json
import resource
import sys
from time import perf_counter

import fewbits as fb

model, backend, repeats = sys.argv[1:]
net = fb.pretrained(model)
images = net.quantize(fb.sample_mnist().test.x[: int(repeats) + 1])

start = perf_counter()
plan = fb.compile(net)
client = fb.Client(plan.client_spec)
server = fb.Server(plan, client.evaluation_keys(), backend, workers=1)
setup_s = perf_counter() - start
if server.backend != backend:
    raise SystemExit(f"the {backend} back end is not installed")

server_s, client_s = [], []
for x in images[:, None]:
    start = perf_counter()
    request = client.encrypt(x)
    sent = perf_counter()
    response = server.run(request)
    answered = perf_counter()
    logits = client.decrypt(response)
    client_s.append(round(sent - start + perf_counter() - answered, 4))
    server_s.append(round(answered - sent, 4))
    if (logits != net(x)).any():
        raise SystemExit("a logit differs from the integer network's")

result = {
    "server_s": server_s[1:],
    "client_s": client_s[1:],
    "setup_s": round(setup_s, 2),
    "peak_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6),  # Linux counts KiB
    "bytes": {"keys": client.evaluation_keys().nbytes, "request": request.nbytes, "response": response.nbytes},
    "plan": repr(plan),
    "measured_budget_bits": client.noise_budget_bits(response),
}
print(json.dumps(result))
