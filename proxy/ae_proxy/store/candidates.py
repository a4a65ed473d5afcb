"""Candidates that were acquired and have no result yet, and the leases on them."""

from typing import NamedTuple

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState, timestamp
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.store.paging import PageRequest, page_by_id

_FREE = "lease = NULL, worker = NULL, duration = NULL, expiry = NULL"
_LEASES = """SELECT p.id, p.name, c.experiment, worker, duration, expiry, deaths
    FROM candidates c CROSS JOIN programs p ON p.id = c.program WHERE lease IS NOT NULL"""


class Lease(NamedTuple):
    """A worker's hold on the program with this `id` and `name`."""

    id: int
    name: str
    experiment: int
    worker: str
    duration: float
    expiry: float
    deaths: int


def add(tx: Transaction, experiment: int, program: int, upstream_token: str) -> None:
    """One that is here already only gets the new token."""
    insert = """INSERT INTO candidates (program, experiment, upstream_token) VALUES (?, ?, ?)
        ON CONFLICT (program) DO UPDATE SET upstream_token = excluded.upstream_token"""
    tx.run(insert, program, experiment, upstream_token)


def count(db: Connection, experiment: int | None = None, *, free: bool) -> int:
    """Counts those that are free, or those that are leased, in one experiment or in all."""
    query = "SELECT count(lease), count(*) - count(lease) FROM candidates"
    row = db.small_row(f"{query} WHERE experiment = ?", experiment) if experiment else db.row(query)
    return int(row[free]) if row else 0


def count_locked_elsewhere(db: Connection, experiment: int) -> int:
    """Counts those that upstream has listed as handed out, but that the proxy never received."""
    query = """SELECT count(*) FROM programs p WHERE experiment = ? AND state = ?
        AND NOT EXISTS (SELECT 1 FROM candidates WHERE program = p.id)
        AND NOT EXISTS (SELECT 1 FROM submissions WHERE program = p.id)"""
    return int(db.value(query, experiment, ProgramState.EVALUATING))


def was_acquired(db: Connection, name: str) -> bool:
    """Whether the proxy holds this candidate or its result."""
    query = """SELECT 1 FROM programs p WHERE name = ?
        AND (EXISTS (SELECT 1 FROM candidates WHERE program = p.id)
        OR EXISTS (SELECT 1 FROM submissions WHERE program = p.id))"""
    return bool(db.row(query, name))


def free_ones(db: Connection, experiment: int, most: int) -> list[int]:
    query = "SELECT program FROM candidates WHERE experiment = ? AND lease IS NULL LIMIT ?"
    return [program for (program,) in db.rows(query, experiment, most)]


def lease(
    tx: Transaction, program: int, token: str, worker: str, duration: float, now: float
) -> None:
    change = (
        "UPDATE candidates SET lease = ?, worker = ?, duration = ?, expiry = ? WHERE program = ?"
    )
    tx.run(change, token, worker, duration, now + duration, program)
    tx.run("INSERT INTO lease_tokens VALUES (?, ?)", program, token)


def held(db: Connection, name: str, token: str) -> Lease | None:
    """Returns the lease on this program, if it is the one with this token."""
    query = f"{_LEASES} AND c.program = (SELECT id FROM programs WHERE name = ?) AND lease = ?"
    row = db.row(query, name, token)
    return Lease(*row) if row else None


def tokens(db: Connection, experiment: int) -> list[str]:
    """Returns those of the leases that are held now."""
    query = "SELECT lease FROM candidates WHERE experiment = ? AND lease IS NOT NULL"
    return [token for (token,) in db.rows(query, experiment)]


def workers(db: Connection, experiment: int) -> set[str]:
    """Returns the names of those that hold a lease."""
    query = "SELECT worker FROM candidates WHERE experiment = ? AND lease IS NOT NULL"
    return {worker for (worker,) in db.rows(query, experiment)}


def ever_leased(db: Connection, name: str, token: str) -> int | None:
    """Returns the program's row ID, if any lease on it has had this token."""
    query = "SELECT id FROM programs JOIN lease_tokens ON program = id WHERE name = ? AND token = ?"
    program: int | None = db.value(query, name, token)
    return program


def renew(tx: Transaction, program: int, duration: float, now: float) -> float:
    """Returns when the lease now runs out."""
    change = "UPDATE candidates SET duration = ?, expiry = ? WHERE program = ?"
    tx.run(change, duration, now + duration, program)
    return now + duration


def renew_all(tx: Transaction, now: float) -> None:
    tx.run("UPDATE candidates SET expiry = duration + ?", now)


def allow_for(tx: Transaction, lost: float, now: float) -> None:
    """Adds time that was lost to every lease, up to its full duration from now."""
    tx.run("UPDATE candidates SET expiry = min(expiry + ?, duration + ?)", lost, now)


def release(tx: Transaction, name: str, token: str) -> None:
    """Does nothing to a lease that is over."""
    if found := held(tx, name, token):
        free(tx, found)


def free(tx: Transaction, ended: Lease, *, died: bool = False) -> None:
    tx.run(f"UPDATE candidates SET deaths = deaths + ?, {_FREE} WHERE program = ?", died, ended.id)
    tx.announce(ended.experiment)


def remove_all(tx: Transaction, experiment: int) -> None:
    tx.run("DELETE FROM candidates WHERE experiment = ?", experiment)


def expired(db: Connection, now: float) -> list[Lease]:
    return [Lease(*row) for row in db.rows(f"{_LEASES} AND expiry <= ?", now)]


def page(db: Connection, request: PageRequest, experiment: int) -> tuple[list[pb.Lease], str]:
    rows, token = page_by_id(db, request, _LEASES, experiment=experiment)
    return [_describe(Lease(*row)) for row in rows], token


def _describe(each: Lease) -> pb.Lease:
    expiry = timestamp(each.expiry)
    return pb.Lease(program=each.name, worker=each.worker, expire_time=expiry, deaths=each.deaths)
