"""SessionService and EngineService, which pass through to upstream."""

from google.protobuf.empty_pb2 import Empty

from ae_grpc import v1alpha as pb
from ae_grpc.names import CollectionName, EngineName, SessionName
from ae_grpc.v1alpha.engine_service_pb2_grpc import EngineServiceServicer
from ae_grpc.v1alpha.session_service_pb2_grpc import SessionServiceServicer
from ae_proxy.access.scope import check_may_create
from ae_proxy.services.proxy import Proxy
from ae_proxy.services.requests import Context


class SessionService(SessionServiceServicer):
    def __init__(self, proxy: Proxy) -> None:
        self._resources = proxy.resources
        self._deleting = proxy.deleting
        self._upstream = proxy.gateway

    async def CreateSession(self, request: pb.CreateSessionRequest, context: Context) -> pb.Session:
        check_may_create()
        return await self._resources.create_session(request)

    async def GetSession(self, request: pb.GetSessionRequest, context: Context) -> pb.Session:
        SessionName(request.name)
        return await self._upstream.retry(request, pb.Session)

    async def ListSessions(
        self, request: pb.ListSessionsRequest, context: Context
    ) -> pb.ListSessionsResponse:
        EngineName(request.parent)
        return await self._upstream.retry(request, pb.ListSessionsResponse)

    async def DeleteSession(self, request: pb.DeleteSessionRequest, context: Context) -> Empty:
        return await self._deleting.delete(SessionName(request.name))


class EngineService(EngineServiceServicer):
    def __init__(self, proxy: Proxy) -> None:
        self._upstream = proxy.gateway

    async def ListEngines(
        self, request: pb.ListEnginesRequest, context: Context
    ) -> pb.ListEnginesResponse:
        CollectionName(request.parent)
        return await self._upstream.retry(request, pb.ListEnginesResponse)
