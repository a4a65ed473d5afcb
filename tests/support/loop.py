"""One event loop in a thread, where the servers run while tests stay plain functions."""

import asyncio
import contextlib
import functools
import inspect
import threading
import time


@functools.cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def spawn(awaitable):
    """Starts an awaitable on the loop, and returns its concurrent future."""

    async def wait():
        return await awaitable

    return asyncio.run_coroutine_threadsafe(wait(), _loop())


def run(awaitable):
    return spawn(awaitable).result()


def call(function, *args, **kwargs):
    """Calls a plain function on the loop."""

    async def there():
        return function(*args, **kwargs)

    return run(there())


@contextlib.contextmanager
def entered(manager):
    value = run(manager.__aenter__())
    try:
        yield value
    finally:
        run(manager.__aexit__(None, None, None))


def eventually(probe, timeout=20):
    """Returns the probe's first true result."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


class Blocking:
    """Lets one suite drive an AsyncClient as it drives a Client."""

    def __init__(self, client):
        self._client = client

    def __getattr__(self, name):
        def method(*args, **kwargs):
            result = getattr(self._client, name)(*args, **kwargs)
            return _iterate(result) if inspect.isasyncgen(result) else run(result)

        return method


def _iterate(generator):
    done = object()
    try:
        while (item := run(anext(generator, done))) is not done:
            yield item
    finally:
        run(generator.aclose())
