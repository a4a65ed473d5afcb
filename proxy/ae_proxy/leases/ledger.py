"""Who holds which candidate. Each change checks the lease in the same transaction."""

import logging
import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState, layout_problem, timestamp
from ae_grpc.api.scores import for_upstream, make_failure
from ae_grpc.errors import FailedPreconditionError, InvalidArgumentError
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.base.database import Database, Transaction
from ae_proxy.base.settings import MAX_DEATHS, Clock
from ae_proxy.cache.joined_files import split_joined
from ae_proxy.cache.programs import put
from ae_proxy.store import candidates, catalog, experiments, submissions
from ae_proxy.store.experiments import Experiment
from ae_proxy.telemetry.metrics import Metrics
from ae_proxy.telemetry.traces import Traces

_log = logging.getLogger(__name__)

_EXPIRY_INTERVAL = 0.25  # Seconds, and so how late a dead worker may be noticed.
_MAX_VERSION = 256  # Characters. Any client can store one, and each lease carries it.
_LONGEST_GAP = 1.0  # Seconds between two looks at the leases, unless the proxy itself has stalled.


@dataclass(frozen=True)
class Terms:
    """What a worker asks for."""

    count: int
    duration: float
    worker: str = ""


@dataclass
class Ledger:
    _db: Database
    _metrics: Metrics
    traces: Traces
    _clock: Clock
    _looked_at: float | None = None

    async def admit(
        self, experiment: Experiment, acquired: Sequence[pb.AlphaEvolveProgram]
    ) -> None:
        """Stores what was acquired from upstream. A bad entry does not cost the others."""

        def change(tx: Transaction) -> None:
            for program in acquired:
                try:
                    self._admit(tx, experiment, program)
                except InvalidArgumentError as error:  # From its name, before any write.
                    _log.error("A candidate cannot be used: %s", error)

        await self._db.write_until_stored(change, sync=True)

    async def grant(self, experiment: Experiment, terms: Terms) -> list[pb.AlphaEvolveProgram]:
        """Leases free candidates. If the caller leaves meanwhile, they are free again."""
        granted: list[pb.AlphaEvolveProgram] = []

        def take(tx: Transaction) -> None:
            for row_id in candidates.free_ones(tx, experiment.id, terms.count):
                program = catalog.by_id(tx, row_id)
                program.lock_token = token = secrets.token_hex(16)
                program.task_version = experiment.task_version[:_MAX_VERSION]
                split_joined(program.content, experiment.seed_paths)
                candidates.lease(tx, row_id, token, terms.worker, terms.duration, self._clock())
                granted.append(program)

        def give_back(tx: Transaction) -> None:
            for program in granted:
                candidates.release(tx, program.name, program.lock_token)

        began, taking = time.time_ns(), self._db.write(take)
        try:
            await taking
        except BaseException:
            self._db.write(give_back).cancel()  # It runs, with nobody to tell.
            raise
        self.traces.leased(granted, terms.worker, began)
        return granted

    async def renew(self, name: str, token: str, duration: float | None) -> float:
        """Returns when the lease now runs out."""

        def change(tx: Transaction) -> float:
            if not (lease := candidates.held(tx, name, token)):
                raise FailedPreconditionError(
                    "The lease has run out or was released, or the candidate has its result.",
                    ErrorReason.ERROR_REASON_LEASE_LOST,
                )
            return candidates.renew(tx, lease.id, duration or lease.duration, self._clock())

        return await self._db.write(change)

    async def release(self, name: str, token: str) -> None:
        await self._db.run(candidates.release, name, token)

    async def watch(self) -> float:
        """One pass of looking for dead workers.

        Time that passes while the proxy is suspended, or in a jump of its clock, counts against no
        lease, since nobody could have renewed in it.
        """
        now = self._clock()
        gap = 0 if self._looked_at is None else now - self._looked_at
        if not 0 <= gap <= _LONGEST_GAP and candidates.count(self._db.read, free=False):
            await self._db.run(candidates.allow_for, max(gap, 0), now)
            _log.warning("The proxy stalled or its clock jumped, by %.0f s. Leases are kept", gap)
        self._looked_at = now
        await self.expire(now)
        return _EXPIRY_INTERVAL

    async def expire(self, now: float) -> None:
        """Takes candidates back from the workers whose leases had run out by then."""
        if candidates.expired(self._db.read, now):
            for lease in await self._db.run(self._take_back, now):
                self._metrics.lease_expiries.inc()
                self.traces.lease_expired(lease.name, lease.worker)
                _log.warning(
                    "A lease ran out", extra={"resource": lease.name, "worker": lease.worker}
                )

    def _take_back(self, tx: Transaction, now: float) -> list[candidates.Lease]:
        expired = candidates.expired(tx, now)
        for lease in expired:
            candidates.free(tx, lease, died=True)
            if lease.deaths + 1 >= MAX_DEATHS:
                reason = f"abandoned: {MAX_DEATHS} workers died while evaluating it"
                self._penalise(tx, experiments.by_id(tx, lease.experiment), lease.id, reason)
        return expired

    def _admit(
        self, tx: Transaction, experiment: Experiment, program: pb.AlphaEvolveProgram
    ) -> None:
        program.state = ProgramState.EVALUATING
        program.ClearField("evaluation")
        if not program.HasField("create_time"):
            program.create_time.CopyFrom(timestamp(self._clock()))
        row_id = put(tx, experiment, program)
        if submissions.send_again(tx, row_id, program.lock_token):  # It has its result already.
            return
        candidates.add(tx, experiment.id, row_id, program.lock_token)
        content = catalog.by_id(tx, row_id).content
        split_joined(content, experiment.seed_paths)
        if problem := layout_problem(content):  # So that no worker in any language has to check.
            self._penalise(tx, experiment, row_id, f"bad files: {problem}")

    def _penalise(self, tx: Transaction, experiment: Experiment, program: int, reason: str) -> None:
        """Fails a candidate on the proxy's own authority, to free its slot upstream."""
        penalty = for_upstream(make_failure(reason), experiment.scoring, measured=False)
        submissions.add(tx, experiment.id, program, penalty, self._clock(), provisional=True)
