"""Session, experiment, seed and start as one request that can be repeated until it is through."""

import uuid
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.api import rules
from ae_grpc.api.budget import check_budget
from ae_grpc.api.fields import ExperimentState
from ae_grpc.api.rpcs import result_of
from ae_grpc.api.scores import add_measurements, choose_scoring, seed_for_upstream
from ae_grpc.api.tokens import ADMIN
from ae_grpc.errors import (
    AbortedError,
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from ae_grpc.names import EngineName, id_of
from ae_proxy.access.callers import own_token
from ae_proxy.access.scope import Scope, check_may_create
from ae_proxy.base.database import Database
from ae_proxy.base.settings import MAX_LABEL_LENGTH
from ae_proxy.base.tasks import Tasks
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.cache.programs import ProgramCache
from ae_proxy.experiments import launch_sessions as sessions
from ae_proxy.experiments.allowances import Allowances
from ae_proxy.experiments.budgets import Budgets
from ae_proxy.experiments.operations import Operations, wait_for
from ae_proxy.experiments.origins import Origins, check_origin, take_seed
from ae_proxy.experiments.resources import Resources
from ae_proxy.store import experiments, launches, owners
from ae_proxy.store.launches import Launch
from ae_proxy.upstream.projects import Projects

_SEPARATOR = "\x1f"
_TAKEN = "This request_id belongs to a launch with another engine, config, seed or metrics."


@dataclass
class Launches:
    """Each step first looks whether it has been done, so a crash at any point repeats nothing."""

    _db: Database
    _projects: Projects
    _scope: Scope
    _experiments: ExperimentCache
    _programs: ProgramCache
    _resources: Resources
    _operations: Operations
    _budgets: Budgets
    _allowances: Allowances
    _origins: Origins
    _tasks: Tasks
    _default_engine: str

    async def launch(self, request: pb.LaunchExperimentRequest) -> pb.Launch:
        if made := await self.take(request):
            return made
        await self.carry_out(request.request_id)
        return self.describe(self.load(request.request_id))

    async def take(self, request: pb.LaunchExperimentRequest) -> pb.Launch | None:
        """Checks and stores the caller's request, and leaves it with the ID that it has here.

        Returns the launch if the request only names one that another proxy has finished.
        """
        if len(request.request_id) > MAX_LABEL_LENGTH:
            raise InvalidArgumentError(f"request_id is over {MAX_LABEL_LENGTH} characters.")
        request.request_id = request_id = _per_token(request.request_id or uuid.uuid4().hex)
        request.task_key = _per_token(request.task_key)
        if request.HasField("config") or request.HasField("seed") or request.HasField("origin"):
            await self._register(request)
        elif not launches.by_request_id(self._db.read, request_id):
            made = await self._find_upstream(request_id, request.parent)
            if made and made.state == pb.Launch.STATE_STARTED:
                return made
        self._admitted(self.load(request_id))
        return None

    async def carry_out(self, request_id: str) -> None:
        async def in_turn() -> None:
            # Launches on one budget take turns, so that one that is refused has made nothing.
            owner = self.load(request_id).owner
            async with self._tasks.lock(
                ("launches", owner if self._allowances.applies_to(owner) else request_id)
            ):
                await self._continue(request_id)

        await self._tasks.share(("launch", request_id), in_turn)

    async def find(self, request_id: str, engine: str) -> pb.Launch:
        """Looks in the engine for a launch that this proxy did not make."""
        if launch := launches.by_request_id(self._db.read, _per_token(request_id)):
            return self.describe(self._admitted(launch))
        if made := await self._find_upstream(_per_token(request_id), engine):
            return made
        raise NotFoundError("No launch had this request_id.")

    def latest_of_task(self, task_key: str) -> pb.Launch:
        if not task_key or not (
            launch := launches.latest_of_task(self._db.read, _per_token(task_key))
        ):
            raise NotFoundError("No launch had this task_key.")
        return self.describe(self._admitted(launch))

    def _admitted(self, launch: Launch) -> Launch:
        self._scope.admit(launch.request.parent, broad=True)
        return launch

    async def _register(self, request: pb.LaunchExperimentRequest) -> None:
        config, owner = request.config, own_token().id
        request.labels.update(self._scope.labels_for(request.labels))
        if request.experiment:
            existing = await self._experiments.get(self._scope.admit(request.experiment))
            request.experiment, request.parent = existing.name, EngineName.within(existing.name)
            config, owner = existing.resource.config, existing.owner or owner
            known = launches.by_request_id(self._db.read, request.request_id)
            if existing.state != ExperimentState.CREATED and not known:
                raise FailedPreconditionError("The experiment has been started already.")
        else:
            check_may_create()
            if not (engine := request.parent or self._default_engine):
                raise InvalidArgumentError(
                    "A launch on Google needs an engine.",
                    remedy="Give --project, or set AE_PROJECT.",
                )
            request.parent = self._scope.admit(engine, broad=True)
        EngineName(request.parent)
        check_budget(request.budget)
        if request.HasField("origin"):
            take_seed(request)
        _fold_measurements(request)
        scoring = _scoring_of(request)
        if request.HasField("origin"):
            check_origin(request.origin, scoring)
        run = request.config.run_settings
        run.max_programs = run.max_programs or rules.DEFAULT_MAX_PROGRAMS
        run.concurrency = run.concurrency or rules.DEFAULT_CONCURRENCY
        if not launches.by_request_id(self._db.read, request.request_id):
            self._budgets.check_launch(request, config.run_settings, scoring, owner)
        session_id = sessions.session_id_for(request.request_id)
        await self._db.run(launches.add, request, session_id, own_token().id)
        first = self.load(request.request_id).request
        if not first.HasField("seed_evaluation"):
            raise AlreadyExistsError("This request_id belongs to an experiment that was deleted.")
        engines = {self._projects.canonical(each.parent) for each in (first, request)}
        if len(engines) > 1 or sessions.essence_of(first) != sessions.essence_of(request):
            raise AlreadyExistsError(_TAKEN)

    async def _continue(self, request_id: str) -> None:
        request, session_id, name, started, owner, *_ = self.load(request_id)
        self._projects.admit(request.parent)
        if started:
            return
        self._allowances.require_token(owner)
        name = (
            name or request.experiment or await self._create_experiment(request, session_id, owner)
        )
        await self._db.run(launches.set_experiment, request_id, name)
        experiment, scoring = await self._experiments.get(name, max_age=0), _scoring_of(request)
        await self._db.run(owners.claim, experiment.id, owner)
        await self._db.run(owners.change_labels, experiment.id, request.labels)
        await self._db.run(experiments.save_scoring, experiment.id, scoring, request.seed)
        await self._db.run(
            experiments.save_task, experiment.id, request.evaluation_setup, request.task_version
        )
        if request.budget.ByteSize():
            await self._budgets.set(name, request.budget)
        if experiment.state == ExperimentState.CREATED:
            if not experiment.resource.initial_alpha_evolve_program:
                scores = seed_for_upstream(request.seed_evaluation, scoring)
                seed = pb.AlphaEvolveProgram(content=request.seed, evaluation=scores)
                await self._resources.create_program(name, seed)
            if request.HasField("origin"):
                await self._origins.hand_over(request, await self._experiments.get(name))
            # Nothing moves yet, which is when a list shows how upstream's stats count.
            await self._programs.catch_up(name)
            operation = await self._budgets.start(pb.StartExperimentRequest(name=name))
            operation = await wait_for(self._operations, operation.name, self._db.signals)
            if result_of(operation).state == ExperimentState.CREATED:
                raise AbortedError(
                    "Upstream took the start, but the experiment has not begun.",
                    remedy="Launch again, which continues from here.",
                )
        await self._db.run(launches.mark_started, request_id)

    async def _create_experiment(
        self, request: pb.LaunchExperimentRequest, session_id: str, owner: str
    ) -> str:
        """Returns the one that the launch's session has already, whichever proxy made it."""
        self._allowances.fit(owner, request.budget, request.config.run_settings.max_programs - 1)
        resources = self._resources
        session = await sessions.find(resources, request.parent, session_id)
        session = session or await sessions.create(resources, request, session_id)
        if not sessions.is_for(session, request):
            await self._db.run(launches.remove, request.request_id)
            raise AlreadyExistsError(_TAKEN)
        if id_of(session.name) != session_id:
            await self._db.run(launches.set_session, request.request_id, id_of(session.name))
        if not (found := await self._first_experiment(session)):
            made = await resources.create_experiment(
                session.name, self._origins.config_for(request)
            )
            # If two proxies got here at once, both go on with the same, and the other never starts.
            found = await self._first_experiment(session) or made
        if self._experiments.annotated(found).owner not in ("", owner):
            raise AlreadyExistsError("This request_id leads to another token's experiment.")
        return found.name

    async def _first_experiment(self, session: pb.Session) -> pb.AlphaEvolveExperiment | None:
        found = await self._resources.experiments_in(session.name)
        return min(found, key=lambda e: (e.create_time.ToNanoseconds(), e.name), default=None)

    async def _find_upstream(self, request_id: str, engine: str) -> pb.Launch | None:
        if not (engine := engine or self._default_engine):
            return None
        engine = EngineName(self._scope.admit(engine, broad=True))
        session = await sessions.find(self._resources, engine, sessions.session_id_for(request_id))
        if not session:
            return None
        experiment = await self._first_experiment(session)
        started = experiment and experiment.state != ExperimentState.CREATED
        return pb.Launch(
            request_id=_as_given(request_id),
            state=pb.Launch.STATE_STARTED if started else pb.Launch.STATE_INTERRUPTED,
            experiment=experiment.name if experiment else "",
            task_version=sessions.task_version_in(session),
        )

    def load(self, request_id: str) -> Launch:
        if launch := launches.by_request_id(self._db.read, request_id):
            return launch
        raise InvalidArgumentError(
            "A launch that is new to this proxy needs a config, a seed and the seed's scores."
        )

    def describe(self, launch: Launch) -> pb.Launch:
        request, state = launch.request, pb.Launch.STATE_INTERRUPTED
        if launch.started:
            state = pb.Launch.STATE_STARTED
        elif self._tasks.is_running(("launch", request.request_id)):
            state = pb.Launch.STATE_LAUNCHING
        return pb.Launch(
            request_id=_as_given(request.request_id),
            state=state,
            experiment=launch.experiment or "",
            task_version=request.task_version,
        )


def _per_token(key: str) -> str:
    """Keeps each token's request IDs and task keys apart, as teams' folders may share a path."""
    if _SEPARATOR in key:
        raise InvalidArgumentError("A request_id or a task_key cannot hold the character U+001F.")
    token_id = own_token().id
    return f"{token_id}{_SEPARATOR}{key}" if key and token_id != ADMIN else key


def _as_given(key: str) -> str:
    return key.rpartition(_SEPARATOR)[2]


def _fold_measurements(request: pb.LaunchExperimentRequest) -> None:
    """Leaves the seed's scores and their directions in one form, however they were given."""
    add_measurements(request.seed_evaluation, request.seed_measurements)
    request.minimized_metrics.extend(m.metric for m in request.seed_measurements if m.minimize)
    request.ClearField("seed_measurements")


def _scoring_of(request: pb.LaunchExperimentRequest) -> pb.Scoring:
    return choose_scoring(request.seed_evaluation, request.main_metric, request.minimized_metrics)
