"""Noting who changed what. An entry is on disk no later than its change."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from google.protobuf import text_format
from google.protobuf.message import Message

from ae_grpc import v1alpha as pb
from ae_grpc.api.rpcs import resource_of
from ae_grpc.errors import ApiError
from ae_grpc.names import id_of
from ae_proxy.access.callers import identity
from ae_proxy.base.database import Database
from ae_proxy.base.settings import Clock
from ae_proxy.store import audit
from ae_proxy.telemetry.logs import request_id

T = TypeVar("T")

_MAX_NAMED = 100  # Results of one batch. An entry's text is cut to about that anyway.


@dataclass
class Audit:
    _db: Database
    _clock: Clock

    async def change(self, method: str, request: Message, make: Callable[[], Awaitable[T]]) -> T:
        """Notes a change, makes it, and notes the outcome. Without an entry there is no change."""
        entry = await self._add(method, *_describe(request))
        try:
            response = await make()
        except ApiError as error:
            self._conclude(entry, error.code.name)
            raise
        self._conclude(entry, "OK", _made_by(response))
        return response

    def results(self, method: str, request: Any) -> None:
        """Waits for nothing. Changes run in order, so the results' own commit will hold this."""
        results = getattr(request, "results", None) or getattr(
            request, "evaluation_submissions", []
        )
        programs = " ".join(id_of(each.program) for each in results[:_MAX_NAMED])
        self._add(method, request.parent, programs, of_results=True).cancel()

    def _add(
        self, method: str, resource: str, detail: str, *, of_results: bool = False
    ) -> asyncio.Future[int]:
        caller, subject = identity.get()
        return self._db.run(
            audit.add,
            self._clock(),
            of_results=of_results,
            caller=caller.token.id,
            subject=subject,
            method=method,
            resource=resource,
            detail=detail,
            request_id=request_id.get(),
        )

    def _conclude(self, entry: int, outcome: str, made: str = "") -> None:
        """The change stands even if this cannot be written, so nobody waits for it."""
        self._db.write(lambda tx: audit.conclude(tx, entry, outcome, made), sync=False).cancel()


def _describe(request: Message) -> tuple[str, str]:
    """Returns the resource, and those of the request's values that are no code and no secret."""
    match request:
        case pb.BeginLaunchRequest():
            return _describe(request.launch)
        case pb.LaunchExperimentRequest():
            shown = pb.LaunchExperimentRequest(
                request_id=request.request_id,
                config=pb.AlphaEvolveExperimentConfig(run_settings=request.config.run_settings),
                budget=request.budget,
                labels=request.labels,
            )
            return request.experiment or request.parent, _line(shown)
        case pb.CreateTokenRequest() | pb.UpdateTokenRequest():
            request.token.ClearField("secret")
            return f"tokens/{request.token.id}", _line(request)
        case pb.RotateTokenRequest() | pb.RevokeTokenRequest():
            return f"tokens/{request.id}", ""
        case pb.RecordVerificationRequest():
            return request.name, _line(request.verification)
        case pb.SetBudgetRequest():
            return request.name, _line(request.budget)
        case pb.SetLabelsRequest():
            return request.name, _line(
                pb.SetLabelsRequest(labels=request.labels, remove=request.remove)
            )
    return resource_of(request), ""


def _line(message: Message) -> str:
    size = message.ByteSize()
    return (
        text_format.MessageToString(message, as_one_line=True)
        if size < 1 << 16
        else f"{size} bytes"
    )


def _made_by(response: object) -> str:
    match response:
        case pb.Launch():
            return response.experiment
        case pb.Session() | pb.AlphaEvolveExperiment() | pb.AlphaEvolveProgram():
            return response.name
    return ""
