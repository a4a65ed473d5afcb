"""The one loop that acquires an experiment's candidates, for however many workers wait."""

import asyncio
import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ENDED, ExperimentState
from ae_grpc.api.rules import MAX_CONCURRENCY
from ae_grpc.errors import ApiError, FailedPreconditionError, NotFoundError
from ae_proxy.base.database import Database
from ae_proxy.base.settings import Settings
from ae_proxy.base.tasks import Supervisor
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.cache.programs import ProgramCache
from ae_proxy.leases.ledger import Ledger
from ae_proxy.leases.notices import error_notice, stall_notice
from ae_proxy.leases.pace import Pace
from ae_proxy.store import candidates, experiments
from ae_proxy.store.experiments import Experiment
from ae_proxy.upstream.gateway import Gateway

_RECHECK = 2.0  # Seconds between looks at a demand that free candidates cover.
_POLLS_TO_A_READ = 6  # Of the experiment itself, which shows a pause or the end.
# Workers that come back within this many seconds have been waiting all along.
_DEMAND_GAP = 10.0
_FEW = 5  # Failures, after which the back-off is a second or two.
_NO_WORK = ENDED | {ExperimentState.CREATED, ExperimentState.PAUSED}


@dataclass
class Poller:
    """One experiment's poller. Times are on the monotonic clock.

    Attributes:
        turns: The queues of waiting workers, by the states that end their wait. Only a queue's
            head watches for news.
        taking: How many candidates are asked for by leases that are not on disk yet.
        error: What the latest poll met, if it failed.
        polled_at: When the latest poll ended.
    """

    _db: Database
    _upstream: Gateway
    _experiments: ExperimentCache
    _programs: ProgramCache
    _ledger: Ledger
    _supervisor: Supervisor
    _settings: Settings
    _allowance: Callable[[Experiment], Awaitable[int]]  # How many more its budget allows.
    _id: int

    def __post_init__(self) -> None:
        self._wanted = 0
        self._failures = 0
        self._pace = Pace(metered=self._upstream.metered)
        self._state: int | None = None  # These two as the pace last heard of them.
        self._completed = 0
        self._starved_at = self._retry_at = -math.inf
        self._failing_time = 0.0  # The part of the idle time that errors explain.
        self._stalled = False
        self._polling = False
        self._covered = math.inf  # The demand that can be met without another pass.
        self._announced = False  # Upstream has said that one is ready, since the last poll began.
        self.turns: defaultdict[frozenset[int], asyncio.Lock] = defaultdict(asyncio.Lock)
        self.taking = 0
        self.error: ApiError | None = None
        self.polled_at = -math.inf

    @contextlib.contextmanager
    def wanting(self, count: int) -> Iterator[None]:
        """Adds to the demand for a while."""
        self.want(count)
        try:
            yield
        finally:
            self.want(-count)

    def is_settled(self) -> bool:
        """Whether upstream was asked as recently as the pace allows."""
        experiment = experiments.by_id(self._db.read, self._id)
        return not self._polling and self._due_in(experiment) > 0

    @property
    def is_wanted(self) -> bool:
        return self._wanted > 0

    @property
    def available(self) -> int:
        """The free candidates that nobody is taking."""
        return max(0, candidates.count(self._db.read, self._id, free=True) - self.taking)

    @property
    def idle_time(self) -> float:
        """How long workers have waited while none had anything to evaluate."""
        return max(0, self.polled_at - self._starved_at) if self.polled_at > 0 else 0

    @property
    def notice(self) -> str:
        if self._db.failing:
            return "The proxy cannot write to its disk, and keeps trying."
        if self.error:
            return error_notice(self.error)
        return stall_notice(self._db.read, self._id) if self._stalled else ""

    def end_wait(self) -> None:
        """Polls now, if it is waiting after an error."""
        self._retry_at = -math.inf
        self._db.signals.notify(self._id)

    def note_ready(self) -> None:
        self._announced = True
        self._db.signals.notify(self._id)

    def want(self, change: int) -> None:
        self._wanted += change
        if 0 < self._wanted <= change:
            self._supervisor.start("poller", self._one_pass, key=self._id, wake_on=self._id)
        if self._wanted > self._covered:
            self._covered = math.inf
            self._db.signals.notify(self._id)

    async def _one_pass(self) -> float | None:
        self._covered = math.inf  # More demand changes nothing while it polls, or waits to.
        if self._wanted <= 0:
            return None
        try:
            experiment = experiments.by_id(self._db.read, self._id)
        except NotFoundError:
            return None  # It was deleted, as those who wait find out too.
        # Those being taken may count twice, which delays a poll and never causes one too many.
        covered = self.taking + candidates.count(self._db.read, self._id, free=True)
        if (short := self._wanted - covered) <= 0:
            self._covered = covered
            return _RECHECK
        if (wait := self._due_in(experiment)) > 0:
            return wait
        await self._poll(experiment, min(short, MAX_CONCURRENCY))
        self._db.signals.notify(self._id)
        return 0

    def _due_in(self, experiment: Experiment) -> float:
        now = time.monotonic()
        if experiment.state != self._state:  # After a start or a resume, all slots begin anew.
            self._pace = Pace(metered=self._upstream.metered)
        elif experiment.completed != self._completed and not self._polling:
            self._pace.freed(now)
        self._state, self._completed = experiment.state, experiment.completed
        if self._announced:
            return 0
        return self._retry_at - now if self.error else self._pace.due_in(now)

    async def _poll(self, experiment: Experiment, count: int) -> None:
        started, was_failing = time.monotonic(), bool(self.error)
        self._polling, self._announced = True, False
        try:
            acquired, self.error = await self._acquire(experiment, count), None
        except ApiError as error:
            acquired, self.error = 0, error
        finally:
            self._polling = False
        now, leased = time.monotonic(), candidates.count(self._db.read, self._id, free=False)
        self._failing_time += now - self.polled_at if was_failing else 0
        gap = started - max(self.polled_at, self._retry_at)
        if acquired or leased or gap > _DEMAND_GAP + self._settings.backoff.longest:
            self._starved_at, self._failing_time, self._stalled = now, 0, False
        self.polled_at = now
        self._failures = self._failures + 1 if self.error else 0
        if self.error:
            # An error that ends its callers' wait is soon checked again for the next who comes.
            failures = self._failures if self.error.recoverable else min(self._failures, _FEW)
            self._retry_at = now + self._settings.backoff.delay(failures, self.error.retry_after)
        else:
            held = leased + candidates.count(self._db.read, self._id, free=True)
            slots = experiment.resource.config.run_settings.concurrency or MAX_CONCURRENCY
            self._pace.polled(now, count, acquired, max(0, slots - held))
            if self._pace.generation_time is not None:
                self._experiments.set_pace(experiment.name, _POLLS_TO_A_READ * self._pace.pause)
        await self._report_stall(experiment)

    async def _acquire(self, experiment: Experiment, count: int) -> int:
        """Returns how many came. If none, it looks whether the experiment's state has changed."""
        if experiment.state in _NO_WORK:
            experiment = await self._experiments.get(experiment.name, max_age=0)
            if experiment.state in _NO_WORK:
                return 0
        # Before the acquire, so that a result can always be stored without upstream's help.
        experiment = await self._programs.with_scoring(experiment)
        if not (count := min(count, await self._allowance(experiment))):
            return 0
        request = pb.AcquireProgramsRequest(parent=experiment.name, desired_programs_count=count)
        began = time.time_ns()
        try:
            response = await self._upstream.call(request, pb.AcquireProgramsResponse)
        except FailedPreconditionError as error:
            if error.reason:
                raise
            await self._experiments.get(experiment.name, max_age=0)  # It may have paused.
            return 0
        if response.programs:
            self._ledger.traces.acquired(experiment.name, response.programs, began)
            await self._keep(experiment, list(response.programs))
        else:
            await self._experiments.get(experiment.name, paced=True)
        return len(response.programs)

    async def _keep(self, experiment: Experiment, programs: list[pb.AlphaEvolveProgram]) -> None:
        await self._ledger.admit(experiment, [each for each in programs if each.content.files])
        # Now and then one comes without its files, which a read may have.
        if bare := [each for each in programs if not each.content.files]:
            with contextlib.suppress(ApiError):
                await self._programs.fetch(experiment, *(each.name for each in bare))
            await self._ledger.admit(experiment, bare)

    async def _report_stall(self, experiment: Experiment) -> None:
        silence = self.idle_time - self._failing_time
        if experiment.state in _NO_WORK or experiment.stop:
            self._starved_at, self._failing_time, self._stalled = self.polled_at, 0, False
        elif silence >= self._settings.stall_after and not (self._stalled or self.error):
            with contextlib.suppress(ApiError):
                await self._look_for_locked(experiment)
            self._stalled = True
            with contextlib.suppress(ApiError):
                await self._db.run(experiments.add_stall_event, self._id)

    async def _look_for_locked(self, experiment: Experiment) -> None:
        """Caches the candidates that never arrived, which only upstream's list shows."""
        await self._programs.catch_up(experiment.name)
        async for _ in self._programs.scan(experiment):  # The stats may not count them.
            break
