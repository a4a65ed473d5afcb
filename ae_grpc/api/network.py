"""Telling this machine from the network, what a header can carry, and backing off."""

import ipaddress
import random
from dataclasses import dataclass
from urllib.parse import urlsplit

from ae_grpc.errors import Error


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_local(address: str) -> bool:
    """Whether a gRPC address, `HOST:PORT` or `unix:PATH`, never leaves this machine."""
    if address.startswith("unix:"):
        return True
    try:
        parts = urlsplit(f"//{address}")
    except ValueError:
        return False
    # Anything more, such as a resolver's scheme, could name another host.
    return parts.netloc == address and "@" not in address and is_loopback(parts.hostname or "")


def header_safe(secret: str, what: str) -> str:
    """Returns a token or a key, or raises an error that does not show it."""
    if not (secret.isascii() and secret.isprintable()):
        raise Error(f"{what} can hold only printable ASCII characters.")
    return secret


@dataclass(frozen=True)
class Backoff:
    """Exponential back-off with jitter, in seconds."""

    first: float
    longest: float

    def delay(self, failures: int, at_least: float = 0) -> float:
        """Returns the wait after `failures` failures in a row, from 1 on."""
        ceiling = min(self.longest, self.first * (1 << min(failures - 1, 30)))
        return max(at_least, random.uniform(ceiling / 2, ceiling))
