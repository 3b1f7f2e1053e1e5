"""Run inputs under encryption, time each side, and hold every logit against the integer network's."""

import hashlib
import math
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from bfv_runtime.backends import backend_named
from bfv_runtime.client import Client
from bfv_runtime.errors import NoiseError, WrapError
from bfv_runtime.plan import Plan
from bfv_runtime.plan.keys import KeyStream
from bfv_runtime.plan.messages import Part, Request
from bfv_runtime.server import Server
from bfv_runtime.server.engine import Engine
from fewbits.eval_record import EvalRecord, resume_record, save_record
from fewbits_base.arrays import Integers
from fewbits_base.errors import FewbitsError
from fewbits_base.files import PathLike
from fewbits_base.progress import progress_bar
from fiw.network import Network
from fiw.real.network import AnyNetwork
from qat.metrics import headline, measure_logits


class WrongResultError(FewbitsError):
    """A response that did not decrypt to the integer network's logits."""


@dataclass(frozen=True)
class EngineFactory:
    """Makes the engine of a run, once there is a plan and something left to do."""

    backend: str = "native"
    workers: int = 1
    ray: str | None = None

    def __call__(self, plan: Plan) -> Engine:
        return Engine(plan, self.backend, self.workers, self.ray)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A run whose logits were all exact. An earlier run did the first `earlier` inputs."""

    plan: Plan
    logits: Integers
    record: EvalRecord
    setup_seconds: dict[str, float]
    earlier: int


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


def random_inputs(net: AnyNetwork, count: int) -> NDArray[np.int64]:
    """Valid integer inputs, the same each time."""
    return np.random.default_rng(0).integers(*net.input.range, (count, *net.input.shape), endpoint=True)


def evaluate(
    net: Network,
    x: NDArray[np.int64],
    labels: NDArray[Any] | None,
    make_plan: Callable[[], Plan],
    make_engine: EngineFactory,
    path: PathLike | None = None,
) -> Evaluation:
    """Raises WrongResultError at the first wrong logit. With a `path`, the run goes on from the record there."""
    setup, backend = _Clock({}), backend_named(make_engine.backend).name
    with progress_bar("Compiling"), setup.timing("compile"):
        plan = make_plan()
    run: dict[str, str | int] = {"plan": plan.client_spec.plan_id, "parameters": repr(plan), "inputs": len(x)}
    run |= {"input digest": hashlib.sha256(x.tobytes()).hexdigest(), "back end": backend}
    record = resume_record(path, run)
    save_record(path, record)
    earlier = record.exact
    logits = [net(x[:earlier])]  # which is what they decrypted to
    if earlier < len(x):
        with progress_bar("Making keys"), setup.timing("keys"):
            client = Client(plan.client_spec, backend)
            keys = client.evaluation_keys()
        with ExitStack() as stack:
            with progress_bar("Encoding weights"), setup.timing("encode weights"):
                engine = stack.enter_context(make_engine(plan))
            with setup.timing("keys" if isinstance(keys, KeyStream) else "encode weights"):  # a stream's are made now
                server = Server.on(engine, keys)
            for decrypted, budget_bits in _decrypted(client, server, x, record):
                if wrong := int((decrypted != net(x[record.exact : record.exact + len(decrypted)])).sum()):
                    raise WrongResultError(
                        f"WRONG from input {record.exact} on: {wrong:,} logit(s) differ from the integer network's"
                    )
                logits.append(decrypted)
                record = structs.replace(
                    record,
                    exact=record.exact + len(decrypted),
                    workers=server.cores,
                    least_budget_bits=min(record.least_budget_bits, budget_bits),
                    peak_bytes=max(record.peak_bytes, peak_bytes()),
                )
                save_record(path, record)
    every = np.concatenate(logits)
    if labels is not None:
        record = structs.replace(record, score=headline(measure_logits(net.output, every, labels)))
        save_record(path, record)
    return Evaluation(plan, every, record, setup.seconds, earlier)


def _decrypted(client: Client, server: Server, x: Integers, record: EvalRecord) -> Iterator[tuple[Integers, int]]:
    """The logits and the noise budget of each request that the record lacks. The times are added to the record's."""
    plan, workers, clock = server.plan, server.cores, _Clock(record.seconds)
    moduli, batch = plan.params.instances, plan.batch_size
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
                raise WrongResultError(f"WRONG from input {start} on: {error}") from error
            yield logits, client.noise_budget_bits(response)


def peak_bytes() -> int:
    """The most memory that this process has held so far. Worker processes do not count."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
