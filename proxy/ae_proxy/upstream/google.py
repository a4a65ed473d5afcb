"""Google's AlphaEvolve over REST, whose JSON differs from its reference and grows."""

import asyncio
import copy
import json
from collections.abc import Set
from http import HTTPStatus

import aiohttp
from google.protobuf.message import Message

from ae_grpc import v1alpha as pb
from ae_grpc.api.rpcs import resource_of
from ae_grpc.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    UnavailableError,
)
from ae_grpc.names import LocationName, project_of
from ae_proxy.base.http_client import (
    checked_url,
    http_proxy_for,
    new_session,
    reason_of,
    trusting_ca_bundle,
)
from ae_proxy.base.http_mapping import HttpRequest, error_from_http, route_for
from ae_proxy.upstream import M, OnNextPage
from ae_proxy.upstream.credentials import Authorizer
from ae_proxy.upstream.replies import document_in, parse_reply

_HOSTS = {
    "global": "https://discoveryengine.googleapis.com",
    "us": "https://us-discoveryengine.googleapis.com",
    "eu": "https://eu-discoveryengine.googleapis.com",
}
_NOT_A_NAME = "The upstream is not `local` or `google`, and it"
_MOMENT_SECONDS = 0.001  # For a request to go out, before converting a page holds the loop.
_SEED_TIMEOUT_FACTOR = 5  # Creating a seed has been seen to take two minutes.


class GoogleUpstream:
    """Calls the REST API by the protos' HTTP rules."""

    def __init__(self, url: str | None, authorizer: Authorizer, timeout: float) -> None:
        """With no `url`, each call goes to Google's host for its location."""
        self._url = url and checked_url(url, _NOT_A_NAME, secret="Google credentials")
        self.name, self.default_engine = (url or "google").rstrip("/"), ""
        self._authorizer = authorizer
        self._timeout = timeout
        self._tls = self.name.startswith("http:") or trusting_ca_bundle()
        self._session = new_session()
        self._http_proxies = {each: http_proxy_for(each) for each in self._bases()}

    @property
    def credentials_problem(self) -> str:
        return self._authorizer.problem

    async def call(self, request: Message, response_type: type[M], on_next: OnNextPage = None) -> M:
        if isinstance(request, pb.CreateAlphaEvolveExperimentRequest):
            request = _without_our_fields(await self._under_project_number(request))
        resource = resource_of(request)
        http = route_for(request).to_http(request)
        timeout = self._timeout
        if isinstance(request, pb.CreateAlphaEvolveProgramRequest):
            timeout *= _SEED_TIMEOUT_FACTOR
        base = self._base_for(resource)
        headers = await self._authorizer.headers(project_of(resource))
        response, body = await self._exchange(base, http, headers, timeout)
        if response.status == HTTPStatus.UNAUTHORIZED:  # A token can be revoked before its time.
            headers = await self._authorizer.headers(project_of(resource), headers["authorization"])
            response, body = await self._exchange(base, http, headers, timeout)
        self._authorizer.note_answer(accepted=response.status != HTTPStatus.UNAUTHORIZED)
        if response.status not in (HTTPStatus.OK, HTTPStatus.NO_CONTENT):
            access_token = headers["authorization"].rpartition(" ")[2].encode()
            body = body.replace(access_token, b"[hidden]")
            raise error_from_http(response.status, body, response.headers.get("Retry-After"))
        document = document_in(body)
        if on_next and isinstance(token := document.get("nextPageToken"), str) and token:
            on_next(token)
            await asyncio.sleep(_MOMENT_SECONDS)
        return parse_reply(document, response_type)

    async def release_locks(self, keep: Set[str]) -> None:
        """Google has no way to give a candidate back. Its locks run out by themselves."""

    async def close(self) -> None:
        await self._session.close()

    def _bases(self) -> list[str]:
        return [self._url] if self._url else list(_HOSTS.values())

    def _base_for(self, resource: str) -> str:
        if self._url:
            return self._url
        if base := _HOSTS.get(location := LocationName.within(resource).location):
            return base
        raise FailedPreconditionError(f"The location {location!r} is not supported.")

    async def _under_project_number(
        self, request: pb.CreateAlphaEvolveExperimentRequest
    ) -> pb.CreateAlphaEvolveExperimentRequest:
        """Google answers a project's ID here with a bare 400. Its session knows the number."""
        if project_of(request.parent).isdecimal():
            return request
        session = await self.call(pb.GetSessionRequest(name=request.parent), pb.Session)
        return pb.CreateAlphaEvolveExperimentRequest(
            parent=session.name, alpha_evolve_experiment=request.alpha_evolve_experiment
        )

    async def _exchange(
        self, base: str, http: HttpRequest, headers: dict[str, str], timeout: float
    ) -> tuple[aiohttp.ClientResponse, bytes]:
        try:
            async with self._session.request(
                http.verb,
                base + http.path,
                params=http.query,
                data=None if http.body is None else json.dumps(http.body).encode(),
                headers=headers | {"Content-Type": "application/json"},
                allow_redirects=False,  # A redirect must not take the credentials elsewhere.
                proxy=self._http_proxies[base],
                ssl=self._tls,
                timeout=aiohttp.ClientTimeout(total=timeout),
            ) as response:
                return response, await response.read()
        except TimeoutError:
            raise DeadlineExceededError(f"{base} did not answer within {timeout:g} s.") from None
        except aiohttp.ClientError as error:
            raise UnavailableError(f"The call to {base} failed: {reason_of(error)}") from None


def _without_our_fields(
    request: pb.CreateAlphaEvolveExperimentRequest,
) -> pb.CreateAlphaEvolveExperimentRequest:
    """Google refuses a field that it does not know."""
    if request.alpha_evolve_experiment.config.evolution_settings.no_tuning:
        request = copy.copy(request)
        request.alpha_evolve_experiment.config.evolution_settings.no_tuning = False
    return request
