"""google.longrunning.Operations."""

import math

from google.longrunning import operations_proto_pb2 as lro
from google.longrunning.operations_pb2_grpc import OperationsServicer
from google.protobuf.empty_pb2 import Empty

from ae_grpc.errors import UnimplementedError
from ae_proxy.operations import operation_from
from ae_proxy.proxy import Proxy
from ae_proxy.services.requests import Context, patience, seconds
from ae_proxy.services.scope import page_in_scope


class OperationsService(OperationsServicer):
    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy

    async def GetOperation(
        self, request: lro.GetOperationRequest, context: Context
    ) -> lro.Operation:
        return self._proxy.operations.get(request.name)

    async def WaitOperation(
        self, request: lro.WaitOperationRequest, context: Context
    ) -> lro.Operation:
        asked = seconds(request, "timeout", math.inf)
        return await self._proxy.operations.wait(request.name, patience(context, asked))

    async def ListOperations(
        self, request: lro.ListOperationsRequest, context: Context
    ) -> lro.ListOperationsResponse:
        if request.filter:
            raise UnimplementedError(
                "Operations cannot be filtered, but `name` may be an experiment."
            )
        rows, token = await page_in_scope(
            self._proxy, request, request.name, "SELECT * FROM operations"
        )
        return lro.ListOperationsResponse(
            operations=map(operation_from, rows), next_page_token=token
        )

    async def DeleteOperation(self, request: lro.DeleteOperationRequest, context: Context) -> Empty:
        await self._proxy.operations.delete(request.name)
        return Empty()

    async def CancelOperation(self, request: lro.CancelOperationRequest, context: Context) -> Empty:
        raise UnimplementedError("Upstream has no way to take a start or a resume back.")
