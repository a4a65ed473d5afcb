"""Whose an experiment is, its labels, and what each owner's experiments have used."""

import json
from collections.abc import Collection
from typing import NamedTuple

from ae_grpc.api.fields import ExperimentState
from ae_grpc.api.labels import Labels, check_labels
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.store.experiments import Experiment, by_id


class Used(NamedTuple):
    candidates: int = 0
    input_tokens: int = 0
    output_tokens: int = 0


def claim(tx: Transaction, experiment: int, owner: str, former: str = "") -> None:
    """Does nothing unless the experiment's owner is still `former`."""
    tx.run("UPDATE experiments SET owner = ? WHERE id = ? AND owner = ?", owner, experiment, former)


def change_labels(
    tx: Transaction, experiment: int, given: Labels, removed: Collection[str] = ()
) -> None:
    kept = {key: each for key, each in by_id(tx, experiment).labels.items() if key not in removed}
    check_labels(labels := {**kept, **given})
    tx.run("UPDATE experiments SET labels = ? WHERE id = ?", json.dumps(labels), experiment)
    tx.announce(experiment)


class Work(NamedTuple):
    """An experiment, and how many of its candidates are free and leased."""

    experiment: Experiment
    free: int
    leased: int


def labelled_with_work(db: Connection) -> list[Work]:
    """Returns those that have labels, and are running or have a candidate that waits."""
    running = f"{ExperimentState.STATE_UNSPECIFIED}, {ExperimentState.RUNNING}"
    count = "SELECT count(*) FROM candidates WHERE experiment = e.id AND lease IS"
    query = f"""SELECT *, ({count} NULL) AS free, ({count} NOT NULL) AS leased FROM experiments e
        WHERE labels != '{{}}' AND NOT gone AND (stop IS NULL AND state IN ({running})
            OR id IN (SELECT experiment FROM candidates WHERE lease IS NULL))"""
    return [Work(Experiment(row), row["free"], row["leased"]) for row in db.rows(query)]


def experiments_of(db: Connection, owner: str) -> list[Experiment]:
    return [*map(Experiment, db.rows("SELECT * FROM experiments WHERE owner = ?", owner))]


def mark_reserved(tx: Transaction, experiment: int, reserved: bool) -> None:
    tx.run("UPDATE experiments SET reserved = ? WHERE id = ?", reserved, experiment)


def used_by(experiment: Experiment) -> Used:
    stats = experiment.resource.stats
    programs = max(stats.candidates_count, experiment.completed)
    candidates = max(0, programs - experiment.given_programs)
    return Used(candidates, stats.input_token_count, stats.output_token_count)


def keep_usage(tx: Transaction, doomed: Experiment) -> None:
    """Moves what an experiment has used to its owner's past, before it is deleted."""
    if not doomed.owner:
        return
    total = map(sum, zip(past_usage(tx, doomed.owner), used_by(doomed), strict=True))
    tx.run("REPLACE INTO past_usage VALUES (?, ?, ?, ?)", doomed.owner, *total)


def past_usage(db: Connection, owner: str) -> Used:
    row = db.row(f"SELECT {', '.join(Used._fields)} FROM past_usage WHERE owner = ?", owner)
    return Used(*row or ())
