"""The index of programs' nicknames. It is filled in the order of their row IDs."""

from collections.abc import Iterable

from ae_proxy.base.database import Connection, Transaction


def last_indexed(db: Connection) -> int:
    return int(db.value("SELECT max(program) FROM nicknames") or 0)


def names_after(db: Connection, program: int, most: int) -> list[tuple[int, str]]:
    """Returns the next row IDs with their names, from all experiments."""
    query = "SELECT id, name FROM programs WHERE id > ? ORDER BY id LIMIT ?"
    return [(row["id"], row["name"]) for row in db.rows(query, program, most)]


def add(tx: Transaction, entries: Iterable[tuple[int, str]]) -> None:
    """Leaves out a program that has been purged meanwhile."""
    tx.executemany("INSERT INTO nicknames SELECT id, ?2 FROM programs WHERE id = ?1", entries)


def programs_called(db: Connection, nicknames: Iterable[str]) -> list[int]:
    query = "SELECT program FROM nicknames WHERE nickname = ?"
    return [program for each in nicknames for (program,) in db.rows(query, each)]
