"""Serving Google's REST API from anything that can carry out its RPCs."""

import json
from collections.abc import Awaitable, Callable

from aiohttp import web
from google.protobuf import json_format
from google.protobuf.message import Message

from ae_grpc.errors import ApiError, InvalidArgumentError, NotFoundError
from ae_proxy.rest.routes import ROUTES, HttpRequest
from ae_proxy.rest.status import error_to_http

Backend = Callable[[Message, type[Message]], Awaitable[Message]]


async def answer(backend: Backend, request: web.BaseRequest) -> web.Response:
    """Maps an HTTP request to its RPC, and the outcome back."""
    try:
        routes = (each for each in ROUTES.values() if each.name_in(request.method, request.path))
        if not (route := next(routes, None)):
            raise NotFoundError("Method not found.")
        http = HttpRequest(request.method, request.path, request.query, _json(await request.read()))
        response = await backend(route.from_http(http), route.response_type)
    except ApiError as error:
        status, body = error_to_http(error)
        return web.json_response(body, status=status)
    return web.json_response(json_format.MessageToDict(response))


def _json(body: bytes) -> object:
    try:
        return json.loads(body or b"{}")
    except (ValueError, RecursionError) as error:
        raise InvalidArgumentError(f"Invalid JSON payload received. {error}") from None
