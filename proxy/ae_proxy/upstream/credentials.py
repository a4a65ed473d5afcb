"""Google credentials, kept fresh without blocking the event loop."""

import asyncio
import functools
import logging

import google.auth
import google.auth.credentials
import google.auth.exceptions
import google.oauth2.credentials

from ae_grpc.errors import UnauthenticatedError, UnavailableError

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_REFRESH_TIMEOUT_SECONDS = 30

# It warns of a missing default project, whereas every call here names its own.
logging.getLogger("google.auth._default").setLevel(logging.ERROR)


class Authorizer:
    """Makes the headers that authorise a call, from Application Default Credentials."""

    def __init__(self, credentials: google.auth.credentials.Credentials | None = None) -> None:
        self._given = credentials
        self._credentials = credentials
        self._refreshing = asyncio.Lock()

    async def headers(self, project: str, refused: str | None = None) -> dict[str, str]:
        """Returns the headers, with a new token if upstream has `refused` the current header."""
        async with self._refreshing:
            credentials = self._credentials
            rejected = bool(credentials and refused and refused.endswith(f" {credentials.token}"))
            if not credentials or not credentials.valid or rejected:
                credentials = await asyncio.to_thread(self._refresh, force=rejected)
        headers: dict[str, str] = {}
        if isinstance(credentials, google.oauth2.credentials.Credentials):
            headers["x-goog-user-project"] = project  # Unless they name a quota project.
        credentials.apply(headers)
        return headers

    def _refresh(self, *, force: bool) -> google.auth.credentials.Credentials:
        try:
            credentials = self._credentials or google.auth.default(_SCOPES)[0]
            if force or not credentials.valid:
                from google.auth.transport.requests import Request  # Slow to import.

                credentials.refresh(functools.partial(Request(), timeout=_REFRESH_TIMEOUT_SECONDS))
        except google.auth.exceptions.GoogleAuthError as error:
            if isinstance(error, google.auth.exceptions.TransportError) or error.retryable:
                raise UnavailableError(f"Cannot get an access token now: {error}") from None
            self._credentials = self._given  # The next call reads the file again, after a login.
            said = error.args[0] if error.args else error
            raise UnauthenticatedError(f"The proxy has no usable credentials: {said}") from None
        self._credentials = credentials
        return credentials
