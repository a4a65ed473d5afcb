"""What `Client` and `AsyncClient` share: everything but the call itself."""

import inspect
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

from google.longrunning import operations_pb2_grpc
from google.longrunning import operations_proto_pb2 as lro

from ae_grpc import v1alpha as pb
from ae_grpc.api.rpcs import method_of, resource_of
from ae_grpc.client.calls import Call, google
from ae_grpc.client.endpoint import Endpoint
from ae_grpc.client.restarts import Attempts, Contact
from ae_grpc.errors import ApiError, ClosedError, DeadlineExceededError
from ae_grpc.v1alpha import (
    access_service_pb2_grpc,
    alpha_evolve_service_pb2_grpc,
    analysis_service_pb2_grpc,
    engine_service_pb2_grpc,
    proxy_service_pb2_grpc,
    session_service_pb2_grpc,
)

_log = logging.getLogger("ae_grpc")

_Method = TypeVar("_Method", bound=Callable[..., Any])


class BaseClient:
    """The generated stubs on one channel.

    Attributes:
        endpoint: The proxy that the client talks to.
        engine: Where experiments are launched unless a call says otherwise, or "".
    """

    _STUBS: ClassVar[list[Callable[[Any], Any]]] = [
        access_service_pb2_grpc.AccessServiceStub,
        alpha_evolve_service_pb2_grpc.AlphaEvolveServiceStub,
        analysis_service_pb2_grpc.AnalysisServiceStub,
        engine_service_pb2_grpc.EngineServiceStub,
        operations_pb2_grpc.OperationsStub,
        proxy_service_pb2_grpc.ProxyServiceStub,
        session_service_pb2_grpc.SessionServiceStub,
    ]

    def __init__(self, endpoint: Endpoint, engine: str, channel: Any) -> None:
        self.endpoint = endpoint
        self.engine = engine
        self._closed = False
        self._contact = Contact()
        self._check_health = channel.unary_unary("/grpc.health.v1.Health/Check")
        self._rpcs = {
            name: rpc for stub in self._STUBS for name, rpc in vars(stub(channel)).items()
        }

    def _require_open(self) -> None:
        """Raises `ClosedError` after `close`."""
        if self._closed:
            raise ClosedError("This client has been closed.", remedy="Connect again.") from None

    def _invoke(self, call: Call[Any]) -> Any:
        """Starts a call on its stub, and returns whatever the stub does."""
        self._require_open()
        request, method = call.request, method_of(call.request)
        match request:
            case (
                pb.LaunchExperimentRequest(parent="", experiment="")
                | pb.FindLaunchRequest(parent="", task_key="")
            ):
                request.parent = self.engine
            case pb.BeginLaunchRequest(launch=pb.LaunchExperimentRequest(parent="", experiment="")):
                request.launch.parent = self.engine
        _log.debug("%s %s", method.name, resource_of(request))
        return self._rpcs[method.name](
            request,
            timeout=call.timeout,
            metadata=self.endpoint.metadata,
            wait_for_ready=False,  # Failing lets a caller say so, or start its private proxy.
        )

    def _look(self, timeout: float) -> Any:
        """Starts the one call that needs no token or role. Any answer shows the proxy is up."""
        self._require_open()
        return self._check_health(b"", timeout=timeout)

    def _error_from(self, failure: Exception) -> ApiError:
        self._require_open()  # Closing cancels the calls that are under way.
        return self.endpoint.error_from(failure)

    def _attempts(self, call: Call[Any]) -> Attempts:
        return Attempts(call, self.endpoint, self._contact)


def named_after(describe: Callable[..., Any], method: _Method) -> _Method:
    """Gives a client's method the name, help and parameters of its description in `calls`."""
    method.__name__ = method.__qualname__ = describe.__name__
    method.__doc__ = describe.__doc__
    this = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    parameters = inspect.signature(describe).parameters.values()
    vars(method)["__signature__"] = inspect.Signature([this, *parameters])
    return method


def turn_page(call: Call[Any], page: Any) -> bool:
    """Points a list's request at the next page, and says whether there is one."""
    request: Any = call.request
    request.page_token = page.next_page_token
    return bool(page.next_page_token)


def waits_for(name: str, timeout: float | None) -> Iterator[Call[lro.Operation]]:
    """Yields calls that wait for an operation, until `timeout` is spent."""
    deadline = None if timeout is None else time.monotonic() + timeout
    while True:
        yield google.wait_operation(name, deadline and max(0, deadline - time.monotonic()))
        if deadline is not None and time.monotonic() >= deadline:
            raise DeadlineExceededError(f"The operation {name} is not done yet. It goes on.")
