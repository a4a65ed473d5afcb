"""Where the proxy listens, and who may call."""

import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from ae_grpc.api.network import header_safe, is_local
from ae_grpc.api.state_folder import StateFolder, write_private
from ae_grpc.errors import Error

if TYPE_CHECKING:
    from ae_proxy.server.certificate import Certificate


@dataclass(frozen=True)
class Transport:
    """How connections are protected.

    Attributes:
        plaintext: Allow the network without TLS, for a mesh that encrypts it.
    """

    certificate: Path | None = None
    key: Path | None = None
    plaintext: bool = False

    def check(self, address: str) -> None:
        if bool(self.certificate) != bool(self.key):
            raise Error("--tls-cert and --tls-key go together.")
        if not (self.certificate or self.plaintext or is_local(address)):
            raise Error(
                f"{address} is not on loopback, so the token would cross the network in clear.",
                remedy="Give --tls-cert and --tls-key, or --plaintext behind a mesh that encrypts.",
            )

    def load(self) -> "Certificate | None":
        if not (self.certificate and self.key):
            return None
        from ae_proxy.server.certificate import Certificate  # Slow to import.

        return Certificate(self.certificate, self.key)


def bind(server: grpc.aio.Server, address: str, certificate: "Certificate | None") -> str:
    """Listens, and returns the address with the port that the system chose for port 0."""
    host = None if address.startswith("unix:") else host_and_port(address)[0]
    try:
        if certificate:
            bound = server.add_secure_port(address, certificate.grpc_credentials)
        else:
            bound = server.add_insecure_port(address)
    except RuntimeError:
        raise Error(
            f"Cannot listen on {address}.",
            remedy="Check that nothing else does"
            + (", and that the key is RSA or ECDSA." if certificate else "."),
        ) from None
    return f"{host}:{bound}" if host else address


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and int(port) < 65536):
        raise Error(f"{address!r} is not HOST:PORT.")
    return host, int(port)


def token_for(folder: StateFolder, given: str) -> str:
    """Returns the operator's token, or else the folder's, which is made on first use."""
    if not given and not folder.token_file.exists():
        write_private(folder.token_file, secrets.token_urlsafe(32))
    if not (token := given.strip() or folder.read_token()):
        raise Error("The token is empty.")
    return header_safe(token, "The token")
