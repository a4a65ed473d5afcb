"""A watch's cursor, which is an event's ID.

State that was restored, or that a power cut set back, would give out the same IDs again for other
events. So each start skips ahead to the time in microseconds, which no earlier history has reached.
"""

from ae_proxy.base.database import Connection, Transaction


def latest(db: Connection) -> int:
    return int(db.value("SELECT seq FROM sqlite_sequence WHERE name = 'events'") or 0)


def skip_ahead(tx: Transaction, now: float) -> None:
    if (last := latest(tx)) < (ahead := int(now * 1e6)):
        tx.run("INSERT INTO cursor_gaps VALUES (?, ?)", last, ahead)
        tx.run("DELETE FROM sqlite_sequence WHERE name = 'events'")
        tx.run("INSERT INTO sqlite_sequence VALUES ('events', ?)", ahead)


def is_known(db: Connection, cursor: int) -> bool:
    """Whether it is a place in this state's own history."""
    skipped = db.row("SELECT 1 FROM cursor_gaps WHERE last < ?1 AND ?1 < next", cursor)
    return cursor <= latest(db) and not skipped
