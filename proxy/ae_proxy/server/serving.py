"""A running proxy: its state folder, upstream and gRPC server, opened and closed in order."""

import asyncio
import contextlib
import shutil
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import grpc
from google.longrunning.operations_pb2_grpc import add_OperationsServicer_to_server
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ae_grpc.api.generation import Generation
from ae_grpc.api.rpcs import MAX_MESSAGE_BYTES, SERVICES
from ae_grpc.api.state_folder import StateFolder, write_private
from ae_grpc.errors import Error
from ae_grpc.v1alpha.access_service_pb2_grpc import add_AccessServiceServicer_to_server
from ae_grpc.v1alpha.alpha_evolve_service_pb2_grpc import add_AlphaEvolveServiceServicer_to_server
from ae_grpc.v1alpha.analysis_service_pb2_grpc import add_AnalysisServiceServicer_to_server
from ae_grpc.v1alpha.engine_service_pb2_grpc import add_EngineServiceServicer_to_server
from ae_grpc.v1alpha.proxy_service_pb2_grpc import add_ProxyServiceServicer_to_server
from ae_grpc.v1alpha.session_service_pb2_grpc import add_SessionServiceServicer_to_server
from ae_proxy.base.settings import Settings
from ae_proxy.base.tasks import Supervisor
from ae_proxy.server.listening import Transport, bind, token_for
from ae_proxy.server.reloading import Reloader
from ae_proxy.services.access_service import AccessService
from ae_proxy.services.alpha_evolve import AlphaEvolveService
from ae_proxy.services.analysis_service import AnalysisService
from ae_proxy.services.gate import Gate
from ae_proxy.services.health import Health
from ae_proxy.services.lifetime import Lifetime
from ae_proxy.services.operations import OperationsService
from ae_proxy.services.proxy import Proxy
from ae_proxy.services.proxy_service import ProxyService
from ae_proxy.services.sessions import EngineService, SessionService
from ae_proxy.upstream import Upstream

if TYPE_CHECKING:
    from ae_proxy.access.oidc import Issuer
    from ae_proxy.upstream.credentials import Authorizer

_GRPC_OPTIONS = [
    ("grpc.so_reuseport", 0),  # Or two proxies would share a port without a word.
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Pings find a waiting worker whose machine is gone, and clients may send their own.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
]
_CALL_GRACE_SECONDS = 3
_LAST_ANSWER_SECONDS = 0.5
# A registered method has a queue of its own, and so is accepted side by side with the others. But
# grpc.aio waits anew on all of them after each call, so registering every method slows each.
_OWN_QUEUES = ("LeasePrograms", "RecordEvaluations")


@dataclass(frozen=True)
class Options:
    """The command line of `ae-proxy`, whose help explains each."""

    state: Path
    upstream: str = "local"
    listen: str = "127.0.0.1:0"
    http: str = ""
    token: str = field(default="", repr=False)
    oidc_config: Path | None = None
    transport: Transport = field(default_factory=Transport)
    settings: Settings = field(default_factory=Settings)
    generation: Generation = field(default_factory=Generation)
    upstream_timeout: float = 60
    private_identity: str = ""
    watch_credentials: bool = False  # Try them before any call needs them.


@dataclass(frozen=True)
class Server:
    address: str
    http_address: str
    token: str = field(repr=False)
    lifetime: Lifetime
    reload: Callable[[], None]


@contextlib.asynccontextmanager
async def serve(options: Options) -> AsyncIterator[Server]:
    """Serves within the block, and drains on the way out."""
    for each in filter(None, (options.listen, options.http)):
        options.transport.check(each)
    certificate = options.transport.load()
    folder = StateFolder(options.state.absolute())
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(_owning(folder))
        token = token_for(folder, options.token)
        supervisor = Supervisor(options.settings.backoff)
        upstream, authorizer = _open_upstream(options, supervisor)
        stack.push_async_callback(upstream.close)
        proxy = Proxy(folder.path / "proxy.db", upstream, supervisor, options.settings)
        stack.push_async_callback(proxy.close)
        await proxy.recover()

        reloader = Reloader(certificate, authorizer, supervisor, proxy.metrics)
        login = authorizer.login if authorizer else None
        lifetime = Lifetime(folder, proxy.db.read, options.private_identity, login)
        status = Health(proxy.db, supervisor)
        proxy.tokens.accept(token, _open_issuer(options.oidc_config, supervisor))
        gate = Gate(proxy, lifetime)
        server = grpc.aio.server(interceptors=[gate], options=_GRPC_OPTIONS)
        servicers = add_services(server, proxy, lifetime, status)
        address, http = bind(server, options.listen, certificate), ""
        await server.start()
        try:
            if options.http:
                from ae_proxy.server.http import Listener  # Slow to import, and often not needed.

                listener = Listener(gate, servicers, status, proxy.metrics)
                tls = certificate.ssl_context() if certificate else None
                http = await stack.enter_async_context(listener.serving(options.http, tls))
                supervisor.start("spending", proxy.experiments.read_changed)
            proxy.start()
            reloader.start(watch_credentials=options.watch_credentials)
            supervisor.start("health", status.probe)
            if options.private_identity:
                supervisor.start("idle_stop", lifetime.stop_if_unused)
            write_private(folder.address_file, f"{address}\n{http}".strip())
            yield Server(address, http, token, lifetime, reloader.reload)
        finally:
            lifetime.stop()
            supervisor.signals.close()  # Waiting calls are told to come back.
            await status.publish()
            await _drain(server, proxy)


async def _drain(server: grpc.aio.Server, proxy: Proxy) -> None:
    """A call whose work ends within the drain is answered, since its caller may not repeat it."""
    stopping = asyncio.create_task(server.stop(2 * _CALL_GRACE_SECONDS + proxy.settings.drain))
    await asyncio.wait([stopping], timeout=_CALL_GRACE_SECONDS)
    await proxy.drain()
    await server.stop(_LAST_ANSWER_SECONDS)
    await stopping


@contextlib.contextmanager
def _owning(folder: StateFolder) -> Iterator[None]:
    folder.create()
    with folder.holding("Stop it, or give another --state."):
        folder.require_whole()
        shutil.rmtree(folder.scratch_folder, ignore_errors=True)
        folder.address_file.unlink(missing_ok=True)
        yield


def _open_upstream(
    options: Options, supervisor: Supervisor
) -> tuple[Upstream, "Authorizer | None"]:
    """Returns it with its credentials, if it needs any.

    Imports only the one that is used, since a user is waiting for a private proxy to start.
    """
    if options.upstream == "local":
        from ae_proxy.engine.local import LocalEngine

        return LocalEngine(options.state / "engine.db", options.generation, supervisor), None
    if options.generation.has_models:
        raise Error("--model-url and --models-file are for the local engine, not for Google.")
    from ae_proxy.upstream.credentials import Authorizer
    from ae_proxy.upstream.google import GoogleUpstream

    url = None if options.upstream == "google" else options.upstream
    authorizer = Authorizer()
    return GoogleUpstream(url, authorizer, options.upstream_timeout), authorizer


def _open_issuer(config: Path | None, supervisor: Supervisor) -> "Issuer | None":
    if not config:
        return None
    try:
        from ae_proxy.access.oidc import Issuer
    except ModuleNotFoundError:
        raise Error("--oidc-config needs PyJWT.", remedy="Install the extra `oidc`.") from None
    issuer = Issuer(config, supervisor.tasks)
    supervisor.start("oidc", issuer.refresh)
    return issuer


class _Registry:
    """Stands in for the server before a generated `add_…_to_server`, which registers them all."""

    def __init__(self, server: Any) -> None:
        self._server = server
        self.add_generic_rpc_handlers = server.add_generic_rpc_handlers

    def add_registered_method_handlers(self, service: str, handlers: dict[str, object]) -> None:
        chosen = {name: each for name, each in handlers.items() if name in _OWN_QUEUES}
        self._server.add_registered_method_handlers(service, chosen)


def add_services(
    server: grpc.aio.Server, proxy: Proxy, lifetime: Lifetime, status: Health
) -> list[object]:
    servicers: dict[Callable[[Any, Any], None], object] = {
        add_AccessServiceServicer_to_server: AccessService(proxy),
        add_AnalysisServiceServicer_to_server: AnalysisService(proxy),
        add_AlphaEvolveServiceServicer_to_server: AlphaEvolveService(proxy),
        add_SessionServiceServicer_to_server: SessionService(proxy),
        add_EngineServiceServicer_to_server: EngineService(proxy),
        add_ProxyServiceServicer_to_server: ProxyService(proxy, lifetime),
        add_OperationsServicer_to_server: OperationsService(proxy),
    }
    registry: Any = _Registry(server)
    for add, servicer in servicers.items():
        add(servicer, registry)
    health_pb2_grpc.add_HealthServicer_to_server(status, registry)
    names = [*(each.full_name for each in SERVICES), health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, registry)
    return list(servicers.values())
