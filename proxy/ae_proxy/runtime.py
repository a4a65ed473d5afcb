"""What the proxy's parts share: the store, the way upstream, and the means to wait and to work."""

import asyncio
import contextlib
import contextvars
import logging
import time
from collections.abc import Callable, Coroutine, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ae_grpc.errors import ApiError, ResourceExhaustedError, UnavailableError
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.monitoring.metrics import Metrics
from ae_proxy.settings import Settings
from ae_proxy.store.database import Database, Transaction
from ae_proxy.upstream.gateway import Gateway

T = TypeVar("T")
Clock = Callable[[], float]

_log = logging.getLogger(__name__)


class Signals:
    """Wakes whoever waits for news on a topic, such as an experiment's row ID.

    Take `next(topic)` before reading and `wait` on it afterwards, and no change is missed.
    """

    def __init__(self) -> None:
        self._events: WeakValueDictionary[Hashable, asyncio.Event] = WeakValueDictionary()
        self._closed = False

    def next(self, topic: Hashable) -> asyncio.Event:
        return self._events.setdefault(topic, asyncio.Event())

    def notify(self, topic: Hashable) -> None:
        if event := self._events.pop(topic, None):
            event.set()

    def notify_on_commit(self, tx: Transaction, topic: Hashable) -> None:
        tx.after_commit(lambda: self.notify(topic))

    async def wait(self, news: asyncio.Event, timeout: float | None = None) -> None:
        """Returns on news or after `timeout`. Raises at shutdown, which ends every waiting loop."""
        if not self._closed:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await news.wait()
        self.raise_if_closed()

    def raise_if_closed(self) -> None:
        if self._closed:
            reason = ErrorReason.ERROR_REASON_SHUTTING_DOWN
            raise UnavailableError("The proxy is shutting down.", reason)

    async def sleep(self, seconds: float) -> None:
        await self.wait(self.next(None), seconds)

    def close(self) -> None:
        self._closed = True
        for topic in list(self._events):
            self.notify(topic)


class Tasks:
    """Work that the proxy owns, so that a caller who leaves does not cancel it."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[Any]] = {}
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    def start(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        """Starts `work`, unless work with this key is running already, and returns its task."""
        return self._start(key, work, contextvars.Context())

    async def share(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Like `start`, and waits for the outcome. Its logs carry the first caller's request ID."""
        task = self._start(key, work, contextvars.copy_context())
        await asyncio.wait([task])
        return task.result()

    def is_running(self, key: Hashable) -> bool:
        return key in self._running and not self._running[key].done()

    def lock(self, key: Hashable) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    async def join(self) -> None:
        while self._running:
            await asyncio.wait(list(self._running.values()))

    async def cancel(self) -> None:
        while self._running:
            for task in self._running.values():
                task.cancel()
            await asyncio.wait(list(self._running.values()))

    def _start(
        self,
        key: Hashable,
        work: Callable[[], Coroutine[Any, Any, T]],
        context: contextvars.Context,
    ) -> asyncio.Task[T]:
        if not self.is_running(key):
            self._running[key] = task = asyncio.create_task(work(), context=context)
            task.add_done_callback(lambda _: self._finished(key, task))
        return self._running[key]

    def _finished(self, key: Hashable, task: asyncio.Task[Any]) -> None:
        if self._running.get(key) is task:
            del self._running[key]
        # An ApiError is an answer, meant for whoever shares the task.
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, ApiError):
            _log.error("Background work failed", exc_info=error)


@dataclass
class Runtime:
    db: Database
    upstream: Gateway
    settings: Settings
    metrics: Metrics
    clock: Clock = time.time
    signals: Signals = field(default_factory=Signals)
    tasks: Tasks = field(default_factory=Tasks)
    waiters: int = 0

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Counts a call that may wait for long, and refuses it if there are too many."""
        if self.waiters >= self.settings.max_waiters:
            raise ResourceExhaustedError(
                f"{self.waiters} calls are waiting already, which is the proxy's limit.",
                ErrorReason.ERROR_REASON_TOO_MANY_WAITERS,
            )
        self.waiters += 1
        try:
            yield
        finally:
            self.waiters -= 1

    async def write_patiently(self, change: Callable[[Transaction], T], *, sync: bool = True) -> T:
        """Holds on to what only upstream's reply told, until the disk takes it."""
        while True:
            try:
                return await self.db.write(change, sync=sync)
            except UnavailableError:
                await self.signals.sleep(self.settings.backoff.delay(4))

    def repeat(self, duty: Callable[[], Coroutine[Any, Any, None]], interval: float) -> None:
        """Runs one pass of a duty every `interval` seconds, until shutdown."""

        async def loop() -> None:
            while True:
                await self.signals.sleep(interval)
                with contextlib.suppress(ApiError):  # The next pass tries again.
                    await duty()

        self.tasks.start(duty, loop)
