"""Tokens from an OIDC issuer, such as a Kubernetes cluster's for its service accounts."""

import asyncio
import fnmatch
import logging
import math
import ssl
import time
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import cachetools
import jwt
from google.protobuf import json_format

from ae_grpc import v1alpha as pb
from ae_grpc.api.tokens import RIGHTS, ROLES, check_id, check_rights
from ae_grpc.errors import Error, InvalidArgumentError, UnavailableError
from ae_proxy.access.callers import Caller, Identity, bad_token, replace_callers
from ae_proxy.base.http_client import checked_url, http_proxy_for, new_session, reason_of
from ae_proxy.base.tasks import Tasks

_log = logging.getLogger(__name__)

_PREFIX = "oidc:"  # Of a grant's ID, so that it can never be a named token's.
# Only signatures with a public key. With a shared secret, the published key would sign too.
_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "EdDSA")
_CLOCK_SKEW = 30  # Seconds.
_KEYS_LAST = 600  # Seconds, and so how long a key that the issuer has withdrawn may still be taken.
_FETCH_GAP = 1  # Seconds. Tokens with unknown keys make the proxy ask the issuer no more often.
_FETCH_TIMEOUT = aiohttp.ClientTimeout(total=10)
_SECONDS_BETWEEN_LOOKS = 2


@dataclass(frozen=True)
class _Config:
    """The file of `--oidc-config`. The first of `grants` whose subject fits is the one."""

    issuer: str
    audience: str
    grants: list[tuple[str, pb.Token]]
    jwks_url: str = ""
    ca_file: str = ""
    token_file: str = ""


class Issuer:
    """Checks tokens against the issuer's keys. It follows changes of the keys and of its file."""

    def __init__(self, path: Path, tasks: Tasks) -> None:
        self._path, self._tasks = path, tasks
        self.callers: dict[str, Caller] = {}
        self._complaint, self._fetched_at = "", -math.inf
        self._load(path.read_bytes())

    async def identify(self, bearer: str) -> Identity:
        claims = self._verified.get(bearer)
        if not claims or claims["exp"] + _CLOCK_SKEW <= time.time():
            claims = self._verified[bearer] = await self._verify(bearer)
        for pattern, token in self._config.grants:
            if fnmatch.fnmatchcase(claims["sub"], pattern):
                return Identity(self.callers[token.id], claims["sub"])
        raise bad_token(f"No grant in the proxy's --oidc-config is for {claims['sub'][:200]!r}.")

    async def refresh(self) -> float:
        """One pass. What was read before stands while the file is broken or the issuer is down."""
        try:
            if (content := self._path.read_bytes()) != self._content:
                self._load(content)
                _log.info("Read the OIDC configuration again")
        except (Error, OSError) as error:
            if str(error) != self._complaint:
                _log.error("The earlier OIDC configuration stays: %s", error)
            self._complaint = str(error)
        if time.monotonic() - self._fetched_at > _KEYS_LAST:
            await self._tasks.share("oidc_keys", self._fetch_keys)
        return _SECONDS_BETWEEN_LOOKS

    def _load(self, content: bytes) -> None:
        try:
            self._config = _parse(tomllib.loads(content.decode("utf-8-sig")))
        except (Error, ValueError, TypeError, json_format.ParseError) as error:
            raise Error(f"{self._path} cannot be used: {error}") from None
        replace_callers(self.callers, (token for _, token in self._config.grants))
        self._content, self._complaint = content, ""
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at = self._tried_at = -math.inf
        self._trouble = ""
        self._verified: cachetools.LRUCache[str, dict[str, Any]] = cachetools.LRUCache(10_000)

    async def _verify(self, bearer: str) -> dict[str, Any]:
        try:
            key_id = jwt.get_unverified_header(bearer).get("kid")
            if key_id not in self._keys:
                await self._tasks.share("oidc_keys", self._fetch_keys)
            if key_id in self._keys:
                return jwt.decode(
                    bearer,
                    self._keys[key_id],
                    _ALGORITHMS,
                    issuer=self._config.issuer,
                    audience=self._config.audience,
                    leeway=_CLOCK_SKEW,
                    options={"require": ["exp", "sub"]},
                )
        except jwt.PyJWTError as error:
            raise bad_token(f"The OIDC token is refused: {str(error)[:200]}.") from None
        if self._trouble:
            raise UnavailableError("The proxy cannot get the OIDC issuer's keys. Its log says why.")
        raise bad_token("The OIDC token is signed with a key that the issuer does not publish.")

    async def _fetch_keys(self) -> None:
        await asyncio.sleep(self._tried_at + _FETCH_GAP - time.monotonic())
        config = self._config
        try:
            async with new_session() as session:
                discovery = f"{config.issuer.rstrip('/')}/.well-known/openid-configuration"
                url = config.jwks_url or (await _get(session, discovery, config))["jwks_uri"]
                keys = jwt.PyJWKSet.from_dict(await _get(session, url, config))
        except _FETCH_ERRORS as error:
            if (trouble := reason_of(error)) != self._trouble:
                _log.error("Cannot get the OIDC issuer's keys: %s", trouble)
            self._trouble = trouble
        else:
            if config is self._config:
                self._keys = {each.key_id: each for each in keys.keys}
                self._fetched_at, self._trouble = time.monotonic(), ""
                self._verified.clear()
        self._tried_at = time.monotonic()


_FETCH_ERRORS = (
    aiohttp.ClientError,
    jwt.PyJWTError,
    Error,
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
)


async def _get(session: aiohttp.ClientSession, url: str, config: _Config) -> Any:
    checked_url(url.partition("?")[0], "The address of the keys", secret="the keys")
    token = config.token_file and Path(config.token_file).read_text("utf-8").strip()  # noqa: ASYNC240
    async with session.get(
        url,
        headers={"Authorization": f"Bearer {token}"} if token else {},
        ssl=ssl.create_default_context(cafile=config.ca_file) if config.ca_file else True,
        proxy=http_proxy_for(url),
        timeout=_FETCH_TIMEOUT,
        allow_redirects=False,
        raise_for_status=True,
    ) as response:
        return await response.json(content_type=None)


def _parse(document: dict[str, Any]) -> _Config:
    grants = [*map(_grant, document.pop("grant", []))]
    known = {"issuer", "audience", "jwks_url", "ca_file", "token_file"}
    for key, value in document.items():
        if key not in known or not isinstance(value, str):
            raise InvalidArgumentError(f"{key} is not one of the texts {', '.join(sorted(known))}.")
    if not (document.get("issuer") and document.get("audience")):
        raise InvalidArgumentError("It needs an issuer and an audience.")
    url = document.get("jwks_url") or document["issuer"]
    checked_url(url.partition("?")[0], "The issuer's address", secret="the keys")
    if len({token.id for _, token in grants}) < len(grants):
        raise InvalidArgumentError("Two grants have the same name.")
    return _Config(grants=grants, **document)


def _grant(table: dict[str, Any]) -> tuple[str, pb.Token]:
    fields = dict(table)
    subject, name = fields.pop("subject", ""), fields.pop("name", "")
    if not (subject and isinstance(subject, str) and subject.isprintable()):
        raise InvalidArgumentError("Each grant needs a subject.")
    if name:
        check_id(name)
    if unknown := fields.keys() - (RIGHTS - {"expire_time"}):
        raise InvalidArgumentError(f"A grant has no setting {min(unknown)}.")
    fields |= {"id": _PREFIX + (name or subject), "role": ROLES.get(fields.get("role", ""), 0)}
    token = json_format.ParseDict(fields, pb.Token())
    check_rights(token)
    return subject, token
