"""Where a proxy is, and how a channel to it is set up."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.rpc import status_pb2

from ae_grpc.api.network import header_safe, is_local
from ae_grpc.api.rpcs import MAX_MESSAGE_BYTES
from ae_grpc.client.other_clients import SERVICE_CONFIG
from ae_grpc.client.token_file import TokenFile
from ae_grpc.errors import ApiError, UnavailableError, UnimplementedError

_CHANNEL_OPTIONS: list[tuple[str, Any]] = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    # A waiting call would not otherwise notice that the proxy's machine is gone.
    ("grpc.keepalive_time_ms", 60_000),
    ("grpc.http2.max_pings_without_data", 0),
    # A restarted proxy must be found well within a lease.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Or a new channel would inherit the back-off of one that has just failed.
    ("grpc.use_local_subchannel_pool", 1),
]


class Policy(NamedTuple):
    """What the service config says of a method."""

    timeout: float | None
    repeatable: bool


# gRPC lets a call shorten the config's deadline but not lengthen it, so the deadlines are taken
# out of what the channel gets, and each call applies its own. Its retries are made quick, since
# the clients wait out a restart themselves.
_config = json.loads(SERVICE_CONFIG.read_bytes())
_POLICIES: dict[tuple[str, str | None], Policy] = {}
for _entry in _config["methodConfig"]:
    _seconds = float(_entry.pop("timeout", "0s").removesuffix("s")) or None
    for _name in _entry["name"]:
        _POLICIES[_name["service"], _name.get("method")] = Policy(_seconds, "retryPolicy" in _entry)
    if "retryPolicy" in _entry:
        _entry["retryPolicy"]["initialBackoff"] = "0.02s"
_CHANNEL_OPTIONS.append(("grpc.service_config", json.dumps(_config)))


def policy_of(method: MethodDescriptor) -> Policy:
    service = method.containing_service.full_name
    return _POLICIES.get((service, method.name), _POLICIES[service, None])


@dataclass(frozen=True)
class Endpoint:
    """How to reach one proxy.

    Attributes:
        address: `HOST:PORT` or `unix:PATH`.
        token: The proxy's token.
        ca_file: PEM certificates to trust in place of the usual roots. Implies TLS.
        tls: Whether to use TLS. By default, whenever the address is not on this machine.
        revive: Starts the proxy again if it has gone.
        token_file: Where the token is, in place of `token`.
        patience: Seconds for which a call waits for a proxy that has answered before to come back.
    """

    address: str
    token: str = field(default="", repr=False)
    ca_file: str | os.PathLike[str] | None = None
    tls: bool | None = None
    revive: Callable[[], None] | None = field(default=None, repr=False, compare=False)
    token_file: TokenFile | None = field(default=None, repr=False, compare=False)
    patience: float = 30.0  # A proxy may drain for 24, and then has to start.

    def __post_init__(self) -> None:
        header_safe(self.token, "The proxy's token")

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        token = self.token_file.token if self.token_file else self.token
        return (("authorization", f"Bearer {token}"),) if token else ()

    def open(self) -> grpc.Channel:
        if credentials := self._credentials():
            return grpc.secure_channel(self.address, credentials, self._options())
        return grpc.insecure_channel(self.address, self._options())

    def open_async(self) -> grpc.aio.Channel:
        if credentials := self._credentials():
            return grpc.aio.secure_channel(self.address, credentials, self._options())
        return grpc.aio.insecure_channel(self.address, self._options())

    def error_from(self, failure: Any) -> ApiError:
        """Turns a `grpc.RpcError` of either kind of channel into our own error."""
        status = status_pb2.Status(code=failure.code().value[0], message=failure.details() or "")
        for key, value in failure.trailing_metadata() or ():
            if key == "grpc-status-details-bin":
                return ApiError.from_bytes(value)
        if failure.code() is grpc.StatusCode.UNIMPLEMENTED:
            return UnimplementedError(
                f"The server at {self.address} does not have this call ({status.message}).",
                remedy="If it is an ae-proxy, upgrade it to this version.",
            )
        if failure.code() is not grpc.StatusCode.UNAVAILABLE:
            return ApiError.from_status(status)
        return UnavailableError(
            f"The proxy at {self.address} cannot be reached ({status.message}).",
            remedy="Check that it is running, and that it "
            + ("has TLS, or set AE_PROXY_TLS=0." if self._uses_tls else "does not expect TLS."),
        )

    @property
    def _uses_tls(self) -> bool:
        return bool(self.ca_file) or not is_local(self.address) if self.tls is None else self.tls

    def _credentials(self) -> grpc.ChannelCredentials | None:
        if not self._uses_tls:
            return None
        return grpc.ssl_channel_credentials(
            Path(self.ca_file).read_bytes() if self.ca_file else None
        )

    def _options(self) -> list[tuple[str, Any]]:
        # `http_proxy` would otherwise capture a local address too.
        return [*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", int(not is_local(self.address)))]
