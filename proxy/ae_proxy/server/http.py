"""The `--http` listener: health for probes and, for whoever has a token, REST and metrics."""

import contextlib
import functools
import ssl
from collections.abc import AsyncIterator, Sequence
from typing import Any

from aiohttp import web
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import Message
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from ae_grpc.api.rpcs import MAX_MESSAGE_BYTES, method_of
from ae_grpc.errors import ApiError, Error
from ae_proxy.access.callers import own_token
from ae_proxy.access.roles import METRICS
from ae_proxy.server.listening import host_and_port
from ae_proxy.services.gate import Gate
from ae_proxy.services.health import Health
from ae_proxy.services.requests import RestContext
from ae_proxy.services.rest import answer, refusal
from ae_proxy.telemetry.logs import REQUEST_ID_HEADER, begin_request, request_id
from ae_proxy.telemetry.metrics import Metrics


class Listener:
    def __init__(
        self, gate: Gate, servicers: Sequence[object], health: Health, metrics: Metrics
    ) -> None:
        self._gate = gate
        self._servicers = servicers
        self._health = health
        self._metrics = metrics

    @contextlib.asynccontextmanager
    async def serving(self, address: str, tls: ssl.SSLContext | None) -> AsyncIterator[str]:
        """Serves within the block, which is given the address with its real port."""
        host, port = host_and_port(address)
        application = web.Application(client_max_size=MAX_MESSAGE_BYTES)
        application.router.add_route("*", "/{path:.*}", self._handle)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            site = web.TCPSite(runner, host.strip("[]"), port, ssl_context=tls)
            try:
                await site.start()
            except OSError as error:
                raise Error(f"Cannot listen on {address}: {error.strerror}.") from None
            yield f"{host}:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    async def _handle(self, request: web.Request) -> web.Response:
        if request.path == "/livez":
            return web.Response(text="live\n")
        if request.path == "/readyz":
            ready = self._health.ready
            return web.Response(text="ready\n") if ready else web.Response(status=503)
        begin_request(request.headers.get(REQUEST_ID_HEADER))
        try:
            await self._gate.identify(request.headers.get("Authorization"))
            if request.path == "/metrics":
                self._gate.check(METRICS, Empty())
                headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
                response = web.Response(
                    body=generate_latest(self._metrics.registry), headers=headers
                )
            else:
                # A read's turn includes its JSON, which takes longer than the read.
                call = functools.partial(answer, self._call, request)
                is_read = request.method == "GET"
                response = await (
                    self._gate.shares.read(own_token().id, call) if is_read else call()
                )
        except ApiError as error:
            response = refusal(error)
        response.headers[REQUEST_ID_HEADER] = request_id.get()
        return response

    async def _call(self, request: Message, _: type[Message]) -> Any:
        method = method_of(request).name
        handler = next(getattr(each, method) for each in self._servicers if hasattr(each, method))
        return await self._gate.serve(method, handler, request, RestContext())
