"""Waiting for a coroutine from plain code, whether or not its thread is running an event loop."""

import asyncio
import contextlib
import contextvars
import signal
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

T = TypeVar("T")

_SECONDS_BETWEEN_LOOKS = 0.2  # On Windows, Ctrl-C does not end a wait.


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but in a notebook too. Ctrl-C cancels the work and lets it clean up."""
    return _run_in_thread(work) if _loop_is_running() else asyncio.run(work)


def is_cancelling() -> bool:
    """Whether the current task has been told to stop, and not merely something that it awaited."""
    task = asyncio.current_task()
    return bool(task and task.cancelling())


def _loop_is_running() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


def _run_in_thread(work: Coroutine[Any, Any, T]) -> T:
    interrupted: Future[None] = Future()

    async def until_interrupted() -> T:
        task = asyncio.create_task(work)
        asyncio.wrap_future(interrupted).add_done_callback(lambda _: task.cancel())
        return await task

    with _interruptible(), ThreadPoolExecutor(1, "ae_grpc") as pool:
        try:
            outcome = pool.submit(contextvars.copy_context().run, asyncio.run, until_interrupted())
            while not wait([outcome], _SECONDS_BETWEEN_LOOKS).done:
                pass
        except BaseException:
            interrupted.cancel()
            raise
    return outcome.result()


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """A loop's own handler of Ctrl-C only schedules something, which a blocked loop never runs."""
    theirs = signal.getsignal(signal.SIGINT)
    if not (callable(theirs) and threading.current_thread() is threading.main_thread()):
        yield
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, theirs)
