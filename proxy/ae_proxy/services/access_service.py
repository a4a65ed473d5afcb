"""AccessService."""

from google.protobuf.empty_pb2 import Empty

from ae_grpc import v1alpha as pb
from ae_grpc.v1alpha.access_service_pb2_grpc import AccessServiceServicer
from ae_proxy.access.callers import own_token
from ae_proxy.services.proxy import Proxy
from ae_proxy.services.requests import Context, seconds
from ae_proxy.store import audit
from ae_proxy.store.paging import page_size_of

_GRACE = 3600.0
_MAX_GRACE = 30 * 24 * 3600.0


class AccessService(AccessServiceServicer):
    def __init__(self, proxy: Proxy) -> None:
        self._db = proxy.db
        self._tokens = proxy.tokens
        self._describe = proxy.allowances.describe

    async def CreateToken(self, request: pb.CreateTokenRequest, context: Context) -> pb.Token:
        return self._describe(await self._tokens.create(request.token))

    async def ListTokens(
        self, request: pb.ListTokensRequest, context: Context
    ) -> pb.ListTokensResponse:
        tokens, size = self._tokens.by_id(), page_size_of(request)
        ids = sorted(each for each in tokens if each > request.page_token)
        return pb.ListTokensResponse(
            tokens=[self._describe(tokens[each]) for each in ids[:size]],
            next_page_token=ids[size - 1] if len(ids) > size else "",
        )

    async def UpdateToken(self, request: pb.UpdateTokenRequest, context: Context) -> pb.Token:
        return self._describe(await self._tokens.update(request.token, request.update_mask))

    async def RotateToken(self, request: pb.RotateTokenRequest, context: Context) -> pb.Token:
        grace = seconds(request, "grace", _MAX_GRACE)
        return self._describe(
            await self._tokens.rotate(request.id, _GRACE if grace is None else grace)
        )

    async def RevokeToken(self, request: pb.RevokeTokenRequest, context: Context) -> Empty:
        await self._tokens.revoke(request.id)
        return Empty()

    async def GetOwnToken(self, request: pb.GetOwnTokenRequest, context: Context) -> pb.Token:
        return self._describe(own_token())

    async def ListAuditEntries(
        self, request: pb.ListAuditEntriesRequest, context: Context
    ) -> pb.ListAuditEntriesResponse:
        entries, token = audit.page(self._db.read, request)
        return pb.ListAuditEntriesResponse(entries=entries, next_page_token=token)
