"""One leased candidate, from the lease to the receipt."""

import asyncio
import contextlib
import random

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.errors import ApiError, Error
from ae_grpc.evaluation.evaluator import Evaluator
from ae_grpc.worker.persistence import Persistence
from ae_grpc.worker.recorder import Recorder
from ae_grpc.worker.slots import Slots

# How long a worker that is told to stop goes on trying to hand a result or a candidate back.
PARTING_SECONDS = 10.0


class Assignment:
    def __init__(
        self,
        client: AsyncClient,
        persist: Persistence,
        program: pb.AlphaEvolveProgram,
        lease_seconds: float,
    ) -> None:
        self._client = client
        self._persist = persist
        self._program = program
        self._duration = lease_seconds

    async def carry_out(self, evaluator: Evaluator, slots: Slots, recorder: Recorder) -> None:
        program, renewing = self._program, asyncio.create_task(self._keep_lease())
        try:
            evaluation = await self._evaluate(evaluator, slots)
            result = pb.Result(
                program=program.name, lock_token=program.lock_token, evaluation=evaluation
            )
            await recorder.record(result, more_coming=slots.has_queue)
        finally:
            renewing.cancel()

    async def _evaluate(
        self, evaluator: Evaluator, slots: Slots
    ) -> pb.AlphaEvolveProgramEvaluation:
        """After an exception the lease is left to run out, in case the candidate caused it."""
        try:
            async with slots.turn():
                return await evaluator.evaluate(self._program)
        except asyncio.CancelledError:
            with contextlib.suppress(Error):  # If this fails, the lease runs out instead.
                await self._client.release_lease(self._program, timeout=PARTING_SECONDS)
            raise

    async def _keep_lease(self) -> None:
        """Renews until the lease is lost. The evaluation goes on, as it may still be first."""
        with contextlib.suppress(ApiError):
            while True:
                await asyncio.sleep(self._duration * random.uniform(0.25, 0.35))
                await self._persist(
                    lambda: self._client.renew_lease(self._program, timeout=self._duration / 2)
                )
