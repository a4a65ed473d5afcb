"""Launches, and the step that each has reached."""

import sqlite3
from typing import NamedTuple

from ae_grpc import v1alpha as pb
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.store.paging import PageRequest, page_by_id

OPERATIONS = "launch operations"  # The topic on which their ends are announced.


class Launch(NamedTuple):
    request: pb.LaunchExperimentRequest
    session_id: str
    experiment: str | None
    started: bool
    owner: str
    operation: str | None
    outcome: bytes | None


_ALL = f"SELECT id, {', '.join(Launch._fields)} FROM launches"


def by_request_id(db: Connection, request_id: str) -> Launch | None:
    return _latest(db, "request_id", request_id)


def latest_of_task(db: Connection, task_key: str) -> Launch | None:
    return _latest(db, "task_key", task_key)


def by_operation(db: Connection, operation_id: str) -> Launch | None:
    return _latest(db, "operation", operation_id)


def with_open_operations(db: Connection) -> list[Launch]:
    return [*map(_launch, db.rows(f"{_ALL} WHERE operation IS NOT NULL AND outcome IS NULL"))]


def page_with_operations(db: Connection, request: PageRequest) -> tuple[list[Launch], str]:
    rows, token = page_by_id(db, request, f"{_ALL} WHERE operation IS NOT NULL")
    return [*map(_launch, rows)], token


def add(tx: Transaction, request: pb.LaunchExperimentRequest, session_id: str, owner: str) -> None:
    """Does nothing if the request's ID is taken."""
    insert = """INSERT OR IGNORE INTO launches (request_id, task_key, request, session_id, owner)
        VALUES (?, ?, ?, ?, ?)"""
    tx.run(
        insert, request.request_id, request.task_key, request.SerializeToString(), session_id, owner
    )


def remove(tx: Transaction, request_id: str) -> None:
    """One with an operation stays, to hold that operation's error."""
    tx.run("DELETE FROM launches WHERE request_id = ? AND operation IS NULL", request_id)


def without_experiment(db: Connection, session_id: str) -> list[pb.LaunchExperimentRequest]:
    query = "SELECT request FROM launches WHERE experiment IS NULL AND session_id = ?"
    return [pb.LaunchExperimentRequest.FromString(each) for (each,) in db.rows(query, session_id)]


def erase(tx: Transaction, experiment: str) -> None:
    """Leaves only the IDs of an experiment's launch, so that a repeat cannot pay for it again."""
    for row, stored in tx.rows("SELECT id, request FROM launches WHERE experiment = ?", experiment):
        old = pb.LaunchExperimentRequest.FromString(stored)
        ids = pb.LaunchExperimentRequest(
            parent=old.parent, request_id=old.request_id, task_version=old.task_version
        )
        change = "UPDATE launches SET request = ?, started = TRUE WHERE id = ?"
        tx.run(change, ids.SerializeToString(), row)
        set_operation(tx, old.request_id, None, None)  # Its response has the config.


def set_session(tx: Transaction, request_id: str, session_id: str) -> None:
    tx.run("UPDATE launches SET session_id = ? WHERE request_id = ?", session_id, request_id)


def set_experiment(tx: Transaction, request_id: str, experiment: str) -> None:
    tx.run("UPDATE launches SET experiment = ? WHERE request_id = ?", experiment, request_id)


def mark_started(tx: Transaction, request_id: str) -> None:
    tx.run("UPDATE launches SET started = TRUE WHERE request_id = ?", request_id)


def set_operation(
    tx: Transaction, request_id: str, operation_id: str | None, outcome: bytes | None
) -> None:
    change = "UPDATE launches SET operation = ?, outcome = ? WHERE request_id = ?"
    tx.run(change, operation_id, outcome, request_id)
    tx.announce(OPERATIONS)


def _latest(db: Connection, column: str, value: str) -> Launch | None:
    row = db.row(f"{_ALL} WHERE {column} = ? ORDER BY id DESC LIMIT 1", value)
    return _launch(row) if row else None


def _launch(row: sqlite3.Row) -> Launch:
    return Launch(pb.LaunchExperimentRequest.FromString(row["request"]), *row[2:])
