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
    """Serve a live page of an experiment on this machine, until interrupted."""
    summary = await find_summary(ae.client, experiment, allow_stale=True)
    # The page should say that the proxy is down, and not stand still until it is back.
    endpoint = dataclasses.replace(ae.client.endpoint, patience=3)
    async with (
        AsyncClient(endpoint) as client,
        serving(client, summary.experiment.name, port) as url,
    ):
        ae.output.result({"url": url}, url)
        ae.output.notice("Open that in a browser. Ctrl-C stops it.")
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
