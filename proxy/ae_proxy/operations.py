"""Starts and resumes, as operations that are done when the experiment has really moved.

Upstream's own operation is no guide: Google calls it done at once and then answers 404 for it.
"""

import functools
import itertools
import sqlite3
import time
import uuid

from google.longrunning import operations_proto_pb2 as lro

from ae_grpc import v1alpha as pb
from ae_grpc.backoff import Backoff
from ae_grpc.errors import (
    AbortedError,
    ApiError,
    FailedPreconditionError,
    NotFoundError,
    UnimplementedError,
)
from ae_grpc.names import OperationName
from ae_grpc.states import ExperimentState
from ae_grpc.times import timestamp
from ae_proxy.cache.experiments import Experiment, Experiments, experiment_by_id
from ae_proxy.runtime import Runtime
from ae_proxy.upstream.diagnosis import diagnosed

Request = pb.StartExperimentRequest | pb.ResumeExperimentRequest

_PACE = Backoff(first=0.1, longest=2)
_METADATA = {"start": pb.StartExperimentMetadata, "resume": pb.ResumeExperimentMetadata}
_FROM_STATES = {
    "start": {ExperimentState.CREATED},
    "resume": {ExperimentState.PAUSED, ExperimentState.COMPLETED},
}
_INTERRUPTED = AbortedError(
    "The proxy stopped before upstream answered, and the experiment has not moved.",
    remedy="Ask again.",
)


def operation_from(row: sqlite3.Row) -> lro.Operation:
    operation = lro.Operation.FromString(row["outcome"] or b"")
    operation.name, operation.done = row["name"], row["outcome"] is not None
    times = {"create_time": timestamp(row["created"]), "update_time": timestamp(row["updated"])}
    operation.metadata.Pack(_METADATA[row["verb"]](**times))
    return operation


class Operations:
    def __init__(self, runtime: Runtime, experiments: Experiments) -> None:
        self._runtime = runtime
        self._experiments = experiments

    async def begin(self, request: Request) -> lro.Operation:
        """Asks upstream, unless the same is under way. A refusal is raised here, not reported."""
        verb = "start" if isinstance(request, pb.StartExperimentRequest) else "resume"
        experiment = await self._experiments.get(request.name, max_age=0)
        request.name = experiment.name
        begin = functools.partial(self._begin, experiment, verb, request)
        return self.get(await self._runtime.tasks.share((verb, experiment.id), begin))

    def get(self, name: str) -> lro.Operation:
        return operation_from(self._load(name))

    async def wait(self, name: str, patience: float | None) -> lro.Operation:
        """Returns the operation when it is done, or as it stands after `patience` seconds."""
        deadline = None if patience is None else time.monotonic() + patience
        with self._runtime.waiting():
            while True:
                news = self._runtime.signals.next(self._load(name)["experiment"])
                operation, left = self.get(name), deadline and deadline - time.monotonic()
                if operation.done or (left is not None and left <= 0):
                    return operation
                await self._runtime.signals.wait(news, left)

    async def delete(self, name: str) -> None:
        if not self.get(name).done:
            raise FailedPreconditionError("The operation is not done yet.")
        await self._runtime.db.run("DELETE FROM operations WHERE name = ?", name)

    def recover(self) -> None:
        """At start-up: follows what was under way. Nothing is sent again unless a caller asks."""
        for (name,) in self._runtime.db.read.rows(
            "SELECT name FROM operations WHERE outcome IS NULL"
        ):
            self._start_following(name)

    async def _begin(self, experiment: Experiment, verb: str, request: Request) -> str:
        open_one = self._runtime.db.read.row(
            "SELECT * FROM operations WHERE experiment = ? AND verb = ? AND outcome IS NULL",
            experiment.id, verb,
        )  # fmt: skip
        if open_one and (not open_one["doubt"] or open_one["old_state"] != experiment.state):
            return str(open_one["name"])
        name = (
            open_one["name"] if open_one else OperationName.under(experiment.name, uuid.uuid4().hex)
        )
        await self._runtime.db.run(
            """INSERT INTO operations (name, experiment, verb, old_state, doubt, created, updated)
            VALUES (?, ?, ?, ?, ?, ?6, ?6) ON CONFLICT (name) DO UPDATE SET updated = ?6""",
            name, experiment.id, verb, experiment.state, _INTERRUPTED.to_bytes(),
            self._runtime.clock(),
        )  # fmt: skip
        try:
            await self._send(name, experiment, verb, request, repeat=bool(open_one))
        finally:
            self._experiments.mark_changed(experiment.name)
            self._start_following(name)
        return name

    async def _send(
        self, name: str, experiment: Experiment, verb: str, request: Request, *, repeat: bool
    ) -> None:
        async def look_up() -> lro.Operation | None:
            nonlocal repeat
            repeat = True
            now = await self._experiments.get(experiment.name, max_age=0)
            return lro.Operation(done=True) if now.state != experiment.state else None

        try:
            theirs = await self._runtime.upstream.retry(request, lro.Operation, look_up)
        except ApiError as error:
            # The state lags, so refusing a repeat can be upstream's way to say that it has begun.
            refused = isinstance(error, FailedPreconditionError) and not error.reason
            begun = repeat and refused and experiment.state in _FROM_STATES[verb]
            if begun or error.transient:
                await self._update(name, "doubt = ?", error.to_bytes())
            else:
                await self._finish(name, lro.Operation(error=error.to_status()))
            if not begun:
                raise
        else:
            await self._note(name, theirs)

    async def _note(self, name: str, theirs: lro.Operation) -> None:
        """Takes in the state of upstream's own operation. Its end starts the grace period."""
        if theirs.HasField("error"):
            error = diagnosed(ApiError.from_status(theirs.error))
            await self._finish(name, lro.Operation(error=error.to_status()))
        elif theirs.response.Is(pb.AlphaEvolveExperiment.DESCRIPTOR):
            await self._finish(name, lro.Operation(response=theirs.response))
        else:
            pending = None if theirs.done else theirs.name or None
            await self._update(name, "doubt = NULL, upstream_name = ?", pending)

    def _start_following(self, name: str) -> None:
        self._runtime.tasks.start(("follow", name), functools.partial(self._follow, name))

    async def _follow(self, name: str) -> None:
        for looks in itertools.count(1):
            if (row := self._load(name))["outcome"] is not None:
                return
            runtime, hold = self._runtime, 0.0
            try:
                await self._look(row)
            except ApiError as error:
                # One read that is refused says nothing of the operation.
                overdue = runtime.clock() >= row["updated"] + runtime.settings.operation_grace
                if isinstance(error, NotFoundError) or (overdue and not error.transient):
                    await self._finish(name, lro.Operation(error=error.to_status()))
                hold = error.retry_after
            await runtime.signals.sleep(_PACE.delay(looks, hold))

    async def _look(self, row: sqlite3.Row) -> None:
        runtime = self._runtime
        name = experiment_by_id(runtime.db.read, row["experiment"]).name
        experiment = await self._experiments.get(name, max_age=0)
        outcome = lro.Operation()
        if experiment.state == row["old_state"]:
            if row["upstream_name"]:
                return await self._note(
                    row["name"], await self._read_upstream(row["upstream_name"])
                )
            sending = runtime.tasks.is_running((row["verb"], experiment.id))
            if sending or runtime.clock() < row["updated"] + runtime.settings.operation_grace:
                return None
            if row["doubt"]:
                outcome.error.CopyFrom(ApiError.from_bytes(row["doubt"]).to_status())
        if not outcome.HasField("error"):
            outcome.response.Pack(experiment.resource)
        return await self._finish(row["name"], outcome)

    async def _read_upstream(self, name: str) -> lro.Operation:
        try:
            return await self._runtime.upstream.retry(
                lro.GetOperationRequest(name=name), lro.Operation
            )
        except (NotFoundError, UnimplementedError):
            return lro.Operation(done=True)

    async def _finish(self, name: str, outcome: lro.Operation) -> None:
        await self._update(name, "outcome = ?", outcome.SerializeToString())
        self._runtime.signals.notify(self._load(name)["experiment"])

    async def _update(self, name: str, changes: str, *values: object) -> None:
        await self._runtime.db.run(
            f"UPDATE operations SET {changes}, updated = ? WHERE name = ? AND outcome IS NULL",
            *values, self._runtime.clock(), name,
        )  # fmt: skip

    def _load(self, name: str) -> sqlite3.Row:
        if not (row := self._runtime.db.read.row("SELECT * FROM operations WHERE name = ?", name)):
            raise NotFoundError(f"There is no operation {name[:300]}.")
        return row
