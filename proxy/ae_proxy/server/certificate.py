"""The certificate that both fronts present. New connections get the newest that is usable."""

import logging
import ssl
import time
from pathlib import Path
from typing import NamedTuple

import grpc
from cryptography import x509

from ae_grpc.errors import Error

_log = logging.getLogger(__name__)

# Kubernetes swaps a link some folders up, which a watch on the files would miss. So they are read.
_SECONDS_BETWEEN_LOOKS = 1


class _Pem(NamedTuple):
    key: bytes
    chain: bytes


class _Pair(NamedTuple):
    pem: _Pem
    context: ssl.SSLContext
    expiry: float


class Certificate:
    """A chain and its key, from two files that may be replaced at any moment.

    Attributes:
        problem: Why what the files hold now is not in use, or "".
        grpc_credentials: gRPC calls back into these, but does not keep them alive.
    """

    def __init__(self, chain: Path, key: Path) -> None:
        self._chain, self._key = chain, key
        self._pair = self._load(self._read())
        self._given_to_grpc = self._pair
        self.problem = ""
        self.grpc_credentials = grpc.dynamic_ssl_server_credentials(
            grpc.ssl_server_certificate_configuration([self._pair.pem]),
            self._news_for_grpc,  # type: ignore[arg-type]  # The stubs lack the documented None.
        )

    @property
    def expiry(self) -> float:
        """When the certificate in use runs out, in seconds since 1970."""
        return self._pair.expiry

    def ssl_context(self) -> ssl.SSLContext:
        def use_newest(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
            connection.context = self._pair.context

        self._pair.context.sni_callback = use_newest  # Called for a client without SNI too.
        return self._pair.context

    def reload(self) -> None:
        try:
            if (pem := self._read()) != self._pair.pem:
                if (pair := self._load(pem)).expiry < time.time():
                    raise Error(f"The certificate in {self._chain} has expired.")
                self._pair = pair
                _log.info("The new certificate is in use")
        except Error as error:
            if str(error) != self.problem:
                _log.warning("The old certificate stays in use. %s", error)
            self.problem = str(error)
        else:
            self.problem = ""

    async def watch(self) -> float:
        """One pass."""
        self.reload()
        return _SECONDS_BETWEEN_LOOKS

    def _news_for_grpc(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC asks before each handshake, from a thread of its own."""
        if (pair := self._pair) is self._given_to_grpc:
            return None
        self._given_to_grpc = pair
        return grpc.ssl_server_certificate_configuration([pair.pem])

    def _read(self) -> _Pem:
        try:
            return _Pem(self._key.read_bytes(), self._chain.read_bytes())
        except OSError as error:
            raise Error(f"Cannot read {error.filename}: {error.strerror}.") from None

    def _load(self, pem: _Pem) -> _Pair:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # Without a password, OpenSSL would wait on the terminal for an encrypted key's.
            context.load_cert_chain(self._chain, self._key, password="")
            leaf = x509.load_pem_x509_certificates(pem.chain)[0]
        except (OSError, ValueError) as error:
            raise Error(
                f"{self._chain} and {self._key} are not a PEM pair of a certificate and its "
                f"unencrypted key ({getattr(error, 'reason', None) or 'malformed'})."
            ) from None
        if self._read() != pem:  # OpenSSL takes only paths, so it may have checked something else.
            raise Error(f"{self._chain} and {self._key} changed while they were read.")
        return _Pair(pem, context, leaf.not_valid_after_utc.timestamp())
