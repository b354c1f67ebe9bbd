"""A registry of one's own. Each part declares the metrics that it feeds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

# A gauge's label values, and its value.
Sample = tuple[Sequence[str], float]

MACHINE_SECONDS = (1e-4, 1e-3, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 60)
HUMAN_SECONDS = (1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 14400, 86400)


class Metrics:
    """Declaring a name again returns the same family, so parts of one kind can share it."""

    def __init__(self) -> None:
        prometheus.disable_created_metrics()
        self.registry = prometheus.CollectorRegistry()
        self._families: dict[str, Any] = {}
        prometheus.ProcessCollector(registry=self.registry)

    def counter(self, name: str, meaning: str, *labels: str) -> prometheus.Counter:
        if name not in self._families:
            self._families[name] = prometheus.Counter(name, meaning, labels, registry=self.registry)
        counter: prometheus.Counter = self._families[name]
        return counter

    def histogram(
        self, name: str, meaning: str, *labels: str, buckets: Sequence[float] = MACHINE_SECONDS
    ) -> prometheus.Histogram:
        if name not in self._families:
            self._families[name] = prometheus.Histogram(
                name, meaning, labels, buckets=buckets, registry=self.registry
            )
        histogram: prometheus.Histogram = self._families[name]
        return histogram

    def gauge(self, name: str, meaning: str, read: Callable[[], float], /, **labels: str) -> None:
        """Gauges are read at each scrape, so they cost nothing in between and are never stale."""
        self.gauges(name, meaning, list(labels), lambda: [(list(labels.values()), read())])

    def gauges(
        self, name: str, meaning: str, labels: Sequence[str], read: Callable[[], Iterable[Sample]]
    ) -> None:
        if name not in self._families:
            self._families[name] = _Gauges(name, meaning, labels)
            self.registry.register(self._families[name])
        self._families[name].readers.append(read)

    def render(self) -> bytes:
        return prometheus.generate_latest(self.registry)


class _Gauges(Collector):
    def __init__(self, name: str, meaning: str, labels: Sequence[str]) -> None:
        self._name = name
        self._meaning = meaning
        self._labels = labels
        self.readers: list[Callable[[], Iterable[Sample]]] = []

    def collect(self) -> Iterator[GaugeMetricFamily]:
        # Two streams of one resource report under one label; the one that is worse off counts.
        lowest: dict[tuple[str, ...], float] = {}
        for read in self.readers:
            for labels, value in read():
                key = tuple(labels)
                lowest[key] = min(value, lowest.get(key, value))
        family = GaugeMetricFamily(self._name, self._meaning, labels=self._labels)
        for key, value in lowest.items():
            family.add_metric(key, value)
        yield family
