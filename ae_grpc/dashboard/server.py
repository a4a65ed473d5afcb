"""Serving the live page. Its token is the first part of the path, so no cookie can carry it off.

The page polls. A stream would hold one of the six connections that a browser allows for all tabs,
and a call that stays open would keep a private proxy from making way for another.
"""

import asyncio
import contextlib
import hmac
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from ae_grpc.api import comparison
from ae_grpc.api.text import printable
from ae_grpc.client.aio import AsyncClient
from ae_grpc.dashboard import document, views
from ae_grpc.dashboard.colours import Painter
from ae_grpc.dashboard.directory import Directory
from ae_grpc.dashboard.reader import SAMPLE_SIZE, Reader
from ae_grpc.dashboard.status import status
from ae_grpc.errors import Error, InvalidArgumentError
from ae_grpc.results.lookup import find_program

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # The page has the rest, as a file must.
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_MATCHES = 50
_COLOURED = 50_000  # The new characters of one program, which take about 0.2 s.


@contextlib.asynccontextmanager
async def serving(client: AsyncClient, experiment: str = "", port: int = 0) -> AsyncIterator[str]:
    """Serves on loopback within the block, which is given the page's URL.

    The page opens with `experiment`, a full name, or else with the newest.
    """
    token, directory = secrets.token_urlsafe(24), Directory(client, experiment)
    html = document.live_page()

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not hmac.compare_digest(ascii(request.match_info.get("token")), ascii(token)):
            raise web.HTTPForbidden(text="Open the address that `ae dashboard` printed.")
        try:
            response = await handler(request)
        except Error as error:
            code = 400 if isinstance(error, InvalidArgumentError) else 502
            response = web.Response(status=code, text=printable(str(error)))
        response.headers.update(_HEADERS)
        return response

    async def page(_: web.Request) -> web.Response:
        return web.Response(text=html, content_type="text/html")

    application = web.Application(middlewares=[guard])
    application.router.add_get("/{token}/", page)
    application.router.add_get("/{token}/api/{question}", _Answers(client, directory).answer)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/{token}/"
    finally:
        await runner.cleanup()
        directory.close()


class _Answers:
    """What `static/live.js` asks. `static/saved.js` answers the same from a report."""

    def __init__(self, client: AsyncClient, directory: Directory) -> None:
        self._client = client
        self._directory = directory
        self._painter = Painter(0)

    async def answer(self, request: web.Request) -> web.Response:
        match request.match_info["question"]:
            case "home":
                found: object = await self._directory.home()
            case "experiments":
                text = request.query.get("text", "")
                found = await self._directory.listing(text, _number(request, "page"))
            case "comparison":
                found = await self._comparison(request.query.get("runs", "").split(","))
            case question:
                found = await self._about_one(question, request)
        return web.json_response(found)

    async def _about_one(self, question: str, request: web.Request) -> object:
        given = request.query.get
        reader = Reader(self._client, await self._directory.summary(given("experiment", "")))
        metric, program = _number(request, "metric"), given("program", "")
        questions: dict[str, Callable[[], Awaitable[object]]] = {
            "status": lambda: self._status(reader),
            "activity": reader.activity,
            "progress": lambda: reader.progress(metric, SAMPLE_SIZE),
            "records": lambda: reader.progress(metric, 0),
            "leaders": lambda: reader.leaders(metric),
            "front": lambda: reader.front([metric, _number(request, "other")]),
            "models": reader.models,
            "failures": reader.failures,
            "search": lambda: reader.search(
                given("text", ""),
                cause=given("cause", ""),
                failed=bool(given("failed")),
                page=given("page", ""),
                size=_MATCHES,
            ),
            "find": lambda: self._find(program, "" if given("anywhere") else reader.name),
            "program": lambda: self._program(reader, program),
            "ancestry": lambda: reader.ancestry(program),
            "attempts": lambda: reader.attempts(program),
        }
        if question not in questions:
            raise web.HTTPNotFound
        return await questions[question]()

    async def _status(self, reader: Reader) -> views.View:
        return status(reader.summary)

    async def _find(self, wanted: str, experiment: str) -> views.View:
        return views.reference(await find_program(self._client, wanted, experiment))

    async def _program(self, reader: Reader, program: str) -> views.View:
        found = await reader.program(program)
        self._painter.allowance = _COLOURED
        return views.program(found, reader.summary.scoring, self._painter)

    async def _comparison(self, keys: list[str]) -> views.View:
        if len(keys) > comparison.MAX_RUNS:
            raise InvalidArgumentError(f"At most {comparison.MAX_RUNS} runs can be compared.")
        summaries = await asyncio.gather(*map(self._directory.summary, keys))
        differences = [
            [*map(printable, (each.setting, *each.values))]
            for each in comparison.compare(summaries).differences
            if each.setting != "task_version"  # Digests, which tell a person nothing.
        ]
        return {"runs": [*map(status, summaries)], "differences": differences}


def _number(request: web.Request, name: str) -> int:
    text = request.query.get(name) or "0"
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise InvalidArgumentError(f"The address's {name} must be a whole number.")
    return int(text)
