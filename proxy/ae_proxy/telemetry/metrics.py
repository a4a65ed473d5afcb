"""Prometheus metrics. A label is a method, a code or a fixed word, and never a caller's text."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ae_proxy.base.database import Connection
from ae_proxy.base.settings import Clock
from ae_proxy.base.tasks import Supervisor
from ae_proxy.store import candidates, experiments, submissions
from ae_proxy.store.submissions import PENDING, REJECTED
from ae_proxy.telemetry.spending import Spending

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


@dataclass(frozen=True, eq=False)
class _State(Collector):
    """What is read at each scrape. That from the store is right after a restart too."""

    db: Connection
    supervisor: Supervisor
    clock: Clock

    def collect(self) -> Iterator[Metric]:
        db, now = self.db, self.clock()
        oldest = now - (submissions.oldest_pending(db) or now)
        for name, description, value in (
            ("outbox_pending", "Results to deliver.", submissions.count(db, PENDING)),
            ("outbox_rejected", "Results refused.", submissions.count(db, REJECTED)),
            ("outbox_oldest_seconds", "The age of the oldest pending result.", oldest),
            ("leases", "Leases held.", candidates.count(db, free=False)),
            ("free_candidates", "Candidates without a worker.", candidates.count(db, free=True)),
            ("cache_source_bytes", "Source code in the cache.", experiments.source_bytes(db)),
            ("loops_down", "Background loops whose last pass threw.", len(self.supervisor.down)),
        ):
            yield GaugeMetricFamily(f"ae_proxy_{name}", description, value)
        faults = CounterMetricFamily("ae_proxy_loop_faults", "Passes that threw.", labels=["loop"])
        for loop, count in self.supervisor.faults.items():
            faults.add_metric([loop], count)
        yield faults


class Metrics:
    def __init__(self, db: Connection, supervisor: Supervisor, clock: Clock) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.registry.register(_State(db, supervisor, clock))
        counter = functools.partial(Counter, namespace="ae_proxy", registry=self.registry)
        self.calls = Calls(self.registry, "call", "served")
        self.upstream_calls = Calls(self.registry, "upstream_call", "made upstream")
        self.lease_expiries = counter("lease_expiries", "Leases that ran out.")
        self.spending = Spending(self.registry)
        reads = counter("cache_reads", "Reads of the cache.", ["kind", "result"])
        self._reads = {
            (kind, hit): reads.labels(kind, "hit" if hit else "miss")
            for kind in ("experiment", "program", "list")
            for hit in (True, False)
        }

    def gauge(self, name: str, description: str, read: Callable[[], float]) -> None:
        """Adds one that is read at each scrape."""
        Gauge(f"ae_proxy_{name}", description, registry=self.registry).set_function(read)

    def cache_read(self, kind: str, *, hit: bool) -> None:
        self._reads[kind, hit].inc()
