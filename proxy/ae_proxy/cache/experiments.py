"""Experiments as last read from upstream. No state is final, so each copy has an age."""

import json
import math
import sqlite3
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from ae_grpc import v1alpha as pb
from ae_grpc.errors import ApiError, NotFoundError
from ae_grpc.names import ExperimentName, ProgramName, id_of
from ae_grpc.states import ExperimentState
from ae_proxy.projects import Projects
from ae_proxy.runtime import Runtime
from ae_proxy.store.connection import Connection, Transaction

# The topic that wakes the outbox's courier.
OUTBOX = "outbox"


@dataclass(frozen=True)
class Experiment:
    """An experiment's row at one moment."""

    row: sqlite3.Row

    @property
    def id(self) -> int:
        return int(self.row["id"])

    @cached_property
    def name(self) -> ExperimentName:
        return ExperimentName(self.row["name"])

    @property
    def state(self) -> ExperimentState.ValueType:
        return ExperimentState.ValueType(self.row["state"])

    @cached_property
    def resource(self) -> pb.AlphaEvolveExperiment:
        return pb.AlphaEvolveExperiment.FromString(self.row["resource"])

    @cached_property
    def scoring(self) -> pb.Scoring:
        """It has no metrics until the seed is known."""
        return pb.Scoring.FromString(self.row["scoring"] or b"")

    @property
    def seed_name(self) -> ProgramName | None:
        seed_id = id_of(self.resource.initial_alpha_evolve_program)
        return ProgramName.under(self.name, seed_id) if seed_id else None

    @cached_property
    def seed_paths(self) -> list[str]:
        return list(json.loads(self.row["seed_paths"]))


def experiment_by_id(db: Connection, experiment: int) -> Experiment:
    if not (row := db.small_row("SELECT * FROM experiments WHERE id = ?", experiment)):
        raise NotFoundError("The experiment was deleted.")
    return Experiment(row)


class Experiments:
    def __init__(self, runtime: Runtime, projects: Projects) -> None:
        self._runtime = runtime
        self._projects = projects
        # By name, on the monotonic clock. A read counts from when it was sent, so that a slow one
        # cannot pass for newer than a change that it missed.
        self._read_at: dict[str, float] = {}
        self._changed_at: dict[str, float] = {}
        self.on_forgetting: list[Callable[[], None]] = []
        self._deleted: set[str] = set()  # So that a read in flight cannot bring one back.

    def stored(self, name: str) -> Experiment | None:
        name = self._projects.canonical(name)
        row = self._runtime.db.read.small_row("SELECT * FROM experiments WHERE name = ?", name)
        return Experiment(row) if row else None

    async def find(self, name: str) -> Experiment:
        """Returns a copy of any age, asking upstream only about a stranger."""
        return self.stored(name) or await self.get(name)

    async def get(
        self, name: str, max_age: float | None = None, *, allow_stale: bool = False
    ) -> Experiment:
        """Returns a copy at most `max_age` old that reflects all of the proxy's own changes."""
        name = ExperimentName(self._projects.canonical(name))
        age = self._runtime.settings.freshness if max_age is None else max_age
        since = max(time.monotonic() - age, self._changed_at.get(name, -math.inf))
        self._runtime.metrics.cache_read(
            "experiment", hit=name in self._read_at and self._read_at[name] >= since
        )
        try:
            while self._read_at.get(self._projects.canonical(name), -math.inf) < since:
                await self._runtime.tasks.share(("experiment", name), lambda: self._fetch(name))
        except ApiError:
            if not (allow_stale and self.stored(name)):
                raise
        if not (experiment := self.stored(name)):
            raise NotFoundError(f"The experiment {name} was deleted.")
        return experiment

    def mark_changed(self, name: str) -> None:
        """Makes the next read go upstream."""
        self._changed_at[name] = time.monotonic()

    async def remember(self, *resources: pb.AlphaEvolveExperiment) -> None:
        """Stores those that are strangers. The others may have been read more recently."""
        alive = (each for each in resources if each.name not in self._deleted)
        if strangers := [each for each in alive if not self.stored(each.name)]:
            insert = "INSERT OR IGNORE INTO experiments (name, state, resource) VALUES (?, ?, ?)"
            values = [_columns(each) for each in strangers]
            await self._runtime.db.write(lambda tx: tx.executemany(insert, values).rowcount)

    async def forget(self, name: str) -> None:
        """Drops an experiment, or all those of a session, with everything that belongs to them."""
        name = self._projects.canonical(name)

        def delete(tx: Transaction) -> None:
            query = "SELECT id, name FROM experiments WHERE name || '/' GLOB ?"
            for row in tx.rows(query, f"{name}/*"):
                tx.run("DELETE FROM experiments WHERE id = ?", row["id"])
                self._read_at.pop(row["name"], None)
                self._changed_at.pop(row["name"], None)
                self._deleted.add(row["name"])
                self._runtime.signals.notify_on_commit(tx, row["id"])

        await self._runtime.db.write(delete)
        for hook in self.on_forgetting:
            hook()

    async def _fetch(self, name: str) -> None:
        sent_at, runtime = time.monotonic(), self._runtime
        request = pb.GetAlphaEvolveExperimentRequest(name=name)
        try:
            resource = await runtime.upstream.retry(request, pb.AlphaEvolveExperiment)
        except NotFoundError:
            if (stored := self.stored(name)) and not stored.row["gone"]:
                await runtime.db.run("UPDATE experiments SET gone = TRUE WHERE id = ?", stored.id)
            raise
        resource.name = self._projects.canonical(name)
        if not (stored := self.stored(name)):
            await self.remember(resource)
        elif stored.resource != resource or stored.row["gone"]:
            await runtime.db.run(
                "UPDATE experiments SET state = ?2, resource = ?3, gone = FALSE WHERE name = ?1",
                *_columns(resource),
            )
            if stored.state != resource.state:
                runtime.signals.notify(stored.id)
                runtime.signals.notify(OUTBOX)
        self._read_at[resource.name] = sent_at


def _columns(resource: pb.AlphaEvolveExperiment) -> tuple[str, int, bytes]:
    return ExperimentName(resource.name), resource.state, resource.SerializeToString()
