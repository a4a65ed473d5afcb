"""The proxy's one way upstream, with the rules for trying again."""

import asyncio
import copy
import itertools
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from google.protobuf.message import Message

from ae_grpc.errors import ApiError
from ae_grpc.rpcs import method_of, resource_of
from ae_proxy.monitoring.metrics import Metrics
from ae_proxy.projects import Projects
from ae_proxy.settings import Settings
from ae_proxy.upstream import M, OnNextPage, Upstream
from ae_proxy.upstream.diagnosis import diagnosed

_log = logging.getLogger(__name__)

# No attempt starts later than this after the first, since a caller is waiting.
_PATIENCE_SECONDS = 90
_PAGES_IN_HAND = 2


class Gateway:
    def __init__(
        self, upstream: Upstream, projects: Projects, settings: Settings, metrics: Metrics
    ) -> None:
        self._metrics = metrics
        self._upstream = upstream
        self._projects = projects
        self._settings = settings

    async def call(self, request: Message, response_type: type[M], on_next: OnNextPage = None) -> M:
        """Makes one attempt."""
        method, began = method_of(request).name, time.perf_counter()
        try:
            response = await self._upstream.call(request, response_type, on_next)
        except ApiError as failure:
            submissions = getattr(request, "evaluation_submissions", ())
            error = diagnosed(failure, [each.lock_token for each in submissions])
            self._metrics.upstream_calls.note(method, error.code.name, time.perf_counter() - began)
            _log.log(
                logging.WARNING if error.reason else logging.DEBUG,
                "Upstream failed: %s",
                error.message[:1000],
                extra={"method": method, "code": error.code.name, "resource": resource_of(request)},
            )
            raise error from None
        self._metrics.upstream_calls.note(method, "OK", time.perf_counter() - began)
        await self._projects.learn(resource_of(request), _first_name(response))
        return response

    async def retry(
        self,
        request: Message,
        response_type: type[M],
        look_up: Callable[[], Awaitable[M | None]] | None = None,
        on_next: OnNextPage = None,
    ) -> M:
        """Makes several attempts.

        A call that changes something gives `look_up`, which finds the outcome of an attempt that
        took effect although it seemed to fail. The call is repeated only if that finds nothing.
        """
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for failures in itertools.count(1):
            try:
                return await self.call(request, response_type, on_next)
            except ApiError as error:
                delay = self._settings.backoff.delay(failures, error.retry_after)
                last = failures >= self._settings.attempts or time.monotonic() + delay > deadline
                if not error.transient:
                    raise
                if not last:
                    await asyncio.sleep(delay)
                if look_up and (found := await look_up()) is not None:
                    return found
                if last:
                    raise
        raise AssertionError("unreachable")

    async def pages(
        self, request: Any, response_type: type[M], *, read_ahead: bool = False
    ) -> AsyncIterator[M]:
        """Yields every page of a list.

        With `read_ahead`, for a caller who wants them all, each page is on its way while the one
        before it is converted and used.
        """
        fetches: dict[str, asyncio.Task[Any]] = {}  # By token.

        def fetch(token: str) -> asyncio.Task[Any]:
            if token not in fetches:
                (following := copy.copy(request)).page_token = token
                asking = self.retry(
                    following, response_type, on_next=on_next if read_ahead else None
                )
                fetches[token] = asyncio.create_task(asking)
            return fetches[token]

        def on_next(token: str) -> None:
            if len(fetches) < _PAGES_IN_HAND:
                fetch(token)

        token = request.page_token
        try:
            while True:
                page = await fetch(token)
                del fetches[token]
                yield page
                if not (token := page.next_page_token):
                    return
        finally:
            for each in fetches.values():
                each.cancel()


def _first_name(response: Message) -> str:
    """Returns the name of the resource, or of the first in a page."""
    for field, value in response.ListFields():
        if field.name == "name":
            return str(value)
        if field.is_repeated and field.message_type:
            return getattr(value[0], "name", "")
    return ""
