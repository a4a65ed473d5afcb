"""What a run has found: its leaders measured again, and the winner on the holdout."""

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
from ae_grpc.results.verify import Comparison, Contest, Effort
from ae_grpc.task.folder import Task


@dataclass(frozen=True)
class Conclusion(Standing):
    """A standing, whose `best` is by the search's own scores, and what was measured after it.

    Attributes:
        winner: The program with a real gain, which under noise need not be `best`. If the
            comparison is in doubt it is `best`, unconfirmed. None if there is no gain.
        holdout: None if the task has none, or there is no winner.
    """

    comparison: Comparison
    winner: pb.AlphaEvolveProgram | None
    holdout: HeldOut | None = None

    def __repr__(self) -> str:
        """A notebook shows this, and the messages in full would fill pages."""
        found = self.score_of(self.winner) if self.winner else None
        outcome = ", no gain" if found is None else f" to {found}"
        name, doubt = nickname(self.summary.experiment.name), bool(self.comparison.doubt)
        scores = f"{self.metric} {self.score_of(self.seed)}{outcome}"
        return f"<Conclusion of {name}: {scores}{', unconfirmed' * doubt}>"


class Finisher:
    """`conclusion` is always whole, so that an interrupted caller can report what is known."""

    def __init__(
        self, client: AsyncClient, standing: Standing, effort: Effort, notify: Notify
    ) -> None:
        self._client = client
        self._standing = standing
        self._effort = effort
        self._notify = notify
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
            self.conclusion = await self._measure(evaluator, metric)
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

    async def _measure(self, evaluator: Evaluator, metric: pb.Scoring.Metric) -> Conclusion:
        standing, seed = self._standing, self._standing.seed
        leaders = await Retrier(self._notify, under_way=True)(self._leaders)
        contest = Contest(evaluator, seed, leaders, metric, self._effort, self._notify)
        known = {each.name: standing.score_of(each) for each in (seed, *leaders)}
        return self._concluded(await contest.decide(known), leaders)

    async def _leaders(self) -> list[pb.AlphaEvolveProgram]:
        """Those that trail the seed count too, since it may be the seed that was lucky."""
        standing, top = self._standing, self._effort.top
        experiment = standing.summary.experiment.name
        ranked = await best_programs(self._client, experiment, standing.metric, top + 1)
        return [each for each in ranked if each.name != standing.seed.name][:top]

    def _concluded(self, found: Comparison, leaders: list[pb.AlphaEvolveProgram]) -> Conclusion:
        standing, winner = self._standing, None
        if found.finalist and found.gain:
            winner = next(each for each in leaders if each.name == found.finalist.program)
        elif found.doubt and standing.best is not standing.seed:
            winner = standing.best
        return Conclusion(**vars(standing), comparison=found, winner=winner)
