"""Experiments and sessions that upstream is being asked to delete."""

from ae_proxy.base.database import Connection, Transaction


def begin(tx: Transaction, name: str) -> None:
    tx.run("INSERT OR IGNORE INTO deletions VALUES (?)", name)


def end(tx: Transaction, name: str) -> None:
    tx.run("DELETE FROM deletions WHERE name = ?", name)


def unfinished(db: Connection) -> list[str]:
    return [name for (name,) in db.rows("SELECT name FROM deletions")]
