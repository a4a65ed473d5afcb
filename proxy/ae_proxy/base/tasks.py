"""Background work: tasks that callers share, signals that wake them, and supervised loops."""

import asyncio
import contextlib
import contextvars
import functools
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Hashable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from ae_grpc.api.network import Backoff
from ae_grpc.errors import ApiError, UnavailableError
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.base.settings import Settings

T = TypeVar("T")
_log = logging.getLogger(__name__)
ANY_TOPIC = object()
# One pass of a loop. It returns the seconds until the next, or None once the loop's work is done.
Pass = Callable[[], Awaitable[float | None]]


class Tasks:
    """Work that the proxy owns, so that a caller who leaves does not cancel it."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[Any]] = {}
        self._locks: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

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

    def lock(self, key: Hashable, holders: int = 1) -> asyncio.Semaphore:
        """Returns the lock for this key, which exists for as long as anyone refers to it."""
        return self._locks.get(key) or self._locks.setdefault(key, asyncio.Semaphore(holders))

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


class Signals:
    """Wakes whoever waits for news on a topic, such as an experiment's row ID.

    Take `next(topic)` before reading and `wait` on it afterwards, and no change is missed.
    """

    def __init__(self) -> None:
        self._events: WeakValueDictionary[Hashable, asyncio.Event] = WeakValueDictionary()
        self.closed = False

    def next(self, topic: Hashable) -> asyncio.Event:
        return self._events.get(topic) or self._events.setdefault(topic, asyncio.Event())

    def notify(self, topic: Hashable) -> None:
        for each in (topic, ANY_TOPIC):
            if event := self._events.pop(each, None):
                event.set()

    async def wait(self, news: asyncio.Event, timeout: float | None = None) -> None:
        """Returns on news or after `timeout`. Raises at shutdown, which ends every waiting loop."""
        if not self.closed:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await news.wait()
        self.raise_if_closed()

    def raise_if_closed(self) -> None:
        if self.closed:
            reason = ErrorReason.ERROR_REASON_SHUTTING_DOWN
            raise UnavailableError("The proxy is shutting down.", reason)

    async def sleep(self, seconds: float) -> None:
        await self.wait(self.next(None), seconds)

    def close(self) -> None:
        self.closed = True
        for topic in list(self._events):
            self.notify(topic)


class Supervisor:
    """Runs each loop pass by pass, until shutdown. After a pass that throws, it backs off.

    An `ApiError` is upstream's or the disk's trouble, and is only waited out. Any other exception
    is a fault of the proxy's own: it is logged and counted, and the loop is down until a pass
    succeeds.

    Attributes:
        faults: By the loop's name, since the start.
        down: The name of each loop that is down, by a token of that loop's.
    """

    def __init__(self, backoff: Backoff = Settings.backoff) -> None:
        self._backoff = backoff
        self.tasks = Tasks()
        self.signals = Signals()
        self.faults: Counter[str] = Counter()
        self.down: dict[object, str] = {}

    def start(
        self, name: str, one_pass: Pass, *, key: Hashable = None, wake_on: Hashable = None
    ) -> asyncio.Task[None]:
        """Starts a loop, unless one with this name and key is running."""
        return self.tasks.start(
            (name, key), functools.partial(self.repeat, name, one_pass, wake_on)
        )

    async def repeat(self, name: str, one_pass: Pass, wake_on: Hashable = None) -> None:
        """The loop itself. News on the topic `wake_on` cuts the wait between two passes short."""
        token, failures = object(), 0
        self.faults.setdefault(name, 0)
        try:
            while True:
                news = self.signals.next(wake_on)
                try:
                    pause = await one_pass()
                except Exception as error:
                    failures += 1
                    if not isinstance(error, ApiError):
                        _log.exception("A background loop failed", extra={"loop": name})
                        self.faults[name] += 1
                        self.down[token] = name
                    await self.signals.sleep(self._backoff.delay(failures))
                    continue
                failures = 0
                self.down.pop(token, None)
                if pause is None:
                    return
                if pause > 0:
                    await self.signals.wait(news, pause)
                self.signals.raise_if_closed()
        finally:
            self.down.pop(token, None)
