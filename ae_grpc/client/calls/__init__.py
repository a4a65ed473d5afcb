"""Every method of the clients, as a description of the call to make.

`Client` and `AsyncClient` differ only in how they carry these out. Names may be plain strings.
`timeout` is in seconds, for each page of a list; unset, it comes from the service config.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

T = TypeVar("T")
Seconds = float | None


def _whole(response: Any) -> Any:
    return response


def nothing(response: Any) -> None:
    return None


@dataclass(frozen=True)
class Call(Generic[T]):
    """A request, its deadline, and how to get a `T` from the response."""

    request: Message
    timeout: Seconds
    result: Callable[[Any], T] = _whole
