"""Liveness and readiness.

Neither depends on upstream: during an outage the proxy must go on taking results.
"""

from grpc_health.v1 import health, health_pb2

from ae_grpc.rpcs import SERVICES
from ae_proxy.store.database import Database

_Status = health_pb2.HealthCheckResponse
_READINESS = ("", "readiness", *(service.full_name for service in SERVICES))


class Health:
    """Ready means able to store a result, and not draining. Live means answering at all."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._draining = False
        self.ready = False
        self.servicer = health.aio.HealthServicer()

    async def refresh(self) -> None:
        ready = await self._db.is_writable() and not self._draining
        if ready != self.ready:
            self.ready = ready
            await self.servicer.set("liveness", _Status.SERVING)
            for name in _READINESS:
                await self.servicer.set(name, _Status.SERVING if ready else _Status.NOT_SERVING)

    async def begin_draining(self) -> None:
        self._draining = True
        await self.refresh()
