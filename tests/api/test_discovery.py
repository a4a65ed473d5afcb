"""The protos against Google's discovery document, with the differences that are meant."""

import importlib.resources
import json
import re

from google.api import annotations_pb2, field_behavior_pb2
from google.protobuf.descriptor import FieldDescriptor

from ae_grpc.api.rpcs import METHODS
from ae_proxy.base.http_mapping import ROUTES

DOCUMENTS = importlib.resources.files("googleapiclient") / "discovery_cache" / "documents"
DISCOVERY = json.loads((DOCUMENTS / "discoveryengine.v1alpha.json").read_bytes())
PREFIX = "GoogleCloudDiscoveryengineV1alpha"

# In Google's reference, and not in its schema.
FROM_THE_REFERENCE = {
    "ours only: AlphaEvolveExperimentConfigRunSettings.idleTimeout",
    "ours only: AlphaEvolveExperimentConfigGenerationSettingsModelConfig.temperature",
    "ours only: StartExperimentRequest.desiredProgramsCount",
    "ours only: StartExperimentRequest.initialProgram",
}
# The proxy's own, which never go upstream.
OF_THE_PROXY = {
    "ours only: AlphaEvolveExperiment.generator",
    "ours only: AlphaEvolveExperiment.stop",
    "ours only: AlphaEvolveExperiment.owner",
    "ours only: AlphaEvolveExperiment.labels",
    "ours only: ListAlphaEvolveExperimentsRequest.owner",
    "ours only: ListAlphaEvolveExperimentsRequest.labels",
    "ours only: AlphaEvolveProgram.traceparent",
    "ours only: AlphaEvolveProgram.taskVersion",
    "ours only: AlphaEvolveExperimentConfigEvolutionSettings.noTuning",
    "ours only: AlphaEvolveExperiment.failureReason",
    "ours only: GetAlphaEvolveExperimentRequest.allowStale",
    "ours only: GetAlphaEvolveExperimentRequest.paced",
    "ours only: ListAlphaEvolveExperimentsRequest.returnPartialSuccess",
    "ours only: ListAlphaEvolveExperimentsResponse.unreachable",
    "ours only: GetAlphaEvolveProgramRequest.allowStale",
    "ours only: ListAlphaEvolveProgramsRequest.allowStale",
    "ours only: ListAlphaEvolveProgramsRequest.nickname",
    "ours only: ListAlphaEvolveProgramsRequest.oldestFirst",
    "ours only: ListAlphaEvolveProgramsRequest.omitContent",
}
# The schema lists single states, yet describes expressions with OR, which need free text.
WIDENED = {"type: ListAlphaEvolveProgramsRequest.stateFilter"}
# Of sessions and engines only what experiments need is kept.
PARTIAL = {"Session", "Engine", "GetSessionRequest", "ListEnginesRequest"}

SCALARS = {
    FieldDescriptor.TYPE_STRING: ("string", None),
    FieldDescriptor.TYPE_BOOL: ("boolean", None),
    FieldDescriptor.TYPE_INT32: ("integer", "int32"),
    FieldDescriptor.TYPE_INT64: ("string", "int64"),
    FieldDescriptor.TYPE_FLOAT: ("number", "float"),
}
WELL_KNOWN = {"Timestamp": ("string", "google-datetime"), "Duration": ("string", "google-duration")}


def their_methods(resource=DISCOVERY):
    yield from resource.get("methods", {}).values()
    for child in resource.get("resources", {}).values():
        yield from their_methods(child)


def shape(verb, path):
    return verb, re.sub(r"\{\w+\}", "*", path)


THEIRS = {shape(m["httpMethod"], "/" + m["flatPath"]): m for m in their_methods()}


def our_methods():
    for name, route in ROUTES.items():
        if METHODS[name].containing_service.name != "Operations":
            rule = METHODS[name].GetOptions().Extensions[annotations_pb2.http]
            path = re.sub(r"\{\w+=(.*?)\}", r"\1", getattr(rule, route.verb.lower()))
            yield METHODS[name], route, shape(route.verb, path)


def schema_name(message):
    if message.file.package != "ae_grpc.v1alpha":
        return "".join(part[0].upper() + part[1:] for part in message.full_name.split("."))
    return PREFIX + message.full_name.removeprefix("ae_grpc.v1alpha.").replace(".", "")


def our_type(field):
    if field.enum_type:
        single = ("string", None, [value.name for value in field.enum_type.values])
    elif not field.message_type:
        single = (*SCALARS[field.type], None)
    elif field.message_type.name in WELL_KNOWN:
        single = (*WELL_KNOWN[field.message_type.name], None)
    else:
        single = schema_name(field.message_type)
    return [single] if field.is_repeated else single


def their_type(spec):
    if spec.get("type") == "array":
        return [their_type(spec["items"])]
    return spec.get("$ref") or (spec["type"], spec.get("format"), spec.get("enum"))


def field_differences(message, theirs):
    label = schema_name(message).removeprefix(PREFIX)
    ours = {field.json_name: field for field in message.fields}
    yield from (f"ours only: {label}.{name}" for name in ours.keys() - theirs.keys())
    if label not in PARTIAL:
        yield from (f"theirs only: {label}.{name}" for name in theirs.keys() - ours.keys())
    for name in ours.keys() & theirs.keys():
        if our_type(ours[name]) != their_type(theirs[name]):
            yield f"type: {label}.{name}"
        behaviours = ours[name].GetOptions().Extensions[field_behavior_pb2.field_behavior]
        if theirs[name].get("readOnly") and field_behavior_pb2.OUTPUT_ONLY not in behaviours:
            yield f"not output only: {label}.{name}"


def our_messages():
    pending = [
        m
        for method, _, _ in our_methods()
        for m in method.input_type.file.message_types_by_name.values()
    ]
    seen = {}
    while pending:
        message = pending.pop()
        if message.file.package == "ae_grpc.v1alpha" and schema_name(message) not in seen:
            seen[schema_name(message)] = message
            pending += [f.message_type for f in message.fields if f.message_type and f.number < 100]
    return seen


def test_every_alphaevolve_method_has_its_route():
    theirs = {key: m for key, m in THEIRS.items() if "/alphaEvolveExperiments" in key[1]}
    for verb, path in theirs:
        assert sum(bool(r.name_in(verb, path.replace("*", "1"))) for r in ROUTES.values()) == 1, (
            path
        )
    service = [m for m, _, _ in our_methods() if m.containing_service.name == "AlphaEvolveService"]
    assert (len(service), len(theirs)) == (11, 12)  # The twelfth is the operations mixin's.


def test_the_protos_differ_from_the_schema_only_as_intended():
    differences, messages = set(), our_messages()
    for method, route, key in our_methods():
        theirs = THEIRS[key]
        assert theirs["response"]["$ref"] == schema_name(method.output_type)
        fields = dict(theirs["parameters"])
        if route.body == "*":
            assert theirs["request"]["$ref"] == schema_name(method.input_type)
            fields |= DISCOVERY["schemas"][theirs["request"]["$ref"]]["properties"]
        elif "request" in theirs:
            fields[route.body] = theirs["request"]
        differences.update(field_differences(messages.pop(schema_name(method.input_type)), fields))
    for name, message in messages.items():
        differences.update(field_differences(message, DISCOVERY["schemas"][name]["properties"]))
    assert differences == FROM_THE_REFERENCE | OF_THE_PROXY | WIDENED


def test_every_alphaevolve_schema_has_its_message():
    pattern = re.compile(
        f"{PREFIX}.*(AlphaEvolve|AcquirePrograms|SubmitPrograms|(Start|Resume)Experiment)"
    )
    assert {name for name in DISCOVERY["schemas"] if pattern.match(name)} <= our_messages().keys()
