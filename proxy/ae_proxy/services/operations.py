"""google.longrunning.Operations."""

import math

from google.longrunning import operations_proto_pb2 as lro
from google.longrunning.operations_pb2_grpc import OperationsServicer
from google.protobuf.empty_pb2 import Empty

from ae_grpc.errors import UnimplementedError
from ae_grpc.names import EngineName, LaunchOperationName
from ae_proxy.experiments.operations import Keeper, wait_for
from ae_proxy.services.proxy import Proxy
from ae_proxy.services.requests import Context, patience, seconds
from ae_proxy.store import operations


class OperationsService(OperationsServicer):
    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy

    async def GetOperation(
        self, request: lro.GetOperationRequest, context: Context
    ) -> lro.Operation:
        return self._keeper_of(request.name).get(request.name)

    async def WaitOperation(
        self, request: lro.WaitOperationRequest, context: Context
    ) -> lro.Operation:
        wait = patience(context, seconds(request, "timeout", math.inf))
        with self._proxy.waiting():
            keeper = self._keeper_of(request.name)
            return await wait_for(keeper, request.name, self._proxy.db.signals, wait)

    async def ListOperations(
        self, request: lro.ListOperationsRequest, context: Context
    ) -> lro.ListOperationsResponse:
        if request.filter:
            raise UnimplementedError(
                "Operations cannot be filtered, but `name` may be an experiment or an engine."
            )
        proxy = self._proxy
        if EngineName.fits(request.name):
            return proxy.launch_operations.page(request)
        found, token = operations.page(proxy.db.read, request, await proxy.row_of(request.name))
        allowed = (each for each in found if proxy.scope.sees(each.name))
        return lro.ListOperationsResponse(operations=allowed, next_page_token=token)

    async def DeleteOperation(self, request: lro.DeleteOperationRequest, context: Context) -> Empty:
        await self._keeper_of(request.name).delete(request.name)
        return Empty()

    async def CancelOperation(self, request: lro.CancelOperationRequest, context: Context) -> Empty:
        raise UnimplementedError("Upstream has no way to take a start or a resume back.")

    def _keeper_of(self, name: str) -> Keeper:
        is_launch = LaunchOperationName.fits(name)
        return self._proxy.launch_operations if is_launch else self._proxy.operations
