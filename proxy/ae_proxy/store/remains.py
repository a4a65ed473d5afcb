"""Deleting experiments of any size, in the cache and the local engine alike.

An experiment's row goes at once, with its few other rows. Those that grow with its programs are
its remains: no read leads to them, and they are purged a little at a time.
"""

import functools
import time
from collections.abc import Mapping

from ae_proxy.base.database import Connection, Database, Transaction
from ae_proxy.base.tasks import Supervisor, Tasks

PURGED = "purged"  # The topic that is announced when nothing is left of an experiment.

# The tables that grow with an experiment's programs, each with what tells its rows apart.
LargeTables = Mapping[str, str]

_ROWS_AT_ONCE = 100
_TURN = 0.005  # Seconds for which the purge holds the event loop.
_SECONDS_BETWEEN_ATTEMPTS = 1.0


def leave(tx: Transaction, experiment: int, large: LargeTables) -> None:
    """Deletes all of an experiment but its remains. It must be written without `cascade`."""
    tx.run("INSERT INTO remains SELECT id, name FROM experiments WHERE id = ?", experiment)
    query = """SELECT t.name, k."from" FROM sqlite_master t, pragma_foreign_key_list(t.name) k
        WHERE t.type = 'table' AND k."table" = 'experiments' AND k.on_delete = 'CASCADE'"""
    for table, column in tx.rows(query):
        if table not in large:
            tx.run(f"DELETE FROM {table} WHERE {column} = ?", experiment)
    tx.run("DELETE FROM experiments WHERE id = ?", experiment)
    tx.announce(experiment)


def names(db: Connection) -> set[str]:
    return {name for (name,) in db.rows("SELECT name FROM remains")}


class Purge:
    """The background loop that removes remains. It runs only while there are any."""

    def __init__(self, db: Database, large: LargeTables, supervisor: Supervisor) -> None:
        self._db = db
        self._large = large
        self._supervisor = supervisor
        self._tasks = Tasks()

    def start(self) -> None:
        self._tasks.start(None, functools.partial(self._supervisor.repeat, "purge", self._one_pass))

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _one_pass(self) -> float | None:
        if not (experiments := _waiting(self._db.read)):
            return None
        for experiment in experiments:
            began = time.perf_counter()
            if await self._db.run(self._remove_some, experiment):
                # Other writes wait for its commit too, so they get as long as all of that took.
                return time.perf_counter() - began
        # Earlier versions of their pages are still in the log.
        if not await self._db.empty_log():
            return _SECONDS_BETWEEN_ATTEMPTS
        await self._db.run(_forget, experiments)
        return 0

    def _remove_some(self, tx: Transaction, experiment: int) -> bool:
        """Says whether there may be more."""
        deadline = time.perf_counter() + _TURN
        for table, key in self._large.items():
            some = f"SELECT {key} FROM {table} WHERE experiment = ? LIMIT {_ROWS_AT_ONCE}"
            delete = f"DELETE FROM {table} WHERE experiment = ? AND {key} = ?"
            while keys := tx.rows(some, experiment):
                for (each,) in keys:  # With `IN`, SQLite may read all of the experiment's rows.
                    tx.run(delete, experiment, each)
                    if time.perf_counter() > deadline:
                        return True
        return False


def _waiting(db: Connection) -> list[int]:
    return [experiment for (experiment,) in db.rows("SELECT experiment FROM remains")]


def _forget(tx: Transaction, experiments: list[int]) -> None:
    for each in experiments:
        tx.run("DELETE FROM remains WHERE experiment = ?", each)
    tx.announce(PURGED)
