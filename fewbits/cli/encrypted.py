"""Run inputs under encryption, hold every logit against the integer network's, and report."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from bfv_runtime.client import Client
from bfv_runtime.compiler.compile import Goal, compile
from bfv_runtime.counts import operation_counts
from bfv_runtime.errors import NoiseError, WrapError
from bfv_runtime.messages import Part, Request
from bfv_runtime.server import Server
from fewbits.cli.output import duration, size
from fewbits.cli.sources import Inputs
from fiw.network import Network
from fiw.progress import progress_bar
from qat.metrics import headline, measure


class _Clock:
    """Seconds by activity. Time in an inner activity does not count for the outer one."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start, counted = time.perf_counter(), sum(self.seconds.values())
        yield
        self.seconds[activity] += time.perf_counter() - start - (sum(self.seconds.values()) - counted)

    def read(self, request: Request) -> Iterator[Part]:
        """A large request is encrypted while the server reads it."""
        parts = iter(request)
        while True:
            with self.timing("encrypt"):
                part = next(parts, None)
            if part is None:
                return
            yield part


def run_encrypted(
    net: Network, inputs: Inputs, goal: Goal, backend: str, workers: int
) -> tuple[bool, list[tuple[str, str]]]:
    """Whether every logit was exact, and the facts of the run."""
    clock, x = _Clock(), inputs.x
    with progress_bar("Compiling, and making keys"):
        with clock.timing("compile"):
            plan = compile(net, goal)
        with clock.timing("keys"):
            client = Client(plan.client_spec, backend)
            keys = client.evaluation_keys()
        with clock.timing("encode weights"):
            server = Server(plan, keys, backend, workers)
    params, batches = plan.params, len(plan.client_spec.packing.batch_sizes(len(x)))
    logits, budgets, sent, received = [], [], 0, 0
    with server, progress_bar("Running", batches * len(params.moduli)) as advance:
        step = plan.batch_size * workers
        for start in range(0, len(x), step):
            with clock.timing("encrypt"):
                request = client.encrypt(x[start : start + step])
            with clock.timing("server"):
                response = server.run(replace(request, parts=partial(clock.read, request)), advance)
            try:
                with clock.timing("decrypt"):
                    logits.append(client.decrypt(response))
            except (NoiseError, WrapError) as error:
                return False, [("Result", f"WRONG from input {start} on: {error}")]
            budgets.append(client.noise_budget_bits(response))
            sent, received = sent + request.nbytes, received + response.nbytes

    decrypted = np.concatenate(logits)
    wrong = int((decrypted != net(x)).sum())
    verdict = (
        f"WRONG: {wrong:,} of {decrypted.size:,} logits differ from"
        if wrong
        else f"exact: all {decrypted.size:,} logits equal"
    )
    facts = [("Inputs", f"{len(x):,} from {inputs.origin}")]
    if inputs.labels is not None:
        facts[0] = (
            "Inputs",
            f"{facts[0][1]}; {headline(measure(net.output.task, net.dequantize(decrypted), inputs.labels))}",
        )
    q = f"{params.q_bits} bits ({' + '.join(str(prime.bit_length()) for prime in params.q)})"
    per_input = ", ".join(
        f"{name} {duration(clock.seconds[name] / len(x))}" for name in ("encrypt", "server", "decrypt")
    )
    facts += [
        ("Moduli", f"{', '.join(map(str, params.moduli))}, for {net.proven_range.bits} proven bits"),
        ("Parameters", f"N = {params.n}, q of {q}, 128-bit security"),
        (
            "Set-up",
            ", ".join(f"{name} {duration(clock.seconds[name])}" for name in ("compile", "keys", "encode weights")),
        ),
        ("Per input", f"{per_input} ({server.backend}, {workers} worker{'s' * (workers > 1)})"),
    ]
    if server.backend == "clear":
        facts.append(("Per modulus", ", ".join(f"{count:,} {name}" for name, count in operation_counts(plan).items())))
    else:
        facts.append(
            ("Sizes", f"keys {size(keys.nbytes)}, request {size(sent / batches)}, response {size(received / batches)}")
        )
        facts.append(("Noise budget", f"{min(budgets)} bits left, at least {plan.predicted_budget_bits} predicted"))
    return not wrong, [*facts, ("Result", f"{verdict} the integer network's")]
