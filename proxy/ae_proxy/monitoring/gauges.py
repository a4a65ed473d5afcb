"""The metrics that are read off the store, so that they are right after a restart too."""

from collections.abc import Callable

from ae_proxy.cache.eviction import cached_bytes
from ae_proxy.outbox.submissions import PENDING, REJECTED
from ae_proxy.runtime import Runtime


def add_gauges(runtime: Runtime) -> None:
    db, gauge = runtime.db.read, runtime.metrics.gauge

    def count(rows: str) -> Callable[[], float]:
        return lambda: db.value(f"SELECT count(*) FROM {rows}")

    def oldest_age() -> float:
        created = db.value(f"SELECT min(created) FROM submissions WHERE state = {PENDING}")
        return runtime.clock() - created if created else 0

    gauge("outbox_pending", "Results to deliver.", count(f"submissions WHERE state = {PENDING}"))
    gauge("outbox_rejected", "Results refused.", count(f"submissions WHERE state = {REJECTED}"))
    gauge("outbox_oldest_seconds", "The age of the oldest pending result.", oldest_age)
    gauge("leases", "Leases held.", count("candidates WHERE lease IS NOT NULL"))
    gauge(
        "free_candidates", "Candidates without a worker.", count("candidates WHERE lease IS NULL")
    )
    gauge(
        "waiting_calls", "Leases, watches, submits and waits in progress.", lambda: runtime.waiters
    )
    gauge("cache_source_bytes", "Source code in the cache.", lambda: cached_bytes(db))
