"""The proxy itself: its status, backups, tokens and audit log."""

from collections.abc import Iterable

from google.protobuf.field_mask_pb2 import FieldMask

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import duration, timestamp
from ae_grpc.client.calls import Call, Seconds, nothing


def get_proxy_status(*, timeout: Seconds = None) -> Call[pb.ProxyStatus]:
    """Describes the proxy."""
    return Call(pb.GetProxyStatusRequest(), timeout)


def download_backup(*, timeout: Seconds = None) -> Call[pb.BackupChunk]:
    """Iterates over the pieces of a backup of the proxy's state."""
    return Call(pb.DownloadBackupRequest(), timeout)


def stop_proxy(*, only_if_idle: bool = False, timeout: Seconds = None) -> Call[None]:
    """Stops a private proxy."""
    return Call(pb.StopProxyRequest(only_if_idle=only_if_idle), timeout, nothing)


def create_token(token: pb.Token, *, timeout: Seconds = None) -> Call[pb.Token]:
    """Adds a named token. Only the one that this returns has its `secret`."""
    return Call(pb.CreateTokenRequest(token=token), timeout)


def list_tokens(*, page_size: int = 0, timeout: Seconds = None) -> Call[Iterable[pb.Token]]:
    """Iterates over the tokens, with what each has spent."""
    return Call(pb.ListTokensRequest(page_size=page_size), timeout, lambda page: page.tokens)


def update_token(
    token: pb.Token, fields: Iterable[str], *, timeout: Seconds = None
) -> Call[pb.Token]:
    """Replaces some fields, such as `role` or `budget.tokens`, of the token with this one's ID."""
    return Call(pb.UpdateTokenRequest(token=token, update_mask=FieldMask(paths=fields)), timeout)


def rotate_token(
    token_id: str, grace: Seconds = None, *, timeout: Seconds = None
) -> Call[pb.Token]:
    """Gives a token a new `secret`. The earlier ones work for `grace` seconds, or for an hour."""
    return Call(pb.RotateTokenRequest(id=token_id, grace=duration(grace)), timeout)


def revoke_token(token_id: str, *, timeout: Seconds = None) -> Call[None]:
    """Removes a token, and ends its open calls."""
    return Call(pb.RevokeTokenRequest(id=token_id), timeout, nothing)


def get_own_token(*, timeout: Seconds = None) -> Call[pb.Token]:
    """Describes the token that this client uses."""
    return Call(pb.GetOwnTokenRequest(), timeout)


def list_audit_entries(
    *,
    caller: str = "",
    resource: str = "",
    since: float = 0,
    include_results: bool = False,
    page_size: int = 1000,
    timeout: Seconds = None,
) -> Call[Iterable[pb.AuditEntry]]:
    """Iterates over the audit log, oldest first. `since` is in seconds since 1970."""
    request = pb.ListAuditEntriesRequest(
        caller=caller,
        resource=resource,
        start_time=timestamp(since),
        include_results=include_results,
        page_size=page_size,
    )
    return Call(request, timeout, lambda page: page.entries)
