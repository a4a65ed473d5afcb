"""Serving the live page. Its token is the first part of the path, so no cookie can carry it off."""

import asyncio
import contextlib
import hmac
import json
import secrets
from collections.abc import AsyncIterator

from aiohttp import web
from aiohttp.typedefs import Handler

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState
from ae_grpc.client.aio import AsyncClient
from ae_grpc.dashboard import views
from ae_grpc.errors import Error, OutOfRangeError
from ae_grpc.names import ProgramName
from ae_grpc.results.ranking import history

_SECONDS_BETWEEN_UPDATES = 1
_MAX_UNDELIVERED = 100
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@contextlib.asynccontextmanager
async def serving(client: AsyncClient, experiment: str, port: int) -> AsyncIterator[str]:
    """Serves on loopback within the block, which is given the page's URL."""
    token, site = secrets.token_urlsafe(24), _Site(client, experiment)

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not hmac.compare_digest(ascii(request.match_info.get("token")), ascii(token)):
            raise web.HTTPForbidden(text="Open the address that `ae dashboard` printed.")
        try:
            return await handler(request)
        except Error as error:
            raise web.HTTPBadGateway(text=str(error)) from None

    application = web.Application(middlewares=[guard])
    application.router.add_get("/{token}/", site.page)
    application.router.add_get("/{token}/events", site.events)
    application.router.add_get("/{token}/programs/{id}", site.program)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/{token}/"
    finally:
        await runner.cleanup()


class _Site:
    def __init__(self, client: AsyncClient, experiment: str) -> None:
        self._client = client
        self._experiment = experiment

    async def page(self, request: web.Request) -> web.Response:
        return web.Response(text=views.render(), content_type="text/html", headers=_HEADERS)

    async def program(self, request: web.Request) -> web.Response:
        name = ProgramName.under(self._experiment, request.match_info["id"])
        program = await self._client.get_program(name, allow_stale=True)
        parent = pb.AlphaEvolveProgram()
        if program.parent_programs:
            parent = await self._client.get_program(program.parent_programs[0], allow_stale=True)
        shown = views.detail(program, parent, source=True)
        shown["attempts"] = await views.attempts(self._client, name)
        return web.json_response(shown, headers=_HEADERS)

    async def events(self, request: web.Request) -> web.StreamResponse:
        """Sends every result so far, and then each second what is new."""
        summary = await self._client.get_summary(self._experiment, allow_stale=True)
        programs = await history(self._client, self._experiment, allow_stale=True)
        news = [each for each in programs if each.state == ProgramState.COMPLETED]
        once = {"earlier": await views.earlier_runs(self._client, summary, allow_stale=True)}
        stream = web.StreamResponse(headers=_HEADERS | {"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        watching = asyncio.create_task(self._watch(summary.cursor, news))
        try:
            with contextlib.suppress(ConnectionError):
                while not watching.done():  # Else the page connects again, and gets all anew.
                    update, once = await self._update(news) | once, {}
                    await stream.write(f"data: {json.dumps(update)}\n\n".encode())
                    await asyncio.sleep(_SECONDS_BETWEEN_UPDATES)
        finally:
            watching.cancel()
        return stream

    async def _watch(self, cursor: str, news: list[pb.AlphaEvolveProgram]) -> None:
        """A watch ends with its experiment, which can be resumed, so it is taken up again."""
        while True:
            try:
                async for event in self._client.watch_experiment(self._experiment, cursor):
                    cursor = event.cursor
                    if event.HasField("completed"):
                        news.append(event.completed)
            except OutOfRangeError:
                return  # The proxy's state was set back.
            except Error:
                pass  # The next update says what is wrong.
            await asyncio.sleep(_SECONDS_BETWEEN_UPDATES)

    async def _update(self, news: list[pb.AlphaEvolveProgram]) -> views.View:
        client, name = self._client, self._experiment
        try:
            summary = await client.get_summary(name, allow_stale=True)
            leases = [each async for each in client.list_leases(name)]
            undelivered = [
                each
                for state in (pb.Submission.STATE_PENDING, pb.Submission.STATE_REJECTED)
                async for each in client.list_submissions(name, state=state)
            ]
            generators = await views.generators(client, name) if news else []
        except Error as error:
            return {"error": str(error)}
        points, news[:] = [views.point(each, summary.scoring) for each in news], []
        status = views.status(summary, leases, undelivered[:_MAX_UNDELIVERED])
        return {"status": status, "points": points, "generators": generators}
