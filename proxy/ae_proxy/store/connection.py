"""SQLite's connections, as readers and changes use them."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from typing import Any

_MAX_REMEMBERED = 500


class Connection(sqlite3.Connection):
    """A connection with shorthand for queries."""

    remembered: dict[tuple[object, ...], sqlite3.Row | None]

    def small_row(self, sql: str, *parameters: object) -> sqlite3.Row | None:
        """Like `row`, for what many ask between two commits. It is read once for them all."""
        if self.in_transaction:
            return self.row(sql, *parameters)
        if (key := (sql, *parameters)) not in self.remembered:
            if len(self.remembered) >= _MAX_REMEMBERED:
                self.remembered.clear()
            self.remembered[key] = self.row(sql, *parameters)
        return self.remembered[key]

    def run(self, sql: str, *parameters: object) -> int:
        """Returns how many rows changed."""
        return self.execute(sql, parameters).rowcount

    def rows(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        return self.execute(sql, parameters).fetchall()

    def row(self, sql: str, *parameters: object) -> sqlite3.Row | None:
        rows = self.execute(sql, parameters).fetchall()
        return rows[0] if rows else None

    def value(self, sql: str, *parameters: object) -> Any:
        """Returns the first column of the first row, or None."""
        rows = self.execute(sql, parameters).fetchall()
        return rows[0][0] if rows else None

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[None]:
        """Makes several queries see one moment. The block must not await."""
        self.execute("BEGIN")
        try:
            yield
        finally:
            self.rollback()


class Transaction(Connection):
    """The writing connection, as a change sees it."""

    hooks: list[Callable[[], None]]

    def after_commit(self, hook: Callable[[], None]) -> None:
        self.hooks.append(hook)
