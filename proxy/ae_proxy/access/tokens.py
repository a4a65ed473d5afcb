"""Telling who a bearer token belongs to, and adding, changing and revoking named tokens."""

import hashlib
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from google.protobuf.field_mask_pb2 import FieldMask

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import timestamp
from ae_grpc.api.tokens import ADMIN, RIGHTS, check_id, check_rights
from ae_grpc.errors import (
    AlreadyExistsError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from ae_proxy.access.callers import Caller, Identity, bad_token, replace_callers
from ae_proxy.base.database import Connection, Database, Transaction
from ae_proxy.base.settings import Clock
from ae_proxy.base.tasks import Tasks
from ae_proxy.store import tokens

if TYPE_CHECKING:  # It needs an extra.
    from ae_proxy.access.oidc import Issuer

_SECRET_PREFIX = "aeg_"  # So that scanners for leaked secrets can be taught it.


class Tokens:
    """Answers from memory, which it reads anew after each change."""

    def __init__(self, db: Database, tasks: Tasks, clock: Clock) -> None:
        self._db, self._tasks, self._clock = db, tasks, clock
        self.admin = Caller(pb.Token(id=ADMIN, role=pb.Role.ROLE_ADMIN))
        self._admin_hash = b""
        self._issuer: Issuer | None = None
        self._callers: dict[str, Caller] = {}
        self._read()

    def accept(self, admin_secret: str, issuer: "Issuer | None") -> None:
        """Admits the proxy's own token, and those of an OIDC issuer, beside the named ones."""
        self._admin_hash, self._issuer = _hash(admin_secret), issuer

    async def identify(self, authorization: object) -> Identity:
        """Takes an `authorization` header. Only hashes are compared, so timing tells nothing."""
        scheme, _, given = str(authorization).partition(" ")
        if scheme.lower() != "bearer":
            raise bad_token("The call does not carry a token.")
        if (sha256 := _hash(given)) == self._admin_hash:
            return Identity(self.admin)
        if not (secret := self._secrets.get(sha256)):
            if self._issuer and given.count(".") == 2:
                return await self._issuer.identify(given)
            raise bad_token("The proxy does not know this token. It may have been revoked.")
        caller, now = self._callers[secret.token], self._clock()
        if secret.expiry is not None and now >= secret.expiry:
            raise bad_token(f"The token {secret.token} has been rotated, and this secret is over.")
        expiry = caller.token.expire_time
        if caller.token.HasField("expire_time") and now >= expiry.ToMicroseconds() / 1e6:
            raise bad_token(f"The token {secret.token} expired at {expiry.ToJsonString()}.")
        return Identity(caller)

    def by_id(self) -> dict[str, pb.Token]:
        granted = self._issuer.callers.values() if self._issuer else ()
        return {e.token.id: e.token for e in (self.admin, *self._callers.values(), *granted)}

    async def create(self, given: pb.Token) -> pb.Token:
        check_id(given.id)
        token = pb.Token(id=given.id, create_time=timestamp(self._clock()))
        FieldMask(paths=RIGHTS).MergeMessage(given, token)
        check_rights(token)

        def add(tx: Transaction) -> None:
            if tokens.by_id(tx, token.id):
                raise AlreadyExistsError(
                    f"There is a token named {token.id} already.",
                    remedy="`ae proxy token rotate` gives it a new secret.",
                )
            tokens.save(tx, token)
            self._add_secret(tx, token, grace=0)

        await self._change(add)
        return token

    async def update(self, given: pb.Token, mask: FieldMask) -> pb.Token:
        fields = {path.partition(".")[0] for path in mask.paths}
        if not (fields and fields <= RIGHTS and mask.IsValidForDescriptor(pb.Token.DESCRIPTOR)):
            raise InvalidArgumentError(
                f"update_mask must name some of {', '.join(sorted(RIGHTS))}."
            )
        token = pb.Token()

        def change(tx: Transaction) -> None:
            token.CopyFrom(self._stored(tx, given.id))
            for path in mask.paths:
                holder, _, field = path.rpartition(".")
                message: Any = getattr(token, holder) if holder else token
                message.ClearField(field)
            mask.MergeMessage(given, token)
            check_rights(token)
            tokens.save(tx, token)

        await self._change(change)
        return token

    async def rotate(self, token_id: str, grace: float) -> pb.Token:
        token = pb.Token()

        def change(tx: Transaction) -> None:
            token.CopyFrom(self._stored(tx, token_id))
            self._add_secret(tx, token, grace)

        await self._change(change)
        return token

    async def revoke(self, token_id: str) -> None:
        await self._change(lambda tx: tokens.delete(tx, self._stored(tx, token_id).id))

    def _stored(self, db: Connection, token_id: str) -> pb.Token:
        if token := tokens.by_id(db, token_id):
            return token
        if token_id in self.by_id():
            place = "AE_PROXY_TOKEN or STATE/token" if token_id == ADMIN else "--oidc-config"
            raise FailedPreconditionError(f"The token {token_id} is set in {place}, not by a call.")
        raise NotFoundError(f"There is no token {token_id[:200]!r}.")

    def _add_secret(self, tx: Transaction, token: pb.Token, grace: float) -> None:
        """Leaves the secret in `token`, which must have been saved before."""
        token.secret = _SECRET_PREFIX + secrets.token_urlsafe(32)
        tokens.add_secret(tx, token.id, _hash(token.secret), self._clock(), grace)

    async def _change(self, change: Callable[[Transaction], None]) -> None:
        """Memory follows the store even if the caller leaves."""

        async def write() -> None:
            await self._db.write(change)
            self._read()

        await self._tasks.share(object(), write)

    def _read(self) -> None:
        replace_callers(self._callers, tokens.every_token(self._db.read))
        self._secrets = tokens.secrets_by_hash(self._db.read)


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()
