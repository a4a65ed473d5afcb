"""Where workers wait for candidates, first come, first served."""

import asyncio
import time
from collections.abc import Callable

from ae_grpc import v1alpha as pb
from ae_grpc.errors import ApiError
from ae_grpc.states import ENDED, ExperimentState
from ae_grpc.times import duration
from ae_proxy.cache.experiments import Experiment, Experiments, experiment_by_id
from ae_proxy.cache.programs import Programs
from ae_proxy.leases.ledger import Ledger, Terms
from ae_proxy.leases.poller import Poller
from ae_proxy.runtime import Runtime

_Response = pb.LeaseProgramsResponse


class Desk:
    def __init__(
        self, runtime: Runtime, experiments: Experiments, programs: Programs, ledger: Ledger
    ) -> None:
        self._runtime = runtime
        self._experiments = experiments
        self._ledger = ledger
        self._pollers: dict[int, Poller] = {}
        self._new_poller: Callable[[int], Poller] = lambda experiment: Poller(
            runtime, experiments, programs, ledger, experiment
        )

    async def lease(
        self, name: str, terms: Terms, patience: float, *, wait_while_paused: bool = False
    ) -> pb.LeaseProgramsResponse:
        """Waits up to `patience` seconds for work, a pause or the end."""
        experiment, arrived = await self._experiments.find(name), time.monotonic()
        poller = self._poller_of(experiment)
        stops = ENDED if wait_while_paused else ENDED | {ExperimentState.PAUSED}
        try:
            with self._runtime.waiting(), poller.wanting(terms.count):
                async with asyncio.timeout(patience), poller.turns[stops]:
                    while True:
                        news = self._runtime.signals.next(experiment.id)
                        if response := await self._serve(experiment.id, terms, stops, arrived):
                            return response
                        if (
                            poller.error
                            and not poller.error.transient
                            and poller.polled_at > arrived
                        ):
                            raise poller.error
                        await self._runtime.signals.wait(news)
        except TimeoutError:
            return _Response(
                outcome=_Response.OUTCOME_WAITING,
                idle_time=duration(poller.idle_time),
                notice=poller.notice,
            )

    async def acquire(self, name: str, terms: Terms) -> list[pb.AlphaEvolveProgram]:
        """Returns what is ready after at most one poll, which callers share and cannot hurry."""
        experiment, arrived = await self._experiments.find(name), time.monotonic()
        poller = self._poller_of(experiment)
        with self._runtime.waiting(), poller.wanting(terms.count):
            while True:
                news = self._runtime.signals.next(experiment.id)
                experiment = experiment_by_id(self._runtime.db.read, experiment.id)
                enough = self._ledger.count(experiment.id, free=True) >= terms.count
                if enough or poller.polled_at > arrived or poller.is_settled():
                    break
                await self._runtime.signals.wait(news)
            programs = await self._take(experiment, terms)
        if poller.error and not programs:
            raise poller.error
        return programs

    def _poller_of(self, experiment: Experiment) -> Poller:
        if experiment.id not in self._pollers:
            self._pollers[experiment.id] = self._new_poller(experiment.id)
        return self._pollers[experiment.id]

    async def _serve(
        self, row_id: int, terms: Terms, stops: frozenset[int], arrived: float
    ) -> pb.LeaseProgramsResponse | None:
        experiment = experiment_by_id(self._runtime.db.read, row_id)
        if experiment.state in stops:  # Someone may have resumed it since.
            try:
                age = time.monotonic() - arrived
                experiment = await self._experiments.get(experiment.name, age)
            except ApiError as error:
                if error.transient:
                    return None  # The poller goes on asking, and says why.
                raise
        if programs := await self._take(experiment, terms):
            return _Response(
                outcome=_Response.OUTCOME_LEASED,
                programs=programs,
                lease_duration=duration(terms.duration),
            )
        if experiment.state not in stops:
            return None
        ended = experiment.state in ENDED
        return _Response(outcome=_Response.OUTCOME_ENDED if ended else _Response.OUTCOME_PAUSED)

    async def _take(self, experiment: Experiment, terms: Terms) -> list[pb.AlphaEvolveProgram]:
        if experiment.state in ENDED or not self._ledger.count(experiment.id, free=True):
            return []
        # The demand goes before the candidates do, or the poller would acquire for it again.
        with self._poller_of(experiment).wanting(-terms.count):
            return await self._ledger.grant(experiment, terms)
