"""Sessions and experiments. An experiment's state follows from its row and the time."""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ExperimentState, seconds_in
from ae_grpc.errors import NotFoundError
from ae_grpc.names import EngineName, LocationName, SessionName, location_of
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.store import remains
from ae_proxy.store.paging import PageRequest, page_by_id

GenerationSettings = pb.AlphaEvolveExperimentConfig.GenerationSettings

LARGE_TABLES = {"attempts": "id", "digests": "digest", "programs": "id"}

_DEFAULT_DURATION = 24 * 3600
_IDLE_TIMEOUTS = {"global": 2 * 3600, "us": 5 * 3600, "eu": 5 * 3600}


class Experiment(NamedTuple):
    """An experiment at one moment.

    Attributes:
        seed: The seed's row ID, or 0.
        models: Those that write its candidates. With none, the built-in generator does.
        shortfall: Set once its budget cannot pay for more. It stops when all that is written has
            scores.
        longest_reply: In tokens.
        generated: The candidates that it has begun, written or not.
    """

    id: int
    resource: pb.AlphaEvolveExperiment
    main_metric: str
    seed: int
    models: Sequence[GenerationSettings.ModelConfig]
    budget: pb.Budget
    shortfall: pb.Stop | None
    longest_reply: int
    generated: int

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
    if row["stop"]:
        resource.stop.ParseFromString(row["stop"])
    stats = resource.stats
    stats.input_token_count, stats.output_token_count = row["input_tokens"], row["output_tokens"]
    stats.candidates_count, stats.evaluated_candidates_count = row["total"], row["completed"]
    if resource.state == ExperimentState.RUNNING:
        run = resource.config.run_settings
        ceiling = _IDLE_TIMEOUTS[location_of(row["name"])]
        idle = seconds_in(run.idle_timeout) or ceiling
        duration = seconds_in(run.max_duration) or _DEFAULT_DURATION
        pauses, ends = row["active"] + min(idle, ceiling), row["started"] + duration
        if row["completed"] >= run.max_programs:
            resource.state = ExperimentState.COMPLETED
        elif now >= min(pauses, ends):
            resource.state = ExperimentState.PAUSED if pauses < ends else ExperimentState.COMPLETED
    return Experiment(
        id=row["id"],
        resource=resource,
        main_metric=row["main_metric"] or "",
        seed=row["seed"] or 0,
        models=GenerationSettings.FromString(row["models"]).models,
        budget=pb.Budget.FromString(row["budget"] or b""),
        shortfall=pb.Stop.FromString(row["shortfall"]) if row["shortfall"] else None,
        longest_reply=row["longest_reply"],
        generated=row["total"] - row["inherited"] - 1,
    )


def page(
    db: Connection, request: PageRequest, session: str, now: float
) -> tuple[list[pb.AlphaEvolveExperiment], str]:
    rows, token = page_by_id(db, request, "SELECT * FROM experiments", session=session)
    return [_at(row, now).resource for row in rows], token


def count_running(db: Connection, location: LocationName, now: float) -> int:
    query = "SELECT * FROM experiments WHERE state = ? AND name GLOB ? AND active > ?"
    rows = db.rows(
        query, ExperimentState.RUNNING, f"{location}/*", now - _IDLE_TIMEOUTS[location.id]
    )
    return sum(_at(row, now).resource.state == ExperimentState.RUNNING for row in rows)


def add(tx: Transaction, resource: pb.AlphaEvolveExperiment, models: GenerationSettings) -> None:
    insert = (
        "INSERT INTO experiments (name, session, state, resource, models) VALUES (?, ?, ?, ?, ?)"
    )
    messages = resource.SerializeToString(), models.SerializeToString()
    tx.run(
        insert, resource.name, SessionName.within(resource.name), ExperimentState.CREATED, *messages
    )


def delete(tx: Transaction, experiment: int) -> None:
    """It must be written without `cascade`, and leaves remains to purge."""
    remains.leave(tx, experiment, LARGE_TABLES)


def set_seed(tx: Transaction, experiment: int, program: int, seed: pb.AlphaEvolveProgram) -> None:
    change = "UPDATE experiments SET seed = ?, seed_name = ?, main_metric = ? WHERE id = ?"
    tx.run(change, program, seed.name, seed.evaluation.scores.scores[0].metric, experiment)


def set_running(tx: Transaction, experiment: int, now: float) -> None:
    change = """UPDATE experiments SET state = ?, started = ?, active = ?, stop = NULL,
        failure = NULL WHERE id = ?"""
    tx.run(change, ExperimentState.RUNNING, now, now, experiment)


def set_models(
    tx: Transaction, resource: pb.AlphaEvolveExperiment, models: GenerationSettings
) -> None:
    change = "UPDATE experiments SET resource = ?, models = ? WHERE name = ?"
    tx.run(change, resource.SerializeToString(), models.SerializeToString(), resource.name)


def set_budget(tx: Transaction, name: str, budget: pb.Budget) -> None:
    change = """UPDATE experiments SET budget = ?1, shortfall = NULL
        WHERE name = ?2 AND budget IS NOT ?1"""
    tx.run(change, budget.SerializeToString(deterministic=True), name)


def set_shortfall(tx: Transaction, experiment: int, stop: pb.Stop) -> None:
    change = "UPDATE experiments SET shortfall = ? WHERE id = ?"
    tx.run(change, stop.SerializeToString(), experiment)


def stop(tx: Transaction, name: str, why: pb.Stop) -> None:
    change = "UPDATE experiments SET state = ?, stop = ? WHERE name = ?"
    tx.run(change, ExperimentState.COMPLETED, why.SerializeToString(), name)


def count_inherited(tx: Transaction, experiment: int) -> None:
    tx.run("UPDATE experiments SET inherited = inherited + 1 WHERE id = ?", experiment)


def end(tx: Transaction, name: str, failure: str | None = None) -> None:
    """Makes a running experiment COMPLETED or, given a reason, FAILED."""
    state = ExperimentState.FAILED if failure else ExperimentState.COMPLETED
    change = "UPDATE experiments SET state = ?, failure = ? WHERE name = ? AND state = ?"
    tx.run(change, state, failure, name, ExperimentState.RUNNING)


def note_activity(tx: Transaction, experiment: int, now: float) -> None:
    tx.run("UPDATE experiments SET active = ? WHERE id = ?", now, experiment)


def add_tokens(tx: Transaction, name: str, given: int, written: int) -> None:
    change = """UPDATE experiments SET input_tokens = input_tokens + ?1,
        output_tokens = output_tokens + ?2, longest_reply = max(longest_reply, ?2)
        WHERE name = ?3"""
    tx.run(change, given, written, name)


def load_session(db: Connection, name: str) -> pb.Session:
    if not (resource := db.value("SELECT resource FROM sessions WHERE name = ?", name)):
        raise NotFoundError(f"There is no session {name}.")
    return pb.Session.FromString(resource)


def page_sessions(
    db: Connection, request: PageRequest, engine: str
) -> tuple[list[pb.Session], str]:
    rows, token = page_by_id(db, request, "SELECT * FROM sessions", engine=engine)
    return [pb.Session.FromString(row["resource"]) for row in rows], token


def engines_in_use(db: Connection) -> list[EngineName]:
    return [EngineName(name) for (name,) in db.rows("SELECT DISTINCT engine FROM sessions")]


def add_session(tx: Transaction, session: pb.Session) -> bool:
    """Says whether the name was free."""
    insert = "INSERT OR IGNORE INTO sessions (name, engine, resource) VALUES (?, ?, ?)"
    return bool(
        tx.run(insert, session.name, EngineName.within(session.name), session.SerializeToString())
    )


def delete_session(tx: Transaction, name: str) -> None:
    for (experiment,) in tx.rows("SELECT id FROM experiments WHERE session = ?", name):
        delete(tx, experiment)
    tx.run("DELETE FROM sessions WHERE name = ?", name)
