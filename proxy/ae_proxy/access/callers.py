"""Whoever is calling, and the calls that they have open."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from ae_grpc import v1alpha as pb
from ae_grpc.errors import UnauthenticatedError


@dataclass(eq=False)
class Caller:
    """All who use one token. The object lasts through the token's updates and rotations."""

    token: pb.Token
    revoked: bool = False
    _open: set[asyncio.Timeout] = field(default_factory=set)

    @contextlib.asynccontextmanager
    async def until_revoked(self) -> AsyncIterator[None]:
        """Cuts the block short if the token is revoked."""
        try:
            async with asyncio.timeout(None) as call:
                self._open.add(call)
                if not self.revoked:
                    yield
                    return
        except TimeoutError:
            if not call.expired():
                raise
        finally:
            self._open.discard(call)
        raise bad_token(f"The token {self.token.id} has been revoked.")

    def revoke(self) -> None:
        self.revoked = True
        for call in self._open:
            call.reschedule(0)


class Identity(NamedTuple):
    """What one bearer token has shown: whose it is and, if it is an OIDC token, its subject."""

    caller: Caller
    subject: str = ""


# The gate sets it for each call.
identity: contextvars.ContextVar[Identity] = contextvars.ContextVar("identity")


def own_token() -> pb.Token:
    """Returns the token of the call that is being served."""
    return identity.get().caller.token


def bad_token(message: str) -> UnauthenticatedError:
    return UnauthenticatedError(message, pb.ErrorReason.ERROR_REASON_BAD_TOKEN)


def replace_callers(callers: dict[str, Caller], tokens: Iterable[pb.Token]) -> None:
    """Makes `callers` those of these tokens, by ID, and revokes the others."""
    wanted = {each.id: each for each in tokens}
    for gone in callers.keys() - wanted.keys():
        callers.pop(gone).revoke()
    for token_id, token in wanted.items():
        callers.setdefault(token_id, Caller(token)).token = token
