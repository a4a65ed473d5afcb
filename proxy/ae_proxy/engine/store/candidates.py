"""Candidates: where each came from, and the lock that holds its slot until it has scores."""

import hashlib
import json
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.store import catalog

_RECENT = 50  # Candidates to search for what has been tried.


class Origin(NamedTuple):
    """How a candidate was made. Only the built-in generator's have `genes` and a `move`.

    Attributes:
        base: The program whose constants the genes stand for. None is the seed.
    """

    island: int
    parent: int
    genes: Any = None
    move: Any = None
    base: int | None = None


class Lock(NamedTuple):
    """A program's state, and its lock if it has one."""

    program: int
    state: ProgramState.ValueType
    token: str
    expiry: float


def add(tx: Transaction, experiment: int, child: pb.AlphaEvolveProgram, island: int) -> int:
    """Stores a candidate that has no code yet. It takes a slot, and is not on offer."""
    child.state = ProgramState.GENERATING
    program = catalog.put(tx, experiment, child)
    insert = "INSERT INTO births (program, experiment, island) VALUES (?, ?, ?)"
    tx.run(insert, program, experiment, island)
    tx.run("INSERT INTO locks VALUES (?, ?, '', NULL)", program, experiment)
    return program


def offer(
    tx: Transaction,
    experiment: int,
    child: pb.AlphaEvolveProgram,
    parents: Sequence[int],
    origin: Origin,
) -> int:
    """Stores a candidate that has its code, whether or not it was added before."""
    child.state = ProgramState.EVALUATING
    child.parent_programs[:] = [catalog.name_of(tx, each) for each in parents]
    program = catalog.put(tx, experiment, child)
    recipe = json.dumps(origin.genes), json.dumps(origin.move), origin.base
    insert = "REPLACE INTO births VALUES (?, ?, ?, ?, ?, ?, ?)"
    tx.run(insert, program, experiment, origin.island, origin.parent, *recipe)
    lock(tx, experiment, program, "", 0)
    return program


def add_inherited(
    tx: Transaction, experiment: int, program: pb.AlphaEvolveProgram, genes: object
) -> int:
    """Stores a scored program from an earlier run."""
    row_id = catalog.put(tx, experiment, program)
    insert = "INSERT INTO births (program, experiment, island, genes) VALUES (?, ?, 0, ?)"
    tx.run(insert, row_id, experiment, json.dumps(genes))
    return row_id


def claim(tx: Transaction, experiment: int, content: pb.AlphaEvolveProgramContent) -> bool:
    """Notes that the experiment has a program with these files, and says whether it is new."""
    text = "\0".join(f"{file.path}\0{file.content}" for file in content.files)
    digest = hashlib.blake2b(text.encode(), digest_size=16).digest()
    return bool(tx.run("INSERT OR IGNORE INTO digests VALUES (?, ?)", experiment, digest))


def origin_of(db: Connection, program: int) -> Origin:
    query = "SELECT island, parent, genes, move, base FROM births WHERE program = ?"
    island, parent, genes, move, base = db.rows(query, program)[0]
    return Origin(island, parent, json.loads(genes or "null"), json.loads(move or "null"), base)


def genes_of(db: Connection, program: int) -> Any:
    return json.loads(db.value("SELECT genes FROM births WHERE program = ?", program))


def number_of(db: Connection, experiment: int, program: int) -> int:
    """Returns a candidate's place among its experiment's, from 1 on. It counts the newer ones."""
    query = """SELECT total - 1 - (SELECT count(*) FROM births WHERE experiment = ?1
        AND program > ?2) FROM experiments WHERE id = ?1"""
    return int(db.value(query, experiment, program))


def recent_failures(db: Connection, experiment: int, parent: int, most: int) -> list[int]:
    """This parent's own children come first."""
    query = """SELECT program FROM (
          SELECT * FROM births WHERE experiment = ? ORDER BY program DESC LIMIT ?
        ) JOIN programs ON id = program WHERE failed
        ORDER BY parent = ? DESC, program DESC LIMIT ?"""
    return [program for (program,) in db.rows(query, experiment, _RECENT, parent, most)]


def recent_children(db: Connection, experiment: int, parent: int, most: int) -> list[int]:
    """Returns the newest that a model wrote and that have scored."""
    query = """SELECT program FROM (
          SELECT * FROM births WHERE experiment = ? ORDER BY program DESC LIMIT ?
        ) JOIN programs ON id = program WHERE parent = ? AND state = ? AND NOT failed
        AND base IS NULL ORDER BY program DESC LIMIT ?"""
    rows = db.rows(query, experiment, _RECENT, parent, ProgramState.COMPLETED, most)
    return [program for (program,) in rows]


def slots(db: Connection, experiment: int) -> dict[int, float | None]:
    """Returns each unscored candidate with when it is on offer, or None if it has no code."""
    rows = db.rows("SELECT program, expiry FROM locks WHERE experiment = ?", experiment)
    return {row["program"]: row["expiry"] for row in rows}


def lock_on(db: Connection, experiment: int, name: str) -> Lock | None:
    query = """SELECT id, state, token, expiry FROM programs p LEFT JOIN locks ON program = id
        WHERE name = ? AND p.experiment = ?"""
    row = db.row(query, name, experiment)
    return Lock(*row) if row else None


def lock(tx: Transaction, experiment: int, program: int, token: str, expiry: float) -> None:
    tx.run("REPLACE INTO locks VALUES (?, ?, ?, ?)", program, experiment, token, expiry)


def unlock(tx: Transaction, program: int) -> None:
    tx.run("DELETE FROM locks WHERE program = ?", program)


def extend_locks(tx: Transaction, experiment: int, expiry: float) -> None:
    tx.run("UPDATE locks SET expiry = ? WHERE experiment = ? AND expiry > 0", expiry, experiment)


def expire_locks(tx: Transaction, keep: Set[str]) -> None:
    for program, token in tx.rows("SELECT program, token FROM locks WHERE expiry > 0"):
        if token not in keep:
            tx.run("UPDATE locks SET expiry = 0 WHERE program = ?", program)
