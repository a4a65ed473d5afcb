"""Starts and resumes, as operations that are done when the experiment has really moved.

Upstream's own operation is no guide: Google calls it done at once and then answers 404 for it.
"""

import functools
import itertools
import math
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from google.longrunning import operations_proto_pb2 as lro

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ExperimentState
from ae_grpc.api.network import Backoff
from ae_grpc.errors import (
    AbortedError,
    ApiError,
    FailedPreconditionError,
    NotFoundError,
    UnimplementedError,
)
from ae_grpc.names import OperationName
from ae_proxy.base.database import Database, Transaction
from ae_proxy.base.settings import MAX_WAIT, Clock, Settings
from ae_proxy.base.tasks import Signals, Supervisor
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.store import experiments, operations
from ae_proxy.store.experiments import Experiment
from ae_proxy.store.operations import Operation
from ae_proxy.upstream.gateway import Gateway, diagnosed

Request = pb.StartExperimentRequest | pb.ResumeExperimentRequest

_PACE = Backoff(first=0.1, longest=2)
_FROM_STATES = {
    "start": {ExperimentState.CREATED},
    "resume": {ExperimentState.PAUSED, ExperimentState.COMPLETED},
}
_INTERRUPTED = AbortedError(
    "The proxy stopped before upstream answered, and the experiment has not moved.",
    remedy="Ask again.",
)


class Keeper(Protocol):
    """What holds one kind of operation."""

    def get(self, name: str) -> lro.Operation: ...

    def topic_of(self, name: str) -> object:
        """Returns the topic on which the operation's end is announced."""

    async def delete(self, name: str) -> None: ...


async def wait_for(
    keeper: Keeper, name: str, signals: Signals, patience: float = math.inf
) -> lro.Operation:
    """Returns the operation when it is done, or as it stands after `patience` seconds."""
    deadline = time.monotonic() + patience
    while True:
        news = signals.next(keeper.topic_of(name))
        operation, left = keeper.get(name), deadline - time.monotonic()
        if operation.done or left <= 0:
            return operation
        await signals.wait(news, min(left, MAX_WAIT))


@dataclass
class Operations:
    _db: Database
    _upstream: Gateway
    _experiments: ExperimentCache
    _supervisor: Supervisor
    _settings: Settings
    _clock: Clock

    async def begin(self, request: Request) -> lro.Operation:
        """Asks upstream, unless the same is under way. A refusal is raised here, not reported."""
        verb = "start" if isinstance(request, pb.StartExperimentRequest) else "resume"
        experiment = await self._experiments.get(request.name, max_age=0)
        request.name = experiment.name
        begin = functools.partial(self._begin, experiment, verb, request)
        return self.get(await self._supervisor.tasks.share((verb, experiment.id), begin))

    async def record_resume(self, experiment: Experiment) -> lro.Operation:
        """Returns an operation that is done, for a resume with which upstream has nothing to do."""
        name, outcome = OperationName.under(experiment.name, uuid.uuid4().hex), lro.Operation()
        outcome.response.Pack(experiment.resource)

        def record(tx: Transaction) -> None:
            operations.begin(tx, name, experiment, "resume", _INTERRUPTED, self._clock())
            operations.finish(tx, name, outcome, self._clock())

        await self._db.write(record)
        return self.get(name)

    def get(self, name: str) -> lro.Operation:
        return operations.by_name(self._db.read, name).describe()

    def topic_of(self, name: str) -> object:
        return operations.by_name(self._db.read, name).experiment

    async def delete(self, name: str) -> None:
        if not self.get(name).done:
            raise FailedPreconditionError("The operation is not done yet.")
        await self._db.run(operations.delete, name)

    def recover(self) -> None:
        """At start-up: follows what was under way. Nothing is sent again unless a caller asks."""
        for each in operations.unfinished(self._db.read):
            self._start_following(each.name)

    async def _begin(self, experiment: Experiment, verb: str, request: Request) -> str:
        unfinished = {(e.experiment, e.verb): e for e in operations.unfinished(self._db.read)}
        earlier = unfinished.get((experiment.id, verb))
        if earlier and (not earlier.doubt or earlier.old_state != experiment.state):
            return earlier.name
        name = earlier.name if earlier else OperationName.under(experiment.name, uuid.uuid4().hex)
        await self._db.run(operations.begin, name, experiment, verb, _INTERRUPTED, self._clock())
        try:
            await self._send(name, experiment, verb, request, repeat=bool(earlier))
        finally:
            self._experiments.mark_changed(experiment.name)
            self._start_following(name)
        if self.get(name).done:  # So nothing will follow it, and workers by label go by the store.
            await self._experiments.get(experiment.name, allow_stale=True)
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
            theirs = await self._upstream.retry(request, lro.Operation, look_up)
        except ApiError as error:
            # The state lags, so refusing a repeat can be upstream's way to say that it has begun.
            refused = isinstance(error, FailedPreconditionError) and not error.reason
            begun = repeat and refused and experiment.state in _FROM_STATES[verb]
            if begun or error.transient:
                await self._db.run(operations.note_doubt, name, error, self._clock())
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
            await self._db.run(operations.note_accepted, name, pending, self._clock())

    def _start_following(self, name: str) -> None:
        follow = functools.partial(self._follow, name, itertools.count(1))
        self._supervisor.start("operation", follow, key=name)

    async def _follow(self, name: str, looks: Iterator[int]) -> float | None:
        """One pass, until the operation is done or has been deleted."""
        unfinished = {each.name: each for each in operations.unfinished(self._db.read)}
        if not (operation := unfinished.get(name)):
            return None
        try:
            await self._look(operation)
        except ApiError as error:
            # One read that is refused says nothing of the operation.
            overdue = self._is_overdue(operation)
            if isinstance(error, NotFoundError) or (overdue and not error.transient):
                await self._finish(name, lro.Operation(error=error.to_status()))
        return _PACE.delay(next(looks))

    async def _look(self, operation: Operation) -> None:
        name = experiments.by_id(self._db.read, operation.experiment).name
        experiment, outcome = await self._experiments.get(name, max_age=0), lro.Operation()
        if experiment.state == operation.old_state:
            if operation.upstream_name:
                theirs = await self._read_upstream(operation.upstream_name)
                return await self._note(operation.name, theirs)
            sending = self._supervisor.tasks.is_running((operation.verb, experiment.id))
            if sending or not self._is_overdue(operation):
                return None
            if operation.doubt:
                outcome.error.ParseFromString(operation.doubt)
        if not outcome.HasField("error"):
            outcome.response.Pack(experiment.resource)
        return await self._finish(operation.name, outcome)

    def _is_overdue(self, operation: Operation) -> bool:
        return self._clock() >= operation.updated + self._settings.operation_grace

    async def _read_upstream(self, name: str) -> lro.Operation:
        try:
            return await self._upstream.retry(lro.GetOperationRequest(name=name), lro.Operation)
        except (NotFoundError, UnimplementedError):
            return lro.Operation(done=True)

    async def _finish(self, name: str, outcome: lro.Operation) -> None:
        await self._db.run(operations.finish, name, outcome, self._clock())
