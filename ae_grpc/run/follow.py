"""A worker that someone is watching: it keeps a tally, resumes a pause, and stops at a goal."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import planned_candidates, spending_of, tokens_of
from ae_grpc.api.fields import seconds_in
from ae_grpc.api.scores import failure_of, follow_results, scores_of
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.retrying import Notify, Retrier
from ae_grpc.errors import ApiError, PermissionDeniedError
from ae_grpc.evaluation.evaluator import DEFAULT_TIMEOUT, Evaluator, confirmed
from ae_grpc.names import ProgramName
from ae_grpc.results.lookup import nickname
from ae_grpc.results.ranking import Standing, beats, get_standing
from ae_grpc.worker.health import DEFAULT_OUTAGE_LIMIT
from ae_grpc.worker.loop import Worker

_SUSPICIOUS_TIES = 10
_SECONDS_BETWEEN_READS = 1
_DELIVERY_PATIENCE_SECONDS = 10
_TIMES_THE_SEED = 20  # An evaluation is overdue once it has taken this much longer.


class Tally:
    """Starts from a standing, and takes the events after its cursor.

    Attributes:
        experiment: As last read, for its counts of tokens and candidates.
        causes: The failures, by cause.
        records: Each program that was the best so far.
    """

    def __init__(self, standing: Standing) -> None:
        self.standing = standing
        self.evaluated = standing.summary.evaluated_count
        self.failed = standing.summary.failed_count
        self.experiment = standing.summary.experiment
        self._began = time.monotonic() - seconds_in(standing.summary.spending.wall_time)
        self.records = [standing.best]
        self.causes: Counter[str] = Counter()
        self._seed_scores = scores_of(standing.seed.evaluation)
        self._ties: int | None = 0  # None once any score has differed from the seed's.

    @property
    def budget(self) -> int:
        return planned_candidates(self.standing.summary)

    @property
    def spending(self) -> pb.Spending:
        first = self.standing.summary
        now = pb.ExperimentSummary(
            experiment=self.experiment,
            budget=first.budget,
            continuation=first.continuation,
            evaluated_count=self.evaluated,
        )
        return spending_of(now, time.monotonic() - self._began)

    @property
    def why(self) -> str:
        """The commonest causes of failure, in brackets, or ""."""
        causes = ", ".join(f"{count} {cause}" for cause, count in self.causes.most_common(3))
        return f" ({causes})" if causes else ""

    async def recount_causes(self, client: AsyncClient, failed: int) -> None:
        """Reads them anew if they are not that many, as when failures came before the cursor."""
        if self.causes.total() == failed:
            return
        name = self.standing.summary.experiment.name
        with contextlib.suppress(PermissionDeniedError):  # A worker's token may not list.
            found = await client.summarize_failures(name, allow_stale=True)
            self.causes = +Counter(other=found.other_count)
            for each in found.causes:
                self.causes[_cause(each.example)] += each.count

    def add(self, program: pb.AlphaEvolveProgram) -> str:
        """Counts a completed program, and returns a notice if the scores look wrong."""
        self.evaluated += 1
        if failure := failure_of(program.evaluation):
            self.failed += 1
            self.causes[_cause(failure)] += 1
            return ""
        scoring = self.standing.summary.scoring
        if scoring.inferred:
            follow_results(scoring, program.evaluation)
        holder, self.standing = self.standing.best, self.standing.after(program)
        if self.standing.best is program:
            if not beats(program, holder, self.standing.metric):
                self.records.pop()  # It has won a tie.
            self.records.append(program)
        if self._ties is not None:
            tied = scores_of(program.evaluation) == self._seed_scores
            self._ties = self._ties + 1 if tied else None
        if self._ties == min(_SUSPICIOUS_TIES, max(2, self.budget)):
            return (
                f"{self._ties} candidates scored exactly as the seed did. The evaluator may not be "
                "reading the candidate."
            )
        return ""


def _cause(failure: str) -> str:
    return failure.partition(":")[0][:20]


@dataclass(frozen=True)
class Goals:
    """Reasons for one worker to take no more work. `score` is as measured, on the main metric."""

    score: float | None = None
    tokens: int | None = None
    candidates: int | None = None


class Follower:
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
        retry = Retrier(notify, under_way=True)
        tally = Tally(await retry(lambda: get_standing(client, experiment)))
        await retry(lambda: tally.recount_causes(client, tally.failed))
        return cls(client, tally, goals, notify)

    async def serve(
        self,
        evaluator: Evaluator,
        on_change: Callable[[], None] = lambda: None,
        *,
        workers: int | None = None,
        stall_limit: float | None = None,
        outage_limit: float = DEFAULT_OUTAGE_LIMIT,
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
            outage_limit=outage_limit,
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
        return await Retrier(self._notify, under_way=True)(self._settled_standing)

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
        if goals.tokens and (tokens := tokens_of(self.tally.experiment)) >= goals.tokens:
            return f"{tokens:,} tokens"
        if goals.score is None or (best := standing.score_of(standing.best)) is None:
            return ""
        lower = standing.summary.scoring.metrics[0].minimize
        reached = best <= goals.score if lower else best >= goals.score
        return f"the score {best}" if reached else ""

    async def _read_tokens(self, changed: Callable[[], None]) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_READS)
            with contextlib.suppress(ApiError):  # The worker meets it too, and says so.
                self.tally.experiment = await self._client.get_experiment(
                    self._experiment, paced=True
                )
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


class OverdueWatch:
    """An evaluator around another, which names slow candidates."""

    def __init__(
        self, evaluator: Evaluator, seed_seconds: float, notify: Notify, least_seconds: float = 10
    ) -> None:
        self._evaluator = evaluator
        self._seed_seconds = seed_seconds
        self._notify = notify
        self._patience = max(least_seconds, _TIMES_THE_SEED * seed_seconds)

    async def evaluate(self, program: pb.AlphaEvolveProgram) -> pb.AlphaEvolveProgramEvaluation:
        alarm = asyncio.get_running_loop().call_later(self._patience, self._tell, program.name)
        try:
            return await self._evaluator.evaluate(program)
        finally:
            alarm.cancel()

    async def confirm(
        self, program: pb.AlphaEvolveProgram, claim: pb.AlphaEvolveProgramEvaluation
    ) -> pb.AlphaEvolveProgramEvaluation:
        return await confirmed(self._evaluator, program, claim)

    def _tell(self, program: str) -> None:
        self._notify(
            f"{nickname(program)} has run for {self._patience:.0f} s, and the seed took "
            f"{self._seed_seconds:.1f} s. It may have {DEFAULT_TIMEOUT / 60:.0f} minutes. To allow "
            "less, press Ctrl-C and run again with --timeout SECONDS (and --join for `ae run`)."
        )
