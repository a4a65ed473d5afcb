"""A token that lies in a file, which someone else replaces from time to time."""

import contextlib
import os
import time
from pathlib import Path

from ae_grpc.api.network import header_safe
from ae_grpc.errors import Error

_SECONDS_BETWEEN_READS = 1


class TokenFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._read()

    @property
    def token(self) -> str:
        """The last good one stands while the file is being written."""
        if time.monotonic() - self._read_at >= _SECONDS_BETWEEN_READS:
            with contextlib.suppress(Error):
                self._read()
        return self._token

    def _read(self) -> None:
        try:
            token = self._path.read_text("utf-8-sig").strip()
        except (OSError, ValueError) as error:
            raise Error(f"The token in {self._path} cannot be read: {error}.") from None
        if not token:
            raise Error(f"{self._path} holds no token.")
        self._token = header_safe(token, f"The token in {self._path}")
        self._read_at = time.monotonic()
