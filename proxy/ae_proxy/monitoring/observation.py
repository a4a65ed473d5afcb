"""Counting and logging one call."""

import logging
import time

import grpc
from google.protobuf.message import Message

from ae_grpc.errors import ApiError
from ae_grpc.rpcs import resource_of
from ae_proxy.monitoring.metrics import Metrics

_log = logging.getLogger(__name__)


class Observation:
    """A context manager that lets nothing but an `ApiError` or a cancellation out."""

    def __init__(self, metrics: Metrics, method: str, request: Message | None) -> None:
        self._metrics = metrics
        self._method = method
        self._request = request

    def __enter__(self) -> None:
        self._began = time.perf_counter()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self._note("OK", logging.DEBUG)
        elif isinstance(error, ApiError):
            self._note(error.code.name, logging.INFO, error.message)
        elif isinstance(error, Exception):
            _log.error("A call met a fault of the proxy's own", exc_info=error)
            fault = ApiError("The proxy met a fault of its own. Its log has the details.")
            fault.code = grpc.StatusCode.INTERNAL
            self._note(fault.code.name, logging.DEBUG)
            raise fault from None
        else:
            self._note("CANCELLED", logging.DEBUG)

    def _note(self, code: str, level: int, said: str = "") -> None:
        seconds = time.perf_counter() - self._began
        self._metrics.calls.note(self._method, code, seconds)
        if _log.isEnabledFor(level):
            resource = resource_of(self._request)[:500] if self._request else ""
            fields = {"method": self._method, "code": code, "seconds": round(seconds, 6)}
            _log.log(level, "Call", extra=fields | {"resource": resource, "error": said[:1000]})
