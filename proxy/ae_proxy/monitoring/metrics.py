"""Prometheus metrics. A label is a method, a code or a fixed word, and never a caller's text."""

import functools
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

# From a cached read to the longest wait for a lease.
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = functools.partial(Counter, namespace="ae_proxy", registry=self.registry)
        histogram = functools.partial(
            Histogram, namespace="ae_proxy", registry=self.registry, buckets=_BUCKETS
        )
        self.calls = counter("calls", "Calls served.", ["method", "code"])
        self.call_seconds = histogram("call_seconds", "Time to serve a call.", ["method"])
        self.upstream_calls = counter("upstream_calls", "Calls made upstream.", ["method", "code"])
        self.upstream_seconds = histogram(
            "upstream_call_seconds", "Time that upstream took for a call.", ["method"]
        )
        self.lease_expiries = counter("lease_expiries", "Leases that ran out.")
        reads = counter("cache_reads", "Reads of the cache.", ["kind", "result"])
        self._reads = {
            (kind, hit): reads.labels(kind, "hit" if hit else "miss")
            for kind in ("experiment", "program", "list")
            for hit in (True, False)
        }

    def cache_read(self, kind: str, *, hit: bool) -> None:
        self._reads[kind, hit].inc()

    def gauge(self, name: str, description: str, read: Callable[[], float]) -> None:
        """Adds a value that is read at each scrape."""
        Gauge(name, description, namespace="ae_proxy", registry=self.registry).set_function(read)
