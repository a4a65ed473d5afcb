"""Long work in Python, done on the event loop without holding it up.

A thread would not do: the loop gives up the GIL at every query and socket, and would wait for the
interpreter's switch interval each time to get it back.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

_TURN = 0.004  # Seconds.
# The loop must really fall idle: writes gather for as long as it is busy, and threads need the GIL.
_REST = 0.001
_LONGEST_REST = 0.005  # After a long item, others get enough for a whole call.


async def in_turns(items: Iterable[T]) -> AsyncIterator[T]:
    """Yields the items, and lets other calls run whenever making and using them has had a turn."""
    began = time.perf_counter()
    for item in items:
        yield item
        if (held := time.perf_counter() - began) > _TURN:
            await asyncio.sleep(_REST if held < 2 * _TURN else _LONGEST_REST)
            began = time.perf_counter()
