"""The RPCs that the proxy serves. Each has a request type of its own, which identifies it."""

from google.longrunning import operations_proto_pb2
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message

from ae_grpc import v1alpha as pb
from ae_grpc.errors import ApiError
from ae_grpc.v1alpha import (
    access_service_pb2,
    alpha_evolve_service_pb2,
    analysis_service_pb2,
    engine_service_pb2,
    proxy_service_pb2,
    session_service_pb2,
)

SERVICES: list[ServiceDescriptor] = [
    service
    for module in (
        access_service_pb2,
        alpha_evolve_service_pb2,
        analysis_service_pb2,
        engine_service_pb2,
        operations_proto_pb2,
        proxy_service_pb2,
        session_service_pb2,
    )
    for service in module.DESCRIPTOR.services_by_name.values()
]
METHODS: dict[str, MethodDescriptor] = {
    method.input_type.full_name: method for service in SERVICES for method in service.methods
}

# For one message on any hop. gRPC's own 4 MiB is less than a batch of large programs.
MAX_MESSAGE_BYTES = 64 << 20


def method_of(request: Message) -> MethodDescriptor:
    """Returns the RPC that takes this request."""
    return METHODS[request.DESCRIPTOR.full_name]


def resource_of(request: Message) -> str:
    """Returns the name of the resource that a request is about, or ""."""
    return getattr(request, "name", "") or getattr(request, "parent", "")


def result_of(operation: operations_proto_pb2.Operation) -> pb.AlphaEvolveExperiment:
    """Returns the response of an operation that is done, or raises its error."""
    if operation.HasField("error"):
        raise ApiError.from_status(operation.error)
    return pb.AlphaEvolveExperiment.FromString(operation.response.value)
