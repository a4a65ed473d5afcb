"""Workers that lease from every experiment with some labels, in turn."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NamedTuple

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
from ae_proxy.store import owners
from ae_proxy.store.experiments import Experiment
from ae_proxy.store.owners import Work

_RECHECK = 1.0  # Seconds. The end of a worker's time aside is no news, so it has to be looked for.


class _Offer(NamedTuple):
    work: Work
    poller: Poller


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
        wanted = frozenset(labels.items()), excluded

        def find() -> list[Work]:
            """Every waiting worker asks after each commit, and most ask alike."""
            return self._db.read.remember(wanted, lambda: self._matching(labels, excluded))

        visit = _Visit(self._queue, self._roster, self._sees, find, terms, address)
        with contextlib.closing(visit):
            visit.update()
            # Only the head of a line watches for news. One who is set aside would hold others up.
            line = object() if visit.set_aside() else (own_token().id, wanted)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    while True:
                        async with self._tasks.lock(("pool", line)):
                            chosen = await self._choose(visit)
                        if programs := await self._take(chosen, terms, address):
                            return leased(programs, terms)
            notices = [each.notice for each in visit.set_aside()]
            notices += [poller.notice for _, poller in visit.update()]
        return pb.LeaseProgramsResponse(
            outcome=pb.LeaseProgramsResponse.OUTCOME_WAITING, notice=next(filter(None, notices), "")
        )

    def _matching(self, labels: Labels, excluded: frozenset[str]) -> list[Work]:
        def matches(each: Experiment) -> bool:
            return has_labels(each.labels, labels) and hands_out(each) and each.name not in excluded

        everything = self._db.read.remember(Work, lambda: owners.labelled_with_work(self._db.read))
        return [each for each in everything if matches(each.experiment)]

    async def _choose(self, visit: "_Visit") -> Experiment:
        """Waits until an experiment has a candidate that no other worker is taking."""

        def place(offer: _Offer) -> tuple[int, int]:
            work, poller = offer
            return work.leased + poller.taking, self._served.get(work.experiment.id, 0)

        while True:
            if ready := [each for each in visit.update() if each.work.free > each.poller.taking]:
                return min(ready, key=place).work.experiment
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


@dataclass
class _Visit:
    """One waiting call, as the roster and the pollers of a changing set of experiments know it."""

    _queue: LeaseQueue
    _roster: Roster
    _sees: Callable[[str], bool]
    _find: Callable[[], list[Work]]
    _terms: Terms
    _address: str

    def __post_init__(self) -> None:
        self._records: dict[int, Record] = {}
        self._offers: dict[int, _Offer] = {}
        self._found: list[Work] | None = None  # What the offers hold, if they leave out none.

    def update(self) -> Collection[_Offer]:
        """Returns the experiments to serve, each of which then knows of this worker."""
        if (found := self._find()) is not self._found:
            offers = {}
            for work in found:
                each = work.experiment
                if self._sees(each.name) and self._attend(each.id):
                    offers[each.id] = _Offer(work, self._queue.poller_of(each))
            self._move_demand(offers)
            self._found = found if len(offers) == len(found) else None
        return self._offers.values()

    def set_aside(self) -> list[Record]:
        return [each for each in self._records.values() if each.aside_for > 0]

    def close(self) -> None:
        self._move_demand({})
        for each in self._records.values():
            each.leave()

    def _attend(self, experiment: int) -> bool:
        """Says whether the worker may have its candidates."""
        if experiment not in self._records:
            worker = Caller(experiment, self._terms.worker, self._address)
            self._records[experiment] = self._roster.arrive(worker)
        return self._records[experiment].aside_for <= 0

    def _move_demand(self, offers: dict[int, _Offer]) -> None:
        for gone in self._offers.keys() - offers.keys():
            self._offers[gone].poller.want(-self._terms.count)
        for new in offers.keys() - self._offers.keys():
            offers[new].poller.want(self._terms.count)
        self._offers = offers
