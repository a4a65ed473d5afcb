"""One leased candidate, from the lease to the receipt."""

import asyncio
import contextlib
import random

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.errors import ApiError, Error
from ae_grpc.evaluation.evaluator import Evaluator
from ae_grpc.names import ExperimentName
from ae_grpc.times import seconds_in
from ae_grpc.worker.persistence import Persistence

# How long a worker that is told to stop goes on trying to hand a result or a candidate back.
_PARTING_SECONDS = 10.0


class Assignment:
    def __init__(
        self,
        client: AsyncClient,
        persist: Persistence,
        program: pb.AlphaEvolveProgram,
        lease: pb.LeaseProgramsResponse,
    ) -> None:
        self._client = client
        self._persist = persist
        self._program = program
        self._duration = seconds_in(lease.lease_duration)

    async def carry_out(self, evaluator: Evaluator) -> None:
        renewing = asyncio.create_task(self._keep_lease())
        try:
            evaluation = await self._evaluate(evaluator)
            try:
                await self._record(evaluation)
            except asyncio.CancelledError:
                # The result is paid for. Recording it twice is harmless.
                with contextlib.suppress(TimeoutError, Error):
                    await asyncio.wait_for(self._record(evaluation), _PARTING_SECONDS)
                raise
        finally:
            renewing.cancel()

    async def _evaluate(self, evaluator: Evaluator) -> pb.AlphaEvolveProgramEvaluation:
        """After an exception the lease is left to run out, in case the candidate caused it."""
        try:
            return await evaluator.evaluate(self._program)
        except asyncio.CancelledError:
            with contextlib.suppress(Error):  # If this fails, the lease runs out instead.
                await self._client.release_lease(self._program, timeout=_PARTING_SECONDS)
            raise

    async def _record(self, evaluation: pb.AlphaEvolveProgramEvaluation) -> None:
        name, token = self._program.name, self._program.lock_token
        results = [pb.Result(program=name, lock_token=token, evaluation=evaluation)]
        experiment = ExperimentName.within(name)
        (receipt,) = await self._persist(
            lambda: self._client.record_evaluations(experiment, results)
        )
        if receipt.outcome == pb.Receipt.OUTCOME_INVALID:
            raise Error(f"The proxy refused the result for {name}. {receipt.message}")

    async def _keep_lease(self) -> None:
        """Renews until the lease is lost. The evaluation goes on, as it may still be first."""
        with contextlib.suppress(ApiError):
            while True:
                await asyncio.sleep(self._duration * random.uniform(0.25, 0.35))
                await self._persist(
                    lambda: self._client.renew_lease(self._program, timeout=self._duration / 2)
                )
