"""Who holds which candidate. Each change is one guarded update."""

import logging
import secrets
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.content import layout_problem
from ae_grpc.errors import FailedPreconditionError, InvalidArgumentError
from ae_grpc.states import ProgramState
from ae_grpc.times import timestamp
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.cache.experiments import Experiment
from ae_proxy.cache.joined import split_joined
from ae_proxy.cache.mirror import Mirror
from ae_proxy.outbox.intake import Intake
from ae_proxy.runtime import Runtime
from ae_proxy.settings import MAX_DEATHS
from ae_proxy.store import catalog
from ae_proxy.store.connection import Transaction

_log = logging.getLogger(__name__)

_FREE = "lease = NULL, worker = NULL, duration = NULL, expiry = NULL"
_HELD = "program = (SELECT id FROM programs WHERE name = ?) AND lease = ?"

LEASES = """SELECT p.id, p.name, c.* FROM candidates c CROSS JOIN programs p ON p.id = c.program
    WHERE lease IS NOT NULL"""


def lease_from(row: sqlite3.Row) -> pb.Lease:
    """Reads a row of `LEASES`."""
    expiry = timestamp(row["expiry"])
    return pb.Lease(
        program=row["name"], worker=row["worker"], expire_time=expiry, deaths=row["deaths"]
    )


@dataclass(frozen=True)
class Terms:
    """What a worker asks for."""

    count: int
    duration: float
    worker: str = ""


class Ledger:
    def __init__(self, runtime: Runtime, mirror: Mirror, intake: Intake) -> None:
        self._runtime = runtime
        self._mirror = mirror
        self._intake = intake

    def count(self, experiment: int, *, free: bool) -> int:
        """Counts the candidates that are free, or those that are leased."""
        query = "SELECT count(*) FROM candidates WHERE experiment = ? AND lease IS"
        row = self._runtime.db.read.small_row(f"{query} {'' if free else 'NOT'} NULL", experiment)
        return int(row[0]) if row else 0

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

        await self._runtime.write_patiently(change)

    async def grant(self, experiment: Experiment, terms: Terms) -> list[pb.AlphaEvolveProgram]:
        """Leases free candidates. If the caller leaves meanwhile, they are free again."""
        granted: list[pb.AlphaEvolveProgram] = []

        def take(tx: Transaction) -> None:
            free = "SELECT program FROM candidates WHERE experiment = ? AND lease IS NULL LIMIT ?"
            for (row_id,) in tx.rows(free, experiment.id, terms.count):
                program = catalog.by_id(tx, row_id)
                program.lock_token = secrets.token_hex(16)
                split_joined(program.content, experiment.seed_paths)
                tx.run(
                    """UPDATE candidates SET lease = ?, worker = ?, duration = ?3, expiry = ?3 + ?
                    WHERE program = ?""",
                    program.lock_token, terms.worker, terms.duration, self._runtime.clock(), row_id,
                )  # fmt: skip
                tx.run("INSERT INTO lease_tokens VALUES (?, ?)", row_id, program.lock_token)
                granted.append(program)
            self._runtime.signals.notify_on_commit(tx, experiment.id)

        def give_back(tx: Transaction) -> None:
            for program in granted:
                self._release(tx, program.name, program.lock_token)

        taking = self._runtime.db.write(take)
        try:
            await taking
        except BaseException:
            self._runtime.db.write(give_back).cancel()  # It runs, with nobody to tell.
            raise
        return granted

    async def renew(self, name: str, token: str, duration: float | None) -> float:
        """Returns when the lease now runs out."""
        rows = await self._runtime.db.write(
            lambda tx: tx.rows(
                f"""UPDATE candidates SET duration = coalesce(?1, duration),
                expiry = coalesce(?1, duration) + ?2 WHERE {_HELD} RETURNING expiry""",
                duration, self._runtime.clock(), name, token,
            )
        )  # fmt: skip
        if not rows:
            raise FailedPreconditionError(
                "The lease has run out or was released, or the candidate has its result.",
                ErrorReason.ERROR_REASON_LEASE_LOST,
            )
        return float(rows[0]["expiry"])

    async def release(self, name: str, token: str) -> None:
        await self._runtime.db.write(lambda tx: self._release(tx, name, token))

    async def expire(self) -> None:
        """Takes candidates back from dead workers. One that keeps killing them gets a penalty."""
        now = self._runtime.clock()

        def change(tx: Transaction) -> list[sqlite3.Row]:
            expired = tx.rows(f"{LEASES} AND expiry <= ?", now)
            for row in expired:
                tx.run(
                    f"UPDATE candidates SET deaths = deaths + 1, {_FREE} WHERE program = ?",
                    row["id"],
                )
                if row["deaths"] + 1 >= MAX_DEATHS:
                    reason = f"abandoned: {MAX_DEATHS} workers died while evaluating it"
                    self._intake.penalise(tx, row["experiment"], row["id"], reason)
                self._runtime.signals.notify_on_commit(tx, row["experiment"])
            return expired

        if self._runtime.db.read.row("SELECT 1 FROM candidates WHERE expiry <= ? LIMIT 1", now):
            for row in await self._runtime.db.write(change):
                self._runtime.metrics.lease_expiries.inc()
                _log.warning(
                    "A lease ran out", extra={"resource": row["name"], "worker": row["worker"]}
                )

    async def recover(self) -> None:
        """At start-up: nobody could renew while the proxy was down, so every lease starts anew."""
        await self._runtime.db.run(
            "UPDATE candidates SET expiry = duration + ?", self._runtime.clock()
        )

    def _admit(
        self, tx: Transaction, experiment: Experiment, program: pb.AlphaEvolveProgram
    ) -> None:
        program.state = ProgramState.EVALUATING
        program.ClearField("evaluation")
        if not program.HasField("create_time"):
            program.create_time.CopyFrom(timestamp(self._runtime.clock()))
        row_id = self._mirror.put(tx, experiment, program)
        if self._intake.offer_again(tx, row_id, program.lock_token):
            return
        tx.run(
            """INSERT INTO candidates (program, experiment, upstream_token) VALUES (?, ?, ?)
            ON CONFLICT (program) DO UPDATE SET upstream_token = excluded.upstream_token""",
            row_id, experiment.id, program.lock_token,
        )  # fmt: skip
        content = catalog.by_id(tx, row_id).content
        split_joined(content, experiment.seed_paths)
        if problem := layout_problem(content):  # So that no worker in any language has to check.
            self._intake.penalise(tx, experiment.id, row_id, f"bad files: {problem}")

    def _release(self, tx: Transaction, name: str, token: str) -> None:
        update = f"UPDATE candidates SET {_FREE} WHERE {_HELD} RETURNING experiment"
        for (experiment,) in tx.rows(update, name, token):
            self._runtime.signals.notify_on_commit(tx, experiment)
