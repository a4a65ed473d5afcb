"""The local engine as an `Upstream`: it routes each request to the function that serves it."""

import json
import time
from collections.abc import Callable, Set
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from ae_grpc import v1alpha as pb
from ae_grpc.backoff import Backoff
from ae_grpc.errors import FailedPreconditionError, NotFoundError, UnavailableError
from ae_grpc.generation import Generation
from ae_grpc.names import LocationName
from ae_grpc.rpcs import resource_of
from ae_grpc.task.rules import LOCATIONS
from ae_proxy.engine import candidates, experiments, programs, sessions
from ae_proxy.engine.context import Context
from ae_proxy.store import catalog
from ae_proxy.store.connection import Connection, Transaction
from ae_proxy.store.database import Database
from ae_proxy.upstream import M, OnNextPage

FORMAT_VERSION = 1

_MODEL_BACKOFF = Backoff(first=1, longest=60)
_READS: dict[type[Message], Callable[[Connection, Any, Context], Any]] = {
    pb.ListEnginesRequest: sessions.list_engines,
    pb.GetSessionRequest: sessions.get,
    pb.ListSessionsRequest: sessions.list_all,
    pb.GetAlphaEvolveExperimentRequest: experiments.get,
    pb.ListAlphaEvolveExperimentsRequest: experiments.list_all,
    pb.GetAlphaEvolveProgramRequest: programs.get,
    pb.ListAlphaEvolveProgramsRequest: programs.list_all,
}
_WRITES: dict[type[Message], Callable[[Transaction, Any, Context], Any]] = {
    pb.CreateSessionRequest: sessions.create,
    pb.DeleteSessionRequest: sessions.delete,
    pb.CreateAlphaEvolveExperimentRequest: experiments.create,
    pb.DeleteAlphaEvolveExperimentAndProgramsRequest: experiments.delete,
    pb.StartExperimentRequest: experiments.start,
    pb.ResumeExperimentRequest: experiments.resume,
    pb.CreateAlphaEvolveProgramRequest: programs.create_seed,
    pb.AcquireProgramsRequest: candidates.acquire,
    pb.SubmitProgramsEvaluationsRequest: candidates.submit,
}


class LocalEngine:
    """As strict as Google's reference, so that what works here works there."""

    def __init__(
        self,
        path: Path,
        generation: Generation,
        *,
        clock: Callable[[], float] = time.time,
        lock_seconds: float = 1800,
        backoff: Backoff = _MODEL_BACKOFF,
    ) -> None:
        self._db = Database(path, FORMAT_VERSION, catalog.SCHEMA, "engine/engine.sql")
        self._now: Callable[[], Context] = lambda: Context(clock(), generation, lock_seconds)
        self._author = None
        if generation.model_url:
            # Their HTTP client is slow to import, which other runs need not wait for.
            from ae_proxy.engine.model.author import Author
            from ae_proxy.engine.model.chat import Chat

            chat = Chat(generation.model_url, generation.key)
            self._author = Author(self._db, chat, self._now, backoff)

    async def call(self, request: Message, response_type: type[M], on_next: OnNextPage = None) -> M:
        if (location := LocationName.within(resource_of(request)).location) not in LOCATIONS:
            raise FailedPreconditionError(f"The location {location!r} is not supported.")
        context = self._now()
        response: M
        if read := _READS.get(type(request)):
            response = read(self._db.read, request, context)
        elif write := _WRITES.get(type(request)):
            response = await self._db.write(lambda tx: write(tx, request, context))
            if self._author and isinstance(request, pb.AcquireProgramsRequest):
                waiting = self._author.write_drafts(request.parent)
                if waiting and self._author.trouble and not response.ByteSize():
                    raise UnavailableError(self._author.trouble)  # So that workers are told.
        else:  # An operation is done when it is returned, and as at Google is not kept.
            raise NotFoundError("Requested entity was not found.")
        return response

    async def release_locks(self, keep: Set[str]) -> None:
        await self._db.run(
            """UPDATE locks SET expiry = 0
            WHERE expiry > 0 AND token NOT IN (SELECT value FROM json_each(?))""",
            json.dumps(list(keep)),
        )

    async def close(self) -> None:
        if self._author:
            await self._author.close()
        await self._db.close()
