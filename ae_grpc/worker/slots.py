"""A worker's room for evaluations, and how many candidates it leases to fill that."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator

# Quick evaluations would spend much of their time waiting for the next lease, so a worker holds
# this much work ahead. It is little enough not to starve other workers.
_SECONDS_AHEAD = 0.15
_MAX_AHEAD_A_SLOT = 8
_MEMORY = 0.2  # How much of the usual duration the latest one makes up.


class Slots:
    """A fixed number of places, taken in turn.

    Attributes:
        held: Evaluations that are running, or wait for a slot.
        changed: Is set whenever there may be room for more.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._free = asyncio.Semaphore(count)
        self._door = asyncio.Lock()  # Or two that each want every slot would each get some.
        self._usual_seconds = _SECONDS_AHEAD * 2
        self.held = 0
        self.changed = asyncio.Event()

    @property
    def has_queue(self) -> bool:
        return self.held >= self.count

    def wanted(self, *, ahead: bool) -> int:
        """Returns how many to lease now: none until there is room for several in one call."""
        each = int(min(_SECONDS_AHEAD / self._usual_seconds, _MAX_AHEAD_A_SLOT)) if ahead else 0
        room = self.count * (1 + each) - self.held
        return room if room > self.count * each // 2 else 0

    @contextlib.contextmanager
    def expecting(self) -> Iterator[None]:
        """Counts a candidate as held while it is not yet ready to ask for a slot."""
        self.held += 1
        try:
            yield
        finally:
            self.held -= 1

    @contextlib.asynccontextmanager
    async def turn(self, *, alone: bool = False) -> AsyncIterator[None]:
        """Gives an evaluation a slot or, if it must run `alone`, all of them."""
        needed, taken = self.count if alone else 1, 0
        self.held += needed
        try:
            async with self._door if alone else contextlib.nullcontext():
                while taken < needed:
                    await self._free.acquire()
                    taken += 1
            began = time.perf_counter()
            yield
            self._usual_seconds += _MEMORY * (time.perf_counter() - began - self._usual_seconds)
        finally:
            for _ in range(taken):
                self._free.release()
            self.held -= needed
            self.changed.set()
