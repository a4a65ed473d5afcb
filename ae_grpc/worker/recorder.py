"""Recording results, several to a call when they come thick and fast."""

import asyncio
import contextlib

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.errors import Error
from ae_grpc.worker.persistence import Persistence

_LINGER_SECONDS = 0.05
_MAX_BATCH = 16


class Recorder:
    def __init__(self, client: AsyncClient, persist: Persistence, experiment: str) -> None:
        self._client = client
        self._persist = persist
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

    async def close(self, patience: float) -> None:
        """The results in hand are paid for, so they get some time to arrive."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*self._calls, return_exceptions=True), patience)

    async def _send(self) -> list[pb.Receipt]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_SECONDS):
                await self._full.wait()
        batch, self._batch = self._batch, []
        return await self._persist(lambda: self._client.record_evaluations(self._experiment, batch))
