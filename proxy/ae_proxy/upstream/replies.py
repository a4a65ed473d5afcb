"""Reading Google's successful replies, in which one odd field must not cost the rest."""

import contextlib
import functools
import json
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from google.longrunning import operations_proto_pb2 as lro
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState
from ae_grpc.errors import UnavailableError
from ae_proxy.base.http_mapping import status_from_json
from ae_proxy.upstream import M

_log = logging.getLogger(__name__)

# Not the parser's words, which could quote a lock token.
_UNEXPECTED = "Upstream's reply is not the JSON that was expected."
_UNREADABLE = (
    ValueError,
    TypeError,
    AttributeError,
    OverflowError,
    RecursionError,
    SystemError,  # From protobuf's C code, for a lone surrogate in a key.
    json_format.ParseError,
)
_PACKAGE = pb.Session.DESCRIPTOR.file.package
_LARGE = 3e38  # Near the end of a 32-bit float's range, which protobuf's parser checks.
# Without these fields a score would pass for zero, and a program for one with less code. So the
# loss of one takes the message around it too. A program without files is then read again.
_VITAL = {
    "AlphaEvolveEvaluationScore": {"metric", "score"},
    "AlphaEvolveSourceFile": {"path", "content"},
    "AlphaEvolveProgramContent": {"files"},
}


def document_in(body: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(body or b"{}"), dict):
            return document
    raise UnavailableError(_UNEXPECTED)


def parse_reply(document: dict[str, Any], response_type: type[M]) -> M:
    """Fields that are unknown or cannot be read are dropped, and an unknown state becomes 0."""
    response = response_type()
    if isinstance(response, lro.Operation):
        _read_operation(document, response)
        return response
    odd: list[str] = []
    lost = _read(document, response, odd)
    if odd:
        _log.warning("A reply had odd fields", extra={"kind": response.DESCRIPTOR.name})
        if lost and not response.ByteSize():  # It must not pass for an empty list.
            raise UnavailableError(_UNEXPECTED)
    if getattr(response, "name", None) == "":
        raise UnavailableError("Upstream's reply names no resource.")
    for resource in _resources_in(response):
        _mend(resource)
    return response


class _Field(NamedTuple):
    """What reading needs of a descriptor, whose own attributes are slow.

    Attributes:
        vital: For a message of this API, its vital fields. None for any other type.
        plain: The type of JSON value that needs no conversion, if there is one.
        numbers: Of an enum's values, by name.
    """

    name: str
    repeated: bool
    vital: set[str] | None
    plain: type | None
    numbers: dict[str, int]


@functools.cache
def _fields_of(kind: Descriptor) -> dict[str, _Field]:
    """Returns them under both of their spellings."""
    fields, sample = {}, message_factory.GetMessageClass(kind)()
    for each in kind.fields:
        inner, enum = each.message_type, each.enum_type
        own = inner and inner.file.package == _PACKAGE and not inner.GetOptions().map_entry
        fields[each.name] = fields[each.json_name] = _Field(
            each.name,
            repeated=hasattr(getattr(sample, each.name), "append"),
            vital=_VITAL.get(inner.name, set()) if inner and own else None,
            plain={each.TYPE_STRING: str, each.TYPE_FLOAT: float}.get(each.type),
            numbers={value.name: value.number for value in enum.values} if enum else {},
        )
    return fields


def _read(document: dict[str, Any], message: Message, odd: list[str]) -> set[str]:
    """Returns the fields of which a value was lost. `odd` also gets those of inner messages."""
    fields, lost = _fields_of(message.DESCRIPTOR), set()
    for key, value in document.items():
        if value is None or not (field := fields.get(key)):
            continue
        # One value may stand for a list, and a list of one for the value.
        values = value if isinstance(value, list) else [value]
        fits = field.repeated or len(values) == 1
        for each in values:
            if not (fits and _add(each, message, field, odd)):
                lost.add(field.name)
    odd += lost
    return lost


def _add(value: Any, message: Message, field: _Field, odd: list[str]) -> bool:
    """Adds one value to a field, and says whether it could."""
    if field.vital is None:
        try:
            _add_simple(value, message, field)
        except _UNREADABLE:
            return False
        return True
    if not isinstance(value, dict):
        return False
    place = getattr(message, field.name)
    (inner := place.add() if field.repeated else place).SetInParent()
    if _read(value, inner, odd).isdisjoint(field.vital):
        return True
    if field.repeated:
        del place[-1]
    else:
        message.ClearField(field.name)
    return False


def _add_simple(value: Any, message: Message, field: _Field) -> None:
    """Protobuf's parser is slow, so it gets only the values that need converting."""
    if field.plain is str and type(value) is int and field.name != "content":
        value = str(value)  # An ID or a token.
    if type(value) is str and value in field.numbers:
        value = field.numbers[value]
    elif (isinstance(value, float) and not abs(value) < _LARGE) or type(value) is not field.plain:
        document = {field.name: [value] if field.repeated else value}
        message.MergeFrom(json_format.ParseDict(document, type(message)(), True))
        return
    if field.repeated:
        getattr(message, field.name).append(value)
    else:
        setattr(message, field.name, value)


def _entries_of(response: Message) -> Any:
    """Returns the resources that a reply lists, or else the reply itself."""
    if hasattr(response, "name"):
        return [response]
    lists = (value for field, value in response.ListFields() if field.message_type)
    return next(lists, [])


def _resources_in(response: Message) -> Sequence[Any]:
    """Takes out those without a name, of which nothing can be made."""
    entries: list[Any] = _entries_of(response)
    for place in reversed(range(len(entries))):
        if not entries[place].name:
            del entries[place]
    return entries


def _read_operation(document: dict[str, Any], operation: lro.Operation) -> None:
    """Leaves out the metadata and the response, whose types Google has not published."""
    _read({key: document.get(key) for key in ("name", "done")}, operation, [])
    if error := document.get("error"):
        operation.error.CopyFrom(status_from_json(error))


def _mend(resource: Any) -> None:
    state = resource.DESCRIPTOR.fields_by_name.get("state")
    if state and resource.state not in state.enum_type.values_by_number:
        resource.ClearField("state")
    if not isinstance(resource, pb.AlphaEvolveProgram):
        return
    # Unchecked, as one odd name must cost no others.
    siblings = resource.name.rpartition("/")[0]
    resource.parent_programs[:] = [
        parent if "/" in parent else f"{siblings}/{parent}"
        for parent in resource.parent_programs
        if parent
    ]
    for each in resource.evaluation.scores.scores:
        each.score = each.score  # JSON may leave out a zero, which this makes present.
        resource.state = ProgramState.COMPLETED  # Whatever upstream calls a scored program.
