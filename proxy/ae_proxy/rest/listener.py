"""The `--http` listener: health for probes, and metrics for whoever has the token."""

import contextlib
from collections.abc import AsyncIterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from ae_grpc.errors import Error
from ae_proxy.listening import Transport, carries_token, host_and_port
from ae_proxy.monitoring.health import Health
from ae_proxy.monitoring.metrics import Metrics


@contextlib.asynccontextmanager
async def serve_http(
    address: str, transport: Transport, token: str, health: Health, metrics: Metrics
) -> AsyncIterator[str]:
    """Serves within the block, which is given the address with its real port."""

    async def handle(request: web.BaseRequest) -> web.Response:
        if request.path == "/livez":
            return web.Response(text="live\n")
        if request.path == "/readyz":
            ready = health.ready
            return web.Response(
                text="ready\n" if ready else "not ready\n", status=200 if ready else 503
            )
        if not carries_token(request.headers.get("Authorization"), token):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Bearer"})
        if request.path == "/metrics":
            headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
            return web.Response(body=generate_latest(metrics.registry), headers=headers)
        raise web.HTTPNotFound

    host, port = host_and_port(address)
    runner = web.ServerRunner(web.Server(handle, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        site = web.TCPSite(runner, host.strip("[]"), port, ssl_context=transport.ssl_context())
        try:
            await site.start()
        except OSError as error:
            raise Error(f"Cannot listen on {address}: {error.strerror}.") from None
        yield f"{host}:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()
