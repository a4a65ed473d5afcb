"""How far an experiment has come: its summary and best programs, and the events after that."""

import math
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ENDED, timestamp
from ae_grpc.api.scores import follow_results, main_metric, measurements_of, with_measurements
from ae_grpc.errors import ApiError, InvalidArgumentError, OutOfRangeError
from ae_grpc.names import ExperimentName, ProgramName, id_of
from ae_proxy.base.database import Connection, Database
from ae_proxy.base.settings import Clock, Settings
from ae_proxy.base.turns import in_turns
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.cache.programs import ProgramCache, tolerating
from ae_proxy.experiments.accounts import account_of
from ae_proxy.leases.notices import stall_notice
from ae_proxy.leases.queue import has_work_left
from ae_proxy.store import candidates, catalog, cursors, experiments, listing, submissions
from ae_proxy.store.experiments import Experiment
from ae_proxy.store.submissions import PENDING, REJECTED

_SHORTEST_INTERVAL = 0.1  # Seconds between a watcher's looks upstream.


@dataclass
class Progress:
    _db: Database
    _experiments: ExperimentCache
    _programs: ProgramCache
    _settings: Settings
    _clock: Clock

    async def summary(self, name: str, *, allow_stale: bool) -> pb.ExperimentSummary:
        db, row = self._db.read, await self._refresh(name, allow_stale=allow_stale)
        with db.snapshot():
            experiment = experiments.by_id(db, row)
            scoring, seed_name = _scoring_of(db, experiment), experiment.seed_name or ""
            first = pb.ListBestProgramsRequest(
                metric=main_metric(scoring), page_size=1, omit_content=True
            )
            leaders, _ = listing.list_best(db, experiment.id, seed_name, first)
            summary = pb.ExperimentSummary(
                scoring=scoring if scoring.metrics else None,
                rejected_count=submissions.count(db, REJECTED, experiment.id),
                cursor=str(cursors.latest(db)),
                evaluation_setup=experiment.evaluation_setup,
                task_version=experiment.task_version,
                best=with_measurements(leaders[0], scoring) if leaders else None,
            )
            if verification := experiment.verification:
                verification.outdated = verification.best_then != summary.best.program.name
                summary.verification.CopyFrom(verification)
            summary.MergeFrom(account_of(db, experiment, self._clock()))
            if seed := catalog.head_by_name(db, seed_name):
                summary.seed.CopyFrom(with_measurements(seed, scoring))
        return summary

    async def verify(self, name: str, verification: pb.Verification) -> pb.Verification:
        """Stores a verification, with the best program that it knew of."""
        summary = await self.summary(name, allow_stale=True)
        experiment = await self._experiments.find(name)
        best = summary.best.program.name
        verification.program = self._own_program(experiment, verification.program)
        verification.best_then = self._own_program(experiment, verification.best_then or best)
        numbers = (
            verification.score,
            verification.seed_score,
            verification.gain,
            verification.low,
            verification.high,
        )
        if not all(map(math.isfinite, numbers)):
            raise InvalidArgumentError("The verification's numbers must be finite.")
        verification.outdated = verification.best_then != best
        verification.create_time.CopyFrom(timestamp(self._clock()))
        await self._db.run(experiments.set_verification, experiment.id, verification)
        return verification

    def _own_program(self, experiment: Experiment, given: str) -> ProgramName:
        """Returns its name as it is stored, which has the project's number."""
        name = ProgramName.under(experiment.name, ProgramName(given).id)
        same_run = id_of(ExperimentName.within(given)) == id_of(experiment.name)
        if not (same_run and catalog.head_by_name(self._db.read, name)):
            raise InvalidArgumentError(f"{given} is not a program of this experiment.")
        return name

    async def current(
        self, name: str, allow_stale: bool, metrics: Iterable[str] = ()
    ) -> tuple[Experiment, pb.Scoring]:
        """Returns an experiment whose programs are up to date, and which has these metrics."""
        db = self._db.read
        experiment = experiments.by_id(db, await self._refresh(name, allow_stale=allow_stale))
        experiments.require_metrics(db, experiment, [*filter(None, metrics)])
        return experiment, _scoring_of(db, experiment)

    async def best(self, request: pb.ListBestProgramsRequest) -> pb.ListBestProgramsResponse:
        db, stale = self._db.read, request.allow_stale
        experiment, scoring = await self.current(request.parent, stale, [request.metric])
        request.metric = request.metric or main_metric(scoring)
        programs, token = listing.list_best(db, experiment.id, experiment.seed_name or "", request)
        if not request.omit_content:
            await self._programs.add_sources(experiment, programs, allow_stale=stale)
        measured = [with_measurements(each, scoring) async for each in in_turns(programs)]
        return pb.ListBestProgramsResponse(programs=measured, next_page_token=token)

    async def events(self, name: str, cursor: str) -> AsyncIterator[pb.ExperimentEvent]:
        """Reads the stored events at the watcher's own pace, until the experiment has ended."""
        db = self._db.read
        after, experiment = _place_of(db, cursor), await self._experiments.find(name)
        interval = max(self._settings.freshness, _SHORTEST_INTERVAL)
        check_at, over = 0.0, False
        while True:
            news = self._db.signals.next(experiment.id)
            if events := experiments.events_after(db, experiment.id, after):
                after = int(events[-1].cursor)
                for event in events:
                    await self._explain(event, experiment.id)
                    yield event
                continue
            if over:
                return
            ended = _is_over(db, experiments.by_id(db, experiment.id))
            if ended or time.monotonic() >= check_at:
                check_at = time.monotonic() + interval
                try:  # Other clients' results, and the end, show only upstream.
                    now = await self._programs.catch_up(experiment.name, following=not ended)
                    over = ended and _is_over(db, now)
                except ApiError as error:
                    if not error.recoverable:
                        raise
            if not over:
                await self._db.signals.wait(news, interval)

    async def _refresh(self, name: str, *, allow_stale: bool) -> int:
        """Brings an experiment's programs and scoring up to date, and returns its row ID."""
        experiment = await self._programs.catch_up(name, allow_stale=allow_stale)
        with tolerating(allow_stale):
            await self._programs.with_scoring(experiment)
        return experiment.id

    async def _explain(self, event: pb.ExperimentEvent, experiment: int) -> None:
        db = self._db.read
        if event.HasField("stall"):
            event.stall.notice = stall_notice(db, experiment)
        elif event.HasField("completed"):
            if not (stored := experiments.by_id(db, experiment)).scoring.metrics:
                # The stored copy may be from before there was a seed.
                stored = await self._experiments.get(stored.name, allow_stale=True)
                stored = await self._programs.with_scoring(stored)
            event.measurements.extend(measurements_of(event.completed, stored.scoring))


def _place_of(db: Connection, cursor: str) -> int:
    if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
        raise InvalidArgumentError("The cursor is not from an event or a summary.")
    if not cursors.is_known(db, place := int(cursor or 0)):
        raise OutOfRangeError(
            "The cursor is not from this proxy's history, as happens after a restore.",
            remedy="Get the experiment's summary, and watch from its cursor.",
        )
    return place


def _is_over(db: Connection, experiment: Experiment) -> bool:
    """After a stop, the results that are under way are still news."""
    if not experiment.stop:
        return experiment.state in ENDED
    leased = candidates.count(db, experiment.id, free=False)
    pending = submissions.count(db, PENDING, experiment.id)
    return not (leased or pending or has_work_left(db, experiment))


def _scoring_of(db: Connection, experiment: Experiment) -> pb.Scoring:
    scoring = experiment.scoring
    if scoring.inferred and (newest := catalog.newest_success(db, experiment.id)):
        follow_results(scoring, newest.evaluation)
    return scoring
