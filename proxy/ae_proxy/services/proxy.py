"""The proxy's parts, put together for the servicers."""

import asyncio
import contextlib
import functools
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from google.protobuf.message import Message

from ae_grpc import v1alpha as pb
from ae_grpc.api.rpcs import resource_of
from ae_grpc.api.tokens import ADMIN
from ae_grpc.api.tracing import provider_from_environment
from ae_grpc.errors import Error, ResourceExhaustedError
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.access.audit import Audit
from ae_proxy.access.callers import own_token
from ae_proxy.access.scope import Scope
from ae_proxy.access.tokens import Tokens
from ae_proxy.base.database import Database
from ae_proxy.base.settings import Clock, Settings
from ae_proxy.base.tasks import Supervisor
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.cache.programs import ProgramCache
from ae_proxy.experiments.allowances import Allowances
from ae_proxy.experiments.budgets import Budgets
from ae_proxy.experiments.deleting import Deleting
from ae_proxy.experiments.launch_operations import LaunchOperations
from ae_proxy.experiments.launches import Launches
from ae_proxy.experiments.operations import Operations
from ae_proxy.experiments.origins import Origins
from ae_proxy.experiments.ownership import Ownership
from ae_proxy.experiments.progress import Progress
from ae_proxy.experiments.resources import Resources
from ae_proxy.leases.admission import Admission
from ae_proxy.leases.ledger import Ledger
from ae_proxy.leases.notices import error_notice, outbox_notice
from ae_proxy.leases.poller import Poller
from ae_proxy.leases.pool import Pool
from ae_proxy.leases.queue import LeaseQueue
from ae_proxy.leases.roster import Roster
from ae_proxy.outbox.delivery import Courier, Delivery
from ae_proxy.outbox.intake import Intake
from ae_proxy.store import MIGRATIONS, candidates, cursors, submissions
from ae_proxy.store.experiments import LARGE_TABLES, claim_for
from ae_proxy.store.remains import Purge
from ae_proxy.telemetry.metrics import Metrics
from ae_proxy.telemetry.traces import Traces
from ae_proxy.upstream import M, Steerable, Upstream
from ae_proxy.upstream.gateway import Gateway
from ae_proxy.upstream.projects import Projects


class Proxy:
    """Everything but the network. The servicers call into its attributes."""

    def __init__(
        self,
        path: Path,
        upstream: Upstream,
        supervisor: Supervisor,
        settings: Settings,
        clock: Clock = time.time,
    ) -> None:
        self.path, self.upstream, self.settings = path, upstream, settings
        self._supervisor, self._clock = supervisor, clock
        self._waiters: Counter[str] = Counter()  # By token.
        self.tasks = tasks = supervisor.tasks
        self.db = db = Database(path, MIGRATIONS, supervisor.signals)
        self.metrics = metrics = Metrics(db.read, supervisor, clock)
        metrics.gauge("waiting_calls", "Leases, watches, submits and waits.", self._waiters.total)
        metrics.gauge("storage_failing", "1 while the disk refuses writes.", lambda: db.failing)
        metrics.gauge(
            "credentials_failing",
            "1 while Google's credentials are missing or refused.",
            lambda: bool(upstream.credentials_problem),
        )
        traces = _open_traces(db)
        self.projects = projects = Projects(db, settings.allowed_projects)
        self.gateway = gateway = Gateway(upstream, projects, settings, metrics)
        self.experiments = experiments = ExperimentCache(
            db, gateway, projects, tasks, metrics, settings
        )
        self.programs = programs = ProgramCache(db, gateway, experiments, tasks, metrics)
        self.tokens = Tokens(db, tasks, clock)
        self.scope = scope = Scope(projects, experiments, self.tokens.by_id)
        self.audit = Audit(db, clock)
        self.allowances = Allowances(db.read, self.tokens.by_id)
        self.intake = Intake(db, traces, clock)
        delivery = Delivery(db, gateway, experiments, programs, traces, settings, clock)
        self.courier = Courier(db, delivery, supervisor, settings, clock)
        self.ledger = ledger = Ledger(db, metrics, traces, clock)
        self.operations = Operations(db, gateway, experiments, supervisor, settings, clock)
        steerable = upstream if isinstance(upstream, Steerable) else None
        self.budgets = Budgets(
            db, steerable, experiments, self.operations, self.allowances, tasks, clock
        )
        allowance = self.budgets.allowance
        poller = functools.partial(
            Poller, db, gateway, experiments, programs, ledger, supervisor, settings, allowance
        )
        self.queue = LeaseQueue(db, experiments, ledger, poller)
        if steerable:
            steerable.tell_when_ready(self.queue.note_ready)
        self.roster = Roster(settings.set_aside)
        self.admission = Admission(db, experiments, self.queue, self.roster)
        self.pool = Pool(db, self.queue, self.roster, tasks, scope.sees)
        self.resources = Resources(gateway, experiments, programs, tasks)
        self.ownership = Ownership(db, experiments, self.resources, scope, self.tokens, tasks)
        self.deleting = Deleting(db, gateway, experiments, tasks, settings, clock)
        self._purge = Purge(db, LARGE_TABLES, supervisor)
        experiments.on_forgetting.append(self._purge.start)
        self.progress = Progress(db, experiments, programs, settings, clock)
        self.origins = Origins(db, steerable, experiments, programs, self.progress)
        self.launches = Launches(
            db,
            projects,
            scope,
            experiments,
            programs,
            self.resources,
            self.operations,
            self.budgets,
            self.allowances,
            self.origins,
            tasks,
            upstream.default_engine,
        )
        self.launch_operations = LaunchOperations(
            db, self.launches, experiments, projects, scope, supervisor
        )

    async def recover(self) -> None:
        """Claims the state for this upstream, and picks up where the last proxy left off."""
        if (owner := await self.db.run(claim_for, self.upstream.name)) != self.upstream.name:
            raise Error(
                f"{self.path.parent} belongs to the upstream {owner}, not {self.upstream.name}.",
                remedy="Give each upstream a state folder of its own.",
            )
        await self.db.run(cursors.skip_ahead, self._clock())
        # Nobody could renew while the proxy was down, and any result may have been in flight.
        await self.db.run(candidates.renew_all, self._clock())
        await self.db.run(submissions.doubt_all)
        await self.upstream.release_locks(keep=submissions.upstream_tokens(self.db.read))

    def start(self) -> None:
        """Starts the background loops."""
        self.operations.recover()
        self.launch_operations.recover()
        self._supervisor.start("courier", self.courier.send_due, wake_on=submissions.OUTBOX)
        self._supervisor.start("lease_expiry", self.ledger.watch)
        self._supervisor.start("budgets", self.budgets.enforce)
        self._supervisor.start("eviction", self.experiments.evict)
        self._supervisor.start("nicknames", self.programs.nicknames.index)
        self._supervisor.start("deletions", self.deleting.settle)
        self._purge.start()
        if self.settings.retention:
            self._supervisor.start("retention", self.deleting.expire)

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Counts a call that may wait for long, and refuses it if there are too many.

        A named token may hold no more places than are free, so that it cannot take them all.
        """
        token, waiting = own_token().id, self._waiters.total()
        if self.settings.max_waiters - waiting <= (0 if token == ADMIN else self._waiters[token]):
            raise ResourceExhaustedError(
                f"{waiting} calls are waiting already, which is the proxy's limit for this token.",
                ErrorReason.ERROR_REASON_TOO_MANY_WAITERS,
            )
        self._waiters[token] += 1
        try:
            yield
        finally:
            self._waiters[token] -= 1

    async def row_of(self, experiment: str) -> int:
        """Returns the row ID that a list is confined to, or 0 if the caller named no experiment."""
        return (await self.experiments.find(experiment)).id if experiment else 0

    async def summary(self, name: str, *, allow_stale: bool) -> pb.ExperimentSummary:
        """Adds to what is stored who is at work, and what is in their way."""
        summary = await self.progress.summary(name, allow_stale=allow_stale)
        experiment, db = await self.experiments.find(name), self.db.read
        summary.worker_count = len(
            self.roster.present(experiment.id) | candidates.workers(db, experiment.id)
        )
        failure = self.experiments.failures.get(experiment.name)
        summary.notice = (
            self.queue.notice_of(experiment)
            or (error_notice(failure) if failure else "")
            or outbox_notice(db, experiment.id)
        )
        return summary

    def end_waits(self) -> None:
        """Ends every wait that upstream has asked for, or that its errors have caused."""
        self.gateway.holds.clear()
        self.courier.end_holds()
        self.queue.end_waits()

    async def ask_engine(self, request: Message, response_type: type[M]) -> M:
        """Passes on a read about an experiment. Google has no such call, and so nothing to tell."""
        await self.experiments.find(resource_of(request))
        if isinstance(self.upstream, Steerable):
            return await self.gateway.call(request, response_type)
        return response_type()

    async def drain(self) -> None:
        """Delivers what is due and lets calls upstream finish, for a limited time."""
        self._supervisor.signals.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.settings.drain):
                await self.courier.flush()
                await self._supervisor.tasks.join()

    async def close(self) -> None:
        """Stops at once. Nothing that was acknowledged is lost."""
        self._supervisor.signals.close()
        await self._supervisor.tasks.cancel()
        await self._purge.close()
        await self.db.close()


def _open_traces(db: Database) -> Traces:
    if not (provider := provider_from_environment("ae-proxy")):
        return Traces()
    from ae_proxy.telemetry.spans import Spans  # It needs the extra `otel`.

    return Spans(provider, db.read)
