"""Holding an experiment to its budget, and stopping and resuming it.

Nothing is spent unless the proxy acquires, so a stop is that it acquires no more. An upstream that
is `Steerable` is told too, and keeps within the tokens and the money by itself.
"""

import contextlib
import math
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass

from google.longrunning import operations_proto_pb2 as lro

from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import (
    Reason,
    budget_spent,
    check_budget,
    generated_candidates,
    make_stop,
    planned_candidates,
    round_down,
)
from ae_grpc.api.fields import ENDED, ExperimentState, seconds_in
from ae_grpc.api.scores import MeasuredScores, failure_of, main_metric, scores_of, to_upstream
from ae_grpc.errors import ApiError, FailedPreconditionError, InvalidArgumentError
from ae_proxy.base.database import Connection, Database, Transaction
from ae_proxy.base.settings import Clock
from ae_proxy.base.tasks import Tasks
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.experiments.accounts import account_of, halted_at, in_hand
from ae_proxy.experiments.allowances import Allowances, planned_for
from ae_proxy.experiments.operations import Operations
from ae_proxy.store import audit, catalog, experiments, owners, submissions
from ae_proxy.store.experiments import Experiment
from ae_proxy.upstream import Steerable

_INTERVAL = 0.5  # Seconds between looks at the limits, and so how late a wall time may be noticed.
_ANY_NUMBER = sys.maxsize


@dataclass
class Budgets:
    _db: Database
    _steerable: Steerable | None
    _experiments: ExperimentCache
    _operations: Operations
    _allowances: Allowances
    _tasks: Tasks
    _clock: Clock

    async def set(self, name: str, budget: pb.Budget) -> pb.Budget:
        """Returns the budget as it holds, within its owner's."""
        check_budget(budget)

        async def change() -> pb.Budget:
            async with self._steering(await self._experiments.find(name)) as experiment:
                return await self._set(experiment, budget)

        return await self._tasks.share(object(), change)

    async def start(self, request: pb.StartExperimentRequest) -> lro.Operation:
        async def begin() -> lro.Operation:
            async with self._steering(await self._experiments.find(request.name)) as experiment:
                await self._reserve(experiment)
            try:
                return await self._operations.begin(request)
            except ApiError as error:
                if not error.transient:  # Otherwise upstream may have begun all the same.
                    await self._db.run(owners.mark_reserved, experiment.id, False)
                raise

        return await self._tasks.share(object(), begin)

    def check_launch(
        self,
        request: pb.LaunchExperimentRequest,
        run: pb.AlphaEvolveExperimentConfig.RunSettings,
        scoring: pb.Scoring,
        owner: str,
    ) -> None:
        """Google fills every slot at the start, so it would bill for a run that stops at once."""
        budget = self._allowances.fit(owner, request.budget, run.max_programs - 1)
        metric = main_metric(scoring)
        if self._steerable:
            return
        seed = to_upstream(MeasuredScores(scores_of(request.seed_evaluation)), scoring)[metric]
        if budget.HasField("target_score") and seed >= _target_of(budget, scoring):
            raise InvalidArgumentError("The seed reaches the target score already.")
        if budget.max_cost and budget.prices.candidate:
            count = round_down(budget.max_cost / budget.prices.candidate)
            if count <= run.concurrency and count < run.max_programs - 1:
                raise InvalidArgumentError(
                    f"The cost limit pays for {count} candidates, and Google would write "
                    f"{run.concurrency} at once, and one more for each result.",
                    remedy=f"Raise it, lower --concurrency, or give --max-programs {count + 1}.",
                )

    async def stop(self, name: str) -> pb.AlphaEvolveExperiment:
        """It works while Google cannot be reached."""
        experiment = await self._experiments.get(name, allow_stale=True)
        if experiment.state == ExperimentState.CREATED:
            raise FailedPreconditionError("The experiment has not been started.")
        await self._tasks.share(object(), lambda: self._stop(experiment.id, requested=True))
        return experiments.by_id(self._db.read, experiment.id).describe()

    async def resume(self, request: pb.ResumeExperimentRequest) -> lro.Operation:
        return await self._tasks.share(object(), lambda: self._resume(request))

    async def allowance(self, experiment: Experiment) -> int:
        """Returns how many more candidates may be acquired now, and stops it at a limit."""
        budget = experiment.budget
        if experiment.stop or not budget.ByteSize():
            return 0 if experiment.stop else _ANY_NUMBER
        if (budget.max_tokens or budget.max_cost) and not self._steerable:
            await self._experiments.get(experiment.name, math.inf)  # Anew after each result.
        experiment = experiments.by_id(self._db.read, experiment.id)
        room = self._room(experiment)
        if _reached(room):
            await self._stop(experiment.id)
            return 0
        if Reason.REASON_NO_GAIN in room:  # Those under way may bring no gain either.
            room[Reason.REASON_NO_GAIN] -= in_hand(self._db.read, experiment.id)
        return max(0, min(room.values(), default=_ANY_NUMBER))

    async def enforce(self) -> float:
        """One pass, for the limits that are reached while no worker asks."""
        for each in experiments.with_limits(self._db.read):
            if _reached(self._room(each)):
                await self._stop(each.id)
        return _INTERVAL

    @contextlib.asynccontextmanager
    async def _steering(self, experiment: Experiment) -> AsyncIterator[Experiment]:
        """Gives the experiment as it is once nobody else changes it or draws on the same budget."""
        owner = self._allowances.applies_to(experiment.owner) and experiment.owner
        async with (
            self._tasks.lock(("owner", owner)) if owner else contextlib.nullcontext(),
            self._tasks.lock(("steer", experiment.id)),
        ):
            yield experiments.by_id(self._db.read, experiment.id)

    async def _set(self, experiment: Experiment, budget: pb.Budget) -> pb.Budget:
        owner, planned = experiment.owner, planned_for(experiment)
        budget = self._allowances.fit(owner, budget, planned, experiment)
        if self._steerable:
            await self._steerable.set_budget(experiment.name, budget)
        await self._db.run(experiments.set_budget, experiment.id, budget)
        return budget

    async def _reserve(self, experiment: Experiment) -> None:
        """Sets its limits aside from its owner's budget, if there is one."""
        if self._allowances.applies_to(experiment.owner):
            await self._set(experiment, experiment.budget)
            await self._db.run(owners.mark_reserved, experiment.id, True)

    def _room(self, experiment: Experiment) -> dict[Reason.ValueType, int]:
        """Returns, by limit, for how many more candidates there is room."""
        db, budget, metric = self._db.read, experiment.budget, main_metric(experiment.scoring)
        account, room = account_of(db, experiment, self._clock()), {}
        if budget.HasField("target_score") and _meets_target(db, experiment):
            room[Reason.REASON_TARGET_SCORE] = 0
        if 0 < seconds_in(budget.max_wall_time) <= seconds_in(account.spending.wall_time):
            room[Reason.REASON_WALL_TIME] = 0
        if most := budget.max_without_gain:
            count = catalog.count_after_best(db, experiment.id, metric, most)
            room[Reason.REASON_NO_GAIN] = most - min(count, account.evaluated_count)
        if not self._steerable:
            room |= _room_on_google(account, in_hand(db, experiment.id))
        return room

    async def _stop(self, row_id: int, *, requested: bool = False) -> None:
        async with self._tasks.lock(("steer", row_id)):
            experiment = experiments.by_id(self._db.read, row_id)
            if not (stop := self._stop_for(experiment, requested=requested)):
                return
            if self._steerable:
                await self._steerable.stop(experiment.name, stop)
                await self._experiments.get(experiment.name, max_age=0)
            await self._db.run(self._note_stop, experiment, stop)

    def _note_stop(self, tx: Transaction, experiment: Experiment, stop: pb.Stop) -> None:
        experiments.set_stop(tx, experiment.id, stop)
        if stop.limit and not experiment.stop:
            audit.add_own(tx, self._clock(), "StopExperiment", experiment.name, stop.limit)

    def _stop_for(self, experiment: Experiment, *, requested: bool) -> pb.Stop | None:
        """Returns None if there is nothing to do, as when a limit has just been raised."""
        if stop := experiment.stop:
            stop.cancel_evaluations |= requested  # A limit may have left evaluations running.
            return stop
        reason = Reason.REASON_REQUESTED if requested else _reached(self._room(experiment))
        if not reason or experiment.state in ENDED:
            return None
        account = account_of(self._db.read, experiment, self._clock())
        notice = _billing_notice(account, in_hand(self._db.read, experiment.id))
        return make_stop(
            reason, experiment.budget, self._clock(), "" if self._steerable else notice
        )

    async def _resume(self, request: pb.ResumeExperimentRequest) -> lro.Operation:
        row_id = (found := await self._experiments.find(request.name)).id
        async with self._steering(found):
            await self._reserve(await self._experiments.get(request.name, max_age=0))
            experiment = experiments.by_id(self._db.read, row_id)
            if not (halted := halted_at(self._db.read, experiment)):
                return await self._operations.begin(request)
            if experiment.stop and (reason := _reached(self._room(experiment))):
                raise budget_spent(reason, experiment.budget)
            if experiment.state in {*ENDED, ExperimentState.PAUSED}:
                operation = await self._operations.begin(request)
                await self._experiments.get(experiment.name, max_age=0)
            else:  # Upstream has been running all along.
                operation = await self._operations.record_resume(experiment)
            await self._db.run(experiments.note_resume, row_id, max(0, self._clock() - halted))
            return operation


def _reached(room: dict[Reason.ValueType, int]) -> Reason.ValueType | None:
    return next((reason for reason, count in room.items() if count <= 0), None)


def _target_of(budget: pb.Budget, scoring: pb.Scoring) -> float:
    """Returns it in upstream's form."""
    metric = main_metric(scoring)
    return to_upstream(MeasuredScores({metric: budget.target_score}), scoring)[metric]


def _meets_target(db: Connection, experiment: Experiment) -> bool:
    """A result counts as soon as it is recorded, since its slot may fill again at any moment."""
    metric = main_metric(experiment.scoring)
    recorded = submissions.pending_evaluations(db, experiment.id)
    scores = [scores_of(each).get(metric) for each in recorded if not failure_of(each)]
    scores.append(catalog.best_score(db, experiment.id, metric))
    target = _target_of(experiment.budget, experiment.scoring)
    return any(each is not None and each >= target for each in scores)


def _room_on_google(account: pb.ExperimentSummary, held: int) -> dict[Reason.ValueType, int]:
    """Google fills a slot again for each result, so those candidates are counted in advance."""
    budget, spending = account.budget, account.spending
    acquired = account.evaluated_count + held
    generated = generated_candidates(account)
    limits = {
        Reason.REASON_TOKENS: (budget.max_tokens, spending.tokens, 0.0),
        Reason.REASON_COST: (budget.max_cost, spending.cost, budget.prices.candidate),
    }
    room = {}
    for reason, (limit, spent, least) in limits.items():
        each = max(least, spent / max(1, generated))
        if (
            limit
            and each
            and (affordable := round_down(limit / each)) < planned_candidates(account)
        ):
            slots = account.experiment.config.run_settings.concurrency
            room[reason] = affordable - slots - acquired
    return room


def _billing_notice(account: pb.ExperimentSummary, held: int) -> str:
    run = account.experiment.config.run_settings
    left = planned_candidates(account) - account.evaluated_count - held
    if (unscored := min(run.concurrency, left)) <= 0:
        return ""
    return (
        "Google has no call to stop an experiment, and pauses it once it has been idle for some "
        f"hours. It may still write and bill one candidate for each slot: {unscored} in all. Only "
        f"maxPrograms ({run.max_programs}) is known to cap its bill."
    )
