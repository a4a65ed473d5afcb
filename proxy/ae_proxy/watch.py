"""Watching an experiment. Each watcher reads the stored events at its own pace."""

import sqlite3
import time
from collections.abc import AsyncIterator

from ae_grpc import v1alpha as pb
from ae_grpc.errors import ApiError, InvalidArgumentError
from ae_grpc.states import ENDED
from ae_proxy.cache.experiments import Experiments, experiment_by_id
from ae_proxy.cache.programs import Programs
from ae_proxy.leases.stalls import stall_notice
from ae_proxy.outbox.submissions import (
    SUBMISSIONS,
    submission_from,
)
from ae_proxy.runtime import Runtime
from ae_proxy.store import catalog

_BATCH = 100
_SHORTEST_INTERVAL = 0.1


class Watch:
    def __init__(self, runtime: Runtime, experiments: Experiments, programs: Programs) -> None:
        self._runtime = runtime
        self._experiments = experiments
        self._programs = programs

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
