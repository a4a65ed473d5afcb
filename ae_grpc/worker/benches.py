"""Setting up a bench for each experiment, when its first candidate comes."""

import asyncio
import math
import time
from dataclasses import dataclass, field

from cachetools import LRUCache

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.retrying import Notify, Retrier
from ae_grpc.errors import Error
from ae_grpc.evaluation.evaluator import SEED_NAME, Evaluator
from ae_grpc.evaluation.protected import ProtectedEvaluator, keep_to, kept_to
from ae_grpc.results.lookup import nickname
from ae_grpc.results.ranking import get_seed
from ae_grpc.task.fingerprint import is_fingerprint
from ae_grpc.worker.bench import MAX_BENCHES, Bench
from ae_grpc.worker.fit import OwnTask, score_doubt
from ae_grpc.worker.health import Health

_REFUSAL_SECONDS = 60.0  # Then it is looked at again, since the seed may have failed by chance.


class RefusedError(Exception):
    """The experiment is not for this worker's evaluator, so its candidate goes back unscored."""


@dataclass
class _Place:
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    bench: Bench | None = None


class Benches:
    """For a worker that was given its experiment by name, and so takes it as it is."""

    def __init__(self, client: AsyncClient, retry: Retrier, evaluator: Evaluator) -> None:
        self._client, self._retry, self._evaluator = client, retry, evaluator
        self._places: LRUCache[str, _Place] = LRUCache(MAX_BENCHES)
        self._refusals: LRUCache[str, float] = LRUCache(MAX_BENCHES)  # Until when.

    def refused(self) -> list[str]:
        now = time.monotonic()
        return [name for name, until in self._refusals.items() if now < until]

    async def get(self, experiment: str) -> Bench:
        place = self._places.setdefault(experiment, _Place())
        async with place.opening:
            if time.monotonic() < self._refusals.get(experiment, -math.inf):
                raise RefusedError
            try:
                place.bench = place.bench or await self._open(experiment)
            except RefusedError:
                self._refusals[experiment] = time.monotonic() + _REFUSAL_SECONDS
                raise
            return place.bench

    async def _open(self, experiment: str) -> Bench:
        summary, seed = await self._read(experiment)
        keep_to(self._evaluator, summary)
        return Bench.of(self._evaluator, summary, seed)

    async def _read(self, experiment: str) -> tuple[pb.ExperimentSummary, pb.AlphaEvolveProgram]:
        summary = await self._retry(lambda: self._client.get_summary(experiment, allow_stale=True))
        return summary, await self._retry(lambda: get_seed(self._client, summary, allow_stale=True))


class CheckedBenches(Benches):
    """For a worker by labels. Anyone can put a label on any task, so each experiment is checked."""

    def __init__(
        self,
        client: AsyncClient,
        retry: Retrier,
        evaluator: Evaluator,
        health: Health,
        notify: Notify,
        *,
        any_version: bool,
    ) -> None:
        super().__init__(client, retry, evaluator)
        self._health, self._notify, self._any_version = health, notify, any_version
        self._own = OwnTask(evaluator) if isinstance(evaluator, ProtectedEvaluator) else None

    async def _open(self, experiment: str) -> Bench:
        try:
            summary, seed = await self._read(experiment)
        except Error as error:  # Such as one that has just been deleted.
            raise self._refusal(experiment, str(error)) from None
        bench, own = Bench.of(kept_to(self._evaluator, summary), summary, seed), self._own
        doubts = [own.limit_doubt(summary.evaluation_setup)] if own else []
        if own and (changed := own.differences(summary, seed)):
            doubts.append(f"It has another {' and '.join(changed)} than this worker's task.")
            if not self._any_version:
                remedy = "Give it other labels, or give this worker --any-version."
                raise self._refusal(experiment, f"{doubts[-1]} {remedy}")
            doubts.append(await self._try_seed(experiment, bench, seed))
        elif not (own and is_fingerprint(summary.task_version)):
            doubts.append("Only its seed shows that this is its evaluator.")
            doubts.append(await self._try_seed(experiment, bench, seed))
        self._notify(" ".join([f"Serving {nickname(experiment)}.", *filter(None, doubts)]))
        return bench

    async def _try_seed(self, experiment: str, bench: Bench, seed: pb.AlphaEvolveProgram) -> str:
        program = pb.AlphaEvolveProgram(name=SEED_NAME, content=seed.content)
        if (run := await self._health.run(bench, program)).flaw:
            raise self._refusal(experiment, f"Its seed does not score here ({run.describe()}).")
        return score_doubt(run.evaluation, seed, bench.scoring)

    def _refusal(self, experiment: str, why: str) -> RefusedError:
        self._notify(f"Not serving {nickname(experiment)}, whose candidates go back. {why}")
        return RefusedError()
