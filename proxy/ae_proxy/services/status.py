"""Ending a call with an error, in a form that every client receives whole."""

from typing import NoReturn

from grpc_status import rpc_status

from ae_grpc.errors import ApiError
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.monitoring.logs import REQUEST_ID_HEADER, request_id
from ae_proxy.services.requests import Context

# Past 8 KB of trailers a client sees RESOURCE_EXHAUSTED in place of the status. The message
# travels twice, once escaped to up to three times its size.
_MAX_MESSAGE_BYTES = 1000
_MAX_STATUS_BYTES = 3000


async def abort(context: Context, error: ApiError) -> NoReturn:
    status = error.to_status()
    status.message = status.message.encode()[:_MAX_MESSAGE_BYTES].decode(errors="ignore")
    while status.ByteSize() > _MAX_STATUS_BYTES:
        status.details.pop()
    packed = rpc_status.to_status(status)
    trailers = [*packed.trailing_metadata, (REQUEST_ID_HEADER, request_id.get())]
    if error.reason == ErrorReason.ERROR_REASON_UPSTREAM_UNAVAILABLE:
        # The proxy has retried already. A client's retries would multiply the load on upstream.
        trailers.append(("grpc-retry-pushback-ms", "-1"))
    await context.abort(packed.code, packed.details, tuple(trailers))
