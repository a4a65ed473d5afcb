"""What every call passes through: the token, the project check, errors, metrics and the log."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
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
from ae_proxy.projects import Projects
from ae_proxy.services.requests import Context
from ae_proxy.services.status import abort

Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"

_log = logging.getLogger(__name__)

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
            with self._observed("unauthenticated", None):  # A stranger does not choose a label.
                message = "The call does not carry the proxy's token."
                raise UnauthenticatedError(message, ErrorReason.ERROR_REASON_BAD_TOKEN)

    async def serve(self, method: str, handler: Any, request: Message, context: object) -> Any:
        """Makes one call to a servicer's method, for a caller whose token has been checked."""
        with self._lifetime, self._observed(method, request):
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
                with self._lifetime, self._observed(method, request):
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
        for field in ("name", "parent"):
            if name := getattr(request, field, ""):
                setattr(request, field, self._projects.admit(name))
        return request

    @contextlib.contextmanager
    def _observed(self, method: str, request: Message | None) -> Iterator[None]:
        """Counts and logs a call, and lets nothing but an `ApiError` or a cancellation out."""
        began, code, level, said = time.perf_counter(), grpc.StatusCode.OK, logging.DEBUG, ""
        try:
            yield
        except (asyncio.CancelledError, GeneratorExit):
            code = grpc.StatusCode.CANCELLED
            raise
        except ApiError as error:
            code, level, said = error.code, logging.INFO, error.message
            raise
        except Exception:
            _log.exception("A call met a fault of the proxy's own")
            fault = ApiError("The proxy met a fault of its own. Its log has the details.")
            code = fault.code = grpc.StatusCode.INTERNAL
            raise fault from None
        finally:
            seconds = time.perf_counter() - began
            self._metrics.calls.labels(method, code.name).inc()
            self._metrics.call_seconds.labels(method).observe(seconds)
            if _log.isEnabledFor(level):
                resource = resource_of(request)[:500] if request else ""
                fields = {"method": method, "code": code.name, "seconds": round(seconds, 6)}
                _log.log(level, "Call", extra=fields | {"resource": resource, "error": said[:1000]})
