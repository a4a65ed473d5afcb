"""Carrying one call across a proxy's restart. The clients do the calling and the sleeping."""

import math
import time
from typing import Any

from ae_grpc import v1alpha as pb
from ae_grpc.api.rpcs import method_of
from ae_grpc.client.calls import Call
from ae_grpc.client.endpoint import Endpoint, policy_of
from ae_grpc.errors import ApiError, UnavailableError

_PROXY_GONE = (pb.ErrorReason.ERROR_REASON_UNSPECIFIED, pb.ErrorReason.ERROR_REASON_SHUTTING_DOWN)
# The service config cannot count on their request ID, but these clients always give one.
_LAUNCHES = (pb.LaunchExperimentRequest, pb.BeginLaunchRequest)
_FIRST_PATIENCE = 4.0  # Seconds for a proxy that has never answered, whose address may be wrong.
_LONGEST_LOOK = 30.0  # Seconds. gRPC gives up on a connection after 20.
_SECONDS_BETWEEN_LOOKS = 0.05
# A call that keeps failing so soon may be what kills the proxy. A quiet watch outlives any number.
_MOST_RESTARTS = 5
_SOON = 60.0


class Contact:
    """Whether a client's proxy has ever answered it."""

    made = False


class Attempts:
    """Says whether a call is made again, and how long to look for the proxy first.

    Attributes:
        repeatable: If not, the client makes sure that the proxy is up, and calls only once.
    """

    def __init__(self, call: Call[Any], endpoint: Endpoint, contact: Contact) -> None:
        policy = policy_of(method_of(call.request))
        timeout = policy.timeout if call.timeout is None else call.timeout
        self._call = call
        self._endpoint = endpoint
        self._contact = contact
        self._deadline = math.inf if timeout is None else time.monotonic() + timeout
        self._restarts, self._sent_at = 0, 0.0
        self._give_up_at: float | None = None
        self.repeatable = policy.repeatable or isinstance(call.request, _LAUNCHES)

    def next(self) -> Call[Any]:
        """Returns the call, with what is left of its time."""
        self._give_up_at, self._sent_at = None, time.monotonic()
        if self._deadline == math.inf:
            return self._call
        return Call(self._call.request, max(0, self._deadline - self._sent_at))

    def answered(self, response: Any) -> Any:
        self._contact.made = True
        return response

    def received(self, item: Any) -> None:
        """Takes each message of a stream. A watch goes on from its last, and no other can."""
        self._contact.made, self._restarts = True, 0
        if isinstance(self._call.request, pb.WatchExperimentRequest):
            self._call.request.cursor = item.cursor
        else:
            self.repeatable = False

    def failed(self, error: ApiError) -> None:
        """Raises the call's error, unless it is to be repeated once the proxy is back."""
        self._restarts = self._restarts + 1 if time.monotonic() - self._sent_at < _SOON else 1
        self._contact.made |= bool(error.reason)  # Only the proxy gives one.
        if not (_is_gone(error) and self.repeatable and self._restarts <= _MOST_RESTARTS):
            raise error from None

    def look_timeout(self) -> float:
        """Returns the deadline for asking whether the proxy is up."""
        return max(0, min(self._deadline - time.monotonic(), _LONGEST_LOOK))

    def pause_after(self, error: ApiError) -> float | None:
        """Takes a look that failed. Returns the seconds until the next, or None if it is up."""
        now = time.monotonic()
        if not _is_gone(error):
            return None  # Whatever is wrong, the call itself will say.
        if self._give_up_at is None:
            patience = self._endpoint.patience
            if not (self._contact.made or self._endpoint.revive):
                patience = min(patience, _FIRST_PATIENCE)
            self._give_up_at = min(now + patience, self._deadline)
        if now + 2 * _SECONDS_BETWEEN_LOOKS > self._give_up_at:
            raise error from None
        return _SECONDS_BETWEEN_LOOKS


def _is_gone(error: ApiError) -> bool:
    return isinstance(error, UnavailableError) and error.reason in _PROXY_GONE
