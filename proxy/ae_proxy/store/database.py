"""One SQLite file with durable, grouped commits."""

import asyncio
import contextlib
import importlib.resources
import logging
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ae_grpc.errors import Error, NotFoundError, UnavailableError
from ae_grpc.v1alpha import ErrorReason

T = TypeVar("T")

_log = logging.getLogger(__name__)
_DISK_ERRORS = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_BUSY,
}


class Connection(sqlite3.Connection):
    """A connection with shorthand for queries."""

    def run(self, sql: str, *parameters: object) -> int:
        """Returns how many rows changed."""
        return self.execute(sql, parameters).rowcount

    def rows(self, sql: str, *parameters: object) -> list[sqlite3.Row]:
        return self.execute(sql, parameters).fetchall()

    def row(self, sql: str, *parameters: object) -> sqlite3.Row | None:
        return next(iter(self.rows(sql, *parameters)), None)

    def value(self, sql: str, *parameters: object) -> Any:
        """Returns the first column of the first row, or None."""
        row = self.row(sql, *parameters)
        return row[0] if row else None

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


class Database:
    """Reads see only what is on disk. Writes queue up, and share one sync of the disk.

    Statements run on the event loop: they take microseconds, whereas a thread would have to win
    the GIL back after each. Only the commit, which waits for the disk, runs in a thread.
    """

    def __init__(self, path: Path, version: int, *schemas: str) -> None:
        """Opens the file, creating it from `schemas`, which are paths within this package."""
        path.touch(mode=0o600)  # SQLite gives its side files the same mode.
        try:
            self._writer = _connect(path, Transaction)
            self._prepare(path, version, schemas)
            self.read = _connect(path, Connection)
        except sqlite3.Error as error:
            raise Error(f"Cannot open {path}: {error}.") from None
        self.read.execute("PRAGMA query_only = ON")
        self._version = version
        self.failing = False
        self._queue: list[tuple[Callable[[Transaction], Any], asyncio.Future[Any]]] = []
        self._flusher: asyncio.Task[None] | None = None
        self._committer = ThreadPoolExecutor(1, "commit")

    def write(self, change: Callable[[Transaction], T]) -> asyncio.Future[T]:
        """Queues an atomic change, whose result comes once it is on disk.

        Changes run in order, and run even if their future is cancelled.
        """
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append((change, future))
        if not self._flusher or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush())
        return future

    async def run(self, sql: str, *parameters: object) -> int:
        """Writes one statement."""
        return await self.write(lambda tx: tx.run(sql, *parameters))

    async def is_writable(self) -> bool:
        """Costs nothing unless a write has failed, in which case it tries one."""
        if self.failing:
            with contextlib.suppress(UnavailableError):
                await self.run(f"PRAGMA user_version = {self._version}")  # Always dirties a page.
                self.failing = False
        return not self.failing

    async def close(self) -> None:
        if self._flusher:
            await self._flusher
        self._committer.shutdown()
        self.read.close()
        self._writer.close()

    def _prepare(self, path: Path, version: int, schemas: tuple[str, ...]) -> None:
        found = self._writer.value("PRAGMA user_version")
        if found > version:
            self._writer.close()
            raise Error(
                f"{path} has format version {found}, and this release reads up to {version}.",
                remedy="Upgrade ae-grpc, or use another state folder.",
            )
        self._writer.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
            "PRAGMA checkpoint_fullfsync = ON; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY"
        )
        if not found:
            package = importlib.resources.files("ae_proxy")
            script = "".join((package / each).read_text("utf-8") for each in schemas)
            self._writer.executescript(f"BEGIN; {script} PRAGMA user_version = {version}; COMMIT")

    async def _flush(self) -> None:
        while batch := self._queue:
            self._queue, self._writer.hooks = [], []
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                outcomes = [self._apply(change) for change, _ in batch]
                loop = asyncio.get_running_loop()
                await loop.run_in_executor(self._committer, self._writer.commit)
            except sqlite3.Error as error:
                self.failing = True
                self._writer.rollback()
                self._writer.hooks = []
                outcomes = [(None, _translated(error))] * len(batch)
            for (_, future), (result, failure) in zip(batch, outcomes, strict=True):
                if failure and not future.done():
                    future.set_exception(failure)
                elif not future.done():
                    future.set_result(result)
            for hook in self._writer.hooks:
                hook()

    def _apply(self, change: Callable[[Transaction], T]) -> tuple[T | None, Exception | None]:
        """Runs a change so that its failure undoes it alone, unless SQLite has undone them all."""
        tx, hooks = self._writer, len(self._writer.hooks)
        tx.execute("SAVEPOINT change")
        try:
            return change(tx), None
        except Exception as error:
            if not tx.in_transaction:
                raise
            tx.execute("ROLLBACK TO change")
            del tx.hooks[hooks:]
            return None, _translated(error)
        finally:
            if tx.in_transaction:
                tx.execute("RELEASE change")


_C = TypeVar("_C", bound=Connection)


def _connect(path: Path, kind: type[_C]) -> _C:
    connection = sqlite3.connect(
        path, isolation_level=None, check_same_thread=False, factory=kind, cached_statements=256
    )
    connection.row_factory = sqlite3.Row
    return connection


def _translated(error: Exception) -> Exception:
    code = getattr(error, "sqlite_errorcode", 0)
    if code == sqlite3.SQLITE_CONSTRAINT_FOREIGNKEY:
        return NotFoundError("The resource was deleted during the call.")
    if code & 0xFF in _DISK_ERRORS:
        _log.error("Cannot write to the state folder: %s", error)
        return UnavailableError(
            f"The proxy cannot write to its disk: {error}.", ErrorReason.ERROR_REASON_STORAGE_FAILED
        )
    return error
