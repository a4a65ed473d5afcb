"""What every call passes through: who may make it and when, errors, metrics and the log."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Any, NoReturn, TypeAlias

import grpc
from google.protobuf.message import Message
from grpc_status import rpc_status

from ae_grpc.api.rpcs import resource_of
from ae_grpc.errors import ApiError, UnauthenticatedError, UnavailableError
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.access.callers import identity, own_token
from ae_proxy.access.roles import RULES, Kind, rule_for
from ae_proxy.access.shares import Shares
from ae_proxy.services.lifetime import Lifetime
from ae_proxy.services.proxy import Proxy
from ae_proxy.services.requests import Context
from ae_proxy.telemetry.logs import REQUEST_ID_HEADER, begin_request, request_id
from ae_proxy.telemetry.metrics import Metrics

Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"

_log = logging.getLogger(__name__)

_OPEN_SERVICE = "/grpc.health.v1.Health/"
# Past 8 KB of trailers a client sees RESOURCE_EXHAUSTED in place of the status. The message
# travels twice, once escaped to up to three times its size.
_MAX_MESSAGE_BYTES = 1000
_MAX_STATUS_BYTES = 3000


class Gate(grpc.aio.ServerInterceptor):
    def __init__(self, proxy: Proxy, lifetime: Lifetime) -> None:
        self._tokens = proxy.tokens
        self._scope = proxy.scope
        self._audit = proxy.audit
        self._metrics = proxy.metrics
        self._lifetime = lifetime
        self.shares = Shares()
        self._wrapped: dict[str, Handler] = {}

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
        try:
            await self.identify(metadata.get("authorization"))
        except ApiError as error:
            # As a streaming handler it suits any method, and never reads a stranger's message.
            return grpc.stream_stream_rpc_method_handler(functools.partial(_refuse, error))
        if path not in self._wrapped and (handler := await continuation(handler_call_details)):
            self._wrapped[path] = self._wrap(path.rpartition("/")[2], handler)
        return self._wrapped.get(path)

    async def identify(self, authorization: object) -> None:
        """Finds out who makes this call, or refuses it."""
        try:
            identity.set(await self._tokens.identify(authorization))
        except ApiError:
            with _Observation(self._metrics, "unauthenticated", None):  # Not a label they chose.
                raise

    async def serve(self, method: str, handler: Any, request: Message, context: object) -> Any:
        """Makes one call to a servicer's method, for a caller who has been identified."""
        with self._lifetime, _Observation(self._metrics, method, request):
            caller = identity.get().caller
            if caller is self._tokens.admin:
                return await self._carry_out(method, handler, request, context)
            async with caller.until_revoked():
                return await self._carry_out(method, handler, request, context)

    async def _carry_out(self, method: str, handler: Any, request: Message, context: object) -> Any:
        kind = await self._admit(method, request)
        if kind is Kind.CHANGE:
            return await self._audit.change(method, request, lambda: handler(request, context))
        if kind is Kind.RESULT:
            self._audit.results(method, request)
        return await handler(request, context)

    async def _admit(self, method: str, request: Message) -> Kind:
        token = own_token()
        if token.calls_per_second:
            refusable = RULES[method].kind not in (Kind.HOLD, Kind.RESULT)
            await self.shares.keep_rate(token, refusable=refusable)
        kind = self.check(method, request)
        if kind in (Kind.LEASE, Kind.HOLD, Kind.RESULT):
            self.shares.note_work(token.id)
        return kind

    def check(self, method: str, request: Message) -> Kind:
        """Checks the role and the bindings, and spells the request's name as upstream does."""
        rule, name = rule_for(method, own_token()), resource_of(request)
        if (canonical := self._scope.admit(name, broad=rule.broad)) != name:
            setattr(request, "name" if hasattr(request, "name") else "parent", canonical)
        return rule.kind

    async def _serve_stream(
        self, method: str, handler: Any, request: Message, context: Context
    ) -> AsyncGenerator[Any, None]:
        """A stream has no end of its own, so the token is checked again for each message."""
        caller = identity.get().caller
        header = dict(context.invocation_metadata() or ()).get("authorization")
        if await self._admit(method, request) is Kind.CHANGE:
            await self._audit.change(method, request, lambda: asyncio.sleep(0))
        async with contextlib.aclosing(handler(request, context)) as responses:
            while True:
                async with caller.until_revoked():
                    response = await self.shares.read(caller.token.id, lambda: _next(responses))
                if response is None:
                    return
                try:
                    await self._tokens.identify(header)
                except UnauthenticatedError as error:  # The caller may well have its successor.
                    raise UnavailableError(f"{error.message} Call again.") from None
                self.check(method, request)
                yield response

    def _wrap(self, method: str, handler: Handler) -> Handler:
        inner: Any = handler.unary_unary or handler.unary_stream
        codecs = handler.request_deserializer, handler.response_serializer
        is_read = method in RULES and RULES[method].kind is Kind.READ

        async def unary(request: Message, context: Context) -> Any:
            call = functools.partial(self.serve, method, inner, request, context)
            try:
                return await (self.shares.read(own_token().id, call) if is_read else call())
            except ApiError as error:
                await _abort(context, error)

        async def stream(request: Message, context: Context) -> AsyncIterator[Any]:
            try:
                with self._lifetime, _Observation(self._metrics, method, request):
                    responses = self._serve_stream(method, inner, request, context)
                    async with contextlib.aclosing(responses):
                        async for response in responses:
                            yield response
            except ApiError as error:
                await _abort(context, error)

        if handler.unary_unary:
            return grpc.unary_unary_rpc_method_handler(unary, *codecs)
        if handler.unary_stream:
            return grpc.unary_stream_rpc_method_handler(stream, *codecs)
        return handler  # Reflection, which any token may use.


async def _next(responses: AsyncIterator[Any]) -> Any:
    return await anext(responses, None)


async def _refuse(error: ApiError, requests: object, context: Context) -> None:
    await _abort(context, error)


class _Observation:
    """Counts and logs one call. It lets nothing but an `ApiError` or a cancellation out."""

    def __init__(self, metrics: Metrics, method: str, request: Message | None) -> None:
        self._metrics = metrics
        self._method = method
        self._request = request

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self._note("OK", logging.DEBUG)
        elif isinstance(error, ApiError):
            self._note(error.code.name, logging.INFO, error.message)
        elif isinstance(error, Exception):
            _log.error("A call met a fault of the proxy's own", exc_info=error)
            fault = ApiError("The proxy met a fault of its own. Its log has the details.")
            fault.code = grpc.StatusCode.INTERNAL
            self._note(fault.code.name, logging.DEBUG)
            raise fault from None
        else:
            self._note("CANCELLED", logging.DEBUG)

    def _note(self, code: str, level: int, said: str = "") -> None:
        seconds = time.perf_counter() - self._began
        self._metrics.calls.note(self._method, code, seconds)
        if _log.isEnabledFor(level):
            resource = resource_of(self._request)[:500] if self._request else ""
            fields = {"method": self._method, "code": code, "seconds": round(seconds, 6)}
            if known := identity.get(None):
                fields["caller"] = known.caller.token.id
            _log.log(level, "Call", extra=fields | {"resource": resource, "error": said[:1000]})


async def _abort(context: Context, error: ApiError) -> NoReturn:
    status = error.to_status()
    status.message = status.message.encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    while status.ByteSize() > _MAX_STATUS_BYTES:
        status.details.pop()
    packed = rpc_status.to_status(status)
    trailers = [*packed.trailing_metadata, (REQUEST_ID_HEADER, request_id.get())]
    if error.reason == ErrorReason.ERROR_REASON_UPSTREAM_UNAVAILABLE:
        # The proxy has retried already. A client's retries would multiply the load on upstream.
        trailers.append(("grpc-retry-pushback-ms", "-1"))
    await context.abort(packed.code, packed.details, tuple(trailers))
