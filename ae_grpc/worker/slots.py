"""Sharing a worker's places for evaluation, and deciding how many candidates to hold."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

# Quick evaluations would spend much of their time waiting for the next lease, so a worker holds
# this much work ahead. It is little enough not to starve other workers.
_SECONDS_AHEAD = 0.15
_MAX_AHEAD_A_SLOT = 8
_MEMORY = 0.2  # How much of the usual duration the latest one makes up.


class Slots:
    """A fixed number of places, taken in turn.

    Attributes:
        held: Candidates that are being evaluated, or wait for a slot.
        changed: Is set whenever an evaluation ends.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._free = asyncio.Semaphore(count)
        self._usual_seconds = _SECONDS_AHEAD * 2
        self.held = 0
        self.changed = asyncio.Event()

    @property
    def has_queue(self) -> bool:
        return self.held >= self._count

    def wanted(self) -> int:
        """Is 0 until half of the work ahead is done, so that one call brings several."""
        ahead = self._count * int(min(_SECONDS_AHEAD / self._usual_seconds, _MAX_AHEAD_A_SLOT))
        room = self._count + ahead - self.held
        return room if room > ahead // 2 else 0

    @contextlib.asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """For a candidate that `held` counts, which it stops doing afterwards."""
        try:
            async with self._free:
                began = time.perf_counter()
                yield
                self._usual_seconds += _MEMORY * (time.perf_counter() - began - self._usual_seconds)
        finally:
            self.held -= 1
            self.changed.set()
