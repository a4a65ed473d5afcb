"""Reading the outbox's rows."""

import sqlite3

from ae_grpc import v1alpha as pb
from ae_grpc.times import timestamp
from ae_proxy.store.connection import Connection

PENDING = pb.Submission.STATE_PENDING
DELIVERED = pb.Submission.STATE_DELIVERED
REJECTED = pb.Submission.STATE_REJECTED
SUBMISSIONS = "SELECT s.*, p.name FROM submissions s JOIN programs p ON p.id = s.program"


def submission_from(row: sqlite3.Row) -> pb.Submission:
    """Reads a row of `SUBMISSIONS`."""
    submission = pb.Submission(
        program=row["name"],
        state=row["state"],
        evaluation=pb.AlphaEvolveProgramEvaluation.FromString(row["evaluation"]),
        failed_attempts=row["failures"],
        create_time=timestamp(row["created"]),
    )
    if row["error"]:
        submission.error.ParseFromString(row["error"])
    return submission


def count_submissions(db: Connection, experiment: int, state: int) -> int:
    query = "SELECT count(*) FROM submissions WHERE state = ? AND experiment = ?"
    return int(db.value(query, state, experiment))
