"""Watching an experiment. Each watcher reads the stored events at its own pace."""

import sqlite3
import time
from collections.abc import AsyncIterator

from ae_grpc import v1alpha as pb
from ae_grpc.errors import ApiError, InvalidArgumentError
from ae_grpc.scores import follow_results
from ae_grpc.states import ENDED, ProgramState
from ae_proxy.cache.experiments import Experiments, experiment_by_id
from ae_proxy.cache.programs import Programs, tolerating
from ae_proxy.outbox.intake import PENDING, REJECTED, SUBMISSIONS, submission_from
from ae_proxy.runtime import Runtime
from ae_proxy.store import catalog
from ae_proxy.store.database import Connection

_STALL_NOTICE = (
    "The experiment is running but has offered no candidate for a long time. Google's safety "
    "filter may be dropping what the models write (keep the problem text plain and the insights "
    "short), or the account may lack a Gemini Enterprise licence seat."
)

_BATCH = 100
_SHORTEST_INTERVAL = 0.1


def stall_notice(db: Connection, experiment: int) -> str:
    """Says what most likely keeps upstream from offering candidates."""
    query = "SELECT count(*) FROM submissions WHERE state IN (?, ?) AND experiment = ?"
    if stuck := db.value(query, PENDING, REJECTED, experiment):
        return (
            f"The experiment offers no candidate, and {stuck} of its slots wait for results that "
            "upstream has not taken. `ae proxy status` shows why, and `ae proxy retry` sends them."
        )
    return _STALL_NOTICE


class Watch:
    def __init__(self, runtime: Runtime, experiments: Experiments, programs: Programs) -> None:
        self._runtime = runtime
        self._experiments = experiments
        self._programs = programs

    async def summary(self, name: str, *, allow_stale: bool) -> pb.ExperimentSummary:
        experiment = await self._programs.mirror.catch_up(name, allow_stale=allow_stale)
        with tolerating(allow_stale):
            await self._programs.with_scoring(experiment)
        db = self._runtime.db.read
        with db.snapshot():
            experiment = experiment_by_id(db, experiment.id)
            seeds, failed_seeds = db.rows(
                "SELECT count(*), total(failed) FROM programs WHERE name = ? AND state = ?",
                experiment.seed_name, ProgramState.COMPLETED,
            )[0]  # fmt: skip
            scoring = experiment.scoring
            newest = """SELECT id FROM programs WHERE experiment = ? AND state = ? AND NOT failed
                ORDER BY created DESC LIMIT 1"""
            if scoring.inferred and (row := db.row(newest, experiment.id, ProgramState.COMPLETED)):
                follow_results(scoring, catalog.head_of(db, row["id"]).evaluation)
            count = "SELECT count(*) FROM submissions WHERE state = ? AND experiment = ?"
            return pb.ExperimentSummary(
                experiment=experiment.resource,
                scoring=scoring if scoring.metrics else None,
                evaluated_count=experiment.row["completed"] - seeds,
                failed_count=experiment.row["failed"] - int(failed_seeds),
                pending_count=db.value(count, PENDING, experiment.id),
                rejected_count=db.value(count, REJECTED, experiment.id),
                cursor=str(db.value("SELECT max(id) FROM events")),
            )

    async def events(self, name: str, cursor: str) -> AsyncIterator[pb.ExperimentEvent]:
        if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 19):
            raise InvalidArgumentError("The cursor is not from an event or a summary.")
        runtime, after = self._runtime, int(cursor or 0)
        experiment = await self._experiments.find(name)
        interval = max(runtime.settings.freshness, _SHORTEST_INTERVAL)
        check_at, held_until, over = 0.0, 0.0, False
        query = "SELECT * FROM events WHERE experiment = ? AND id > ? ORDER BY id LIMIT ?"
        with runtime.waiting():
            while True:
                news = runtime.signals.next(experiment.id)
                if rows := runtime.db.read.rows(query, experiment.id, after, _BATCH):
                    after = rows[-1]["id"]
                    for event in [self._event(row) for row in rows]:
                        yield event
                    continue
                if over:
                    return
                ended = experiment_by_id(runtime.db.read, experiment.id).state in ENDED
                if time.monotonic() >= max(held_until, 0 if ended else check_at):
                    check_at = time.monotonic() + interval
                    try:
                        over = await self._check(experiment.name, ended)
                    except ApiError as error:
                        if not error.transient:
                            raise
                        held_until = time.monotonic() + error.retry_after
                if not over:
                    await runtime.signals.wait(news, interval)

    async def _check(self, name: str, ended: bool) -> bool:
        """Looks upstream for what others did. Says whether it has ended and all is stored."""
        experiment = await self._programs.mirror.catch_up(name, results_only=not ended)
        return ended and experiment.state in ENDED

    def _event(self, row: sqlite3.Row) -> pb.ExperimentEvent:
        db, event = self._runtime.db.read, pb.ExperimentEvent(cursor=str(row["id"]))
        match row["kind"]:
            case "state":
                event.state = row["subject"]
            case "completed":
                event.completed.CopyFrom(catalog.head_of(db, row["subject"]))
            case "rejected":
                (found,) = db.rows(f"{SUBMISSIONS} WHERE s.program = ?", row["subject"])
                event.rejected.CopyFrom(submission_from(found))
            case "stall":
                event.stall.notice = stall_notice(db, row["experiment"])
        return event
