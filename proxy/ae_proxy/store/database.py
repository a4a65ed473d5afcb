"""One SQLite file with durable, grouped commits."""

import asyncio
import contextlib
import importlib.resources
import logging
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ae_grpc.errors import Error, NotFoundError, UnavailableError
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.store.connection import Connection, Transaction

T = TypeVar("T")

_log = logging.getLogger(__name__)
_LONGEST_GATHERING = 0.02
_IDLE_TURN = 0.00005  # Seconds. A turn of the event loop with any work in it takes longer.
_QUIET_TURNS = 8  # gRPC takes several short ones to accept a call that has arrived.
_DISK_ERRORS = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_BUSY,
}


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
        self._must_sync = False
        self._queue: list[tuple[Callable[[Transaction], Any], asyncio.Future[Any]]] = []
        self._flusher: asyncio.Task[None] | None = None
        self._committer = ThreadPoolExecutor(1, "commit")

    def write(self, change: Callable[[Transaction], T], *, sync: bool = True) -> asyncio.Future[T]:
        """Queues an atomic change, whose result comes once it is on disk.

        Changes run in order, and run even if their future is cancelled. Without `sync`, a change
        survives a crash of the process but perhaps not of the machine, which suits what can be read
        from upstream again.
        """
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._queue.append((change, future))
        self._must_sync |= sync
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
        while self._queue:
            await self._let_others_join()
            batch, self._queue, self._writer.hooks = self._queue, [], []
            sync, self._must_sync = self._must_sync, False
            try:
                self._writer.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                self._writer.execute("BEGIN IMMEDIATE")
                outcomes = [self._apply(change) for change, _ in batch]
                if sync:
                    loop = asyncio.get_running_loop()
                    await loop.run_in_executor(self._committer, self._writer.commit)
                else:
                    self._writer.commit()
            except sqlite3.Error as error:
                self.failing = True
                self._writer.rollback()
                self._writer.hooks = []
                outcomes = [(None, _translated(error))] * len(batch)
            self.read.remembered.clear()
            for (_, future), (result, failure) in zip(batch, outcomes, strict=True):
                if failure and not future.done():
                    future.set_exception(failure)
                elif not future.done():
                    future.set_result(result)
            for hook in self._writer.hooks:
                hook()

    async def _let_others_join(self) -> None:
        """A commit costs more than ten changes, so it waits for as long as the loop is busy."""
        deadline, quiet = time.perf_counter() + _LONGEST_GATHERING, 0
        while quiet < _QUIET_TURNS and (began := time.perf_counter()) < deadline:
            await asyncio.sleep(0)
            quiet = quiet + 1 if time.perf_counter() - began < _IDLE_TURN else 0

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
    connection.row_factory, connection.remembered = sqlite3.Row, {}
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
