"""Prometheus metrics. A label is a method, a code or a fixed word, and never a caller's text."""

import functools
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

# From a cached read to the longest wait for a lease.
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600)


class Calls:
    """The counts and the durations of calls, by method."""

    def __init__(self, registry: CollectorRegistry, name: str, kind: str) -> None:
        name = f"ae_proxy_{name}"
        counts = Counter(f"{name}s", f"Calls {kind}.", ["method", "code"], registry=registry)
        seconds = Histogram(
            f"{name}_seconds",
            f"Time of calls {kind}.",
            ["method"],
            registry=registry,
            buckets=_BUCKETS,
        )
        # Finding a series takes longer than adding to it.
        self._series = functools.cache(
            lambda method, code: (counts.labels(method, code), seconds.labels(method))
        )

    def note(self, method: str, code: str, seconds: float) -> None:
        count, durations = self._series(method, code)
        count.inc()
        durations.observe(seconds)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        counter = functools.partial(Counter, namespace="ae_proxy", registry=self.registry)
        self.calls = Calls(self.registry, "call", "served")
        self.upstream_calls = Calls(self.registry, "upstream_call", "made upstream")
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
