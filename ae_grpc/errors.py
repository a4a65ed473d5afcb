"""The errors of ae-grpc, and their form on the wire."""

from collections.abc import Iterable
from typing import ClassVar, TypeVar

import grpc
from google.protobuf import any_pb2
from google.protobuf.message import Message
from google.rpc import error_details_pb2, status_pb2

from ae_grpc.v1alpha import ErrorReason

# What a person can do about each reason.
_REMEDIES = {
    ErrorReason.ERROR_REASON_BAD_TOKEN: (
        "Set AE_PROXY_TOKEN to a token from `ae proxy token add`, or to the proxy's own, which is "
        "in the file `token` in its state folder."
    ),
    ErrorReason.ERROR_REASON_ROLE_TOO_LOW: "`ae proxy token show` describes the token in use.",
    ErrorReason.ERROR_REASON_OUT_OF_SCOPE: "`ae proxy token show` describes the token in use.",
    ErrorReason.ERROR_REASON_OWNER_BUDGET_SPENT: (
        "Ask for less, stop another of its runs, or have an admin use `ae proxy token set`."
    ),
    ErrorReason.ERROR_REASON_PROJECT_NOT_ALLOWED: (
        "Use an allowed project, or ask the proxy's operator to add --allow-project."
    ),
    ErrorReason.ERROR_REASON_STORAGE_FAILED: (
        "Free some space on the disk that holds the proxy's state folder."
    ),
    ErrorReason.ERROR_REASON_UPSTREAM_QUOTA: "If this lasts, lower the experiment's concurrency.",
    ErrorReason.ERROR_REASON_BAD_CREDENTIALS: (
        "Where the proxy runs, use `gcloud auth application-default login`, or point "
        "GOOGLE_APPLICATION_CREDENTIALS at a credentials file."
    ),
    ErrorReason.ERROR_REASON_MISSING_ROLE: (
        "Grant the proxy's account roles/discoveryengine.editor on the project (user and viewer "
        "are not enough), and check that it has a Gemini Enterprise licence."
    ),
    ErrorReason.ERROR_REASON_QUOTA_PROJECT: (
        "Grant the proxy's account roles/serviceusage.serviceUsageConsumer on that project, or "
        "choose another with `gcloud auth application-default set-quota-project PROJECT`."
    ),
    ErrorReason.ERROR_REASON_MISSING_LICENCE: (
        "Assign a Gemini Enterprise licence seat to the proxy's account."
    ),
    ErrorReason.ERROR_REASON_API_DISABLED: (
        "Run `gcloud services enable discoveryengine.googleapis.com aiplatform.googleapis.com` "
        "for the project."
    ),
    ErrorReason.ERROR_REASON_EXPERIMENT_LIMIT: (
        "On the local engine, end old ones with `ae experiment stop NAME` or `ae experiment stop "
        "--all`. On Google, wait until one has ended or paused, delete one, or use another "
        "location. Lowering the concurrency does not help."
    ),
    ErrorReason.ERROR_REASON_BUDGET_SPENT: (
        "To go on, give `ae run` or `ae experiment resume` a further limit, or --clear-limits."
    ),
    ErrorReason.ERROR_REASON_UNSUPPORTED_LOCATION: "Use the location global, us or eu.",
    ErrorReason.ERROR_REASON_SAFETY_POLICY: (
        "Keep the problem text plain and the insights short, and leave data sets out of both."
    ),
    ErrorReason.ERROR_REASON_EXPERIMENT_PAUSED: (
        "Resume it with `ae experiment resume`, and the proxy delivers what is waiting."
    ),
    ErrorReason.ERROR_REASON_LOCK_EXPIRED: (
        "Keep a worker running: the proxy delivers the result when the candidate is offered again."
    ),
}


DOMAIN = "ae-grpc"
# Seconds. Quotas refill by the minute, and a much longer wait could outlast a candidate's lock.
MAX_RETRY_AFTER = 120.0

_Detail = TypeVar("_Detail", bound=Message)
_CODES = {code.value[0]: code for code in grpc.StatusCode}
_TRANSIENT_CODES = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,  # What a server that is stopping may answer.
}
_TRANSIENT_REASONS = {
    ErrorReason.ERROR_REASON_RATE_LIMITED,
    ErrorReason.ERROR_REASON_TOO_MANY_WAITERS,
    ErrorReason.ERROR_REASON_UPSTREAM_QUOTA,
    ErrorReason.ERROR_REASON_UPSTREAM_UNAVAILABLE,
}


class Error(Exception):
    """The root of every error that ae-grpc raises.

    Attributes:
        message: What went wrong.
        remedy: What a person can do about it, or "".
    """

    def __init__(self, message: str, *, remedy: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        gap = "\n" if "\n" in self.message else " "
        return f"{self.message}{gap}{self.remedy}".rstrip()

    def as_json(self) -> dict[str, str]:
        return {"message": self.message, "remedy": self.remedy}


class TaskError(Error):
    """A task's files or its evaluator cannot be used as they are."""


class ClosedError(Error):
    """A client or an evaluator was used after its `close`."""


class StalledError(Error):
    """No candidate came within a worker's `stall_limit`."""


class OutageError(Error):
    """The seed failed on a worker's machine for all of its `outage_limit`."""


class ApiError(Error):
    """A call failed. There is a subclass for each status code that callers tell apart.

    Attributes:
        code: The gRPC status code.
        reason: An `ErrorReason`, to be matched in place of the message.
        details: Any further details, upstream's own among them.
    """

    code: grpc.StatusCode = grpc.StatusCode.UNKNOWN
    _subclasses: ClassVar[dict[grpc.StatusCode, type["ApiError"]]] = {}

    def __init_subclass__(cls) -> None:
        cls._subclasses.setdefault(cls.code, cls)

    def __init__(
        self,
        message: str,
        reason: ErrorReason.ValueType = ErrorReason.ERROR_REASON_UNSPECIFIED,
        *,
        remedy: str = "",
        details: Iterable[any_pb2.Any] = (),
    ) -> None:
        super().__init__(message, remedy=remedy or _REMEDIES.get(reason, ""))
        self.reason = reason
        self.details = list(details)

    @property
    def transient(self) -> bool:
        """Whether the same call may succeed later with nobody doing anything."""
        return self.code in _TRANSIENT_CODES or self.reason in _TRANSIENT_REASONS

    @property
    def needs_login(self) -> bool:
        """Whether the proxy's Google credentials are missing, expired or refused."""
        return self.reason == ErrorReason.ERROR_REASON_BAD_CREDENTIALS

    @property
    def needs_someone(self) -> bool:
        """Whether a run waits until a person has seen to a login, or to its model."""
        return self.needs_login or self.reason == ErrorReason.ERROR_REASON_MODEL_UNAVAILABLE

    @property
    def beyond_role(self) -> bool:
        """Whether the caller's role forbids the call, as a worker's does listing and resuming."""
        return self.reason == ErrorReason.ERROR_REASON_ROLE_TOO_LOW

    @property
    def recoverable(self) -> bool:
        """Whether a run that is under way should wait: for time to pass, or for a new login."""
        return self.transient or self.needs_login

    @property
    def retry_after(self) -> float:
        """The seconds that the server asked callers to wait, up to two minutes, or 0."""
        info = self.detail(error_details_pb2.RetryInfo)
        return min(max(0, info.retry_delay.ToMilliseconds() / 1000), MAX_RETRY_AFTER) if info else 0

    def detail(self, kind: type[_Detail]) -> _Detail | None:
        """Returns the first detail of this message type."""
        found = kind()
        return found if any(each.Unpack(found) for each in self.details) else None

    def as_json(self) -> dict[str, str]:
        return super().as_json() | {"code": self.code.name, "reason": ErrorReason.Name(self.reason)}

    def to_status(self) -> status_pb2.Status:
        status = status_pb2.Status(code=self.code.value[0], message=self.message)
        if self.reason or self.remedy:
            info = error_details_pb2.ErrorInfo(reason=ErrorReason.Name(self.reason), domain=DOMAIN)
            if self.remedy:
                info.metadata["remedy"] = self.remedy
            status.details.add().Pack(info)
        status.details.extend(self.details)
        return status

    def to_bytes(self) -> bytes:
        return self.to_status().SerializeToString()

    @staticmethod
    def from_bytes(status: bytes) -> "ApiError":
        return ApiError.from_status(status_pb2.Status.FromString(status))

    @staticmethod
    def from_status(
        status: status_pb2.Status,
        reason: ErrorReason.ValueType = ErrorReason.ERROR_REASON_UNSPECIFIED,
    ) -> "ApiError":
        """Returns the error of the right subclass, with `reason` unless the status has its own."""
        remedy, details = "", []
        for detail in status.details:
            info = error_details_pb2.ErrorInfo()
            if detail.Unpack(info) and info.domain == DOMAIN:
                reason = dict(ErrorReason.items()).get(info.reason, reason)
                remedy = info.metadata.get("remedy", "")
            else:
                details.append(detail)
        code = _CODES.get(status.code, grpc.StatusCode.UNKNOWN)
        kind = ApiError._subclasses.get(code, ApiError)
        error = kind(status.message, reason, remedy=remedy, details=details)
        error.code = code
        return error


class InvalidArgumentError(ApiError):
    """The request is wrong whatever the state of things."""

    code = grpc.StatusCode.INVALID_ARGUMENT


class NotFoundError(ApiError):
    """The resource does not exist."""

    code = grpc.StatusCode.NOT_FOUND


class AlreadyExistsError(ApiError):
    """The name or request ID is taken."""

    code = grpc.StatusCode.ALREADY_EXISTS


class FailedPreconditionError(ApiError):
    """The resource is in the wrong state for this call."""

    code = grpc.StatusCode.FAILED_PRECONDITION


class OutOfRangeError(ApiError):
    """A watch's cursor is from another history than the proxy's, as after a restore."""

    code = grpc.StatusCode.OUT_OF_RANGE


class AbortedError(ApiError):
    """The work was cut short, and can be asked for again."""

    code = grpc.StatusCode.ABORTED


class UnauthenticatedError(ApiError):
    """The proxy refused the caller's token, or upstream refused the proxy's credentials."""

    code = grpc.StatusCode.UNAUTHENTICATED


class PermissionDeniedError(ApiError):
    """The caller is known, but may not do this."""

    code = grpc.StatusCode.PERMISSION_DENIED


class ResourceExhaustedError(ApiError):
    """A quota or a limit was reached. `transient` says whether waiting helps."""

    code = grpc.StatusCode.RESOURCE_EXHAUSTED


class UnavailableError(ApiError):
    """The proxy or its upstream cannot answer now."""

    code = grpc.StatusCode.UNAVAILABLE


class DeadlineExceededError(ApiError):
    """No answer came in time. The call may have taken effect all the same."""

    code = grpc.StatusCode.DEADLINE_EXCEEDED


class UnimplementedError(ApiError):
    """The server does not offer this."""

    code = grpc.StatusCode.UNIMPLEMENTED
