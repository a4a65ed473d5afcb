"""What the proxy's parts share: the store, the way upstream, and the means to wait and to work."""

import contextlib
import time
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ae_grpc.errors import ApiError, ResourceExhaustedError, UnavailableError
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.monitoring.metrics import Metrics
from ae_proxy.settings import Settings
from ae_proxy.signals import Signals
from ae_proxy.store.connection import Transaction
from ae_proxy.store.database import Database
from ae_proxy.tasks import Tasks
from ae_proxy.upstream.gateway import Gateway

T = TypeVar("T")
Clock = Callable[[], float]


@dataclass
class Runtime:
    db: Database
    upstream: Gateway
    settings: Settings
    metrics: Metrics
    clock: Clock = time.time
    signals: Signals = field(default_factory=Signals)
    tasks: Tasks = field(default_factory=Tasks)
    waiters: int = 0

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        """Counts a call that may wait for long, and refuses it if there are too many."""
        if self.waiters >= self.settings.max_waiters:
            raise ResourceExhaustedError(
                f"{self.waiters} calls are waiting already, which is the proxy's limit.",
                ErrorReason.ERROR_REASON_TOO_MANY_WAITERS,
            )
        self.waiters += 1
        try:
            yield
        finally:
            self.waiters -= 1

    async def write_patiently(self, change: Callable[[Transaction], T], *, sync: bool = True) -> T:
        """Holds on to what only upstream's reply told, until the disk takes it."""
        while True:
            try:
                return await self.db.write(change, sync=sync)
            except UnavailableError:
                await self.signals.sleep(self.settings.backoff.delay(4))

    def repeat(self, duty: Callable[[], Coroutine[Any, Any, None]], interval: float) -> None:
        """Runs one pass of a duty every `interval` seconds, until shutdown."""

        async def loop() -> None:
            while True:
                await self.signals.sleep(interval)
                with contextlib.suppress(ApiError):  # The next pass tries again.
                    await duty()

        self.tasks.start(duty, loop)
