"""Whatever the proxy stands in front of: Google, or the local engine."""

from collections.abc import Callable, Sequence, Set
from typing import Protocol, TypeVar, runtime_checkable

from google.protobuf.message import Message

from ae_grpc import v1alpha as pb

M = TypeVar("M", bound=Message)
OnNextPage = Callable[[str], None] | None


class Upstream(Protocol):
    """Google's API, one call at a time, with no retries and no cache.

    Attributes:
        name: As `--upstream` has it. A state folder belongs to one name.
        default_engine: Where a launch goes if its caller names no engine, or "".
    """

    name: str
    default_engine: str

    @property
    def credentials_problem(self) -> str:
        """Why its credentials are missing or refused, or ""."""

    async def call(self, request: Message, response_type: type[M], on_next: OnNextPage = None) -> M:
        """Carries out the RPC that takes this type of request, or raises `ApiError`.

        A list may give `on_next` the next page's token, if it knows that well before it returns.
        """

    async def release_locks(self, keep: Set[str]) -> None:
        """Frees, if it can, the candidates whose lock tokens a crash kept from the proxy."""

    async def close(self) -> None: ...


@runtime_checkable
class Steerable(Protocol):
    """What an upstream can offer beyond Google's API. Each call is safe to repeat.

    Its `call` also takes ListAttempts and SummarizeAttempts.
    """

    def tell_when_ready(self, listener: Callable[[str], None]) -> None:
        """Has it name the experiment whenever it has written a candidate in the background."""

    async def set_budget(self, experiment: str, budget: pb.Budget) -> None:
        """Has it keep within the tokens and the money, and stop the experiment at either."""

    async def stop(self, experiment: str, stop: pb.Stop) -> None:
        """Ends an experiment, which still takes results and can be resumed."""

    async def inherit(self, experiment: str, copies: Sequence[pb.AlphaEvolveProgram]) -> None:
        """Adds scored programs, under the names that they have, to one that has only its seed."""
