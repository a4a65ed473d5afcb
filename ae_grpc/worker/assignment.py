"""One leased candidate: it waits for a slot, is evaluated, and has its result recorded."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.retrying import Notify, Retrier
from ae_grpc.errors import Error
from ae_grpc.worker.slots import Slots
from ae_grpc.worker.tracing import traced

_LINGER_SECONDS = 0.05
_MAX_BATCH = 16
# How long a worker that is told to stop goes on trying to hand a result or a candidate back.
PARTING_SECONDS = 10.0


def result_for(
    program: pb.AlphaEvolveProgram, evaluation: pb.AlphaEvolveProgramEvaluation
) -> pb.Result:
    return pb.Result(program=program.name, lock_token=program.lock_token, evaluation=evaluation)


@dataclass
class _Batch:
    results: list[pb.Result] = field(default_factory=list)
    full: asyncio.Event = field(default_factory=asyncio.Event)
    sending: asyncio.Task[list[pb.Receipt]] = field(init=False)


class Recorder:
    """Records results, several of one experiment to a call when they come quickly."""

    def __init__(self, client: AsyncClient, retry: Retrier, notify: Notify) -> None:
        self._notify = notify
        self._client = client
        self._retry = retry
        self._gathering: dict[str, _Batch] = {}
        self._calls: set[asyncio.Task[list[pb.Receipt]]] = set()

    async def record(self, experiment: str, result: pb.Result, *, more_coming: bool) -> None:
        """Returns once the proxy has it. If this is cancelled, the call goes on until `close`."""
        if not (batch := self._gathering.get(experiment)):
            batch = self._gathering[experiment] = _Batch()
            batch.sending = asyncio.create_task(self._send(experiment, batch))
            self._calls.add(batch.sending)
            batch.sending.add_done_callback(self._calls.discard)
        place = len(batch.results)
        batch.results.append(result)
        if not more_coming or len(batch.results) >= _MAX_BATCH:
            batch.full.set()
        receipt = (await asyncio.shield(batch.sending))[place]
        if receipt.outcome == pb.Receipt.OUTCOME_INVALID:
            raise Error(f"The proxy refused the result for {result.program}. {receipt.message}")
        if receipt.outcome == pb.Receipt.OUTCOME_RETURNED:
            self._notify(receipt.message)

    async def close(self, patience: float) -> None:
        """The results in hand are paid for, so they get some time to arrive."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._calls, return_exceptions=True), patience)

    async def _send(self, experiment: str, batch: _Batch) -> list[pb.Receipt]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await batch.full.wait()
        del self._gathering[experiment]
        return await self._retry(lambda: self._client.record_evaluations(experiment, batch.results))


Evaluate = Callable[[str, pb.AlphaEvolveProgram], Awaitable[pb.AlphaEvolveProgramEvaluation]]


class Assignment:
    def __init__(
        self,
        client: AsyncClient,
        retry: Retrier,
        experiment: str,
        program: pb.AlphaEvolveProgram,
        lease_seconds: float,
        on_stop: Callable[[], None],
    ) -> None:
        self._client = client
        self._retry = retry
        self._experiment = experiment
        self._program = program
        self._duration = lease_seconds
        self._on_stop = on_stop

    async def carry_out(self, evaluate: Evaluate, slots: Slots, recorder: Recorder) -> None:
        """If `evaluate` raises, the candidate goes back without a result."""
        renewing = asyncio.create_task(self._keep_lease())
        try:
            evaluation = await traced(self._program, self._evaluate(evaluate))
            result = result_for(self._program, evaluation)
            await recorder.record(self._experiment, result, more_coming=slots.has_queue)
        finally:
            renewing.cancel()

    async def _evaluate(self, evaluate: Evaluate) -> pb.AlphaEvolveProgramEvaluation:
        try:
            return await evaluate(self._experiment, self._program)
        except (asyncio.CancelledError, Exception):
            with contextlib.suppress(Error):  # If this fails, the lease runs out instead.
                await self._client.release_lease(self._program, timeout=PARTING_SECONDS)
            raise

    async def _keep_lease(self) -> None:
        """Renews until the lease is lost. The evaluation goes on, as it may still be first."""
        with contextlib.suppress(Error):
            while True:
                await asyncio.sleep(self._duration * random.uniform(0.25, 0.35))
                renewal = await self._retry(
                    lambda: self._client.renew_lease(self._program, timeout=self._duration / 2)
                )
                if renewal.cancel:
                    self._on_stop()
