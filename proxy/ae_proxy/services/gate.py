"""What every call passes through: the token, the project check, errors, metrics and the log."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeAlias

import grpc
from google.protobuf.message import Message

from ae_grpc.errors import ApiError, UnauthenticatedError
from ae_grpc.rpcs import resource_of
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.lifetime import Lifetime
from ae_proxy.listening import carries_token
from ae_proxy.monitoring.logs import REQUEST_ID_HEADER, begin_request
from ae_proxy.monitoring.metrics import Metrics
from ae_proxy.monitoring.observation import Observation
from ae_proxy.projects import Projects
from ae_proxy.services.requests import Context
from ae_proxy.services.status import abort

Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"

_OPEN_SERVICE = "/grpc.health.v1.Health/"


class Gate(grpc.aio.ServerInterceptor):
    def __init__(
        self, token: str, projects: Projects, lifetime: Lifetime, metrics: Metrics
    ) -> None:
        self._token = token
        self._projects = projects
        self._lifetime = lifetime
        self._metrics = metrics
        self._wrapped: dict[str, Handler] = {}
        # As a streaming handler it suits any method, and never reads a stranger's message.
        self._refusal: Handler = grpc.stream_stream_rpc_method_handler(self._refuse)

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable["Handler | None"]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> "Handler | None":
        path = handler_call_details.method
        if path.startswith(_OPEN_SERVICE):
            return await continuation(handler_call_details)
        metadata = dict(handler_call_details.invocation_metadata)
        begin_request(metadata.get(REQUEST_ID_HEADER))
        if not carries_token(metadata.get("authorization"), self._token):
            return self._refusal
        if path not in self._wrapped and (handler := await continuation(handler_call_details)):
            self._wrapped[path] = self._wrap(path.rpartition("/")[2], handler)
        return self._wrapped.get(path)

    def check_token(self, authorization: object) -> None:
        if not carries_token(authorization, self._token):
            with Observation(self._metrics, "unauthenticated", None):  # Not a label of theirs.
                message = "The call does not carry the proxy's token."
                raise UnauthenticatedError(message, ErrorReason.ERROR_REASON_BAD_TOKEN)

    async def serve(self, method: str, handler: Any, request: Message, context: object) -> Any:
        """Makes one call to a servicer's method, for a caller whose token has been checked."""
        with self._lifetime, Observation(self._metrics, method, request):
            return await handler(self._admitted(request), context)

    def _wrap(self, method: str, handler: Handler) -> Handler:
        inner: Any = handler.unary_unary or handler.unary_stream
        codecs = handler.request_deserializer, handler.response_serializer

        async def unary(request: Message, context: Context) -> Any:
            try:
                return await self.serve(method, inner, request, context)
            except ApiError as error:
                await abort(context, error)

        async def stream(request: Message, context: Context) -> AsyncIterator[Any]:
            try:
                with self._lifetime, Observation(self._metrics, method, request):
                    responses = inner(self._admitted(request), context)
                    async with contextlib.aclosing(responses):
                        async for response in responses:
                            yield response
            except ApiError as error:
                await abort(context, error)

        if handler.unary_unary:
            return grpc.unary_unary_rpc_method_handler(unary, *codecs)
        if handler.unary_stream:
            return grpc.unary_stream_rpc_method_handler(stream, *codecs)
        return handler  # Reflection, which names no resource.

    async def _refuse(self, requests: object, context: Context) -> None:
        try:
            self.check_token(None)
        except ApiError as error:
            await abort(context, error)

    def _admitted(self, request: Message) -> Message:
        if (name := resource_of(request)) and (canonical := self._projects.admit(name)) != name:
            setattr(request, "name" if hasattr(request, "name") else "parent", canonical)
        return request
