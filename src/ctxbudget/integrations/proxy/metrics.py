"""The proxy's Prometheus metrics. No label takes a value that a client chooses."""

import collections
from collections.abc import Callable
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from ctxbudget.integrations.fitter import Fitter

_CLASSES = ("input", "cache_read", "cache_write", "output")


class Metrics(Collector):
    def __init__(self, pool_bytes: Callable[[], int]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        ours: dict[str, Any] = {"namespace": "ctxbudget", "registry": self.registry}
        # These two change while a client waits, so they are plain numbers until they are asked for.
        self.requests, self.in_flight = collections.Counter[tuple[str, int]](), 0
        self.registry.register(self)
        self.failures = Counter("failures", "Failures of accounting, by stage.", ["stage"], **ours)
        self._actions = Counter("actions", "Requests, by what was done to them.", ["action"], **ours)
        self._tokens = Counter("tokens", "Input tokens as metered: given by clients, and sent.", ["side"], **ours)
        self._billed = Counter("billed_tokens", "Reported tokens by class, summaries aside.", ["class"], **ours)
        buckets = (0.2, 0.4, 0.6, 0.8, 0.9, 1.0)
        self._pressure = Histogram("pressure", "The part of the window that a request fills.", buckets=buckets, **ours)
        Gauge("pool_bytes", "Estimated memory of the conversations in use.", **ours).set_function(pool_bytes)

    def collect(self) -> list[Metric]:
        requests = CounterMetricFamily(
            "ctxbudget_requests", "Requests, by format and status.", labels=["format", "status"]
        )
        for (format, status), number in self.requests.items():
            requests.add_metric([format, str(status)], number)
        return [requests, GaugeMetricFamily("ctxbudget_in_flight", "Requests being served.", self.in_flight)]

    def count(self, fitter: Fitter) -> None:
        for action in fitter.actions:
            self._actions.labels(action).inc()
        if report := fitter.report:
            self._tokens.labels("given").inc(report.tokens_before)
            self._tokens.labels("sent").inc(report.tokens_after)
            if report.pressure is not None:
                self._pressure.observe(report.pressure)
        if fitter.usage:
            for name in _CLASSES:
                self._billed.labels(name).inc(getattr(fitter.usage, name))
