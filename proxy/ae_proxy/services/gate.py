"""What every call passes through: the token, the project check and the mapping of errors."""

import contextlib
import hmac
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NoReturn, TypeAlias

import grpc
from google.protobuf.message import Message
from google.rpc import status_pb2
from grpc_status import rpc_status

from ae_grpc.errors import ApiError, UnauthenticatedError
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.lifetime import Lifetime
from ae_proxy.projects import Projects
from ae_proxy.services.requests import Context

Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"

_log = logging.getLogger(__name__)

_OPEN_SERVICE = "/grpc.health.v1.Health/"
# Past 8 KB of trailers a client sees RESOURCE_EXHAUSTED in place of the status. The message
# travels twice, once escaped to up to three times its size.
_MAX_MESSAGE_BYTES = 1000
_MAX_STATUS_BYTES = 3000


class Gate(grpc.aio.ServerInterceptor):
    def __init__(self, token: str, projects: Projects, lifetime: Lifetime) -> None:
        self._token = token.encode()
        self._projects = projects
        self._lifetime = lifetime
        self._wrapped: dict[str, Handler] = {}

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable["Handler | None"]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> "Handler | None":
        method = handler_call_details.method
        if method.startswith(_OPEN_SERVICE):
            return await continuation(handler_call_details)
        if not self._admits(dict(handler_call_details.invocation_metadata).get("authorization")):
            return _REFUSAL
        if method not in self._wrapped and (handler := await continuation(handler_call_details)):
            self._wrapped[method] = self._wrap(handler)
        return self._wrapped.get(method)

    def _admits(self, authorization: object) -> bool:
        scheme, _, token = str(authorization).partition(" ")
        matches = hmac.compare_digest(token.encode(errors="replace"), self._token)
        return matches and scheme.lower() == "bearer"

    def _wrap(self, handler: Handler) -> Handler:
        inner: Any = handler.unary_unary or handler.unary_stream
        codecs = handler.request_deserializer, handler.response_serializer

        async def unary(request: Message, context: Context) -> Any:
            with self._lifetime:
                try:
                    return await inner(self._admitted(request), context)
                except Exception as error:
                    await _abort(context, error)

        async def stream(request: Message, context: Context) -> AsyncIterator[Any]:
            with self._lifetime:
                try:
                    responses = inner(self._admitted(request), context)
                    async with contextlib.aclosing(responses):
                        async for response in responses:
                            yield response
                except Exception as error:
                    await _abort(context, error)

        if handler.unary_unary:
            return grpc.unary_unary_rpc_method_handler(unary, *codecs)
        if handler.unary_stream:
            return grpc.unary_stream_rpc_method_handler(stream, *codecs)
        return handler  # Reflection, which names no resource.

    def _admitted(self, request: Message) -> Message:
        for field in ("name", "parent"):
            if name := getattr(request, field, ""):
                setattr(request, field, self._projects.admit(name))
        return request


async def _abort(context: Context, error: Exception) -> NoReturn:
    if isinstance(error, ApiError):
        status = error.to_status()
    else:
        _log.error("A call failed unexpectedly", exc_info=error)
        message = "The proxy met a fault of its own. Its log has the details."
        status = status_pb2.Status(code=grpc.StatusCode.INTERNAL.value[0], message=message)
    status.message = status.message.encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    while status.ByteSize() > _MAX_STATUS_BYTES:
        status.details.pop()
    packed = rpc_status.to_status(status)
    trailers = list(packed.trailing_metadata)
    if (
        isinstance(error, ApiError)
        and error.reason == ErrorReason.ERROR_REASON_UPSTREAM_UNAVAILABLE
    ):
        # The proxy has retried already. A client's retries would multiply the load on upstream.
        trailers.append(("grpc-retry-pushback-ms", "-1"))
    await context.abort(packed.code, packed.details, tuple(trailers))


async def _refuse(requests: object, context: Context) -> None:
    message = "The call does not carry the proxy's token."
    await _abort(context, UnauthenticatedError(message, ErrorReason.ERROR_REASON_BAD_TOKEN))


# As a streaming handler it suits any method, and answers without reading a stranger's message.
_REFUSAL: Handler = grpc.stream_stream_rpc_method_handler(_refuse)
