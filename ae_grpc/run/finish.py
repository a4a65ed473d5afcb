"""What a run has found: its leaders measured again, and the winner on the holdout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.retrying import Notify, Retrier
from ae_grpc.errors import ApiError, Error
from ae_grpc.evaluation.evaluator import Evaluator
from ae_grpc.evaluation.protected import limits_of
from ae_grpc.results.holdout import HeldOut, score_on_holdout
from ae_grpc.results.lookup import nickname
from ae_grpc.results.ranking import Standing, best_programs
from ae_grpc.results.verify import Comparison, Contest, Effort, Verdict
from ae_grpc.task.folder import Task

_SECONDS_TO_RECORD = 10  # The report must not wait long for a proxy that is down.


@dataclass(frozen=True)
class Conclusion(Standing):
    """A standing, whose `best` is by the search's own scores, and what was measured after it.

    Attributes:
        winner: The program with a real gain, which under noise need not be `best`. If the
            comparison is in doubt it is `best`, unconfirmed. None if there is no gain.
        holdout: None if the task has none, or there is no winner.
        recorded: The verdict is stored with the run, so `apply_result` goes by it.
    """

    comparison: Comparison
    winner: pb.AlphaEvolveProgram | None
    holdout: HeldOut | None = None
    recorded: bool = False

    def __repr__(self) -> str:
        """A notebook shows this, and the messages in full would fill pages."""
        found = self.score_of(self.winner) if self.winner else None
        outcome = ", no gain" if found is None else f" to {found}"
        name, doubt = nickname(self.summary.experiment.name), bool(self.comparison.doubt)
        scores = f"{self.metric} {self.score_of(self.seed)}{outcome}"
        return f"<Conclusion of {name}: {scores}{', unconfirmed' * doubt}>"


class Finisher:
    """Measures a run's leaders again, and stores the verdict with the run.

    `changes` are what sets the evaluator apart from the run's own. With any, nothing is stored.

    Attributes:
        conclusion: Is always whole, so that an interrupted caller can report what is known.
    """

    def __init__(
        self,
        client: AsyncClient,
        standing: Standing,
        effort: Effort,
        notify: Notify,
        changes: Sequence[str],
    ) -> None:
        self._client = client
        self._standing = standing
        self._effort = effort
        self._notify = notify
        self._changes = changes
        self.conclusion = self._concluded(Comparison(doubt="measuring again was interrupted"), [])

    async def finish_run(self, task: Task, evaluator: Evaluator) -> Conclusion:
        """Like `finish`, but a stop that has cancelled evaluations is not followed by more."""
        if not self._standing.summary.experiment.stop.cancel_evaluations:
            return await self.finish(task, evaluator)
        self.conclusion = self._concluded(Comparison(doubt="the run was stopped"), [])
        return self.conclusion

    async def finish(self, task: Task, evaluator: Evaluator) -> Conclusion:
        """The task's holdout runs on this machine, within the evaluator's limits."""
        seed, metric = self._standing.seed, self._standing.summary.scoring.metrics[0]
        try:
            await self._measure(evaluator, metric)
        except (Error, OSError) as error:
            if isinstance(error, ApiError) and error.beyond_role:
                doubt = "a worker's token cannot read the leaders"
                self.conclusion = self._concluded(Comparison(doubt=doubt), [])
                return self.conclusion
            self.conclusion = self._concluded(
                Comparison(doubt=f"measuring again failed ({error})"), []
            )
        if winner := self.conclusion.winner:
            held_out = await score_on_holdout(
                task, limits_of(evaluator), seed, winner, metric, self._effort, self._notify
            )
            self.conclusion = replace(self.conclusion, holdout=held_out)
        return self.conclusion

    async def _measure(self, evaluator: Evaluator, metric: pb.Scoring.Metric) -> None:
        standing, seed, top = self._standing, self._standing.seed, self._effort.top
        experiment = standing.summary.experiment.name
        ranked = await Retrier(self._notify, under_way=True)(
            lambda: best_programs(self._client, experiment, standing.metric, top + 1)
        )
        # Those that trail the seed count too, since it may be the seed that was lucky.
        leaders = [each for each in ranked if each.name != seed.name][:top]
        contest = Contest(evaluator, seed, leaders, metric, self._effort, self._notify)
        known = {each.name: standing.score_of(each) for each in (seed, *leaders)}
        self.conclusion = self._concluded(await contest.decide(known), leaders)
        if finalist := self.conclusion.comparison.finalist:
            await self._record(finalist, ranked[0].name)

    async def _record(self, finalist: Verdict, best: str) -> None:
        """A failure costs only a notice, since the caller has the verdict all the same."""
        unstored = "The verdict is not stored with the run"
        if self._changes:
            self._notify(f"{unstored}, which has another {' and '.join(self._changes)}.")
            return
        summary = self.conclusion.summary
        try:
            stored = await self._client.record_verification(
                summary.experiment.name, _verification(finalist, best), timeout=_SECONDS_TO_RECORD
            )
        except Error as error:
            self._notify(f"{unstored}. {error.message}")
        else:
            summary.verification.CopyFrom(stored)
            self.conclusion = replace(self.conclusion, recorded=True)

    def _concluded(self, found: Comparison, leaders: list[pb.AlphaEvolveProgram]) -> Conclusion:
        standing, winner = self._standing, None
        if found.finalist and found.gain:
            winner = next(each for each in leaders if each.name == found.finalist.program)
        elif found.doubt and standing.best is not standing.seed:
            winner = standing.best
        return Conclusion(**vars(standing), comparison=found, winner=winner)


def _verification(finalist: Verdict, best: str) -> pb.Verification:
    return pb.Verification(
        program=finalist.program,
        confirmed=finalist.confirmed,
        score=finalist.score,
        seed_score=finalist.seed_score,
        gain=finalist.gain,
        low=finalist.low,
        high=finalist.high,
        runs=finalist.runs,
        best_then=best,
    )
