"""A token that lies in a file, which someone else replaces from time to time."""

import contextlib
import os
import time
from pathlib import Path

from ae_grpc.errors import Error

_SECONDS_BETWEEN_READS = 1


def checked_token(token: str) -> str:
    if not (token.isascii() and token.isprintable()):
        raise Error("The proxy's token can hold only printable ASCII characters.")
    return token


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
        self._token, self._read_at = checked_token(token), time.monotonic()
