"""Where a sidecar listens, and who may call it. A candidate that could would have an oracle."""

import contextlib
import hmac
import os
import re
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import quote

import grpc

from ae_grpc.api.network import header_safe, is_local
from ae_grpc.api.state_folder import private_home
from ae_grpc.errors import Error, UnauthenticatedError
from ae_grpc.evaluation.protected import ProtectedEvaluator
from ae_grpc.sidecar.service import abort

Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"

TOKEN_VARIABLE = "AE_SIDECAR_TOKEN"
_OPEN_SERVICE = "/grpc.health.v1.Health/"
_MAX_SOCKET_PATH = 103  # Bytes, on the systems that allow the fewest.


def default_address() -> str:
    """The sandbox withholds this folder."""
    return f"unix:{private_home() / 'sidecar.sock'}"


def check_address(address: str, token: str, evaluator: ProtectedEvaluator) -> None:
    """Raises unless only the user's own processes, and no candidate, could call there."""
    limits = evaluator.limits
    header_safe(token, TOKEN_VARIABLE)
    if any(each.partition("=")[0] == TOKEN_VARIABLE for each in limits.pass_env):
        raise Error(f"{TOKEN_VARIABLE} cannot be passed on to candidates.")
    if path := _socket_of(address):
        opened = evaluator.task.folder, *limits.allow_read, *limits.allow_write
        for folder in opened:
            if path.resolve().is_relative_to(Path(folder).expanduser().resolve()):
                remedy = "Put the socket in another folder."
                raise Error(
                    f"{path} is within {folder}, which is open to candidates.", remedy=remedy
                )
        exposure = "With a network, a candidate can reach a Unix socket" * limits.allow_network
    elif is_local(address) and re.search(r":\d{1,5}$", address) and _port_of(address) < 65536:
        exposure = "Any process on this machine can reach a TCP port"
    else:
        raise Error(
            f"A sidecar cannot listen on {address!r}.",
            remedy="Give unix:PATH, or a loopback address such as 127.0.0.1:50052.",
        )
    if exposure and not token:
        remedy = f"Set {TOKEN_VARIABLE} to a secret, here and for the caller."
        raise Error(f"{exposure}, so the sidecar needs a token.", remedy=remedy)


def bind(server: grpc.aio.Server, address: str) -> str:
    """Listens, and returns the address with the port that the system chose for port 0."""
    try:
        if not (path := _socket_of(address)):
            return f"{address.rpartition(':')[0]}:{server.add_insecure_port(address)}"
        _make_room(path)
        # A chmod afterwards would leave a moment in which anyone could connect.
        before = os.umask(0o177)
        try:
            server.add_insecure_port(f"unix:{quote(bytes(path))}")
        finally:
            os.umask(before)
    except RuntimeError:
        remedy = "Check that nothing else does, and that you may."
        raise Error(f"Cannot listen on {address}.", remedy=remedy) from None
    return f"unix:{path}"


class TokenCheck(grpc.aio.ServerInterceptor):
    """Lets only health checks through without the token."""

    def __init__(self, token: str) -> None:
        self._token = token.encode()

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable["Handler | None"]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> "Handler | None":
        header = dict(handler_call_details.invocation_metadata).get("authorization", "")
        scheme, _, given = str(header).partition(" ")
        matches = hmac.compare_digest(given.encode(errors="replace"), self._token)
        is_open = handler_call_details.method.startswith(_OPEN_SERVICE)
        if is_open or (matches and scheme.lower() == "bearer"):
            return await continuation(handler_call_details)
        # As a streaming handler it suits any method, and never reads the caller's message.
        return grpc.stream_stream_rpc_method_handler(_refuse)


async def _refuse(requests: object, context: Any) -> None:
    said = f"The call does not carry the sidecar's token, which is its {TOKEN_VARIABLE}."
    await abort(context, UnauthenticatedError(said))


def _socket_of(address: str) -> Path | None:
    scheme, _, path = address.partition(":")
    return Path(path).absolute() if scheme == "unix" and path else None


def _port_of(address: str) -> int:
    return int(address.rpartition(":")[2])


def _make_room(path: Path) -> None:
    """gRPC replaces any socket that is there, even one that is in use."""
    if len(bytes(path)) > _MAX_SOCKET_PATH:
        remedy = "Give --listen a shorter one."
        raise Error(f"{path} is too long a path for a Unix socket.", remedy=remedy)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.settimeout(1)
        probe.connect(str(path))
        raise Error(f"Something listens on {path} already.", remedy="Give --listen another path.")
