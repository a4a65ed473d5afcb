"""Session, experiment, seed and start as one request that can be repeated until it is through."""

import sqlite3
import uuid

from ae_grpc import v1alpha as pb
from ae_grpc.client.base import result_of
from ae_grpc.errors import (
    AbortedError,
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from ae_grpc.names import EngineName, SessionName
from ae_grpc.states import ExperimentState
from ae_grpc.task import rules
from ae_proxy import scoring
from ae_proxy.cache.experiments import Experiments
from ae_proxy.cache.mirror import Mirror
from ae_proxy.operations import Operations
from ae_proxy.projects import Projects
from ae_proxy.resources import Resources, new_session_id
from ae_proxy.runtime import Runtime
from ae_proxy.settings import MAX_LABEL_LENGTH


class Launches:
    """Each step first looks whether it has been done, so a crash at any point repeats nothing."""

    def __init__(
        self,
        runtime: Runtime,
        projects: Projects,
        experiments: Experiments,
        mirror: Mirror,
        resources: Resources,
        operations: Operations,
    ) -> None:
        self._runtime = runtime
        self._projects = projects
        self._experiments = experiments
        self._mirror = mirror
        self._resources = resources
        self._operations = operations

    async def launch(self, request: pb.LaunchExperimentRequest) -> pb.Launch:
        if len(request.request_id) > MAX_LABEL_LENGTH:
            raise InvalidArgumentError(f"request_id is over {MAX_LABEL_LENGTH} characters.")
        request_id = request.request_id = request.request_id or uuid.uuid4().hex
        if request.HasField("config") or request.HasField("seed"):
            await self._register(request)
        await self._runtime.tasks.share(("launch", request_id), lambda: self._continue(request_id))
        return self._describe(self._load(request_id))

    def find(self, task_key: str) -> pb.Launch:
        query = "SELECT * FROM launches WHERE task_key = ? ORDER BY id DESC LIMIT 1"
        if not task_key or not (row := self._runtime.db.read.row(query, task_key)):
            raise NotFoundError("No launch had this task_key.")
        self._projects.admit(_request_of(row).parent)
        return self._describe(row)

    async def _register(self, request: pb.LaunchExperimentRequest) -> None:
        if request.experiment:
            existing = await self._experiments.get(self._projects.admit(request.experiment))
            request.experiment, request.parent = existing.name, EngineName.within(existing.name)
            known = self._runtime.db.read.row(
                "SELECT 1 FROM launches WHERE request_id = ?", request.request_id
            )
            if existing.state != ExperimentState.CREATED and not known:
                raise FailedPreconditionError("The experiment has been started already.")
        EngineName(request.parent)
        _scoring_of(request)
        run = request.config.run_settings
        run.max_programs = run.max_programs or rules.DEFAULT_MAX_PROGRAMS
        run.concurrency = run.concurrency or rules.DEFAULT_CONCURRENCY
        await self._runtime.db.run(
            """INSERT OR IGNORE INTO launches (request_id, task_key, request, session_id)
            VALUES (?, ?, ?, ?)""",
            request.request_id, request.task_key, request.SerializeToString(), new_session_id(),
        )  # fmt: skip
        if self._essence(_request_of(self._load(request.request_id))) != self._essence(request):
            raise AlreadyExistsError(
                "This request_id belongs to a launch with another engine, config, seed or metrics."
            )

    def _essence(self, request: pb.LaunchExperimentRequest) -> object:
        """Leaves out the seed's scores, since timings differ from one measurement to the next."""
        metrics = request.main_metric, set(request.minimized_metrics)
        return (
            request.experiment,
            self._projects.canonical(request.parent),
            request.config,
            request.seed,
            metrics,
        )

    async def _continue(self, request_id: str) -> None:
        row, db = self._load(request_id), self._runtime.db
        request = _request_of(row)
        self._projects.admit(request.parent)
        if row["started"]:
            return
        name = row["experiment"] or request.experiment
        name = name or await self._create_experiment(request, row["session_id"])
        await db.run("UPDATE launches SET experiment = ? WHERE id = ?", name, row["id"])
        experiment, chosen = await self._experiments.get(name, max_age=0), _scoring_of(request)
        await db.write(lambda tx: scoring.save(tx, experiment.id, chosen, request.seed))
        if experiment.state == ExperimentState.CREATED:
            if not experiment.resource.initial_alpha_evolve_program:
                scores = scoring.for_upstream(request.seed_evaluation, chosen, measured=True)
                seed = pb.AlphaEvolveProgram(content=request.seed, evaluation=scores)
                await self._resources.create_program(name, seed)
            # Nothing moves yet, which is when a list shows how upstream's stats count.
            await self._mirror.catch_up(name)
            operation = await self._operations.begin(pb.StartExperimentRequest(name=name))
            started = result_of(await self._operations.wait(operation.name, None))
            if started.state == ExperimentState.CREATED:
                raise AbortedError(
                    "Upstream took the start, but the experiment has not begun.",
                    remedy="Launch again, which continues from here.",
                )
        await db.run("UPDATE launches SET started = TRUE WHERE id = ?", row["id"])

    async def _create_experiment(self, request: pb.LaunchExperimentRequest, session_id: str) -> str:
        resources = self._resources
        if session := await resources.find_session(SessionName.under(request.parent, session_id)):
            if found := await resources.experiments_in(session.name):
                return found[0].name
        else:
            create = pb.CreateSessionRequest(parent=request.parent, session_id=session_id)
            create.session.display_name = request.config.title
            session = await resources.create_session(create)
        return (await resources.create_experiment(session.name, request.config)).name

    def _load(self, request_id: str) -> sqlite3.Row:
        if row := self._runtime.db.read.row(
            "SELECT * FROM launches WHERE request_id = ?", request_id
        ):
            return row
        raise InvalidArgumentError("A new launch needs a config, a seed and the seed's evaluation.")

    def _describe(self, row: sqlite3.Row) -> pb.Launch:
        state = pb.Launch.STATE_INTERRUPTED
        if row["started"]:
            state = pb.Launch.STATE_STARTED
        elif self._runtime.tasks.is_running(("launch", row["request_id"])):
            state = pb.Launch.STATE_LAUNCHING
        return pb.Launch(
            request_id=row["request_id"],
            state=state,
            experiment=row["experiment"],
            task_version=_request_of(row).task_version,
        )


def _request_of(row: sqlite3.Row) -> pb.LaunchExperimentRequest:
    return pb.LaunchExperimentRequest.FromString(row["request"])


def _scoring_of(request: pb.LaunchExperimentRequest) -> pb.Scoring:
    return scoring.choose(request.seed_evaluation, request.main_metric, request.minimized_metrics)
