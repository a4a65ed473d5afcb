"""One leased candidate: it waits for a slot, is evaluated, and has its result recorded."""

import asyncio
import contextlib
import random
from collections.abc import Callable

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.retrying import Notify, Retrier
from ae_grpc.errors import ApiError, Error
from ae_grpc.evaluation.evaluator import Evaluator
from ae_grpc.worker.blame import Blame
from ae_grpc.worker.health import BrokenError
from ae_grpc.worker.slots import Slots
from ae_grpc.worker.tracing import traced

_LINGER_SECONDS = 0.05
_MAX_BATCH = 16
# How long a worker that is told to stop goes on trying to hand a result or a candidate back.
PARTING_SECONDS = 10.0


class Recorder:
    """Records results, several to a call when they come quickly."""

    def __init__(
        self, client: AsyncClient, retry: Retrier, experiment: str, notify: Notify
    ) -> None:
        self._notify = notify
        self._client = client
        self._retry = retry
        self._experiment = experiment
        self._batch: list[pb.Result] = []
        self._full = asyncio.Event()
        self._sending: asyncio.Task[list[pb.Receipt]] | None = None
        self._calls: set[asyncio.Task[list[pb.Receipt]]] = set()

    async def record(self, result: pb.Result, *, more_coming: bool) -> None:
        """Returns once the proxy has it. If this is cancelled, the call goes on until `close`."""
        if not self._batch or not self._sending:
            self._full = asyncio.Event()
            self._sending = asyncio.create_task(self._send())
            self._calls.add(self._sending)
            self._sending.add_done_callback(self._calls.discard)
        place = len(self._batch)
        self._batch.append(result)
        if not more_coming or len(self._batch) >= _MAX_BATCH:
            self._full.set()
        receipt = (await asyncio.shield(self._sending))[place]
        if receipt.outcome == pb.Receipt.OUTCOME_INVALID:
            raise Error(f"The proxy refused the result for {result.program}. {receipt.message}")
        if receipt.outcome == pb.Receipt.OUTCOME_RETURNED:
            self._notify(receipt.message)

    async def close(self, patience: float) -> None:
        """The results in hand are paid for, so they get some time to arrive."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._calls, return_exceptions=True), patience)

    async def _send(self) -> list[pb.Receipt]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await self._full.wait()
        batch, self._batch = self._batch, []
        return await self._retry(lambda: self._client.record_evaluations(self._experiment, batch))


class Assignment:
    def __init__(
        self,
        client: AsyncClient,
        retry: Retrier,
        program: pb.AlphaEvolveProgram,
        lease_seconds: float,
        on_stop: Callable[[], None],
    ) -> None:
        self._client = client
        self._retry = retry
        self._program = program
        self._duration = lease_seconds
        self._on_stop = on_stop

    async def carry_out(
        self, evaluator: Evaluator, blame: Blame, slots: Slots, recorder: Recorder
    ) -> bool:
        """Says whether it has a result. If this machine is at fault, it goes back without one."""
        program, renewing = self._program, asyncio.create_task(self._keep_lease())
        try:
            evaluation = await traced(program, self._evaluate(evaluator, blame))
            result = pb.Result(
                program=program.name, lock_token=program.lock_token, evaluation=evaluation
            )
            await recorder.record(result, more_coming=slots.has_queue)
        except BrokenError:
            return False
        finally:
            renewing.cancel()
        return True

    async def _evaluate(
        self, evaluator: Evaluator, blame: Blame
    ) -> pb.AlphaEvolveProgramEvaluation:
        try:
            return await blame.evaluate(evaluator, self._program)
        except (asyncio.CancelledError, BrokenError, Error):
            with contextlib.suppress(Error):  # If this fails, the lease runs out instead.
                await self._client.release_lease(self._program, timeout=PARTING_SECONDS)
            raise

    async def _keep_lease(self) -> None:
        """Renews until the lease is lost. The evaluation goes on, as it may still be first."""
        with contextlib.suppress(ApiError):
            while True:
                await asyncio.sleep(self._duration * random.uniform(0.25, 0.35))
                renewal = await self._retry(
                    lambda: self._client.renew_lease(self._program, timeout=self._duration / 2)
                )
                if renewal.cancel:
                    self._on_stop()
