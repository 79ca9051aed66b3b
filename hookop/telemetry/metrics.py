"""Prometheus metrics, under controller-runtime's names where the meaning is the same. No label names an object."""

from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, Counter, Histogram, PlatformCollector, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from hookop.assembly import Context
from hookop.controller.workers import Workers
from hookop.core.resources import Resource

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)
_RESTART_CAUSES = ("silence", "expired", "missing", "error")

Samples = Mapping[tuple[str, ...], float]


class Metrics:
    """What is counted as it happens. Each attribute takes the label values, and remembers the series."""

    def __init__(self, at_scrape: Callable[[], Iterable[Metric]]) -> None:
        self.registry = CollectorRegistry()
        self.registry.register(_AtScrape(at_scrape))
        ProcessCollector(registry=self.registry)
        PlatformCollector(registry=self.registry)
        self._reconciles = self._counter(
            "controller_runtime_reconcile_total", "Turns of an object in the loop.", "controller", "result"
        )
        self._errors = self._counter(
            "controller_runtime_reconcile_errors_total", "Turns whose outcome could not be stored.", "controller"
        )
        self._turn_time = self._histogram(
            "controller_runtime_reconcile_time_seconds", "How long a turn took.", "controller"
        )
        self._requests = self._counter(
            "rest_client_requests_total", "Requests to the API server.", "code", "method", "host"
        )
        self.runs = self._counter(
            "hookop_handler_runs_total", "Finished calls of handlers.", "resource", "handler", "outcome"
        )
        self.run_time = self._histogram(
            "hookop_handler_duration_seconds", "How long a handler's call took.", "resource", "handler"
        )
        self.convergence = self._histogram(
            "hookop_convergence_seconds", "From seeing a change to having stored that it is handled.", "resource"
        )
        self.skipped = self._counter(
            "hookop_watch_events_skipped_total", "Events dropped for later ones, as too many waited.", "resource"
        )
        self.unstamped = self._counter(
            "hookop_unstamped_changes_total", "Changes that the webhook did not number.", "resource"
        )

    def expect(self, resource: Resource) -> None:
        """A series that starts at zero shows its first increase; one that appears with it does not."""
        for result in ("success", "requeue_after", "error"):
            self._reconciles(resource.name, result)
        for metric in (self._errors, self.unstamped, self.skipped, self.convergence):
            metric(resource.name)

    def reconciled(self, resource: Resource, result: str, seconds: float) -> None:
        self._reconciles(name := resource.name, result).inc()
        self._turn_time(name).observe(seconds)
        if result == "error":
            self._errors(name).inc()

    def responded(self, server: str, method: str, code: int | None) -> None:
        self._requests(code or "<error>", method, urlsplit(server).netloc).inc()

    def _counter(self, name: str, meaning: str, *labels: str) -> Callable[..., Counter]:
        return cache(Counter(name, meaning, labels, registry=self.registry).labels)

    def _histogram(self, name: str, meaning: str, *labels: str) -> Callable[..., Histogram]:
        return cache(Histogram(name, meaning, labels, registry=self.registry, buckets=_SECONDS).labels)


class _AtScrape:
    def __init__(self, families: Callable[[], Iterable[Metric]]) -> None:
        self._families = families

    def collect(self) -> Iterable[Metric]:
        return self._families()


def of_loop(context: Context, workers: Workers | None) -> Iterator[Metric]:
    name, queue, concurrency, both = (
        context.identity.name,
        context.queue,
        context.scope.concurrency,
        ("name", "controller"),
    )
    yield gauge("workqueue_depth", "Objects that wait for a worker.", both, {(name, name): len(queue)})
    yield counter("workqueue_adds_total", "Objects put in the queue.", both, {(name, name): queue.adds})
    active = {(name,): workers.busy if workers else 0}
    yield gauge("controller_runtime_active_workers", "Workers that hold an object.", ("controller",), active)
    yield gauge("controller_runtime_max_concurrent_reconciles", "Workers.", ("controller",), {(name,): concurrency})
    held = {(): bool(workers and workers.held_up)}
    yield gauge("hookop_concurrency_limited", "1 while objects wait because of a concurrency that is set.", (), held)
    restarts: Tally[tuple[str, ...]] = Tally()
    failing: Tally[tuple[str, ...]] = Tally()
    for watch in context.informers.reflectors:
        failing[(watch.resource.name,)] += watch.failing_since is not None or watch.forbidden
        for cause in {*_RESTART_CAUSES, *watch.restarts}:
            restarts[watch.resource.name, cause] += watch.restarts[cause]
    yield counter("hookop_watch_restarts_total", "Watches that broke, by cause.", ("resource", "cause"), restarts)
    yield gauge("hookop_watches_failing", "Watches that are broken now.", ("resource",), failing)


def gauge(name: str, meaning: str, labels: Sequence[str], samples: Mapping[Any, float]) -> Metric:
    return _filled(GaugeMetricFamily(name, meaning, labels=labels), samples)


def counter(name: str, meaning: str, labels: Sequence[str], samples: Mapping[Any, float]) -> Metric:
    return _filled(CounterMetricFamily(name, meaning, labels=labels), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for values, number in samples.items():
        family.add_metric(values, number)
    return family
