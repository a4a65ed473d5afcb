"""Experiments as last read from upstream. No state is final, so each copy has an age."""

import contextlib
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

import cachetools

from ae_grpc import v1alpha as pb
from ae_grpc.errors import ApiError, NotFoundError
from ae_grpc.names import EngineName, ExperimentName, id_of
from ae_proxy.base.database import Database, Transaction
from ae_proxy.base.settings import Settings
from ae_proxy.base.tasks import Tasks
from ae_proxy.store import experiments, launches, owners, remains
from ae_proxy.store.experiments import Experiment
from ae_proxy.telemetry.metrics import Metrics
from ae_proxy.upstream.gateway import Gateway
from ae_proxy.upstream.projects import Projects

# Seconds. Even a paced read shows a pause or a failure within this time.
_OLDEST_IF_PACED = 30.0


@dataclass
class ExperimentCache:
    _db: Database
    _upstream: Gateway
    _projects: Projects
    _tasks: Tasks
    _metrics: Metrics
    _settings: Settings

    def __post_init__(self) -> None:
        # By name, on the monotonic clock. A read counts from when it was sent, so that a slow one
        # cannot pass for newer than a change that it missed.
        self._read_at: dict[str, float] = {}
        self._changed_at: dict[str, float] = {}
        self._moved_at: dict[str, float] = {}  # When a read last showed something new.
        self._pace: dict[str, float] = {}
        # What the latest read met, if it failed.
        self.failures: cachetools.LRUCache[str, ApiError] = cachetools.LRUCache(1000)
        self._deleted: set[str] = set()  # So that a read in flight cannot bring one back.
        self._purging = remains.names(self._db.read)  # And any that are purged by now.
        self.on_forgetting: list[Callable[[], None]] = []

    def stored(self, name: str) -> Experiment | None:
        return experiments.by_name(self._db.read, self._projects.canonical(name))

    async def find(self, name: str) -> Experiment:
        """Returns a copy of any age, and asks upstream only if there is none."""
        await self._wait_for_purge(name)
        return self.stored(name) or await self.get(name)

    async def get(
        self,
        name: str,
        max_age: float | None = None,
        *,
        allow_stale: bool = False,
        paced: bool = False,
    ) -> Experiment:
        """Returns a copy at most `max_age` old that reflects all of the proxy's own changes.

        A `paced` read is for a loop, and takes an older copy of an experiment that moves slowly.
        """
        name = ExperimentName(self._projects.canonical(name))
        await self._wait_for_purge(name)
        age = self._settings.freshness if max_age is None else max_age
        since = max(time.monotonic() - age, self._changed_at.get(name, -math.inf))
        if paced and self._upstream.metered and (longer := self._paced_age(name)) > age:
            since = time.monotonic() - longer
        self._metrics.cache_read(
            "experiment", hit=name in self._read_at and self._read_at[name] >= since
        )
        try:
            while self._read_at.get(self._projects.canonical(name), -math.inf) < since:
                await self._tasks.share(("experiment", name), lambda: self._fetch(name))
        except ApiError:
            if not (allow_stale and self.stored(name)):
                raise
        if not (experiment := self.stored(name)):
            raise NotFoundError(f"The experiment {name} was deleted.")
        return experiment

    def set_pace(self, name: str, seconds: float) -> None:
        """Says how long paced reads may go without asking upstream."""
        self._pace[name] = seconds

    def annotated(self, listed: pb.AlphaEvolveExperiment) -> pb.AlphaEvolveExperiment:
        """Adds its stop, owner and labels to one from upstream's list."""
        return stored.annotate(listed) if (stored := self.stored(listed.name)) else listed

    def mark_changed(self, name: str) -> None:
        """Makes the next read go upstream."""
        self._changed_at[name] = time.monotonic()

    async def remember(self, *resources: pb.AlphaEvolveExperiment) -> None:
        """Stores those that are new. A stored one may have been read more recently."""
        for each in resources:
            await self._wait_for_purge(each.name)
        alive = (each for each in resources if each.name not in self._deleted)
        if new := [each for each in alive if not self.stored(each.name)]:
            await self._db.run(experiments.add, new)

    async def forget(self, name: str) -> None:
        """Drops an experiment, or all those of a session, with everything that belongs to them."""
        name = self._projects.canonical(name)

        def delete(tx: Transaction) -> None:
            for each in experiments.under(tx, name):
                self._drop(tx, each)
                self._deleted.add(each.name)
            for request in launches.without_experiment(tx, id_of(name)):
                if self._projects.canonical(request.parent) == EngineName.within(name):
                    launches.set_operation(tx, request.request_id, None, None)
                    launches.remove(tx, request.request_id)

        await self._write_deletion(delete)

    async def drop_copy(self, experiment: Experiment, cutoff: float) -> None:
        """Drops the programs of one that has expired, which a later read fetches anew.

        If upstream no longer has it, the rest goes too.
        """

        def drop(tx: Transaction) -> None:
            if not experiments.has_expired(tx, experiment.id, cutoff):
                return
            if (current := experiments.by_id(tx, experiment.id)).gone:
                self._drop(tx, current)
            else:
                experiments.empty(tx, current)
                self._reset(current.name)

        await self._write_deletion(drop)

    async def evict(self) -> float:
        """One pass of dropping the oldest source code. Scores and lineage always stay."""
        for each in experiments.with_sources(self._db.read):
            excess = experiments.source_bytes(self._db.read) - self._settings.cache_bytes
            if excess > 0:
                with contextlib.suppress(ApiError):
                    await self._evict_from(each, excess)
        return self._settings.eviction_interval

    async def read_changed(self) -> float:
        """One pass. Busy workers cause no read, and the counters of spending need one."""
        for name, changed_at in list(self._changed_at.items()):
            stored = self.stored(name)
            if stored and not stored.gone and self._read_at.get(name, -math.inf) < changed_at:
                with contextlib.suppress(ApiError):
                    await self.get(name)
        return self._settings.spending_interval

    async def _evict_from(self, experiment: Experiment, excess: int) -> None:
        oldest = await self._db.read_in_thread(
            lambda db: experiments.oldest_sources(db, experiment.id, excess)
        )
        programs, more = iter(oldest), bool(oldest)
        while more:
            await self.get(experiment.name)  # Raises unless upstream still has it.
            more = await self._db.run(experiments.drop_sources, programs)

    def _drop(self, tx: Transaction, experiment: Experiment) -> None:
        owners.keep_usage(tx, experiment)
        experiments.delete(tx, experiment)
        self._reset(experiment.name)

    def _reset(self, name: str) -> None:
        self._purging.add(name)
        for by_name in (self._read_at, self._changed_at, self._moved_at, self._pace):
            by_name.pop(name, None)

    async def _write_deletion(self, change: Callable[[Transaction], None]) -> None:
        await self._db.write(change, cascade=False)
        for hook in self.on_forgetting:
            hook()

    async def _wait_for_purge(self, name: str) -> None:
        """The remains of an earlier copy hold the names of its programs."""
        if not self._purging or (name := self._projects.canonical(name)) not in self._purging:
            return
        while name not in self._deleted and name in remains.names(self._db.read):
            await self._db.signals.wait(self._db.signals.next(remains.PURGED))

    def _paced_age(self, name: str) -> float:
        """The pace that was set, or as long as the experiment has been seen to stand still."""
        if name not in self._read_at or not (stored := self.stored(name)):
            return 0
        moved_at = max(self._moved_at[name], self._changed_at.get(name, -math.inf))
        # With its budget spent it is about to end, which whoever follows it is waiting for.
        spent = stored.completed >= stored.resource.config.run_settings.max_programs > 0
        pace = 0 if spent else self._pace.get(name, 0)
        return min(max(pace, self._read_at[name] - moved_at), _OLDEST_IF_PACED)

    async def _fetch(self, name: str) -> None:
        sent_at, request = time.monotonic(), pb.GetAlphaEvolveExperimentRequest(name=name)
        try:
            resource = await self._upstream.retry(request, pb.AlphaEvolveExperiment)
        except NotFoundError:
            if (stored := self.stored(name)) and not stored.gone:
                await self._db.run(experiments.mark_gone, stored.id)
            raise
        except ApiError as error:
            self.failures[name] = error
            raise
        self.failures.pop(name, None)
        resource.name = self._projects.canonical(name)
        if not (stored := self.stored(name)):
            await self.remember(resource)
        elif stored.resource != resource or stored.gone:
            await self._db.run(experiments.update, stored, resource)
            self._metrics.spending.note(stored, resource.stats)
        if not stored or stored.resource != resource or resource.name not in self._moved_at:
            self._moved_at[resource.name] = sent_at
        self._read_at[resource.name] = sent_at
