"""The outbox: every result, and how far it has come on its way upstream."""

import sqlite3
from typing import NamedTuple

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ExperimentState, timestamp
from ae_grpc.errors import ApiError
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.store import catalog
from ae_proxy.store.paging import PageRequest, page_by_id

OUTBOX = "outbox"  # The topic that is announced when a result may have fallen due.
PENDING = pb.Submission.STATE_PENDING
DELIVERED = pb.Submission.STATE_DELIVERED
REJECTED = pb.Submission.STATE_REJECTED

_UNDELIVERED = f"state IN ({PENDING}, {REJECTED})"  # Unlike `!=`, it can use the index.
_AFRESH = f"state = {PENDING}, due = 0, failures = 0, error = NULL"


class Submission(NamedTuple):
    """One row, with its program's `name`. migrations/proxy_1.sql explains the columns."""

    id: int
    name: str
    program: int
    experiment: int
    upstream_token: str
    evaluation: bytes
    created: float
    state: pb.Submission.State.ValueType
    failures: int
    in_doubt: bool
    bare: int  # How often the safety policy has refused its insights.
    error: bytes | None

    @property
    def last_error(self) -> ApiError | None:
        return ApiError.from_bytes(self.error) if self.error else None

    def describe(self) -> pb.Submission:
        message = pb.Submission(
            program=self.name,
            state=self.state,
            evaluation=pb.AlphaEvolveProgramEvaluation.FromString(self.evaluation),
            failed_attempts=self.failures,
            create_time=timestamp(self.created),
        )
        if self.error:
            message.error.ParseFromString(self.error)
        return message


_COLUMNS = ", ".join("name" if each == "name" else f"s.{each}" for each in Submission._fields)
_ALL = f"""SELECT {_COLUMNS} FROM submissions s JOIN programs p
    ON p.id = s.program AND s.experiment NOT IN (SELECT experiment FROM remains)"""


def by_name(db: Connection, program: str) -> Submission | None:
    row = db.row(f"{_ALL} WHERE p.name = ?", program)
    return Submission(*row) if row else None


def if_pending(db: Connection, submission: int) -> Submission | None:
    row = db.row(f"{_ALL} WHERE s.id = ? AND s.state = {PENDING}", submission)
    return Submission(*row) if row else None


def describe(db: Connection, program: int) -> pb.Submission:
    return Submission(*db.rows(f"{_ALL} WHERE s.program = ?", program)[0]).describe()


def page(
    db: Connection, request: PageRequest, experiment: int, state: int
) -> tuple[list[pb.Submission], str]:
    rows, token = page_by_id(db, request, _ALL, experiment=experiment, state=state)
    return [Submission(*row).describe() for row in rows], token


def count(db: Connection, state: int, experiment: int | None = None) -> int:
    """Counts in one experiment or in all."""
    query = f"SELECT count(*) FROM submissions WHERE state = {state:d}"
    return int(
        db.value(f"{query} AND experiment = ?", experiment) if experiment else db.value(query)
    )


def oldest_error(db: Connection, experiment: int) -> ApiError | None:
    """Returns what holds up the oldest pending result that has met an error."""
    query = f"""SELECT error FROM submissions WHERE state = {PENDING} AND experiment = ?
        AND error IS NOT NULL LIMIT 1"""
    error = db.value(query, experiment)
    return ApiError.from_bytes(error) if error else None


def schedule(db: Connection) -> list[sqlite3.Row]:
    """Returns each pending submission with its experiment and when it is due, soonest first."""
    query = f"SELECT id, experiment, due FROM submissions WHERE state = {PENDING} ORDER BY due, id"
    return db.rows(query)


def oldest_pending(db: Connection) -> float | None:
    created: float | None = db.value(
        f"SELECT min(created) FROM submissions WHERE state = {PENDING}"
    )
    return created


def pending_evaluations(db: Connection, experiment: int) -> list[pb.AlphaEvolveProgramEvaluation]:
    query = f"SELECT evaluation FROM submissions WHERE state = {PENDING} AND experiment = ?"
    return [pb.AlphaEvolveProgramEvaluation.FromString(e) for (e,) in db.rows(query, experiment)]


def last_delivered(db: Connection, experiment: int) -> float:
    """Returns when the newest result that upstream has was recorded, or 0."""
    query = f"""SELECT created FROM submissions WHERE state = {DELIVERED} AND experiment = ?
        ORDER BY id DESC LIMIT 1"""
    return float(db.value(query, experiment) or 0)


def any_deliverable(db: Connection) -> bool:
    """Whether a pending result's experiment would take it now, which a paused one does not."""
    query = f"""SELECT 1 FROM submissions s JOIN experiments e ON e.id = experiment
        WHERE s.state = {PENDING} AND e.state != ? LIMIT 1"""
    return bool(db.row(query, ExperimentState.PAUSED))


def upstream_tokens(db: Connection) -> set[str]:
    """Returns upstream's lock tokens that are still needed, by a result or by a candidate."""
    query = f"""SELECT upstream_token FROM candidates
        UNION SELECT upstream_token FROM submissions WHERE {_UNDELIVERED}"""
    return {token for (token,) in db.rows(query)}


def add(
    tx: Transaction,
    experiment: int,
    program: int,
    evaluation: pb.AlphaEvolveProgramEvaluation,
    now: float,
    *,
    provisional: bool = False,
) -> bool:
    """Moves a candidate into the outbox, and says whether `evaluation` is now its result.

    The first result stands, unless it is a provisional one that upstream has not confirmed.
    """
    data = evaluation.SerializeToString()
    insert = """INSERT INTO submissions
        (program, experiment, upstream_token, evaluation, provisional, created)
        SELECT program, experiment, upstream_token, ?, ?, ? FROM candidates WHERE program = ?"""
    replace = f"""UPDATE submissions
        SET evaluation = ?, provisional = FALSE, bare = FALSE, {_AFRESH}
        WHERE program = ? AND provisional AND state != {DELIVERED}"""
    if tx.run(insert, data, provisional, now, program) or tx.run(replace, data, program):
        tx.run("DELETE FROM candidates WHERE program = ?", program)
        tx.announce(OUTBOX, experiment)
        return True
    return bool(tx.value("SELECT evaluation FROM submissions WHERE program = ?", program) == data)


def send_again(tx: Transaction, program: int, upstream_token: str) -> bool:
    """Makes a program's result due now under this token, and says whether there is one."""
    change = f"UPDATE submissions SET upstream_token = ?, {_AFRESH} WHERE program = ?"
    if found := bool(tx.run(change, upstream_token, program)):
        tx.announce(OUTBOX)
    return found


def hurry_all(tx: Transaction) -> int:
    """Makes every pending result due now, and returns how many there are."""
    tx.announce(OUTBOX)
    return tx.run(f"UPDATE submissions SET due = 0 WHERE state = {PENDING}")


def doubt_all(tx: Transaction) -> None:
    tx.run(f"UPDATE submissions SET due = 0, in_doubt = TRUE WHERE state = {PENDING}")


def mark_delivered(
    tx: Transaction, sent: Submission, evaluation: pb.AlphaEvolveProgramEvaluation
) -> None:
    """`evaluation` is what upstream now has. A real result may have replaced `sent` meanwhile."""
    catalog.complete(tx, sent.program, evaluation)
    change = (
        f"UPDATE submissions SET state = {DELIVERED}, error = NULL WHERE id = ? AND evaluation = ?"
    )
    tx.run(change, sent.id, sent.evaluation)
    tx.announce(sent.experiment)


def remove_undelivered(tx: Transaction, experiment: int) -> None:
    tx.run(f"DELETE FROM submissions WHERE {_UNDELIVERED} AND experiment = ?", experiment)


def drop_insights(tx: Transaction, sent: Submission) -> None:
    _update(tx, sent, "bare = bare + 1, in_doubt = FALSE")


def postpone(
    tx: Transaction, sent: Submission, error: ApiError, due: float, in_doubt: bool
) -> None:
    changes = "failures = failures + 1, error = ?, in_doubt = ?, due = ?"
    _update(tx, sent, changes, error.to_bytes(), in_doubt, due)


def reject(tx: Transaction, sent: Submission, error: ApiError) -> None:
    changes = f"failures = failures + 1, error = ?, in_doubt = FALSE, state = {REJECTED}"
    _update(tx, sent, changes, error.to_bytes())


def _update(tx: Transaction, sent: Submission, changes: str, *values: object) -> None:
    """Does nothing if the row has got a new token or result since `sent` was read."""
    change = (
        f"UPDATE submissions SET {changes} WHERE id = ? AND upstream_token = ? AND evaluation = ?"
    )
    tx.run(change, *values, sent.id, sent.upstream_token, sent.evaluation)
    tx.announce(sent.experiment)
