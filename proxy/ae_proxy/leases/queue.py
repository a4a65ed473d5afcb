"""Where workers wait for candidates, first come, first served."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import spell_stop
from ae_grpc.api.fields import ENDED, ExperimentState, duration
from ae_grpc.errors import ApiError
from ae_proxy.base.database import Connection, Database
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.leases.ledger import Ledger, Terms
from ae_proxy.leases.poller import Poller
from ae_proxy.store import candidates, experiments
from ae_proxy.store.experiments import Experiment

_Response = pb.LeaseProgramsResponse


@dataclass
class LeaseQueue:
    _db: Database
    _experiments: ExperimentCache
    _ledger: Ledger
    _new_poller: Callable[[int], Poller]

    def __post_init__(self) -> None:
        self._pollers: dict[int, Poller] = {}

    async def lease(
        self, name: str, terms: Terms, patience: float, *, wait_while_paused: bool = False
    ) -> pb.LeaseProgramsResponse:
        """Waits up to `patience` seconds for work, a pause or the end."""
        experiment, arrived = await self._experiments.find(name), time.monotonic()
        poller = self.poller_of(experiment)
        told = bool(poller.error and poller.error.needs_someone)
        stops = ENDED if wait_while_paused else ENDED | {ExperimentState.PAUSED}
        try:
            with poller.wanting(terms.count):
                async with asyncio.timeout(patience):
                    while True:
                        async with poller.turns[stops]:
                            if ending := await self._wait(experiment, stops, arrived, told=told):
                                return ending
                        # The line moves on meanwhile, so that many leases share one commit.
                        if programs := await self.take(experiment, terms):
                            return leased(programs, terms)
        except TimeoutError:
            return _Response(
                outcome=_Response.OUTCOME_WAITING,
                idle_time=duration(poller.idle_time),
                notice=poller.notice,
            )

    async def acquire(self, name: str, terms: Terms) -> list[pb.AlphaEvolveProgram]:
        """Returns what is ready now, as Google's API does, even if that is nothing.

        It waits for the poller only if a poll is due. So callers who ask in a tight loop share
        polls, and cause no more of them than the poller's own pace allows.
        """
        experiment, arrived = await self._experiments.find(name), time.monotonic()
        poller = self.poller_of(experiment)
        with poller.wanting(terms.count):
            while True:
                news = self._db.signals.next(experiment.id)
                experiment = experiments.by_id(self._db.read, experiment.id)
                enough = poller.available >= terms.count
                if enough or poller.polled_at > arrived or poller.is_settled():
                    break
                await self._db.signals.wait(news)
            ready = hands_out(experiment) and poller.available
            programs = await self.take(experiment, terms) if ready else []
        if poller.error and not programs:
            raise poller.error
        return programs

    def note_ready(self, name: str) -> None:
        """Upstream has a candidate, so the next poll need not wait for its time."""
        if experiment := experiments.by_name(self._db.read, name):
            self.poller_of(experiment).note_ready()

    def notice_of(self, experiment: Experiment) -> str:
        """Returns what waiting workers are told now."""
        poller = self._pollers.get(experiment.id)
        return poller.notice if poller and poller.is_wanted else ""

    def end_waits(self) -> None:
        for poller in self._pollers.values():
            poller.end_wait()

    def poller_of(self, experiment: Experiment) -> Poller:
        if experiment.id not in self._pollers:
            self._pollers[experiment.id] = self._new_poller(experiment.id)
        return self._pollers[experiment.id]

    async def take(self, experiment: Experiment, terms: Terms) -> list[pb.AlphaEvolveProgram]:
        """Leases what is available now, for a worker whose demand the poller has."""
        poller = self.poller_of(experiment)
        poller.taking += terms.count
        try:
            return await self._ledger.grant(experiment, terms)
        finally:
            poller.taking -= terms.count
            self._db.signals.notify(experiment.id)

    async def _wait(
        self, experiment: Experiment, stops: frozenset[int], arrived: float, *, told: bool
    ) -> pb.LeaseProgramsResponse | None:
        """Returns None once a candidate is available, or else the answer that none will come."""
        poller = self.poller_of(experiment)
        while True:
            news = self._db.signals.next(experiment.id)
            if current := await self._confirmed(experiment.id, stops, arrived):
                if poller.available and hands_out(current):
                    return None
                if ending := _ending(self._db.read, current, stops):
                    return ending
            error = poller.error
            if error and not error.recoverable and poller.polled_at > arrived:
                raise error
            if error and error.needs_someone and not told:
                raise TimeoutError  # Someone has to act, so the notice goes out now.
            await self._db.signals.wait(news)

    async def _confirmed(
        self, row_id: int, stops: frozenset[int], arrived: float
    ) -> Experiment | None:
        """Reads a state that would end the wait anew, since someone may have resumed it."""
        experiment = experiments.by_id(self._db.read, row_id)
        if experiment.state not in stops or experiment.stop:
            return experiment
        try:
            return await self._experiments.get(experiment.name, time.monotonic() - arrived)
        except ApiError as error:
            if error.recoverable:
                return None  # The poller goes on asking, and says why.
            raise


def _ending(
    db: Connection, experiment: Experiment, stops: frozenset[int]
) -> pb.LeaseProgramsResponse | None:
    if stop := experiment.stop:
        ending = _Response(outcome=_Response.OUTCOME_ENDED, stop=stop, notice=spell_stop(stop))
        return None if has_work_left(db, experiment) else ending
    if experiment.state not in stops:
        return None
    ended = experiment.state in ENDED
    return _Response(outcome=_Response.OUTCOME_ENDED if ended else _Response.OUTCOME_PAUSED)


def leased(programs: list[pb.AlphaEvolveProgram], terms: Terms) -> pb.LeaseProgramsResponse:
    outcome, length = _Response.OUTCOME_LEASED, duration(terms.duration)
    return _Response(outcome=outcome, programs=programs, lease_duration=length)


def has_work_left(db: Connection, stopped: Experiment) -> bool:
    """Whether workers should stay for the candidates that are paid for. A holder may yet die."""
    waiting = (candidates.count(db, stopped.id, free=free) for free in (True, False))
    return hands_out(stopped) and any(waiting)


def hands_out(experiment: Experiment) -> bool:
    if (stop := experiment.stop) and stop.cancel_evaluations:
        return False
    # An upstream that has ended an experiment for a stop still takes its results.
    return experiment.state not in ENDED or experiment.resource.HasField("stop")
