"""The life of an experiment in the engine."""

import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass

from google.longrunning import operations_proto_pb2 as lro
from google.protobuf.empty_pb2 import Empty

from ae_grpc import v1alpha as pb
from ae_grpc.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
)
from ae_grpc.names import ExperimentName, LocationName, OperationName
from ae_grpc.states import ExperimentState
from ae_grpc.task.rules import config_problems
from ae_grpc.times import seconds_in, timestamp
from ae_proxy.engine import generators, sessions
from ae_proxy.engine.context import Context, new_id
from ae_proxy.store.connection import Connection, Transaction
from ae_proxy.store.paging import page_by_id

_MAX_ACTIVE = 30
_DEFAULT_DURATION = 24 * 3600
_IDLE_TIMEOUTS = {"global": 2 * 3600, "us": 5 * 3600, "eu": 5 * 3600}


@dataclass(frozen=True)
class Experiment:
    """An experiment at one moment.

    Attributes:
        seed: The seed's row ID, or 0.
        models: Those that write its candidates. With none, the built-in generator does.
    """

    id: int
    resource: pb.AlphaEvolveExperiment
    main_metric: str
    seed: int
    models: Sequence[generators.Settings.ModelConfig]

    @property
    def run(self) -> pb.AlphaEvolveExperimentConfig.RunSettings:
        return self.resource.config.run_settings

    @property
    def pareto_probability(self) -> float:
        sampling = self.resource.config.evolution_settings.parent_sampling_config
        return sampling.pareto_sampling_config.pareto_sampling_probability


def load(db: Connection, name: str, now: float) -> Experiment:
    if not (row := db.row("SELECT * FROM experiments WHERE name = ?", name)):
        raise NotFoundError(f"There is no experiment {name}.")
    return _at(row, now)


def _at(row: sqlite3.Row, now: float) -> Experiment:
    resource = pb.AlphaEvolveExperiment.FromString(row["resource"])
    resource.state = row["state"]
    resource.initial_alpha_evolve_program = row["seed_name"] or ""
    resource.failure_reason = row["failure"] or ""
    resource.stats.input_token_count = row["input_tokens"]
    resource.stats.output_token_count = row["output_tokens"]
    resource.stats.candidates_count = row["total"]
    resource.stats.evaluated_candidates_count = row["completed"]
    if resource.state == ExperimentState.RUNNING:
        run = resource.config.run_settings
        ceiling = _IDLE_TIMEOUTS[ExperimentName(resource.name).location]
        idle = seconds_in(run.idle_timeout) or ceiling
        duration = seconds_in(run.max_duration) or _DEFAULT_DURATION
        pauses, ends = row["active"] + min(idle, ceiling), row["started"] + duration
        if row["completed"] >= run.max_programs:
            resource.state = ExperimentState.COMPLETED
        elif now >= min(pauses, ends):
            resource.state = ExperimentState.PAUSED if pauses < ends else ExperimentState.COMPLETED
    models = generators.Settings.FromString(row["models"]).models
    return Experiment(row["id"], resource, row["main_metric"] or "", row["seed"] or 0, models)


def create(
    tx: Transaction, request: pb.CreateAlphaEvolveExperimentRequest, context: Context
) -> pb.AlphaEvolveExperiment:
    config = request.alpha_evolve_experiment.config
    if problem := next(config_problems(config), None):
        raise InvalidArgumentError(problem)
    name = ExperimentName.under(sessions.load(tx, request.parent).name, new_id())
    resource = pb.AlphaEvolveExperiment(
        name=name, create_time=timestamp(context.now), config=config
    )
    chosen = generators.choose(config.generation_settings, context.generation, name.location)
    resource.generator = generators.describe(chosen)
    tx.run(
        "INSERT INTO experiments (name, session, resource, state, models) VALUES (?, ?, ?, ?, ?)",
        name, request.parent, resource.SerializeToString(), ExperimentState.CREATED,
        chosen.SerializeToString(),
    )  # fmt: skip
    return load(tx, name, context.now).resource


def get(
    db: Connection, request: pb.GetAlphaEvolveExperimentRequest, context: Context
) -> pb.AlphaEvolveExperiment:
    return load(db, request.name, context.now).resource


def list_all(
    db: Connection, request: pb.ListAlphaEvolveExperimentsRequest, context: Context
) -> pb.ListAlphaEvolveExperimentsResponse:
    session = sessions.load(db, request.parent).name
    rows, token = page_by_id(db, request, "SELECT * FROM experiments WHERE session = ?", session)
    return pb.ListAlphaEvolveExperimentsResponse(
        alpha_evolve_experiments=[_at(row, context.now).resource for row in rows],
        next_page_token=token,
    )


def delete(
    tx: Transaction, request: pb.DeleteAlphaEvolveExperimentAndProgramsRequest, context: Context
) -> Empty:
    experiment = load(tx, request.name, context.now)
    if experiment.resource.state in (ExperimentState.RUNNING, ExperimentState.PAUSED):
        raise wrong_state("delete", experiment)
    tx.run("DELETE FROM experiments WHERE id = ?", experiment.id)
    return Empty()


def start(tx: Transaction, request: pb.StartExperimentRequest, context: Context) -> lro.Operation:
    experiment = load(tx, request.name, context.now)
    if experiment.resource.state != ExperimentState.CREATED:
        raise wrong_state("start", experiment)
    if not experiment.resource.initial_alpha_evolve_program:
        raise FailedPreconditionError("The experiment has no initial program.")
    return _set_running(tx, experiment, context)


def resume(tx: Transaction, request: pb.ResumeExperimentRequest, context: Context) -> lro.Operation:
    experiment = load(tx, request.name, context.now)
    if experiment.resource.state not in (ExperimentState.PAUSED, ExperimentState.COMPLETED):
        raise wrong_state("resume", experiment)
    # A token that was good at the pause is good after it.
    renew = "UPDATE locks SET expiry = ? WHERE experiment = ? AND expiry > 0"
    tx.run(renew, context.now + context.lock_seconds, experiment.id)
    return _set_running(tx, experiment, context)


def fail(tx: Transaction, name: str, reason: str) -> None:
    tx.run(
        "UPDATE experiments SET state = ?, failure = ? WHERE name = ? AND state = ?",
        ExperimentState.FAILED, reason, name, ExperimentState.RUNNING,
    )  # fmt: skip


def wrong_state(action: str, experiment: Experiment) -> FailedPreconditionError:
    state = ExperimentState.Name(experiment.resource.state)
    return FailedPreconditionError(f"Cannot {action} experiment from state {state}")


def _set_running(tx: Transaction, experiment: Experiment, context: Context) -> lro.Operation:
    name = experiment.resource.name
    _check_active_limit(tx, LocationName.within(name), context.now)
    tx.run(
        "UPDATE experiments SET state = ?, started = ?, active = ? WHERE id = ?",
        ExperimentState.RUNNING, context.now, context.now, experiment.id,
    )  # fmt: skip
    operation = lro.Operation(name=OperationName.under(name, new_id()), done=True)
    operation.response.Pack(load(tx, name, context.now).resource)
    return operation


def _check_active_limit(db: Connection, location: LocationName, now: float) -> None:
    rows = db.rows(
        "SELECT * FROM experiments WHERE state = ? AND name GLOB ? AND active > ?",
        ExperimentState.RUNNING, f"{location}/*", now - _IDLE_TIMEOUTS[location.id],
    )  # fmt: skip
    if sum(_at(row, now).resource.state == ExperimentState.RUNNING for row in rows) >= _MAX_ACTIVE:
        raise ResourceExhaustedError(
            f"Project has reached the limit of {_MAX_ACTIVE} concurrently active AlphaEvolve "
            f"experiments in location {location.id}. Stop or wait for a running experiment to "
            "finish before starting or resuming another."
        )
