"""`ae dashboard`."""

import asyncio
import contextlib
import dataclasses
from typing import Annotated

import typer

from ae_grpc.cli.arguments import ExperimentOrNewest
from ae_grpc.cli.invocation import Invocation, command
from ae_grpc.client.aio import AsyncClient
from ae_grpc.dashboard.server import serving
from ae_grpc.results.lookup import find_summary


@command
async def dashboard(
    ae: Invocation,
    experiment: ExperimentOrNewest = "",
    port: Annotated[int, typer.Option(help="Default: a free one.", min=0, max=65535)] = 0,
) -> None:
    """Serve a live page of the experiments on this machine, until interrupted."""
    home = ""
    if experiment:
        home = (await find_summary(ae.client, experiment, allow_stale=True)).experiment.name
    # The page says that the proxy is down, and does not wait for it. Nor does it start a private
    # one again, which would have other model settings than the next `ae run` may want.
    endpoint = dataclasses.replace(ae.client.endpoint, patience=1, revive=None)
    async with (
        AsyncClient(endpoint, ae.client.engine) as client,
        serving(client, home, port) as url,
    ):
        ae.output.result({"url": url}, url)
        ae.output.notice("Open that in a browser. Ctrl-C stops it.")
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
