"""Workers that lease from every experiment with some labels, in turn."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import cachetools

from ae_grpc import v1alpha as pb
from ae_grpc.api.labels import Labels, check_labels, has_labels
from ae_grpc.errors import NotFoundError
from ae_proxy.access.callers import own_token
from ae_proxy.base.database import Database
from ae_proxy.base.tasks import ANY_TOPIC, Tasks
from ae_proxy.leases.ledger import Terms
from ae_proxy.leases.poller import Poller
from ae_proxy.leases.queue import LeaseQueue, leased
from ae_proxy.leases.roster import Caller, Record, Roster
from ae_proxy.store import candidates, owners
from ae_proxy.store.experiments import Experiment

_RECHECK = 1.0  # Seconds. The end of a worker's time aside is no news, so it has to be looked for.


@dataclass
class Pool:
    """Shares the workers out evenly, however long each experiment's evaluations take.

    The one with the fewest leases goes first and, of equals, the one that was served longest ago.
    """

    _db: Database
    _queue: LeaseQueue
    _roster: Roster
    _tasks: Tasks
    _sees: Callable[[str], bool]

    def __post_init__(self) -> None:
        self._turns = itertools.count(1)
        self._served: cachetools.LRUCache[int, int] = cachetools.LRUCache(10_000)

    async def lease(
        self, labels: Labels, terms: Terms, patience: float, address: str
    ) -> pb.LeaseProgramsResponse:
        check_labels(labels)
        attended: dict[int, Record] = {}
        with contextlib.ExitStack() as stack:

            def attend() -> list[Experiment]:
                """Returns the experiments to serve, each of which then knows of this worker."""
                found = self._matching(labels)
                for each in (each for each in found if each.id not in attended):
                    worker = Caller(each.id, terms.worker, address)
                    attended[each.id] = stack.enter_context(self._roster.attending(worker))
                return [each for each in found if attended[each.id].aside_for <= 0]

            demand = stack.enter_context(_Demand(self._queue, terms.count))
            demand.move_to(attend())
            # Only the head of a line watches for news. One who is set aside would hold others up.
            aside = any(each.aside_for > 0 for each in attended.values())
            line = object() if aside else (own_token().id, frozenset(labels.items()))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience), self._tasks.lock(("pool", line)):
                    while True:
                        demand.move_to(open_now := attend())
                        news = self._db.signals.next(ANY_TOPIC)
                        if programs := await self._take(open_now, terms, address):
                            return leased(programs, terms)
                        await self._db.signals.wait(news, _RECHECK)
            notices = [each.notice for each in attended.values() if each.aside_for > 0]
            notices += [self._queue.poller_of(each).notice for each in attend()]
        return pb.LeaseProgramsResponse(
            outcome=pb.LeaseProgramsResponse.OUTCOME_WAITING, notice=next(filter(None, notices), "")
        )

    def _matching(self, labels: Labels) -> list[Experiment]:
        found = owners.labelled_with_work(self._db.read)
        return [each for each in found if has_labels(each.labels, labels) and self._sees(each.name)]

    async def _take(
        self, experiments: list[Experiment], terms: Terms, address: str
    ) -> list[pb.AlphaEvolveProgram]:
        def place(each: Experiment) -> tuple[int, int]:
            held = candidates.count(self._db.read, each.id, free=False)
            return held, self._served.get(each.id, 0)

        for each in sorted(experiments, key=place):
            with contextlib.suppress(NotFoundError):  # It was deleted just now.
                if programs := await self._queue.take(each, terms):
                    self._served[each.id] = next(self._turns)
                    for program in programs:
                        worker = Caller(each.id, terms.worker, address)
                        self._roster.note_lease(worker, program.lock_token)
                    return programs
        return []


class _Demand(contextlib.AbstractContextManager["_Demand"]):
    """One worker's demand, at the pollers of a set of experiments that changes as it waits."""

    def __init__(self, queue: LeaseQueue, count: int) -> None:
        self._queue, self._count = queue, count
        self._pollers: dict[int, Poller] = {}

    def move_to(self, experiments: list[Experiment]) -> None:
        for gone in self._pollers.keys() - {each.id for each in experiments}:
            self._pollers.pop(gone).want(-self._count)
        for each in experiments:
            if each.id not in self._pollers:
                self._pollers[each.id] = self._queue.poller_of(each)
                self._pollers[each.id].want(self._count)

    def __exit__(self, *_: object) -> None:
        self.move_to([])
