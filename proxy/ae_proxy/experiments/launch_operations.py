"""Launches as long-running operations, which go on through outages and restarts."""

import functools
import uuid
from dataclasses import dataclass

from google.longrunning import operations_proto_pb2 as lro

from ae_grpc import v1alpha as pb
from ae_grpc.errors import AlreadyExistsError, ApiError, FailedPreconditionError, NotFoundError
from ae_grpc.names import LaunchOperationName, id_of
from ae_proxy.access.callers import own_token
from ae_proxy.access.scope import Scope
from ae_proxy.base.database import Database, Transaction
from ae_proxy.base.tasks import Supervisor
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.experiments.launches import Launches
from ae_proxy.store import launches
from ae_proxy.store.launches import Launch
from ae_proxy.upstream.projects import Projects


@dataclass
class LaunchOperations:
    _db: Database
    _launches: Launches
    _experiments: ExperimentCache
    _projects: Projects
    _scope: Scope
    _supervisor: Supervisor

    async def begin(self, request: pb.LaunchExperimentRequest) -> lro.Operation:
        if await self._launches.take(request):
            raise AlreadyExistsError("Another proxy made this launch. FindLaunch returns it.")

        def open_operation(tx: Transaction) -> None:
            launch = launches.by_request_id(tx, request.request_id)
            if launch and not (launch.started and launch.outcome):
                operation_id = launch.operation or uuid.uuid4().hex
                launches.set_operation(tx, request.request_id, operation_id, None)

        async def start() -> lro.Operation:
            await self._db.write(open_operation)
            self._start_following(launch := self._launches.load(request.request_id))
            return self._describe(launch)

        return await self._supervisor.tasks.share(object(), start)

    def get(self, name: str) -> lro.Operation:
        return self._describe(self._find(name))

    def topic_of(self, name: str) -> object:
        return launches.OPERATIONS

    def page(self, request: lro.ListOperationsRequest) -> lro.ListOperationsResponse:
        """Lists those of the engine that the request names."""
        found, token = launches.page_with_operations(self._db.read, request)
        within = (e for e in found if self._projects.canonical(e.request.parent) == request.name)
        shown = map(self._describe, filter(self._is_seen, within))
        return lro.ListOperationsResponse(operations=shown, next_page_token=token)

    async def delete(self, name: str) -> None:
        if (launch := self._find(name)).outcome is None:
            raise FailedPreconditionError("The operation is not done yet.")
        await self._db.run(launches.set_operation, launch.request.request_id, None, None)

    def recover(self) -> None:
        for each in launches.with_open_operations(self._db.read):
            self._start_following(each)

    def _find(self, name: str) -> Launch:
        if (launch := launches.by_operation(self._db.read, id_of(name))) and self._is_seen(launch):
            return launch
        raise NotFoundError(f"There is no operation {name[:300]}.")

    def _is_seen(self, launch: Launch) -> bool:
        subject = launch.experiment or launch.request.parent
        return launch.owner == own_token().id or self._scope.sees(subject)

    def _describe(self, launch: Launch) -> lro.Operation:
        operation = lro.Operation.FromString(launch.outcome or b"")
        operation.name = LaunchOperationName.under(launch.request.parent, str(launch.operation))
        operation.done = launch.outcome is not None
        progress = self._launches.describe(launch)
        if not operation.done and not launch.started:
            progress.state = pb.Launch.STATE_LAUNCHING  # Between two attempts too.
        operation.metadata.Pack(progress)
        return operation

    def _start_following(self, launch: Launch) -> None:
        attempt = functools.partial(self._attempt, str(launch.operation))
        self._supervisor.start("launch", attempt, key=launch.operation)

    async def _attempt(self, operation_id: str) -> None:
        """One pass. The supervisor waits out what it raises, and then makes another."""
        if not (launch := launches.by_operation(self._db.read, operation_id)) or launch.outcome:
            return
        request_id, outcome = launch.request.request_id, lro.Operation()
        try:
            await self._launches.carry_out(request_id)
            made = self._launches.load(request_id).experiment
            outcome.response.Pack((await self._experiments.get(str(made))).describe())
        except ApiError as error:
            if error.transient:
                raise
            outcome.error.CopyFrom(error.to_status())
        await self._db.run(
            launches.set_operation, request_id, operation_id, outcome.SerializeToString()
        )
