"""Run inputs under encryption, hold every logit against the integer network's, and report."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from bfv_runtime.backends import backend_named
from bfv_runtime.client import Client
from bfv_runtime.errors import NoiseError, WrapError
from bfv_runtime.messages import Part, Request
from bfv_runtime.plan import Plan, operation_counts
from bfv_runtime.server import Server
from fewbits.cli.output import duration, size
from fewbits.cli.planning import parameter_facts
from fewbits.cli.record import Record
from fewbits.cli.sources import Inputs
from fiw.checks import Integers
from fiw.network import Network
from fiw.progress import progress_bar
from qat.metrics import headline, measure

Facts = list[tuple[str, str]]


class _Clock:
    """Adds up seconds by activity. Time in an inner activity does not count for the outer one."""

    def __init__(self, seconds: dict[str, float]) -> None:
        self.seconds = seconds

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start, counted = time.perf_counter(), sum(self.seconds.values())
        yield
        spent = time.perf_counter() - start - (sum(self.seconds.values()) - counted)
        self.seconds[activity] = self.seconds.get(activity, 0) + spent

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
    net: Network,
    inputs: Inputs,
    make_plan: Callable[[], Plan],
    backend: str,
    workers: int,
    path: Path | None = None,
    ray: str | None = None,
) -> tuple[Integers | None, Facts]:
    """The logits, unless one was wrong, and the facts of the run. With a `path`, it goes on from the record there."""
    setup, x, backend = _Clock({}), inputs.x, backend_named(backend).name
    with progress_bar("Compiling"), setup.timing("compile"):
        plan = make_plan()
    run: dict[str, str | int] = {"plan": plan.client_spec.plan_id, "parameters": repr(plan), "inputs": len(x)}
    run |= {"input digest": hashlib.sha256(x.tobytes()).hexdigest(), "back end": backend}
    record = Record(run) if path is None else Record.resumed(path, run)
    record.workers = workers if record.exact < len(x) else record.workers
    keep = (lambda: None) if path is None else partial(record.save, path)
    keep()
    earlier = record.exact
    logits = [net(x[:earlier])]  # which is what they decrypted to
    if earlier < len(x):
        with progress_bar("Making keys, and encoding weights"):
            with setup.timing("keys"):
                client = Client(plan.client_spec, backend)
                keys = client.evaluation_keys()
            with setup.timing("encode weights"):
                server = Server(plan, keys, backend, workers, ray)
        with server:
            for decrypted in _decrypted(client, server, x, record, workers):
                if isinstance(decrypted, str):
                    return None, [("Result", decrypted)]
                if wrong := int((decrypted != net(x[record.exact : record.exact + len(decrypted)])).sum()):
                    where = f"from input {record.exact} on"
                    return None, [("Result", f"WRONG {where}: {wrong:,} logit(s) differ from the integer network's")]
                logits.append(decrypted)
                record.exact += len(decrypted)
                record.note_memory()
                keep()
    every = np.concatenate(logits)
    if inputs.labels is not None:
        record.score = headline(measure(net.output.task, net.dequantize(every), inputs.labels))
        keep()
    origin = f"{len(x):,} from {inputs.origin}" + (f", {earlier:,} of them by an earlier run" if earlier else "")
    return every, [
        ("Inputs", f"{origin}; {record.score}" if record.score else origin),
        *parameter_facts(plan),
        ("Set-up", ", ".join(f"{name} {duration(seconds)}" for name, seconds in setup.seconds.items())),
        *_costs(plan, record),
        ("Result", f"exact: all {every.size:,} logits equal the integer network's"),
    ]


def _decrypted(client: Client, server: Server, x: Integers, record: Record, workers: int) -> Iterator[Integers | str]:
    """The logits of each request that the record lacks, or why one did not decrypt."""
    plan, clock = server.plan, _Clock(record.seconds)
    moduli, batch = len(plan.params.moduli), plan.batch_size
    # Single inputs go in groups that give every worker as many instances. Batches are slow, so each is recorded.
    step = workers // math.gcd(workers, moduli) if batch == 1 else batch * math.ceil(workers / moduli)
    total, done = (math.ceil(count / batch) * moduli for count in (len(x), record.exact))
    with progress_bar("Running", total, done) as advance:
        for start in range(record.exact, len(x), step):
            with clock.timing("encrypt"):
                request = client.encrypt(x[start : start + step])
            with clock.timing("server"):
                response = server.run(replace(request, parts=partial(clock.read, request)), advance)
            try:
                with clock.timing("decrypt"):
                    logits = client.decrypt(response)
            except (NoiseError, WrapError) as error:
                yield f"WRONG from input {start} on: {error}"
                return
            record.least_budget_bits = min(record.least_budget_bits, client.noise_budget_bits(response))
            yield logits


def _costs(plan: Plan, record: Record) -> Facts:
    spec, backend, workers = plan.client_spec, record.run["back end"], record.workers
    shares = (f"{name} {duration(seconds / record.exact)}" for name, seconds in record.seconds.items())
    times = ("Per input", f"{', '.join(shares)} ({backend}, {workers} worker{'s' * (workers != 1)})")
    if backend == "clear":
        return [
            times,
            ("Per modulus", ", ".join(f"{count:,} {name}" for name, count in operation_counts(plan).items())),
        ]
    return [
        times,
        (
            "Sizes",
            f"keys {size(spec.key_bytes)}, request {size(spec.request_bytes)}, response {size(spec.response_bytes)}",
        ),
        ("Peak memory", size(record.peak_bytes)),
        ("Noise budget", f"{record.least_budget_bits} bits left, at least {plan.predicted_budget_bits} predicted"),
    ]
