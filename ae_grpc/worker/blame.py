"""Holding a failure back until it is known to be the candidate's own."""

from cachetools import LRUCache

from ae_grpc import v1alpha as pb
from ae_grpc.client.retrying import Notify
from ae_grpc.results.lookup import nickname
from ae_grpc.worker.bench import Bench
from ae_grpc.worker.health import BrokenError, Health, Run
from ae_grpc.worker.suspicion import Suspicion

# A candidate that has failed at the start of this many outages may be what causes them, as by
# crashing a server. Its next run is alone and final, or the run would never get past it.
_MAX_OUTAGES = 3
_REMEMBERED = 1000  # Candidates whose outages are counted.
_LOOKS_EXTERNAL = (Suspicion.MACHINE, Suspicion.NEIGHBOUR)


class Blame:
    """A failure counts if it happens again after the machine has been seen to work.

    A passing seed alone would not do, since a short outage may be over by then.
    """

    def __init__(self, health: Health, notify: Notify) -> None:
        self._notify = notify
        self._health = health
        self._outages: LRUCache[str, int] = LRUCache(_REMEMBERED)

    async def evaluate(
        self, bench: Bench, program: pb.AlphaEvolveProgram
    ) -> pb.AlphaEvolveProgramEvaluation:
        """Returns scores, or a failure of the candidate's own. Or else raises `BrokenError`."""
        outages = self._outages.get(program.name, 0)
        final = outages >= _MAX_OUTAGES
        run = await self._health.run(bench, program, alone=final)
        if run.flaw and run.suspicion is not Suspicion.NONE and not final:
            try:
                run = await self._look_again(bench, program, run)
            except BrokenError:
                self._outages[program.name] = outages + 1
                raise
        if run.raised:
            self._notify(f"{nickname(program.name)} fails, unlike the seed ({run.describe()}).")
        return run.evaluation

    async def _look_again(self, bench: Bench, program: pb.AlphaEvolveProgram, first: Run) -> Run:
        await self._health.vouch(bench, by_seed=first.suspicion in _LOOKS_EXTERNAL)
        if first.suspicion is Suspicion.CONDUCT:
            return first
        alone = first.suspicion is Suspicion.NEIGHBOUR
        second = await self._health.run(bench, program, alone=alone)
        if second.suspicion is Suspicion.NEIGHBOUR and not alone:
            return await self._look_again(bench, program, second)
        if second.suspicion in _LOOKS_EXTERNAL:  # What came back may have gone again.
            await self._health.vouch(bench, by_seed=False)
        return second
