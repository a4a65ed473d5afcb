"""One SQLite file with durable, grouped commits."""

import asyncio
import contextlib
import itertools
import logging
import sqlite3
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from ae_grpc.errors import Error, NotFoundError, UnavailableError
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.base.migrations import Migration, migrate
from ae_proxy.base.tasks import Signals

T = TypeVar("T")
P = ParamSpec("P")

_log = logging.getLogger(__name__)

_MAX_REMEMBERED = 500
_SECONDS_BETWEEN_ATTEMPTS = 0.5
_LONGEST_GATHERING = 0.02  # Seconds that a write may wait for others to share its commit.
_LINGERING = 0.01  # Seconds that a write which is in no hurry waits for one that is.
_IDLE_TURN = 0.00005  # Seconds. A turn of the event loop with any work in it takes longer.
_QUIET_TURNS = 8  # gRPC takes several short ones to accept a call that has arrived.
_SETTINGS = """PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY;
    PRAGMA checkpoint_fullfsync = ON; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON"""
_DISK_ERRORS = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
}


class Connection(sqlite3.Connection):
    """A connection with shorthand for queries."""

    remembered: dict[Hashable, Any]

    def remember(self, key: Hashable, read: Callable[[], T]) -> T:
        """Reads at most once until the next commit. Nobody may change the answer."""
        if self.in_transaction:
            return read()
        if key not in self.remembered:
            if len(self.remembered) >= _MAX_REMEMBERED:
                self.remembered.clear()
            self.remembered[key] = read()
        answer: T = self.remembered[key]
        return answer

    def small_row(self, sql: str, *parameters: object) -> sqlite3.Row | None:
        """Like `row`, but the answer is remembered."""
        return self.remember((sql, parameters), lambda: self.row(sql, *parameters))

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

    topics: list[Hashable]

    def announce(self, *topics: Hashable) -> None:
        """Wakes those who wait on these topics, once the change is committed."""
        self.topics += topics


class _Write(NamedTuple):
    change: Callable[[Transaction], Any]
    future: asyncio.Future[Any]
    sync: bool
    cascade: bool


class Database:
    """Reads see only what is on disk. Writes queue up, and share one sync of the disk.

    Statements run on the event loop: they take microseconds, whereas a thread would have to win
    the GIL back after each. Only the commit, which waits for the disk, runs in a thread.
    """

    def __init__(self, path: Path, migrations: Sequence[Migration], signals: Signals) -> None:
        path.touch(mode=0o600)  # SQLite gives its side files the same mode.
        with contextlib.ExitStack() as on_failure:
            try:
                self._writer = _connect(path, Transaction)
                on_failure.callback(self._writer.close)
                migrate(self._writer, path, migrations)
                self._writer.executescript(_SETTINGS)
                self.read = _connect(path, Connection)
            except sqlite3.Error as error:
                raise Error(
                    f"Cannot open {path}: {error}.",
                    remedy="If it is damaged, restore a copy, or save what can be read with "
                    "sqlite3's `.recover`. It may hold results that upstream lacks.",
                ) from None
            on_failure.pop_all()
        self.read.execute("PRAGMA query_only = ON")
        self._path = path
        self.signals = signals
        self.failing = False
        self._queue: list[_Write] = []
        self._emptying: list[asyncio.Future[bool]] = []
        self._cascading = True
        self._syncing: bool | None = None
        self._lingering: asyncio.TimerHandle | None = None
        self._flusher: asyncio.Task[None] | None = None
        self._committer = ThreadPoolExecutor(1, "commit")

    def write(
        self,
        change: Callable[[Transaction], T],
        *,
        sync: bool = True,
        cascade: bool = True,
        hurry: bool = True,
    ) -> asyncio.Future[T]:
        """Queues an atomic change, whose result comes once it is on disk.

        Changes run in order, and run even if their future is cancelled. Without `sync`, a change
        survives a crash of the process but perhaps not of the machine, which suits what can be read
        from upstream again. Without `cascade`, foreign keys are neither checked nor followed.
        Without `hurry`, it waits a moment for others even if the proxy is idle.
        """
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()
        self._queue.append(_Write(change, future, sync, cascade))
        if hurry:
            self._start_flushing()
        elif not self._lingering:
            self._lingering = loop.call_later(_LINGERING, self._start_flushing)
        return future

    def run(
        self, operation: Callable[Concatenate[Transaction, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> asyncio.Future[T]:
        """Writes one of the store's operations."""
        return self.write(lambda tx: operation(tx, *args, **kwargs))

    async def write_until_stored(
        self, change: Callable[[Transaction], T], *, sync: bool, hurry: bool = True
    ) -> T:
        """Waits out a full disk. For what upstream has said once, and may not say again."""
        while True:
            try:
                return await self.write(change, sync=sync, hurry=hurry)
            except UnavailableError:
                await self.signals.sleep(_SECONDS_BETWEEN_ATTEMPTS)

    async def read_in_thread(self, read: Callable[[Connection], T]) -> T:
        """For a long statement with few rows. With many, read in steps on the event loop."""

        def run() -> T:
            with contextlib.closing(_connect(self._path, Connection)) as connection:
                return read(connection)

        return await asyncio.to_thread(run)

    def empty_log(self) -> asyncio.Future[bool]:
        """Moves the write-ahead log into the file, and says whether readers have let it."""
        self._emptying.append(future := asyncio.get_running_loop().create_future())
        self._start_flushing()
        return future

    async def probe(self) -> None:
        """Clears `failing` if the disk takes a write again."""
        if self.failing:
            with contextlib.suppress(UnavailableError):
                # This changes nothing, but it always writes a page.
                await self.write(lambda tx: tx.run("PRAGMA application_id = 0"))
                self.failing = False

    async def close(self) -> None:
        await self._start_flushing()
        self._committer.shutdown()
        self.read.close()
        self._writer.close()

    def _start_flushing(self) -> asyncio.Task[None]:
        if self._lingering:
            self._lingering.cancel()
            self._lingering = None
        if not self._flusher or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush())
        return self._flusher

    async def _flush(self) -> None:
        while self._queue or self._emptying:
            if self._queue:
                await self._let_others_join()
                await self._commit_batch()
            if asked := self._emptying:
                self._emptying, loop = [], asyncio.get_running_loop()
                emptied = await loop.run_in_executor(self._committer, self._checkpoint)
                for future in asked:
                    if not future.done():
                        future.set_result(emptied)

    async def _commit_batch(self) -> None:
        cascade = self._queue[0].cascade  # SQLite cannot change this within a transaction.
        batch = [*itertools.takewhile(lambda each: each.cascade == cascade, self._queue)]
        self._queue, self._writer.topics = self._queue[len(batch) :], []
        sync = any(each.sync for each in batch)
        try:
            if cascade != self._cascading:
                self._writer.executescript(f"PRAGMA foreign_keys = {cascade:d}")
                self._cascading = cascade
            if sync != self._syncing:
                self._writer.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
                self._syncing = sync
            self._writer.execute("BEGIN IMMEDIATE")
            outcomes = [self._apply(each.change) for each in batch]
            if sync:
                loop = asyncio.get_running_loop()
                await loop.run_in_executor(self._committer, self._writer.commit)
            else:
                self._writer.commit()
        except Exception as error:  # Whatever it is, the batch's callers must hear of it.
            self.failing = True
            with contextlib.suppress(sqlite3.Error):
                self._writer.rollback()
            self._writer.topics = []
            outcomes = [(None, _translated(error))] * len(batch)
        self.read.remembered.clear()
        for each, (result, failure) in zip(batch, outcomes, strict=True):
            if failure and not each.future.done():
                each.future.set_exception(failure)
            elif not each.future.done():
                each.future.set_result(result)
        for topic in dict.fromkeys(self._writer.topics):
            self.signals.notify(topic)

    def _checkpoint(self) -> bool:
        """Writes wait meanwhile, so it does not wait for a reader, which may be a long backup."""
        patience = self._writer.value("PRAGMA busy_timeout")
        self._writer.executescript("PRAGMA busy_timeout = 0")
        try:
            return not self._writer.value("PRAGMA wal_checkpoint(TRUNCATE)")
        except sqlite3.Error as error:
            _log.error("Cannot empty the write-ahead log: %s", error)
            return False
        finally:
            self._writer.executescript(f"PRAGMA busy_timeout = {patience}")

    async def _let_others_join(self) -> None:
        """A commit costs more than ten changes, so it waits for as long as the loop is busy."""
        deadline, quiet = time.perf_counter() + _LONGEST_GATHERING, 0
        while quiet < _QUIET_TURNS and (began := time.perf_counter()) < deadline:
            await asyncio.sleep(0)
            quiet = quiet + 1 if time.perf_counter() - began < _IDLE_TURN else 0

    def _apply(self, change: Callable[[Transaction], T]) -> tuple[T | None, Exception | None]:
        """Runs a change so that its failure undoes it alone, unless SQLite has undone them all."""
        tx, announced = self._writer, len(self._writer.topics)
        tx.execute("SAVEPOINT change")
        try:
            return change(tx), None
        except Exception as error:
            if not tx.in_transaction:
                raise
            tx.execute("ROLLBACK TO change")
            del tx.topics[announced:]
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
