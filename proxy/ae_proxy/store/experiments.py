"""What the proxy knows of upstream: its name, projects, experiments and their events."""

import json
import math
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import tokens_of
from ae_grpc.api.fields import ENDED, ExperimentState, ProgramState
from ae_grpc.api.ordering import require_known
from ae_grpc.errors import NotFoundError
from ae_grpc.names import ExperimentName, ProgramName, id_of
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.store import candidates, catalog, launches, remains, submissions
from ae_proxy.store.paging import PageRequest, page_by_id

LARGE_TABLES = {"events": "id", "programs": "id"}

# The columns that say nothing of the programs in the cache.
_NOT_CACHED = """state, resource, scoring, seed_paths, evaluation_setup, task_version, budget,
    stop, stopped_seconds, continuation, owner, labels, reserved, verification"""
_BATCH = 100
_BYTES_AT_ONCE = 500_000  # Of source. Each is overwritten, and other writes wait for that.
_HAS_ENDED = f"state IN ({', '.join(map(str, ENDED))})"


@dataclass(frozen=True)
class Experiment:
    """An experiment's row at one moment."""

    _row: sqlite3.Row

    @property
    def id(self) -> int:
        return int(self._row["id"])

    @cached_property
    def name(self) -> ExperimentName:
        return ExperimentName(self._row["name"])

    @property
    def state(self) -> ExperimentState.ValueType:
        return ExperimentState.ValueType(self._row["state"])

    @cached_property
    def resource(self) -> pb.AlphaEvolveExperiment:
        return pb.AlphaEvolveExperiment.FromString(self._row["resource"])

    @cached_property
    def scoring(self) -> pb.Scoring:
        """It has no metrics until the seed is known."""
        return pb.Scoring.FromString(self._row["scoring"] or b"")

    @property
    def evaluation_setup(self) -> pb.EvaluationSetup | None:
        stored = self._row["evaluation_setup"]
        return pb.EvaluationSetup.FromString(stored) if stored else None

    @property
    def task_version(self) -> str:
        return str(self._row["task_version"])

    @cached_property
    def budget(self) -> pb.Budget:
        return pb.Budget.FromString(self._row["budget"] or b"")

    @property
    def stop(self) -> pb.Stop | None:
        return pb.Stop.FromString(self._row["stop"]) if self._row["stop"] else None

    @property
    def stopped_seconds(self) -> float:
        """How long it was stopped or had ended for, before each resume."""
        return float(self._row["stopped_seconds"])

    @property
    def continuation(self) -> pb.ExperimentSummary.Continuation | None:
        stored = self._row["continuation"]
        return pb.ExperimentSummary.Continuation.FromString(stored) if stored else None

    @property
    def verification(self) -> pb.Verification | None:
        stored = self._row["verification"]
        return pb.Verification.FromString(stored) if stored else None

    @property
    def given_programs(self) -> int:
        """The seed and what was inherited, which are no candidates."""
        return 1 + (self.continuation.inherited_count if self.continuation else 0)

    @property
    def owner(self) -> str:
        return str(self._row["owner"])

    @cached_property
    def labels(self) -> dict[str, str]:
        return dict(json.loads(self._row["labels"]))

    @property
    def reserved(self) -> bool:
        """Its limits were set aside from its owner's budget."""
        return bool(self._row["reserved"])

    def describe(self) -> pb.AlphaEvolveExperiment:
        """Returns the resource as callers see it."""
        return self.annotate(pb.AlphaEvolveExperiment.FromString(self._row["resource"]))

    def annotate(self, resource: pb.AlphaEvolveExperiment) -> pb.AlphaEvolveExperiment:
        """Adds to upstream's resource what only the proxy may know."""
        if stop := self.stop:
            resource.stop.CopyFrom(stop)
        resource.owner = self.owner
        resource.labels.update(self.labels)
        return resource

    @property
    def seed_name(self) -> ProgramName | None:
        seed_id = id_of(self.resource.initial_alpha_evolve_program)
        return ProgramName.under(self.name, seed_id) if seed_id else None

    @cached_property
    def seed_paths(self) -> list[str]:
        return list(json.loads(self._row["seed_paths"]))

    @property
    def gone(self) -> bool:
        """Upstream no longer has it, so this is the only copy."""
        return bool(self._row["gone"])

    @property
    def completed(self) -> int:
        """The cached programs that have a result, the seed included."""
        return int(self._row["completed"])

    @property
    def failed(self) -> int:
        return int(self._row["failed"])

    @property
    def was_listed(self) -> bool:
        return bool(self._row["listed_total"] >= 0)

    def accounts_for(self, tally: Literal["total", "completed"], on_the_way: int = 0) -> int:
        """Returns the highest count in upstream's stats at which the cache lacks nothing."""
        cached = self._row[tally] - self._row[f"uncounted_{tally}"] + on_the_way
        # Stats can count what no list shows, so the same stats must not cause a second list.
        return int(max(cached, self._row[f"listed_{tally}"]))


def by_id(db: Connection, experiment: int) -> Experiment:
    if not (row := db.small_row("SELECT * FROM experiments WHERE id = ?", experiment)):
        raise NotFoundError("The experiment was deleted.")
    return Experiment(row)


def by_name(db: Connection, name: str) -> Experiment | None:
    row = db.small_row("SELECT * FROM experiments WHERE name = ?", name)
    return Experiment(row) if row else None


def page(db: Connection, request: PageRequest) -> tuple[list[pb.AlphaEvolveExperiment], str]:
    rows, token = page_by_id(db, request, "SELECT * FROM experiments")
    return [Experiment(row).describe() for row in rows], token


def require_metrics(db: Connection, experiment: Experiment, wanted: list[str]) -> None:
    """Raises for a metric that neither the experiment's scoring nor any of its programs has."""
    if not all(catalog.has_metric(db, experiment.id, each) for each in wanted):
        fixed = [each.name for each in experiment.scoring.metrics]
        require_known(wanted, dict.fromkeys([*fixed, *catalog.metrics(db, experiment.id)]))


def add(tx: Transaction, resources: Iterable[pb.AlphaEvolveExperiment]) -> None:
    """Leaves one that is stored as it is."""
    insert = "INSERT OR IGNORE INTO experiments (name, state, resource) VALUES (?, ?, ?)"
    for each in resources:
        tx.run(insert, ExperimentName(each.name), each.state, each.SerializeToString())


def update(tx: Transaction, stored: Experiment, resource: pb.AlphaEvolveExperiment) -> None:
    """An upstream that keeps within a budget may have stopped the experiment by itself."""
    change = """UPDATE experiments SET state = ?, resource = ?, stop = coalesce(stop, ?),
        gone = FALSE WHERE id = ?"""
    stop = resource.stop.SerializeToString() or None
    tx.run(change, resource.state, resource.SerializeToString(), stop, stored.id)
    if tokens := tokens_of(resource):
        programs = max(1, resource.stats.candidates_count)
        mark = stored.id, int(math.log(programs, 1.01)), programs, tokens
        tx.run("REPLACE INTO token_marks VALUES (?, ?, ?, ?)", *mark)
    if stored.state != resource.state:
        tx.announce(stored.id, submissions.OUTBOX)


def mark_gone(tx: Transaction, experiment: int) -> None:
    """This ends one that had not ended, so its retention counts from now."""
    change = f"""UPDATE experiments SET gone = TRUE,
        state_since = iif({_HAS_ENDED}, state_since, strftime('%s', 'now')) WHERE id = ?"""
    tx.run(change, experiment)


def under(db: Connection, name: str) -> list[Experiment]:
    """Returns the experiment with this name, or all those of the session with it."""
    query = "SELECT * FROM experiments WHERE name = ?1 OR name > ?1 || '/' AND name < ?1 || '0'"
    return [*map(Experiment, db.rows(query, name))]


def delete(tx: Transaction, experiment: Experiment) -> None:
    """It must be written without `cascade`, and leaves remains to purge."""
    candidates.remove_all(tx, experiment.id)
    submissions.remove_undelivered(tx, experiment.id)
    launches.erase(tx, experiment.name)
    remains.leave(tx, experiment.id, LARGE_TABLES)


def empty(tx: Transaction, experiment: Experiment) -> None:
    """Like `delete`, but a new row keeps all that upstream could not give again."""
    tx.run(
        f"""INSERT INTO experiments (name, {_NOT_CACHED})
            SELECT '', {_NOT_CACHED} FROM experiments WHERE id = ?""",
        experiment.id,
    )
    heir = tx.value("SELECT id FROM experiments WHERE name = ''")
    for table in ("origins", "token_marks"):
        tx.run(f"UPDATE {table} SET experiment = ? WHERE experiment = ?", heir, experiment.id)
    delete(tx, experiment)
    tx.run("UPDATE experiments SET name = ? WHERE id = ?", experiment.name, heir)


def unchanged_since(db: Connection, cutoff: float) -> list[Experiment]:
    return [*map(Experiment, db.rows("SELECT * FROM experiments WHERE state_since <= ?", cutoff))]


def has_expired(db: Connection, experiment: int, cutoff: float) -> bool:
    """Whether it had finished by then, and has no result undelivered or still to come."""
    query = (
        f"SELECT 1 FROM experiments WHERE id = ? AND state_since <= ? AND (gone OR {_HAS_ENDED})"
    )
    return bool(db.row(query, experiment, cutoff)) and not (
        submissions.count(db, submissions.PENDING, experiment)
        or submissions.count(db, submissions.REJECTED, experiment)
        or candidates.count(db, experiment, free=False)
    )


def save_scoring(
    tx: Transaction, experiment: int, scoring: pb.Scoring, seed: pb.AlphaEvolveProgramContent
) -> None:
    """Does nothing if the experiment has one."""
    paths = json.dumps([file.path for file in seed.files])
    change = "UPDATE experiments SET scoring = ?, seed_paths = ? WHERE id = ? AND scoring IS NULL"
    tx.run(change, scoring.SerializeToString(), paths, experiment)


def save_task(tx: Transaction, experiment: int, setup: pb.EvaluationSetup, version: str) -> None:
    change = "UPDATE experiments SET evaluation_setup = ?, task_version = ? WHERE id = ?"
    tx.run(change, setup.SerializeToString(), version, experiment)


def save_origin(
    tx: Transaction, experiment: int, origin: pb.Origin, brief: pb.ExperimentSummary.Continuation
) -> None:
    tx.run("REPLACE INTO origins VALUES (?, ?)", experiment, origin.SerializeToString())
    change = "UPDATE experiments SET continuation = ? WHERE id = ?"
    tx.run(change, brief.SerializeToString(), experiment)


def origin_of(db: Connection, experiment: int) -> pb.Origin | None:
    stored = db.value("SELECT origin FROM origins WHERE experiment = ?", experiment)
    return pb.Origin.FromString(stored) if stored else None


def set_verification(tx: Transaction, experiment: int, verification: pb.Verification) -> None:
    change = "UPDATE experiments SET verification = ? WHERE id = ?"
    tx.run(change, verification.SerializeToString(), experiment)


def set_budget(tx: Transaction, experiment: int, budget: pb.Budget) -> None:
    change = "UPDATE experiments SET budget = ? WHERE id = ?"
    tx.run(change, budget.SerializeToString() or None, experiment)
    tx.announce(experiment)


def with_limits(db: Connection) -> list[Experiment]:
    """Returns those that have a budget, and have begun and not ended or stopped."""
    query = f"""SELECT * FROM experiments WHERE budget IS NOT NULL AND stop IS NULL
        AND state != {ExperimentState.CREATED} AND NOT {_HAS_ENDED}"""
    return [*map(Experiment, db.rows(query))]


def set_stop(tx: Transaction, experiment: int, stop: pb.Stop) -> None:
    tx.run("UPDATE experiments SET stop = ? WHERE id = ?", stop.SerializeToString(), experiment)
    tx.announce(experiment)


def note_resume(tx: Transaction, experiment: int, halted_seconds: float) -> None:
    change = (
        "UPDATE experiments SET stop = NULL, stopped_seconds = stopped_seconds + ? WHERE id = ?"
    )
    tx.run(change, halted_seconds, experiment)
    tx.announce(experiment)


def note_listed(tx: Transaction, experiment: int, stats: pb.AlphaEvolveExperimentStats) -> None:
    """The stats are older than the list, so if they cover all of it they must count the seed."""
    change = """UPDATE experiments SET listed_total = ?1, listed_completed = ?2,
        uncounted_total = uncounted_total AND total > ?1,
        uncounted_completed = uncounted_completed AND completed > ?2 WHERE id = ?3"""
    tx.run(change, stats.candidates_count, stats.evaluated_candidates_count, experiment)


def source_bytes(db: Connection) -> int:
    return int(db.value("SELECT total(source_bytes) FROM experiments"))


def with_sources(db: Connection) -> list[Experiment]:
    """Returns those whose source code could be fetched again."""
    return [*map(Experiment, db.rows("SELECT * FROM experiments WHERE source_bytes AND NOT gone"))]


def oldest_sources(db: Connection, experiment: int, wanted_bytes: int) -> list[int]:
    """Returns the programs whose source frees that much. It may read a row of every program.

    A program without a result keeps its source, since a worker or an operator still needs it.
    """
    query = """SELECT json_group_array(id) FROM (
          SELECT p.id, sum(p.size) OVER (ORDER BY p.created, p.id) - p.size AS freed FROM programs p
          WHERE p.experiment = ? AND p.state = ? AND p.id IN (SELECT program FROM sources)
        ) WHERE freed < ?"""
    return list(json.loads(db.value(query, experiment, ProgramState.COMPLETED, wanted_bytes)))


def drop_sources(tx: Transaction, programs: Iterator[int]) -> bool:
    """Drops those of the next few, and says whether there may be more."""
    dropped = 0
    for program in programs:
        dropped += tx.value("SELECT size FROM programs WHERE id = ?", program) or 0
        tx.run("DELETE FROM sources WHERE program = ?", program)
        if dropped > _BYTES_AT_ONCE:
            return True
    return False


def add_stall_event(tx: Transaction, experiment: int) -> None:
    tx.run("INSERT INTO events (experiment, kind) VALUES (?, 'stall')", experiment)


def events_after(db: Connection, experiment: int, cursor: int) -> list[pb.ExperimentEvent]:
    """Returns the next batch. A stall comes without its notice."""
    query = (
        "SELECT id, kind, subject FROM events WHERE experiment = ? AND id > ? ORDER BY id LIMIT ?"
    )
    events = []
    for number, kind, subject in db.rows(query, experiment, cursor, _BATCH):
        events.append(event := pb.ExperimentEvent(cursor=str(number)))
        match kind:
            case "state":
                event.state = subject
            case "completed":
                event.completed.CopyFrom(catalog.head_of(db, subject))
            case "rejected":
                event.rejected.CopyFrom(submissions.describe(db, subject))
            case "stall":
                event.stall.SetInParent()
            case "stop":
                event.stop.CopyFrom(by_id(db, experiment).stop or pb.Stop())
    return events


def claim_for(tx: Transaction, upstream: str) -> str:
    """Returns the owner, which is `upstream` unless there was one before."""
    tx.run("INSERT INTO owner SELECT ? WHERE NOT EXISTS (SELECT 1 FROM owner)", upstream)
    return str(tx.value("SELECT upstream FROM owner"))


def project_numbers(db: Connection) -> dict[str, str]:
    return {row["project"]: row["number"] for row in db.rows("SELECT * FROM project_numbers")}


def save_project_number(tx: Transaction, project: str, number: str) -> None:
    tx.run("REPLACE INTO project_numbers VALUES (?, ?)", project, number)
