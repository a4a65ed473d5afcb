"""The proxy's parts, put together."""

import asyncio
import contextlib
import functools
import time
from pathlib import Path

from ae_grpc.errors import Error
from ae_proxy.cache.eviction import evict
from ae_proxy.cache.experiments import Experiments
from ae_proxy.cache.programs import Programs
from ae_proxy.launches import Launches
from ae_proxy.leases.desk import Desk
from ae_proxy.leases.ledger import Ledger
from ae_proxy.monitoring.gauges import add_gauges
from ae_proxy.monitoring.metrics import Metrics
from ae_proxy.operations import Operations
from ae_proxy.outbox.courier import Courier
from ae_proxy.outbox.delivery import Delivery
from ae_proxy.outbox.intake import Intake
from ae_proxy.outbox.submissions import DELIVERED
from ae_proxy.projects import Projects
from ae_proxy.resources import Resources
from ae_proxy.runtime import Clock, Runtime
from ae_proxy.settings import Settings
from ae_proxy.store import catalog
from ae_proxy.store.database import Database
from ae_proxy.upstream import Upstream
from ae_proxy.upstream.gateway import Gateway
from ae_proxy.watch import Watch

FORMAT_VERSION = 1

_EXPIRY_INTERVAL = 0.25


class Proxy:
    """Everything but the network. The servicers call into its attributes."""

    def __init__(
        self,
        path: Path,
        upstream: Upstream,
        upstream_name: str,
        settings: Settings,
        clock: Clock = time.time,
    ) -> None:
        db = Database(path, FORMAT_VERSION, catalog.SCHEMA, "store/proxy.sql")
        self.path = path
        self._upstream = upstream
        self.upstream_name = upstream_name
        self.projects = Projects(db, settings.allowed_projects)
        metrics = Metrics()
        gateway = Gateway(upstream, self.projects, settings, metrics)
        self.runtime = runtime = Runtime(db, gateway, settings, metrics, clock)
        add_gauges(runtime)
        self.experiments = experiments = Experiments(runtime, self.projects)
        self.programs = programs = Programs(runtime, experiments)
        self.resources = Resources(runtime, experiments, programs.mirror)
        self.operations = Operations(runtime, experiments)
        self.launches = Launches(
            runtime, self.projects, experiments, programs.mirror, self.resources, self.operations
        )
        self.intake = Intake(runtime)
        self._delivery = Delivery(runtime, experiments, programs)
        self.courier = Courier(runtime, self._delivery)
        self.ledger = Ledger(runtime, programs.mirror, self.intake)
        self.desk = Desk(runtime, experiments, programs, self.ledger)
        self.watch = Watch(runtime, experiments, programs)

    async def recover(self) -> None:
        """Claims the state for this upstream, and picks up where the last proxy left off."""
        db = self.runtime.db
        await db.run(
            "INSERT INTO owner SELECT ? WHERE NOT EXISTS (SELECT 1 FROM owner)", self.upstream_name
        )
        if (owner := db.read.value("SELECT upstream FROM owner")) != self.upstream_name:
            raise Error(
                f"{self.path.parent} belongs to the upstream {owner}, not {self.upstream_name}.",
                remedy="Give each upstream a state folder of its own.",
            )
        await self.ledger.recover()
        await self._delivery.recover()
        held = db.read.rows(
            f"""SELECT upstream_token FROM candidates
            UNION SELECT upstream_token FROM submissions WHERE state != {DELIVERED}"""
        )
        await self._upstream.release_locks(keep={token for (token,) in held})

    def start(self) -> None:
        """Starts the background duties."""
        runtime = self.runtime
        self.operations.recover()
        runtime.tasks.start(self.courier, self.courier.run)
        runtime.repeat(self.ledger.expire, _EXPIRY_INTERVAL)
        runtime.repeat(
            functools.partial(evict, runtime, self.experiments), runtime.settings.eviction_interval
        )

    async def drain(self) -> None:
        """Delivers what is due and lets calls upstream finish, for a limited time."""
        self.runtime.signals.close()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.runtime.settings.drain):
                await self.courier.flush()
                await self.runtime.tasks.join()

    async def close(self) -> None:
        """Stops at once. Nothing that was acknowledged is lost."""
        self.runtime.signals.close()
        await self.runtime.tasks.cancel()
        await self.runtime.db.close()
