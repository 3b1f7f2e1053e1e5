"""The figures that Prometheus collects. No label comes from a client, so none can show a token or grow without end."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

_BUCKET_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)


class Figures(NamedTuple):
    """What a service holds just now, over all its models."""

    queued: int
    jobs: int
    key_sets: int
    key_bytes: int
    evictions: int


class Metrics:
    """The metrics of one service. They have a registry of their own, so that one process can hold several services."""

    def __init__(self, figures: Callable[[], Figures]) -> None:
        self._figures = figures
        self.registry = registry = CollectorRegistry()
        self.responses = Counter("fewbits_responses", "HTTP responses.", ["route", "status"], registry=registry)
        self.inputs = Counter("fewbits_inputs", "Encrypted inputs that were run.", registry=registry)
        self.run_seconds = Histogram(
            "fewbits_run_seconds", "A worker's time on a request.", buckets=_BUCKET_SECONDS, registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        now = self._figures()
        yield GaugeMetricFamily("fewbits_queue_length", "Requests and uploads under way.", now.queued)
        yield GaugeMetricFamily("fewbits_jobs", "Jobs, with those whose results are kept.", now.jobs)
        yield GaugeMetricFamily("fewbits_key_sets", "Stored key sets.", now.key_sets)
        yield GaugeMetricFamily("fewbits_key_bytes", "The size of the stored key sets.", now.key_bytes)
        yield CounterMetricFamily("fewbits_evictions", "Key sets evicted for room or age.", now.evictions)
