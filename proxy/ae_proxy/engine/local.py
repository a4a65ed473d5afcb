"""The local engine as an `Upstream`: it routes each request to the function that serves it."""

import functools
import time
from collections.abc import Callable, Sequence, Set
from pathlib import Path
from typing import Any, cast

from google.protobuf.message import Message

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ExperimentState
from ae_grpc.api.generation import Generation
from ae_grpc.api.network import Backoff
from ae_grpc.api.rpcs import resource_of
from ae_grpc.api.rules import LOCATIONS
from ae_grpc.errors import FailedPreconditionError, NotFoundError
from ae_grpc.names import LOCAL_PROJECT, EngineName, LocationName
from ae_proxy.base.database import Connection, Database, Transaction
from ae_proxy.base.settings import Clock
from ae_proxy.base.tasks import Signals, Supervisor
from ae_proxy.engine import attempts, experiments, programs, sessions
from ae_proxy.engine.context import Context
from ae_proxy.engine.store import MIGRATIONS, candidates, reservations
from ae_proxy.engine.store import experiments as stored_experiments
from ae_proxy.store.remains import Purge
from ae_proxy.upstream import M, OnNextPage

_MODEL_BACKOFF = Backoff(first=1, longest=60)
_READS: dict[type[Message], Callable[[Connection, Any, Context], Any]] = {
    pb.ListEnginesRequest: sessions.list_engines,
    pb.GetSessionRequest: sessions.get,
    pb.ListSessionsRequest: sessions.list_all,
    pb.GetAlphaEvolveExperimentRequest: experiments.get,
    pb.ListAlphaEvolveExperimentsRequest: experiments.list_all,
    pb.GetAlphaEvolveProgramRequest: programs.get,
    pb.ListAlphaEvolveProgramsRequest: programs.list_all,
    pb.ListAttemptsRequest: attempts.list_all,
}
_WRITES: dict[type[Message], Callable[[Transaction, Any, Context], Any]] = {
    pb.CreateSessionRequest: sessions.create,
    pb.CreateAlphaEvolveExperimentRequest: experiments.create,
    pb.StartExperimentRequest: experiments.start,
    pb.ResumeExperimentRequest: experiments.resume,
    pb.CreateAlphaEvolveProgramRequest: programs.create_seed,
    pb.AcquireProgramsRequest: programs.acquire,
    pb.SubmitProgramsEvaluationsRequest: programs.submit,
}
_DELETES: dict[type[Message], Callable[[Transaction, Any, Context], Any]] = {
    pb.DeleteSessionRequest: sessions.delete,
    pb.DeleteAlphaEvolveExperimentAndProgramsRequest: experiments.delete,
}


class LocalEngine:
    """As strict as Google's reference, so that what works here works there."""

    name = "local"
    credentials_problem = ""
    default_engine: str = EngineName.of(LOCAL_PROJECT)

    def __init__(
        self,
        path: Path,
        generation: Generation,
        supervisor: Supervisor,
        *,
        clock: Clock = time.time,
        lock_seconds: float = 1800,
        backoff: Backoff = _MODEL_BACKOFF,
    ) -> None:
        self._db = Database(path, MIGRATIONS, Signals())
        self._now: Callable[[], Context] = lambda: Context(clock(), generation, lock_seconds)
        self._purge = Purge(self._db, stored_experiments.LARGE_TABLES, supervisor)
        self._writer = None
        if generation.has_models:
            # Their HTTP client is slow to import, which other runs need not wait for.
            from ae_proxy.engine.llm.calls import Calls
            from ae_proxy.engine.llm.chat import Chats
            from ae_proxy.engine.llm.writer import ModelWriter

            calls = Calls(self._db, Chats(generation), self._now, backoff)
            self._writer = ModelWriter(self._db, calls, supervisor, self._now)

    async def call(self, request: Message, response_type: type[M], on_next: OnNextPage = None) -> M:
        if (location := LocationName.within(resource_of(request)).location) not in LOCATIONS:
            raise FailedPreconditionError(f"The location {location!r} is not supported.")
        context = self._now()
        response: M
        if isinstance(request, pb.SummarizeAttemptsRequest):  # It reads every attempt.
            summary = functools.partial(attempts.summarize, request=request, context=context)
            response = cast("M", await self._db.read_in_thread(summary))
        elif read := _READS.get(type(request)):
            response = read(self._db.read, request, context)
            self._show_pauses(response)
        elif write := _WRITES.get(type(request)):
            response = await self._db.write(lambda tx: write(tx, request, context))
            if self._writer and isinstance(request, pb.ResumeExperimentRequest):
                self._writer.calls.troubles.end_waits(request.name)
            if self._writer and isinstance(request, pb.AcquireProgramsRequest):
                waiting = self._writer.write_drafts(request.parent)
                error = self._writer.calls.troubles.error_of(request.parent)
                if waiting and error and not response.ByteSize():
                    raise error  # So that workers are told.
        elif delete := _DELETES.get(type(request)):
            response = await self._db.write(lambda tx: delete(tx, request, context), cascade=False)
            self._purge.start()
        else:  # An operation is done when it is returned, and as at Google is not kept.
            raise NotFoundError("Requested entity was not found.")
        return response

    def _show_pauses(self, response: Message) -> None:
        """One that waits for its model stays RUNNING, so no worker keeps resuming it."""
        for each in getattr(response, "alpha_evolve_experiments", [response]):
            if self._writer and isinstance(each, pb.AlphaEvolveExperiment):
                pause = self._writer.calls.troubles.pause_of(each.name)
                if pause and each.state == ExperimentState.RUNNING:
                    each.failure_reason = str(pause)

    async def release_locks(self, keep: Set[str]) -> None:
        await self._db.run(candidates.expire_locks, keep)
        await self._db.run(reservations.mark_all_lost)
        self._purge.start()

    def tell_when_ready(self, listener: Callable[[str], None]) -> None:
        if self._writer:
            self._writer.on_written = listener

    async def set_budget(self, experiment: str, budget: pb.Budget) -> None:
        await self._db.run(stored_experiments.set_budget, experiment, budget)

    async def stop(self, experiment: str, stop: pb.Stop) -> None:
        await self._db.run(stored_experiments.stop, experiment, stop)

    async def inherit(self, experiment: str, copies: Sequence[pb.AlphaEvolveProgram]) -> None:
        await self._db.run(programs.inherit, experiment, copies, self._now())

    async def close(self) -> None:
        if self._writer:
            await self._writer.close()
        await self._purge.close()
        await self._db.close()
