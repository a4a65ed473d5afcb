"""Choosing a proxy and an engine, from arguments, the environment or the active profile."""

import os
from dataclasses import dataclass
from typing import Self, TypedDict, Unpack

from ae_grpc import names
from ae_grpc.api.generation import Generation
from ae_grpc.client import profiles
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.blocking import Client
from ae_grpc.client.endpoint import Endpoint
from ae_grpc.client.private_proxy import PrivateProxy
from ae_grpc.client.profiles import Profile
from ae_grpc.client.token_file import TokenFile
from ae_grpc.errors import Error

_BOOLEANS = {"": None, "1": True, "true": True, "0": False, "false": False}


class ConnectOptions(TypedDict, total=False):
    """The options of `connect`. One that is left out comes from the variable named here.

    Attributes:
        token: The proxy's token (AE_PROXY_TOKEN).
        token_file: A file that holds it, which is read again as it changes (AE_PROXY_TOKEN_FILE).
        tls: Whether to use TLS (AE_PROXY_TLS); by default, unless the proxy is on this machine.
        ca_file: PEM certificates to trust (AE_PROXY_CA_FILE).
        project: A Google Cloud project's ID or number (AE_PROJECT).
        location: `global`, `us` or `eu` (AE_LOCATION).
        engine: The ID of the project's engine (AE_ENGINE).
        local: Use the private local engine, whatever else is set.
        generation: The private local engine's models and seed (AE_MODEL_URL and its kin).
    """

    token: str | None
    token_file: str | os.PathLike[str] | None
    tls: bool | None
    ca_file: str | os.PathLike[str] | None
    project: str | None
    location: str | None
    engine: str | None
    local: bool
    generation: Generation | None


@dataclass(frozen=True)
class Target:
    """A shared or a private proxy, and the engine that was asked for, or ""."""

    proxy: Endpoint | PrivateProxy
    engine: str
    profile: Profile

    @classmethod
    def choose(cls, address: str | None = None, **options: Unpack[ConnectOptions]) -> Self:
        """Decides without starting or calling anything."""
        env = os.environ
        profile = Profile() if options.get("local") else profiles.load()
        shared = address or env.get("AE_PROXY")
        project = options.get("project") or env.get("AE_PROJECT") or profile.project
        if options.get("local") or not (shared or project):
            # Only an explicit None leaves the settings of a running proxy as they are.
            generation = options["generation"] if "generation" in options else Generation.choose()
            return cls(PrivateProxy("local", generation), "", Profile())
        engine = project and names.EngineName.of(
            project,
            options.get("location") or env.get("AE_LOCATION") or profile.location,
            options.get("engine") or env.get("AE_ENGINE") or profile.engine,
            profile.collection,
        )
        if not shared:
            return cls(
                PrivateProxy(_upstream(env.get("AE_GOOGLE_URL") or profile.base_url)),
                engine,
                profile,
            )
        token = options.get("token") or env.get("AE_PROXY_TOKEN", "")
        ca_file = options.get("ca_file") or env.get("AE_PROXY_CA_FILE")
        tls = _tls_setting() if options.get("tls") is None else options["tls"]
        path = options.get("token_file") or env.get("AE_PROXY_TOKEN_FILE")
        token_file = TokenFile(path) if path and not options.get("token") else None
        endpoint = Endpoint(shared.strip(), token.strip(), ca_file, tls, token_file=token_file)
        return cls(endpoint, engine, profile)

    @property
    def is_private_engine(self) -> bool:
        """Whether it is the local engine in a private proxy, whose model the caller chooses."""
        return not (self.engine or isinstance(self.proxy, Endpoint))

    def endpoint(self) -> Endpoint:
        """Returns where to call, after starting the private proxy if need be."""
        return self.proxy.connect() if isinstance(self.proxy, PrivateProxy) else self.proxy


def connect(address: str | None = None, **options: Unpack[ConnectOptions]) -> Client:
    """Connects to the proxy at `address` or AE_PROXY, or else to a private one.

    The private proxy's upstream is Google if a project is given, and the local engine if not.
    `ConnectOptions` describes the options.
    """
    target = Target.choose(address, **options)
    return Client(target.endpoint(), target.engine)


def connect_async(address: str | None = None, **options: Unpack[ConnectOptions]) -> AsyncClient:
    """Like `connect`, within an event loop. It blocks only while a private proxy starts."""
    target = Target.choose(address, **options)
    return AsyncClient(target.endpoint(), target.engine)


async def engine_for(client: AsyncClient) -> str:
    """Returns the client's engine or, in front of the local engine, the default one."""
    if not client.engine and (await client.get_proxy_status()).upstream != "local":
        raise Error("This proxy's upstream is Google.", remedy="Give --project, or set AE_PROJECT.")
    return client.engine or names.EngineName.of(names.LOCAL_PROJECT)


def _upstream(base_url: str) -> str:
    if not base_url or base_url.rstrip("/").endswith("discoveryengine.googleapis.com"):
        return "google"
    return base_url if "://" in base_url else f"https://{base_url}"


def _tls_setting() -> bool | None:
    text = os.environ.get("AE_PROXY_TLS", "")
    if text.lower() not in _BOOLEANS:
        raise Error(f"AE_PROXY_TLS is {text!r}.", remedy="Set it to 1 or 0.")
    return _BOOLEANS[text.lower()]
