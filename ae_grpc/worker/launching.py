"""Getting from a task to a running experiment: the one that it left unfinished, or a new one."""

import enum
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.connecting import engine_for
from ae_grpc.errors import Error, NotFoundError, TaskError
from ae_grpc.evaluation.check import ranking_notice
from ae_grpc.evaluation.evaluator import Evaluator, evaluate_seed
from ae_grpc.names import EngineName
from ae_grpc.results.naming import nickname, task_key
from ae_grpc.scores import scores_of
from ae_grpc.states import ENDED, ExperimentState
from ae_grpc.task import rules
from ae_grpc.task.folder import Task
from ae_grpc.worker.persistence import Notify, Persistence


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
        generator: Any text that changes with what would write the candidates.
    """

    client: AsyncClient
    task: Task
    evaluator: Evaluator
    notify: Notify
    confirm: Callable[[], None]
    generator: str = ""

    async def join_or_launch(self, unfinished: Unfinished = Unfinished.JOIN_IF_UNCHANGED) -> str:
        """Returns the name of the experiment to serve."""
        # The one call that does not persist, so that a wrong address fails at once.
        local = (await self.client.get_proxy_status()).upstream == "local"
        await engine_for(self.client)
        persist = Persistence(self.notify)
        last = await persist(self._last_launch)
        state = await persist(lambda: self._state_of(last))
        if unfinished is not Unfinished.LEAVE and state is not None and state not in ENDED:
            begun = state != ExperimentState.CREATED
            if last.task_version == self._version or unfinished is Unfinished.JOIN:
                await evaluate_seed(self.task.seed, self.evaluator)  # Or all candidates might fail.
                if not (local or begun):
                    self.confirm()
                last = await persist(
                    lambda: self.client.launch_experiment(request_id=last.request_id)
                )
                self.notify(f"Joined the unfinished run {nickname(last.experiment)}.")
                return last.experiment
            if begun or last.state == pb.Launch.STATE_LAUNCHING:
                changed = (w for w, each in self._versions.items() if each not in last.task_version)
                raise Error(
                    f"This task has an unfinished run, with another {' and '.join(changed)}."
                    if last.task_version
                    else "This task has an unfinished run, from `ae experiment start`.",
                    remedy="Add --new to start another run, or --join to go on with that one, "
                    "which keeps its own seed, problem and budget.",
                )
        return await self._launch(persist, last, local=local)

    async def _launch(self, persist: Persistence, last: pb.Launch, *, local: bool) -> str:
        task = self.task
        problems = [*rules.config_problems(task.config)]
        problems += rules.seed_problems(task.seed, task.config.program_language)
        if not local:  # The local engine knows whether it has an endpoint with other models.
            location = EngineName(self.client.engine).location
            problems += rules.model_name_problems(task.config.generation_settings, location)
        for problem in problems:
            if local:
                raise TaskError(problem)
            self.notify(f"Google may refuse this: {problem}")
        seed_evaluation = await evaluate_seed(task.seed, self.evaluator)
        self.notify(ranking_notice(scores_of(seed_evaluation), task.settings))
        if not local:
            self.confirm()
        launch = await persist(
            lambda: self.client.launch_experiment(
                task.config,
                task.seed,
                seed_evaluation,
                # Two commands that start at the same moment agree on this, and share one run.
                request_id=_digest(self._key, self._version, last.request_id),
                main_metric=task.settings.metric,
                minimize=task.settings.minimize,
                task_key=self._key,
                task_version=self._version,
            )
        )
        generator = (await persist(lambda: self.client.get_experiment(launch.experiment))).generator
        using = f", with the generator {generator}" if generator else ""
        self.notify(f"Launched {nickname(launch.experiment)}{using}.")
        return launch.experiment

    async def _last_launch(self) -> pb.Launch:
        try:
            return await self.client.find_launch(self._key)
        except NotFoundError:
            return pb.Launch()

    async def _state_of(self, launch: pb.Launch) -> int | None:
        """Returns None if there was no launch, or its experiment has been deleted."""
        if not launch.experiment:
            return ExperimentState.CREATED if launch.request_id else None
        try:
            return (await self.client.get_experiment(launch.experiment)).state
        except NotFoundError:
            return None

    @property
    def _key(self) -> str:
        return task_key(self.client, self.task.folder)

    @cached_property
    def _versions(self) -> dict[str, str]:
        """A digest of each thing that must stay the same within a run."""
        settings = self.task.settings
        parts = {"model": self.generator, "ranking": (settings.metric, sorted(settings.minimize))}
        return {what: _digest(each)[:16] for what, each in (self.task.essence() | parts).items()}

    @property
    def _version(self) -> str:
        return " ".join(self._versions.values())


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()
