"""The experiments that a live page can show, with summaries that all of its tabs share."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from typing import Any, Generic, TypeVar

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ENDED
from ae_grpc.client.aio import AsyncClient
from ae_grpc.dashboard.status import heading, status
from ae_grpc.dashboard.views import View, key_of
from ae_grpc.errors import Error
from ae_grpc.results.lookup import find_experiment, known_experiments, list_experiments

T = TypeVar("T")

# How old an answer may be, in seconds.
_FOR_ITS_PAGE = 0.5
_FOR_A_ROW = 2
_SELDOM = 30  # The row of an experiment that has ended, and upstream's list.

# A first summary can take long, since the proxy fetches the programs. The list goes without it.
_LIST_PATIENCE = 0.5
_PAGE_SIZE = 25


class _Shared(Generic[T]):
    """One call at a time, whose answer serves everyone who asks soon after."""

    def __init__(self, call: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._call = call
        self._answered_at = 0.0
        self._task: asyncio.Task[T] | None = None
        self.latest: T | None = None

    def ask(self, max_age: float) -> asyncio.Task[T]:
        if not self._task or (self._task.done() and time.monotonic() - self._answered_at > max_age):
            self._task = asyncio.create_task(self._answer())
            # Whoever asked may have gone, and asyncio would log an error that nobody has seen.
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._task

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    async def _answer(self) -> T:
        self._answered_at = -float("inf")  # An error serves nobody else.
        try:
            self.latest = answer = await self._call()
        except Error:
            self.latest = None
            raise
        self._answered_at = time.monotonic()
        return answer


class Directory:
    """`home` is the experiment that the page opens with, or "" for the newest."""

    def __init__(self, client: AsyncClient, home: str) -> None:
        self._client = client
        self._home = home
        self._names = {key_of(home): home} if home else {}
        self._summaries: dict[str, _Shared[pb.ExperimentSummary]] = {}
        self._upstream = _Shared(lambda: list_experiments(client, allow_stale=True))

    def close(self) -> None:
        self._upstream.cancel()
        for each in self._summaries.values():
            each.cancel()

    async def home(self) -> str:
        """Returns a key, or "" if there is no experiment."""
        names = [self._home] if self._home else [each.name for each in await self._all()]
        return key_of(names[0]) if names else ""

    async def summary(self, key: str) -> pb.ExperimentSummary:
        """Takes a key or, as in an address that someone has typed, a nickname or an ID."""
        key = key or await self.home()  # With none at all, `find_experiment` says so.
        if key not in self._names:
            await self._all()
        if key not in self._names:
            self._names[key] = await find_experiment(self._client, key)
        return await asyncio.shield(self._summary(self._names[key]).ask(_FOR_ITS_PAGE))

    async def listing(self, text: str, page: int) -> View:
        """Returns one page of those whose title, nickname, owner or generator holds `text`."""
        found = [each for each in await self._all() if _holds(each, text.lower())]
        shown = found[page * _PAGE_SIZE :][:_PAGE_SIZE]
        summaries = [self._summary(each.name) for each in shown]
        asked = [
            summary.ask(_SELDOM if _has_ended(summary.latest, each) else _FOR_A_ROW)
            for summary, each in zip(summaries, shown, strict=True)
        ]
        if asked:
            await asyncio.wait(asked, timeout=_LIST_PATIENCE)
        rows = [
            status(summary.latest) if summary.latest else heading(each)
            for summary, each in zip(summaries, shown, strict=True)
        ]
        return {"rows": rows, "total": len(found), "more": len(found) > (page + 1) * _PAGE_SIZE}

    async def _all(self) -> list[pb.AlphaEvolveExperiment]:
        """Returns them newest first. The proxy comes to know those that upstream lists."""
        client = self._client
        if client.engine:
            with contextlib.suppress(Error, TimeoutError):
                await asyncio.wait_for(asyncio.shield(self._upstream.ask(_SELDOM)), _LIST_PATIENCE)
        found = await known_experiments(client)
        self._names |= {key_of(each.name): each.name for each in found}
        return found

    def _summary(self, name: str) -> _Shared[pb.ExperimentSummary]:
        if name not in self._summaries:
            self._summaries[name] = _Shared(
                lambda: self._client.get_summary(name, allow_stale=True)
            )
        return self._summaries[name]


def _holds(experiment: pb.AlphaEvolveExperiment, text: str) -> bool:
    words = experiment.config.title, key_of(experiment.name), experiment.owner, experiment.generator
    return any(text in each.lower() for each in words)


def _has_ended(summary: pb.ExperimentSummary | None, now: pb.AlphaEvolveExperiment) -> bool:
    """Whether it had ended by its last summary, and has not been resumed."""
    return summary is not None and summary.experiment.state == now.state and now.state in ENDED
