"""The figures that Prometheus collects. No label comes from a client, so none can show a token or grow without end."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bfv_runtime.service.keystore import KeyStore
from bfv_runtime.service.work import WorkQueue

_BUCKET_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Metrics:
    """The metrics of one service. They have a registry of their own, so that one process can hold several services."""

    def __init__(self, store: KeyStore, queue: WorkQueue, key_set_bytes: int) -> None:
        self._store, self._queue, self._key_set_bytes = store, queue, key_set_bytes
        self.registry = registry = CollectorRegistry()
        self.responses = Counter("fewbits_responses", "HTTP responses.", ["route", "status"], registry=registry)
        self.inputs = Counter("fewbits_inputs", "Encrypted inputs that were run.", registry=registry)
        self.run_seconds = Histogram(
            "fewbits_run_seconds", "A worker's time on a request.", buckets=_BUCKET_SECONDS, registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        sets = len(self._store)
        yield GaugeMetricFamily("fewbits_queue_length", "Requests and uploads under way.", len(self._queue))
        yield GaugeMetricFamily("fewbits_key_sets", "Stored key sets.", sets)
        yield GaugeMetricFamily("fewbits_key_bytes", "The size of the stored key sets.", sets * self._key_set_bytes)
        yield CounterMetricFamily("fewbits_evictions", "Key sets evicted for room or age.", self._store.evictions)

    async def count_responses(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        """ASGI middleware that counts responses by route and status."""

        async def count_and_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.responses.labels(scope["path"] if "endpoint" in scope else "other", message["status"]).inc()
            await send(message)

        await app(scope, receive, count_and_send)
