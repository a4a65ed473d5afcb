"""A worker that someone is watching: it keeps a tally, resumes a pause, and stops at a goal."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.errors import ApiError
from ae_grpc.evaluation.evaluator import Evaluator
from ae_grpc.names import ProgramName
from ae_grpc.results.ranking import Standing, get_standing
from ae_grpc.results.tally import Tally, tokens_of
from ae_grpc.worker.loop import Worker
from ae_grpc.worker.persistence import Notify, Persistence

_SECONDS_BETWEEN_READS = 1
_DELIVERY_PATIENCE_SECONDS = 10


@dataclass(frozen=True)
class Goals:
    """Each is a reason to take no more work. `score` is as measured, on the main metric."""

    score: float | None = None
    tokens: int | None = None
    candidates: int | None = None


class Attendance:
    def __init__(self, client: AsyncClient, tally: Tally, goals: Goals, notify: Notify) -> None:
        self._client = client
        self._goals = goals
        self._notify = notify
        self._experiment = tally.standing.summary.experiment.name
        self.tally = tally
        self.reached = ""

    @classmethod
    async def begin(
        cls, client: AsyncClient, experiment: str, goals: Goals, notify: Notify
    ) -> Self:
        persist = Persistence(notify)
        tally = Tally(await persist(lambda: get_standing(client, experiment)))
        await persist(lambda: tally.recount_causes(client, tally.failed))
        return cls(client, tally, goals, notify)

    async def serve(
        self,
        evaluator: Evaluator,
        on_change: Callable[[], None],
        *,
        workers: int,
        stall_limit: float | None,
    ) -> Standing:
        """Returns the standing at the end."""

        def changed() -> None:
            on_change()
            self.reached = self.reached or self._goal_reached()
            if self.reached:
                worker.finish()

        def on_event(event: pb.ExperimentEvent) -> None:
            self._count(event)
            changed()

        worker = Worker(
            self._client,
            self._experiment,
            evaluator,
            workers=workers,
            resume=True,
            stall_limit=stall_limit,
            max_candidates=self._goals.candidates,
            notify=self._notify,
            on_event=on_event,
            cursor=self.tally.standing.summary.cursor,
        )
        changed()
        reading = asyncio.create_task(self._read_tokens(changed))
        try:
            await worker.run()
        finally:
            reading.cancel()
        if self._goals.candidates:
            self.reached = self.reached or f"{self._goals.candidates} candidates"
        return await Persistence(self._notify)(self._settled_standing)

    def _count(self, event: pb.ExperimentEvent) -> None:
        if event.HasField("rejected"):
            program, error = event.rejected.program, ApiError.from_status(event.rejected.error)
            self._notify(
                f"Upstream rejected the result for {ProgramName(program).id}. {error} "
                "See `ae proxy status`."
            )
        elif event.HasField("completed") and (notice := self.tally.add(event.completed)):
            self._notify(notice)

    def _goal_reached(self) -> str:
        standing, goals = self.tally.standing, self._goals
        if goals.tokens and self.tally.tokens >= goals.tokens:
            return f"{self.tally.tokens:,} tokens"
        if goals.score is None or (best := standing.score_of(standing.best)) is None:
            return ""
        lower = standing.summary.scoring.metrics[0].minimize
        return (
            f"the score {best}" if (best <= goals.score if lower else best >= goals.score) else ""
        )

    async def _read_tokens(self, changed: Callable[[], None]) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_READS)
            with contextlib.suppress(ApiError):  # The worker meets it too, and says so.
                self.tally.tokens = tokens_of(await self._client.get_experiment(self._experiment))
            changed()

    async def _settled_standing(self) -> Standing:
        """Gives the last results a moment to arrive upstream."""
        deadline = time.monotonic() + _DELIVERY_PATIENCE_SECONDS
        while True:
            standing = await get_standing(self._client, self._experiment)
            if not standing.summary.pending_count or time.monotonic() > deadline:
                await self.tally.recount_causes(self._client, standing.summary.failed_count)
                return standing
            await asyncio.sleep(0.1)
