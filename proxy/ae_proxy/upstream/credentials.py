"""Google credentials, kept fresh without blocking the event loop, and replaced after a login."""

import asyncio
import contextlib
import logging
import math
import re
import time
import warnings

import google.auth
import google.auth.exceptions
import google.oauth2.credentials
from google.auth.credentials import Credentials

from ae_grpc.api.login import login_content, login_place
from ae_grpc.errors import ApiError, UnauthenticatedError, UnavailableError

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_TOKEN = re.compile(r"[!-~]+")  # What a header can carry.
# How long a refusal stands for a file that has not changed. Everything that waits for a login
# keeps asking, for hours perhaps, and that must not reach the token endpoint each time.
_REFUSAL_SECONDS = 30
_SECONDS_BETWEEN_LOOKS = 2  # A look costs nothing while the token is good.
_TURNED_AWAY = "Upstream refuses the proxy's credentials, even with a new token."

_log = logging.getLogger(__name__)

# They warn of a missing default project and quota project, whereas every call here names its own.
logging.getLogger("google.auth._default").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", "Your application has authenticated using end user credentials")


class Authorizer:
    """Makes the headers that authorise a call, from Application Default Credentials.

    It keeps credentials for as long as they work, so that a login as someone else does not change
    the account under a run. Once they are refused, it reads the file again.
    """

    def __init__(self) -> None:
        self._credentials: Credentials | None = None
        self._content = ""  # Of the file, when it was last read.
        self._refusal, self._refused_at = "", -math.inf
        self._turned_away: str | None = None  # The content, if upstream refuses its tokens.
        self._logged = ""
        self._refreshing = asyncio.Lock()

    @property
    def problem(self) -> str:
        """Why the credentials were missing or refused when last tried, or ""."""
        return self._refusal or (_TURNED_AWAY if self._turned_away == self._content else "")

    def note_answer(self, *, accepted: bool) -> None:
        """Takes upstream's last word on a call's token."""
        self._turned_away = None if accepted else self._content

    async def watch(self) -> float:
        """One pass, so that `problem` is true while no call is made."""
        refused = None
        if self._credentials and self.problem and login_content() != self._content:
            refused = f"Bearer {self._credentials.token}"
        with contextlib.suppress(UnauthenticatedError):  # After an outage, the loop backs off.
            await self.headers("", refused)
        if self.problem != self._logged:
            self._logged = self.problem
            _log.warning(self.problem or "The credentials work again")
        return _SECONDS_BETWEEN_LOOKS

    async def reload(self) -> None:
        """Changes to what the file holds now, if that works."""
        async with self._refreshing:
            content = login_content()
            try:
                credentials = await asyncio.to_thread(lambda: _with_token(_load()))
            except ApiError as error:
                _log.warning("The credentials were not reloaded. %s", error.message)
            else:
                self._credentials, self._content = credentials, content
                self._refusal, self._refused_at = "", -math.inf
                _log.info("The credentials were reloaded")

    def login(self) -> str:
        """Digests the credentials in use or, without any, the place that the next come from."""
        return self._content if self._credentials else login_place()

    async def headers(self, project: str, refused: str | None = None) -> dict[str, str]:
        """Returns the headers, with a new token if upstream has `refused` the current header."""
        async with self._refreshing:
            credentials = self._credentials
            rejected = bool(credentials and refused and refused.endswith(f" {credentials.token}"))
            if not credentials or not credentials.valid or rejected:
                credentials = await asyncio.to_thread(self._renew, rejected=rejected)
                self._refusal = ""
            headers: dict[str, str] = {}
            # Only a user has no project of their own to charge. On other accounts the header
            # would call for a permission that they do not otherwise need.
            if isinstance(credentials, google.oauth2.credentials.Credentials):
                headers["x-goog-user-project"] = project
            credentials.apply(headers)  # A quota project, if they name one, takes its place.
        return headers

    def _renew(self, *, rejected: bool) -> Credentials:
        content = login_content()
        changed = content != self._content
        if self._credentials and not (rejected and changed):
            try:
                return _refreshed(self._credentials)
            except UnauthenticatedError as error:
                self._refuse(error)
        if not changed and time.monotonic() < self._refused_at + _REFUSAL_SECONDS:
            raise UnauthenticatedError(self._refusal)
        self._credentials, self._content, self._refused_at = None, content, -math.inf
        try:
            credentials = _load()
            self._credentials = credentials
            return _with_token(credentials)
        except UnauthenticatedError as error:
            self._refuse(error)
            raise

    def _refuse(self, error: UnauthenticatedError) -> None:
        self._credentials, self._refusal, self._refused_at = None, error.message, time.monotonic()


def _load() -> Credentials:
    try:
        credentials: Credentials = google.auth.default(_SCOPES)[0]
    except Exception as error:
        if isinstance(error, google.auth.exceptions.TransportError):
            raise _outage(_said(error)) from None
        raise _unusable(error) from None
    return credentials


def _with_token(credentials: Credentials) -> Credentials:
    return credentials if credentials.valid else _refreshed(credentials)


def _refreshed(credentials: Credentials) -> Credentials:
    from ae_proxy.upstream.token_request import TokenRequest  # Slow to import.

    request = TokenRequest()
    try:
        credentials.refresh(request)
    except Exception as error:
        credentials.token = None
        if request.trouble or getattr(error, "retryable", False):
            raise _outage(request.trouble or _said(error)) from None
        raise _unusable(error) from None
    if not (isinstance(credentials.token, str) and _TOKEN.fullmatch(credentials.token)):
        credentials.token = None
        raise _outage("the token endpoint's reply holds no token.")
    return credentials


def _outage(why: str) -> UnavailableError:
    return UnavailableError(f"Cannot get an access token now: {why}")


def _unusable(error: Exception) -> UnauthenticatedError:
    return UnauthenticatedError(f"The proxy has no usable credentials: {_said(error)}")


def _said(error: Exception) -> str:
    first = error.args[0] if error.args and not isinstance(error, OSError) else error
    return f"{str(first)[:500].rstrip('.')}."
