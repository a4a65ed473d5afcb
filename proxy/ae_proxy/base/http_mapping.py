"""The API over HTTP, in both directions: routes from the protos' rules, and errors."""

import contextlib
import email.utils
import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, NamedTuple

from google.api import annotations_pb2, http_pb2
from google.protobuf import json_format, message_factory, struct_pb2
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.rpc import code_pb2, error_details_pb2, status_pb2

from ae_grpc.api.rpcs import METHODS
from ae_grpc.errors import MAX_RETRY_AFTER, ApiError, InvalidArgumentError
from ae_grpc.names import OperationName, name_pattern

# Operations is a mixin, whose rules each API replaces with its own.
_MIXIN_RULES = {
    "GetOperation": http_pb2.HttpRule(get=f"/v1alpha/{{name={OperationName.template}}}")
}
_BOOLEANS = {"true": True, "false": False}
_FLAGS = {
    name
    for method in METHODS.values()
    for field in method.input_type.fields
    if field.type == field.TYPE_BOOL
    for name in (field.name, field.json_name)
}
_TEMPLATE = re.compile(r"(?P<before>[^{]*)\{(?P<field>\w+)=(?P<name>[^}]+)\}(?P<after>.*)")
_HTTP_STATUS: dict[int, int] = {
    code_pb2.INVALID_ARGUMENT: 400,
    code_pb2.FAILED_PRECONDITION: 400,
    code_pb2.OUT_OF_RANGE: 400,
    code_pb2.UNAUTHENTICATED: 401,
    code_pb2.PERMISSION_DENIED: 403,
    code_pb2.NOT_FOUND: 404,
    code_pb2.ALREADY_EXISTS: 409,
    code_pb2.ABORTED: 409,
    code_pb2.RESOURCE_EXHAUSTED: 429,
    code_pb2.CANCELLED: 499,
    code_pb2.UNIMPLEMENTED: 501,
    code_pb2.UNAVAILABLE: 503,
    code_pb2.DEADLINE_EXCEEDED: 504,
}
# A reply without Google's error body comes from something on the way, so it is no verdict on the
# resource: such a 404 means "not routed", and must not pass for a deleted experiment.
_BARE_STATUS = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    404: code_pb2.UNIMPLEMENTED,
    413: code_pb2.INVALID_ARGUMENT,
    429: code_pb2.RESOURCE_EXHAUSTED,
}


class HttpRequest(NamedTuple):
    verb: str
    path: str
    query: Mapping[str, str]
    body: Any


@dataclass(frozen=True)
class Route:
    """One RPC's place in the REST API.

    Attributes:
        field: The request's field that is part of the path.
        body: The JSON name of the field that is the body; `*` for all others, or "" for none.
    """

    request_type: type[Message]
    response_type: type[Message]
    verb: str
    before: str
    field: str
    name: re.Pattern[str]
    after: str
    body: str

    def to_http(self, request: Message) -> HttpRequest:
        fields = json_format.MessageToDict(request)
        name = fields.pop(self.field, "")
        if not self.name.fullmatch(name):
            raise InvalidArgumentError(f"{name[:300]!r} is not a valid {self.field} for this call.")
        path = self.before + name + self.after
        if self.body == "*":
            return HttpRequest(self.verb, path, {}, fields)
        body = fields.pop(self.body, {}) if self.body else None
        return HttpRequest(
            self.verb, path, {key: str(value) for key, value in fields.items()}, body
        )

    def name_in(self, verb: str, path: str) -> str | None:
        """Returns the resource name, if the request is for this route."""
        name = path.removeprefix(self.before).removesuffix(self.after)
        matches = verb == self.verb and path == self.before + name + self.after
        return name if matches and self.name.fullmatch(name) else None

    def from_http(self, http: HttpRequest) -> Message:
        """Builds the request, and refuses unknown fields as Google does."""
        fields = {self.body: http.body} if self.body not in ("", "*") else http.body
        if not isinstance(fields, dict):
            raise InvalidArgumentError("Invalid JSON payload received: expected an object.")
        if "labels" in http.query:
            raise InvalidArgumentError("Give each label as labels.KEY=VALUE.")
        query: dict[str, Any] = {}
        for key, text in http.query.items():
            if key.startswith("labels."):
                query.setdefault("labels", {})[key.removeprefix("labels.")] = text
            else:
                query[key] = _BOOLEANS.get(text, text) if key in _FLAGS else text
        fields = {**query, **fields, self.field: self.name_in(http.verb, http.path)}
        try:
            return json_format.ParseDict(fields, self.request_type())
        except (json_format.ParseError, TypeError, OverflowError) as error:
            raise InvalidArgumentError(f"Invalid JSON payload received. {error}") from None


def _route(method: MethodDescriptor) -> Route | None:
    if method.containing_service.name == "Operations":
        rule = _MIXIN_RULES.get(method.name, http_pb2.HttpRule())
    else:
        rule = method.GetOptions().Extensions[annotations_pb2.http]  # type: ignore[index]
    verb = rule.WhichOneof("pattern")
    if not verb or not (template := _TEMPLATE.fullmatch(getattr(rule, verb))):
        return None
    body = method.input_type.fields_by_name.get(rule.body)
    return Route(
        request_type=message_factory.GetMessageClass(method.input_type),
        response_type=message_factory.GetMessageClass(method.output_type),
        verb=verb.upper(),
        before=template["before"],
        field=template["field"],
        name=name_pattern(template["name"]),
        after=template["after"],
        body=body.json_name if body else rule.body,
    )


ROUTES = {name: route for name, method in METHODS.items() if (route := _route(method))}


def route_for(request: Message) -> Route:
    return ROUTES[request.DESCRIPTOR.full_name]


def error_to_http(error: ApiError) -> tuple[int, dict[str, Any]]:
    """Returns the HTTP status and the JSON body."""
    status = error.to_status()
    code = _HTTP_STATUS.get(status.code, HTTPStatus.INTERNAL_SERVER_ERROR.value)
    body = json_format.MessageToDict(status) | {"code": code, "status": error.code.name}
    return code, {"error": body}


def error_from_http(http_status: int, body: bytes, retry_after: str | None) -> ApiError:
    try:
        error = json.loads(body)["error"]
        status = status_from_json(error | {"code": code_pb2.Code.Value(error["status"])})
    except (ValueError, TypeError, KeyError, RecursionError):
        status = status_pb2.Status(
            code=_BARE_STATUS.get(http_status, code_pb2.UNAVAILABLE),
            message=f"Upstream answered HTTP {http_status} without an error that can be read.",
        )
    if seconds := retry_after_seconds(retry_after):
        info = error_details_pb2.RetryInfo()
        info.retry_delay.FromMilliseconds(int(seconds * 1000))
        status.details.add().Pack(info)
    return ApiError.from_status(status)


def status_from_json(error: Any) -> status_pb2.Status:
    """Reads what it can of a `google.rpc.Status`. A detail of unknown type becomes a `Struct`."""
    if not isinstance(error, dict):
        error = {"message": error}
    code, details = error.get("code"), error.get("details")
    status = status_pb2.Status(
        code=int(code) if code and code in code_pb2.Code.values() else code_pb2.UNKNOWN,
        message=str(error.get("message") or "").encode(errors="replace").decode(),
    )
    for each in details if isinstance(details, list) else [details]:
        if not isinstance(each, dict):
            continue
        detail = status.details.add()
        try:
            json_format.ParseDict(each, detail, ignore_unknown_fields=True)
        except (json_format.ParseError, TypeError, AttributeError):
            detail.Pack(json_format.ParseDict(each, struct_pb2.Struct()))
    return status


def retry_after_seconds(header: str | None) -> float:
    """Reads a Retry-After header, which holds seconds or a date."""
    seconds = float(header) if header and header.isdecimal() else 0
    with contextlib.suppress(ValueError):
        seconds = email.utils.parsedate_to_datetime(header or "").timestamp() - time.time()
    return max(0, min(seconds, MAX_RETRY_AFTER))
