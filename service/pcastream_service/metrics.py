"""Prometheus metrics. Each server process counts in a file of its own, and a scrape adds them up."""

from collections import Counter as Occurrences
from collections.abc import Iterable
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from prometheus_client.core import GaugeMetricFamily

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)
_METHODS = {"GET", "POST", "PUT", "DELETE", "HEAD", "OPTIONS"}


class _ActiveJobs:
    def __init__(self, states: Iterable[str]) -> None:
        self._counts = Occurrences(states)

    def collect(self) -> Iterable[GaugeMetricFamily]:
        gauge = GaugeMetricFamily("pcastream_jobs", "Jobs that have not ended", labels=["state"])
        for state in ("queued", "running"):
            gauge.add_metric([state], self._counts[state])
        return [gauge]


class Metrics:
    def __init__(self) -> None:
        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"pcastream_{name}", about, labels, registry=None)

        self._requests = counter("requests", "Requests answered", "method", "route", "status")
        self._latency = Histogram(
            "pcastream_request_seconds", "Time to answer", ["route"], buckets=_BUCKETS, registry=None
        )
        self.rows_projected = counter("rows_projected", "Rows projected, in bulk too")
        self._hits = counter("cache_hits", "Fits that read no data")
        self._misses = counter("cache_misses", "Fits that read data")
        self._ended = counter("jobs_ended", "Jobs that have ended", "state")
        self._series: dict[tuple[str, str, int], tuple[Counter, Histogram]] = {}

    def request(self, method: str, route: str, status: int, seconds: float) -> None:
        key = (method if method in _METHODS else "other", route, status)
        if (series := self._series.get(key)) is None:
            series = self._series[key] = self._requests.labels(*key), self._latency.labels(route)
        series[0].inc()
        series[1].observe(seconds)

    def result(self, kind: str, answer: dict[str, Any]) -> None:
        if kind == "bulk":
            self.rows_projected.inc(answer["n"])
        elif kind == "fit" and not answer.get("dry_run"):
            (self._hits if answer["cached"] else self._misses).inc()

    def job_ended(self, state: str) -> None:
        self._ended.labels(state).inc()

    @staticmethod
    def scrape(job_states: Iterable[str]) -> bytes:
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry)
        registry.register(_ActiveJobs(job_states))
        return generate_latest(registry)
