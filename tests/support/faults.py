"""Ways for a call to Google to go wrong. Each takes the request and the way to carry it out."""

import asyncio
import json
import threading

from aiohttp import web


def error_reply(code, status, message, details=(), headers=None):
    error = {"code": code, "status": status, "message": message, "details": list(details)}
    return web.json_response({"error": error}, status=code, headers=headers)


def refuse(*args, **kwargs):
    async def fault(request, proceed):
        return error_reply(*args, **kwargs)

    return fault


def reply(**kwargs):
    async def fault(request, proceed):
        return web.Response(**kwargs)

    return fault


def edit(change):
    """Lets `change` alter the JSON reply in place."""

    async def fault(request, proceed):
        body = json.loads((await proceed()).body or "{}")
        change(body)
        return web.json_response(body)

    return fault


async def reset(request, proceed):
    if request.transport:
        request.transport.abort()
    return web.Response()


async def lose_reply(request, proceed):
    await proceed()
    return await reset(request, proceed)


async def hang(request, proceed):
    while request.transport:  # noqa: ASYNC110 (aiohttp has no event for a closed connection)
        await asyncio.sleep(0.05)
    return web.Response()


unavailable = refuse(503, "UNAVAILABLE", "The input safety classifier is currently unavailable.")
throttled = refuse(429, "RESOURCE_EXHAUSTED", "Quota exceeded.")
forbidden = refuse(403, "PERMISSION_DENIED", "The caller does not have permission.")
unsafe = refuse(400, "INVALID_ARGUMENT", "The request was rejected by a safety policy.")
not_routed = reply(status=404, text="<html>Not found</html>")
bad_gateway = reply(status=502, text="<html>Bad gateway</html>")
not_json = reply(text="<html>Sign in to this network</html>")
nothing = reply(text="{}")

TRANSIENT = {
    "503": unavailable,
    "429": throttled,
    "502": bad_gateway,
    "not json": not_json,
    "reset": reset,
    "hang": hang,
    "lost reply": lose_reply,
}


class Hold:
    """Stops a call before or after it takes effect, until the test lets it go on or drops it."""

    def __init__(self, *, after):
        self._after = after
        self._arrived = threading.Event()
        self._verdict = None

    async def __call__(self, request, proceed):
        response = await proceed() if self._after else None
        self._arrived.set()
        while not self._verdict:  # noqa: ASYNC110 (the test's thread sets it)
            await asyncio.sleep(0.005)
        if self._verdict == "drop":
            return await reset(request, proceed)
        return await proceed() if response is None else response

    def wait(self):
        assert self._arrived.wait(20), "the call never came"

    def release(self):
        self._verdict = "release"

    def drop(self):
        self._verdict = "drop"
