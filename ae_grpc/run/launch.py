"""Getting from a task to a running experiment. Every launch goes through here."""

import asyncio
import enum
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.api import rules
from ae_grpc.api.budget import check_budget, spell_limits
from ae_grpc.api.fields import ENDED, ExperimentState
from ae_grpc.api.labels import Labels, check_labels, has_labels
from ae_grpc.api.scores import scores_of
from ae_grpc.api.text import shortened
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.retrying import Notify, Retrier
from ae_grpc.client.target import engine_for
from ae_grpc.errors import Error, FailedPreconditionError, NotFoundError, TaskError
from ae_grpc.evaluation.evaluator import DEFAULT_TIMEOUT, Evaluator, evaluate_seed
from ae_grpc.evaluation.protected import ProtectedEvaluator, keep_to, limits_of
from ae_grpc.names import EngineName
from ae_grpc.results.holdout import check_holdout
from ae_grpc.results.lookup import last_launch, next_request_id, nickname, task_key
from ae_grpc.run.estimate import estimate
from ae_grpc.run.origin import fitted, own_seed_leads
from ae_grpc.run.preflight import (
    cascade_notice,
    probe,
    protection_notice,
    ranking_notice,
    seed_doubt,
)
from ae_grpc.run.setup import fingerprint_of, setup_of
from ae_grpc.run.steps import change_budget, seed_notice, send_launch
from ae_grpc.task.fingerprint import Fingerprint
from ae_grpc.task.folder import Task

_SECONDS_BEFORE_A_NOTICE = 10
_TRYING_OUT = (
    "Trying the evaluator out, which takes up to 15 evaluations and costs nothing. "
    "With --protection it takes 2."
)
_LOCK_MAY_END = (
    f"The time limit is over {DEFAULT_TIMEOUT / 60:.0f} minutes, which is all that Google's "
    "reference allows. The lock on a slow candidate may end first, and its result then waits until "
    "the candidate is offered again, which Google has not promised."
)


class Unfinished(enum.Enum):
    """What to do about a run of the same task that has not ended."""

    JOIN_IF_UNCHANGED = enum.auto()
    JOIN = enum.auto()
    LEAVE = enum.auto()


@dataclass(frozen=True)
class Launcher:
    """One task on one proxy.

    Attributes:
        confirm: Called before a launch that costs money. It raises to call the launch off.
        ask: The same, before a launch from a seed that seems to have failed.
        generator: Any text that changes with the model that would write the candidates.
        outputs: Files and folders that the caller will write, which are no part of the task.
        probe: Refuse an evaluator that does not notice a broken candidate.
        origin: An earlier run to go on from.
        budget: Limits and prices over those of the task's settings, or of a run that is joined.
        clear_limits: A run that is joined loses the limits that are not given again.
        labels: For a launch. A run that is joined keeps its own.
    """

    client: AsyncClient
    task: Task
    evaluator: Evaluator
    notify: Notify
    confirm: Callable[[], None] = lambda: None
    ask: Callable[[], None] = lambda: None
    generator: str = ""
    outputs: Collection[Path] = ()
    probe: bool = True
    origin: pb.Origin | None = None
    budget: pb.Budget = field(default_factory=pb.Budget)
    clear_limits: bool = False
    labels: Labels = field(default_factory=dict)

    async def join_or_launch(self, unfinished: Unfinished = Unfinished.JOIN_IF_UNCHANGED) -> str:
        """Returns the name of the experiment to serve."""
        # The one call that is not repeated, so that a wrong address fails at once.
        local = (await self.client.get_proxy_status()).upstream == "local"
        await engine_for(self.client)
        retry = Retrier(self.notify)
        last = await retry(lambda: last_launch(self.client, self._key))
        run = await retry(lambda: self._experiment_of(last))
        if run is None or not self._joins(last, run, unfinished, local=local):
            return await self._launch(retry, last, local=local)
        if begun := run.state != ExperimentState.CREATED:
            keep_to(self.evaluator, await retry(lambda: self.client.get_summary(run.name)))
        scores = await evaluate_seed(self.task.seed, self.evaluator)  # Or every candidate may fail.
        await check_holdout(self.task, limits_of(self.evaluator))
        if not (local or begun):
            self.confirm()
        if self._is_unchanged(last) and not self.origin:
            # In full, for a proxy that did not begin this launch.
            last = await retry(lambda: self._request_launch(last.request_id, scores))
        else:
            last = await retry(lambda: self.client.launch_experiment(request_id=last.request_id))
        self.notify(f"Joined the unfinished run {nickname(last.experiment)}.")
        if not has_labels(run.labels, self.labels) and run.name:
            self.notify("It keeps its own labels. `ae experiment label` changes them.")
        # Settings that are as at the launch must not undo a limit that has been changed since.
        edited = self.fingerprint.has_other_budget(last.task_version)
        budget, name = self._budgeted.settings.budget if edited else self.budget, last.experiment
        if now := await retry(
            lambda: change_budget(self.client, name, budget, clear=self.clear_limits)
        ):
            self.notify(f"It now {spell_limits(now)}.")
        if _is_halted(run, local=local):
            await retry(lambda: self._resume(name))
        return name

    async def start(self, experiment: str) -> None:
        """Seeds and starts an experiment that has only been created."""
        task = self._budgeted
        evaluation = await self._try_out()
        self.notify(seed_notice(task.seed))
        request = pb.LaunchExperimentRequest(
            experiment=experiment,
            seed=task.seed,
            seed_evaluation=evaluation,
            evaluation_setup=await self._setup(),
            labels=self.labels,
        )
        await send_launch(self.client, request, task.folder, task.settings)

    def _joins(
        self, last: pb.Launch, run: pb.AlphaEvolveExperiment, wish: Unfinished, *, local: bool
    ) -> bool:
        """Raises if the task's last run has not ended, and the user must choose."""
        halted = _is_halted(run, local=local)
        if wish is Unfinished.LEAVE or (run.state in ENDED and not halted):
            return False
        if wish is Unfinished.JOIN or self._is_unchanged(last):
            return True
        live = run.state != ExperimentState.CREATED or last.state == pb.Launch.STATE_LAUNCHING
        if live and not (self.origin and self.origin.experiment == run.name):
            raise self._refusal(last, run)
        return False

    def _is_unchanged(self, last: pb.Launch) -> bool:
        return bool(last.task_version) and not self.fingerprint.differences(last.task_version)

    async def _resume(self, experiment: str) -> None:
        try:
            await self.client.wait(await self.client.resume_experiment(experiment))
            self.notify("Resumed it.")
        except FailedPreconditionError as error:
            if error.reason != pb.ErrorReason.ERROR_REASON_BUDGET_SPENT:
                raise
            self.notify(f"{error.message} Add --new to start another run.")

    async def _launch(self, retry: Retrier, last: pb.Launch, *, local: bool) -> str:
        task = self._budgeted
        check_budget(task.settings.budget)
        check_labels(self.labels)
        problems = [*rules.config_problems(task.config)]
        problems += rules.seed_problems(task.seed, task.config.program_language)
        if not local:  # The local engine knows whether it has an endpoint with other models.
            location = EngineName(self.client.engine).location
            problems += rules.model_name_problems(task.config.generation_settings, location)
        for problem in problems:
            if local:
                raise TaskError(problem)
            self.notify(f"Google may refuse this: {problem}")
        scores, origin = await self._try_out(), self.origin
        if origin:
            same = self.fingerprint.scores_as(origin.task_version)
            origin = await fitted(
                origin, task, scores, self.evaluator, self.notify, same_scoring=same
            )
        if isinstance(self.evaluator, ProtectedEvaluator):
            seconds, model = self.evaluator.seed_seconds, bool(self.generator)
            self.notify(estimate(task, seconds, local=local, model=model))
        if not local:
            self.confirm()
        # Two commands that start at the same moment agree on this, and share one run.
        request_id = next_request_id(self._key, last)
        launch = await retry(lambda: self._request_launch(request_id, scores, origin))
        generator = (await retry(lambda: self.client.get_experiment(launch.experiment))).generator
        using = f", with the generator {generator}" if generator else ""
        self.notify(f"Launched {nickname(launch.experiment)}{using}.")
        return launch.experiment

    async def _try_out(self) -> pb.AlphaEvolveProgramEvaluation:
        """Returns the seed's evaluation, or raises if a run would be of no use."""
        task, evaluator = self.task, self.evaluator
        for notice in task.notices:
            self.notify(notice)
        loop = asyncio.get_running_loop()
        slow = loop.call_later(_SECONDS_BEFORE_A_NOTICE, self.notify, _TRYING_OUT)
        try:
            evaluation = await evaluate_seed(task.seed, evaluator)
            self.notify(ranking_notice(scores := scores_of(evaluation), task.settings))
            if stopped := cascade_notice(evaluation, task):
                self.notify(stopped)
            if isinstance(evaluator, ProtectedEvaluator):
                self.notify(protection_notice(await evaluator.protection()))
                if (
                    self.probe
                    and (found := await probe(task, evaluator, [scores])).level == "error"
                ):
                    remedy = "Nothing has been created. If that is as it should be, add --no-probe."
                    raise TaskError(found.message, remedy=remedy)
            await check_holdout(task, limits_of(evaluator))
        finally:
            slow.cancel()
        if (limits_of(evaluator).chosen_timeout(task) or 0) > DEFAULT_TIMEOUT:
            self.notify(_LOCK_MAY_END)
        if doubt := seed_doubt(scores, task.settings):
            self.notify(f"{doubt} If so, every candidate may fail in the same way.")
            self.ask()
        return evaluation

    async def _setup(self) -> pb.EvaluationSetup:
        setup = setup_of(self.task, limits_of(self.evaluator))
        if isinstance(self.evaluator, ProtectedEvaluator):
            setup.protection = (await self.evaluator.protection()).protection
        return setup

    async def _request_launch(
        self,
        request_id: str,
        seed_evaluation: pb.AlphaEvolveProgramEvaluation,
        origin: pb.Origin | None = None,
    ) -> pb.Launch:
        task, own = self._budgeted, not origin or own_seed_leads(origin)
        request = pb.LaunchExperimentRequest(
            config=task.config,
            seed=task.seed if own else None,
            seed_evaluation=seed_evaluation if own else None,
            origin=origin,
            request_id=request_id,
            task_version=self.fingerprint.text,
            evaluation_setup=await self._setup(),
            labels=self.labels,
        )
        return await send_launch(self.client, request, task.folder, task.settings)

    async def _experiment_of(self, launch: pb.Launch) -> pb.AlphaEvolveExperiment | None:
        """Returns None if there was no launch, or its experiment has been deleted."""
        if not launch.experiment:
            to_be = pb.AlphaEvolveExperiment(state=ExperimentState.CREATED)
            return to_be if launch.request_id else None
        try:
            return await self.client.get_experiment(launch.experiment)
        except NotFoundError:
            return None

    def _refusal(self, last: pb.Launch, run: pb.AlphaEvolveExperiment) -> Error:
        said = "This task has an unfinished run, from `ae experiment start`."
        if changed := self.fingerprint.differences(last.task_version):
            said = f"This task has an unfinished run, with another {' and '.join(changed)}."
            if run.name and (
                files := self.fingerprint.touched_since(run.create_time.ToNanoseconds())
            ):
                said += f" Written since it began: {shortened(', '.join(files), 300)}."
        return Error(
            said,
            remedy="Add --new to start another run, or --join to go on with that one, which keeps "
            "its own seed, problem and budget.",
        )

    @property
    def _budgeted(self) -> Task:
        return self.task.with_budget(self.budget)

    @property
    def _key(self) -> str:
        return task_key(self.client, self.task.folder)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return fingerprint_of(
            self.task,
            limits_of(self.evaluator),
            generator=self.generator,
            outputs=self.outputs,
            origin=self.origin.experiment if self.origin else "",
        )


def _is_halted(run: pb.AlphaEvolveExperiment, *, local: bool) -> bool:
    """Whether it has candidates to come, but needs a resume first."""
    used_up = run.stats.evaluated_candidates_count >= run.config.run_settings.max_programs
    return not used_up and (run.HasField("stop") or (local and run.state == ExperimentState.FAILED))
