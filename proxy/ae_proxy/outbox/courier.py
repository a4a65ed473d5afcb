"""Deciding which results go upstream now: one at a time for each experiment, side by side."""

import asyncio
import contextlib
import functools
from collections import Counter
from typing import Any

from ae_grpc.errors import ApiError
from ae_proxy.cache.experiments import OUTBOX
from ae_proxy.outbox.delivery import Delivery
from ae_proxy.outbox.submissions import PENDING
from ae_proxy.runtime import Runtime


class Courier:
    def __init__(self, runtime: Runtime, delivery: Delivery) -> None:
        self._runtime = runtime
        self._delivery = delivery
        self._in_flight: dict[int, asyncio.Task[Any]] = {}  # By submission.
        self._lanes: Counter[int] = Counter()  # Submissions in flight, by experiment.
        self._held_until: dict[int, float] = {}  # By experiment.

    async def run(self) -> None:
        """Delivers until shutdown."""
        signals = self._runtime.signals
        while True:
            news = signals.next(OUTBOX)
            await signals.wait(news, self._send_due())

    async def flush(self) -> None:
        """Returns once nothing is due or in flight."""
        while True:
            self._send_due()
            if not self._in_flight:
                return
            await asyncio.wait(self._in_flight.values(), return_when=asyncio.FIRST_COMPLETED)

    def _send_due(self) -> float | None:
        """Starts what is due and has a free lane, and returns the seconds until more falls due."""
        runtime, now, waits = self._runtime, self._runtime.clock(), []
        # A result that has failed is due later than any new one, so it holds nothing up.
        query = (
            f"SELECT id, experiment, due FROM submissions WHERE state = {PENDING} ORDER BY due, id"
        )
        for submission, experiment, due in runtime.db.read.rows(query):
            if (wait := max(due, self._held_until.get(experiment, 0)) - now) > 0:
                waits.append(wait)
            elif (
                submission not in self._in_flight
                and self._lanes[experiment] < runtime.settings.submit_concurrency
            ):
                self._lanes[experiment] += 1
                send = functools.partial(self._send, submission, experiment)
                self._in_flight[submission] = runtime.tasks.start(("send", submission), send)
        return min(waits, default=None)

    async def _send(self, submission: int, experiment: int) -> None:
        # If the attempt cannot even note its failure, as on a full disk, it must not spin.
        hold = self._runtime.settings.backoff.delay(4)
        with contextlib.ExitStack() as lane:
            lane.callback(self._free_lane, experiment)
            try:
                # The next result need not wait until this one's delivery is noted.
                hold = await self._delivery.attempt(submission, on_accepted=lane.close)
            except ApiError:
                pass
            finally:
                if hold:
                    self._held_until[experiment] = self._runtime.clock() + hold
                del self._in_flight[submission]
                self._runtime.signals.notify(OUTBOX)

    def _free_lane(self, experiment: int) -> None:
        self._lanes[experiment] -= 1
        self._runtime.signals.notify(OUTBOX)
