"""Making upstream's errors fit to pass on: with a reason, and without lock tokens."""

import re
from collections.abc import Iterable

from grpc import StatusCode

from ae_grpc.errors import ApiError
from ae_grpc.v1alpha import ErrorReason

# Google tells these apart only in its text.
_BY_TEXT = {
    re.compile(pattern): reason
    for pattern, reason in {
        "rejected by a safety policy": ErrorReason.ERROR_REASON_SAFETY_POLICY,
        "concurrently active AlphaEvolve": ErrorReason.ERROR_REASON_EXPERIMENT_LIMIT,
        "LICENSE_|Gemini Enterprise licen[cs]e": ErrorReason.ERROR_REASON_MISSING_LICENCE,
        "SERVICE_DISABLED|API to be enabled": ErrorReason.ERROR_REASON_API_DISABLED,
        "(?i)location.{0,80} not supported": ErrorReason.ERROR_REASON_UNSUPPORTED_LOCATION,
    }.items()
}
_BY_CODE = {
    StatusCode.UNAUTHENTICATED: ErrorReason.ERROR_REASON_BAD_CREDENTIALS,
    StatusCode.PERMISSION_DENIED: ErrorReason.ERROR_REASON_MISSING_ROLE,
    StatusCode.RESOURCE_EXHAUSTED: ErrorReason.ERROR_REASON_UPSTREAM_QUOTA,
} | dict.fromkeys(
    (
        StatusCode.UNAVAILABLE,
        StatusCode.DEADLINE_EXCEEDED,
        StatusCode.INTERNAL,
        StatusCode.UNKNOWN,
        StatusCode.ABORTED,
        StatusCode.CANCELLED,
    ),
    ErrorReason.ERROR_REASON_UPSTREAM_UNAVAILABLE,
)
_QUOTED_TOKEN = re.compile(r"token: '([^']+)'")
_HIDDEN = "[hidden]"


def diagnosed(error: ApiError, lock_tokens: Iterable[str] = ()) -> ApiError:
    """Returns the error with its code, message and details, less any token that they quote."""
    status = error.to_status()
    details = " ".join(each.value.decode(errors="ignore") for each in status.details)
    text = f"{status.message} {details}"
    secrets = {*lock_tokens, *_QUOTED_TOKEN.findall(text)} - {""}
    for secret in secrets:
        status.message = status.message.replace(secret, _HIDDEN)
    for detail in list(status.details):
        if any(secret.encode() in detail.value for secret in secrets):
            status.details.remove(detail)
    reason = next((reason for pattern, reason in _BY_TEXT.items() if pattern.search(text)), None)
    return ApiError.from_status(
        status, reason or _BY_CODE.get(error.code, ErrorReason.ERROR_REASON_UNSPECIFIED)
    )
