"""Sharing the proxy between tokens: each one's rate, and reads that give way to others' workers."""

import asyncio
import math
import time
import types
from collections import defaultdict
from collections.abc import Callable, Coroutine, Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from google.protobuf import any_pb2
from google.rpc import error_details_pb2

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import duration
from ae_grpc.errors import ResourceExhaustedError

T = TypeVar("T")

_BURST = 2.0  # Seconds' worth of its rate that a token may use at once.
_LONGEST_DELAY = 2.0  # Seconds that a call waits for its token's rate, before it is refused.
_READ_SHARE = 0.1  # Of the proxy's time, for one token's reads while another's workers are busy.
_BUSY_FOR = 1.0  # Seconds after a worker's call. Longer would slow reads beside idle workers.
_CALL_OVERHEAD = 0.0003  # Seconds that gRPC spends on a call, outside of its handler.
_MAX_WAITING_READS = 1000


@dataclass
class _Account:
    """Times are on the monotonic clock."""

    last_call: float = -math.inf
    next_read: float = -math.inf
    waiting_reads: int = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class Shares:
    """A caller who is made to wait sends less, which a refusal would not bring about."""

    def __init__(self) -> None:
        self._accounts: defaultdict[str, _Account] = defaultdict(_Account)
        # The last two tokens whose workers called, with the time. One of them is another's.
        self._latest = self._before = ("", -math.inf)

    async def keep_rate(self, token: pb.Token, *, refusable: bool) -> None:
        account, now = self._accounts[token.id], time.monotonic()
        due = max(account.last_call + 1 / token.calls_per_second, now - _BURST)
        if due - now <= _LONGEST_DELAY:
            account.last_call = due
        elif refusable:
            rate = f"its rate of {token.calls_per_second:g} calls a second"
            raise _too_many(f"The token {token.id} is over {rate}.", due - now)
        if due > now:
            await asyncio.sleep(min(due - now, _LONGEST_DELAY))

    def note_work(self, token_id: str) -> None:
        if self._latest[0] != token_id:
            self._before = self._latest
        self._latest = token_id, time.monotonic()

    async def read(self, token_id: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Makes a read, after a pause in proportion to the token's last if others need the time."""
        if not self._others_at_work(token_id):
            return await work()
        account = self._accounts[token_id]
        if account.waiting_reads >= _MAX_WAITING_READS:
            raise _too_many(f"The token {token_id} has {_MAX_WAITING_READS} reads waiting.", 1)

        def charge(seconds: float) -> None:
            account.next_read = max(account.next_read, time.monotonic()) + seconds / _READ_SHARE

        account.waiting_reads += 1
        try:
            async with account.turn:
                while (pause := account.next_read - time.monotonic()) > 0:
                    await asyncio.sleep(min(pause, _BUSY_FOR))
                    if not self._others_at_work(token_id):
                        account.next_read = -math.inf
                charge(_CALL_OVERHEAD)
        finally:
            account.waiting_reads -= 1
        return await _timed(work(), charge)

    def _others_at_work(self, token_id: str) -> bool:
        _, called_at = self._before if self._latest[0] == token_id else self._latest
        return time.monotonic() - called_at < _BUSY_FOR


@types.coroutine
def _timed(work: Coroutine[Any, Any, T], charge: Callable[[float], None]) -> Generator[Any, Any, T]:
    """Awaits `work`, and reports each stretch for which it holds the event loop."""
    thrown: BaseException | None = None
    while True:
        began = time.thread_time()
        try:
            awaited = work.throw(thrown) if thrown else work.send(None)
        except StopIteration as end:
            result: T = end.value
            return result
        finally:
            charge(time.thread_time() - began)
        try:
            thrown = yield awaited
        except BaseException as error:
            thrown = error


def _too_many(message: str, retry_after: float) -> ResourceExhaustedError:
    detail = any_pb2.Any()
    detail.Pack(error_details_pb2.RetryInfo(retry_delay=duration(retry_after)))
    reason = pb.ErrorReason.ERROR_REASON_RATE_LIMITED
    return ResourceExhaustedError(message, reason, details=[detail])
