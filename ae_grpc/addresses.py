"""Telling this machine from the network."""

import ipaddress
from urllib.parse import urlsplit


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
