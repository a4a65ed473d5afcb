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
from ae_proxy.leases.queue import LeaseQueue, hands_out, leased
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
        self, labels: Labels, excluded: frozenset[str], terms: Terms, patience: float, address: str
    ) -> pb.LeaseProgramsResponse:
        check_labels(labels)
        attended: dict[int, Record] = {}
        with contextlib.ExitStack() as stack, _Demand(self._queue, terms.count) as demand:

            def attend() -> list[Experiment]:
                """Returns the experiments to serve, each of which then knows of this worker."""
                found = [each for each in self._matching(labels) if each.name not in excluded]
                for each in (each for each in found if each.id not in attended):
                    worker = Caller(each.id, terms.worker, address)
                    attended[each.id] = stack.enter_context(self._roster.attending(worker))
                demand.move_to(found := [e for e in found if attended[e.id].aside_for <= 0])
                return found

            attend()
            # Only the head of a line watches for news. One who is set aside would hold others up.
            aside = any(each.aside_for > 0 for each in attended.values())
            line = object() if aside else (own_token().id, frozenset(labels.items()), excluded)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    while True:
                        async with self._tasks.lock(("pool", line)):
                            chosen = await self._choose(attend)
                        if programs := await self._take(chosen, terms, address):
                            return leased(programs, terms)
            notices = [each.notice for each in attended.values() if each.aside_for > 0]
            notices += [self._queue.poller_of(each).notice for each in attend()]
        return pb.LeaseProgramsResponse(
            outcome=pb.LeaseProgramsResponse.OUTCOME_WAITING, notice=next(filter(None, notices), "")
        )

    def _matching(self, labels: Labels) -> list[Experiment]:
        found = filter(hands_out, owners.labelled_with_work(self._db.read))
        return [each for each in found if has_labels(each.labels, labels) and self._sees(each.name)]

    async def _choose(self, attend: Callable[[], list[Experiment]]) -> Experiment:
        """Waits until an experiment has a candidate that no other worker is taking."""

        def place(each: Experiment) -> tuple[int, int]:
            held = candidates.count(self._db.read, each.id, free=False)
            return held + self._queue.poller_of(each).taking, self._served.get(each.id, 0)

        while True:
            ready = [each for each in attend() if self._queue.poller_of(each).available]
            if ready:
                return min(ready, key=place)
            await self._db.signals.wait(self._db.signals.next(ANY_TOPIC), _RECHECK)

    async def _take(
        self, experiment: Experiment, terms: Terms, address: str
    ) -> list[pb.AlphaEvolveProgram]:
        """The line moves on meanwhile, so that many leases share one commit."""
        self._served[experiment.id] = next(self._turns)
        try:
            programs = await self._queue.take(experiment, terms)
        except NotFoundError:  # It was deleted just now.
            return []
        worker = Caller(experiment.id, terms.worker, address)
        for program in programs:
            self._roster.note_lease(worker, program.lock_token)
        return programs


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
