"""Serving Google's REST API from anything that can carry out its RPCs."""

import asyncio
import copy
import itertools
import json
import math
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message

from ae_grpc import v1alpha as pb
from ae_grpc.api.rpcs import MAX_MESSAGE_BYTES
from ae_grpc.errors import ApiError, InvalidArgumentError, NotFoundError
from ae_grpc.names import EngineName
from ae_proxy.base.http_mapping import ROUTES, HttpRequest, error_to_http
from ae_proxy.base.turns import in_turns

Backend = Callable[[Message, type[Message]], Awaitable[Message]]

_STREAM_ASSIST = re.compile(r"/v1alpha/(?P<engine>.+)/assistants/[^/]+:streamAssist")
# Google takes these on any call. None changes what the call does.
_SYSTEM_PARAMETERS = {
    "alt",
    "$alt",
    "prettyPrint",
    "$prettyPrint",
    "$.xgafv",
    "fields",
    "quotaUser",
}
# Each costs protobuf some microseconds and some hundred bytes. A full batch of results has 60,000.
_MAX_JSON_PARTS = 200_000
_JSON_PART = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[,\[{]', re.DOTALL)
_SMALL_BODY = 16 << 10
_OUR_TYPES = "type.googleapis.com/ae_grpc.v1alpha."
_GOOGLES_TYPES = "type.googleapis.com/google.cloud.discoveryengine.v1alpha."


async def answer(backend: Backend, request: web.BaseRequest) -> web.Response:
    """Maps an HTTP request to its RPC, and the outcome back."""
    try:
        return web.json_response(await _carry_out(backend, request))
    except ApiError as error:
        return refusal(error)


def refusal(error: ApiError) -> web.Response:
    status, body = error_to_http(error)
    headers = {"Retry-After": str(math.ceil(error.retry_after))} if error.retry_after else {}
    return web.json_response(body, status=status, headers=headers)


async def _carry_out(backend: Backend, request: web.BaseRequest) -> object:
    if request.method == "POST" and (match := _STREAM_ASSIST.fullmatch(request.path)):
        # Google's SDK asks the assistant a question only to be given a session.
        create = pb.CreateSessionRequest(parent=EngineName(match["engine"]))
        session: Any = await backend(create, pb.Session)
        return [{"sessionInfo": {"session": session.name}}]
    routes = (each for each in ROUTES.values() if each.name_in(request.method, request.path))
    if not (route := next(routes, None)):
        raise NotFoundError("Method not found.")
    query = {key: text for key, text in request.query.items() if key not in _SYSTEM_PARAMETERS}
    if route.request_type is pb.ListAlphaEvolveProgramsRequest and "filter" in query:
        query["stateFilter"] = query.pop("filter")  # As Google's CLI spells it.
    body = await _body(request)

    def parse() -> Message:
        return route.from_http(HttpRequest(request.method, request.path, query, _parse_json(body)))

    # Protobuf reads JSON in Python, so other calls get their turns while a thread does it.
    parsed = await asyncio.to_thread(parse) if len(body) > _SMALL_BODY else parse()
    document = await _as_json(await backend(parsed, route.response_type))
    for packed in (document[key] for key in ("metadata", "response") if key in document):
        packed["@type"] = packed["@type"].replace(_OUR_TYPES, _GOOGLES_TYPES)
    return document


async def _as_json(response: Message) -> dict[str, Any]:
    """Protobuf writes JSON in Python, so a page is converted an entry at a time."""
    for field, entries in response.ListFields():
        if field.message_type and isinstance(entries, Sequence):
            listed = [json_format.MessageToDict(each) async for each in in_turns(entries)]
            (rest := copy.copy(response)).ClearField(field.name)
            return {field.json_name: listed} | json_format.MessageToDict(rest)
    return json_format.MessageToDict(response)


async def _body(request: web.BaseRequest) -> bytes:
    try:
        return await request.read() or b"{}"
    except web.HTTPRequestEntityTooLarge:
        raise InvalidArgumentError(f"The body is over {MAX_MESSAGE_BYTES >> 20} MiB.") from None


def _parse_json(body: bytes) -> object:
    try:
        text = body.decode("utf-8-sig")
        if next(itertools.islice(_JSON_PART.finditer(text), _MAX_JSON_PARTS, None), None):
            raise InvalidArgumentError(
                f"The body has over {_MAX_JSON_PARTS:,} strings, commas and opening brackets."
            )
        # Python writes NaN and Infinity bare, where protobuf wants them in quotes.
        return json.loads(text, parse_constant=str)
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"Invalid JSON payload received. {error}") from None
