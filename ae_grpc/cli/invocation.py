"""What every command starts from, and how it ends."""

import asyncio
import contextlib
import enum
import functools
import inspect
import logging
import signal
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import typer

from ae_grpc.cli.generating import Generating
from ae_grpc.cli.groups import with_groups
from ae_grpc.cli.output import Output
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.connecting import Target, engine_for
from ae_grpc.client.endpoint import Endpoint
from ae_grpc.errors import Error, StalledError


class Status(enum.IntEnum):
    """Exit statuses. Typer uses 2 for a command line that is wrong."""

    FAILED = 1
    STALLED = 3
    INTERRUPTED = 130


class InterruptedRunError(Error):
    """A signal stopped the command."""


_STATUSES = {StalledError: Status.STALLED, InterruptedRunError: Status.INTERRUPTED}


@dataclass
class Invocation:
    """The global options, and what they lead to.

    Attributes:
        generating: Set by a command that minds what writes the candidates.
    """

    output: Output
    proxy: str | None = None
    project: str | None = None
    location: str | None = None
    engine: str | None = None
    local: bool = False
    generating: Generating | None = None

    @classmethod
    def of(cls, context: typer.Context) -> "Invocation":
        given = context.find_root().params
        if given["verbose"]:
            logging.basicConfig(format="%(message)s")
            logging.getLogger("ae_grpc").setLevel(logging.DEBUG)
        places = {name: given[name] for name in ("proxy", "project", "location", "engine", "local")}
        return cls(Output(json=given["json"], compact=given["compact"]), **places)

    @cached_property
    def target(self) -> Target:
        target = Target.choose(
            self.proxy,
            project=self.project,
            location=self.location,
            engine=self.engine,
            local=self.local,
            generation=self.generating.generation if self.generating else None,
        )
        elsewhere = target.engine or isinstance(target.proxy, Endpoint)
        if self.generating and self.generating.given and elsewhere:
            raise Error(
                "--model-url, --model and --random-seed are for the private local engine.",
                remedy="Add --local, or give them to the shared ae-proxy.",
            )
        return target

    @cached_property
    def client(self) -> AsyncClient:
        """Connects on first use, which may start the private proxy."""
        return AsyncClient(self.target.endpoint(), self.target.engine)

    async def engine_name(self) -> str:
        return await engine_for(self.client)

    async def carry_out(self, body: Awaitable[None]) -> None:
        """SIGTERM and SIGHUP cancel the body, as Ctrl-C does."""
        task = asyncio.ensure_future(body)
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        try:
            await task
        finally:
            if "client" in vars(self):
                await self.client.close()


def command(body: Callable[..., Awaitable[None] | None]) -> Callable[..., None]:
    """Makes a Typer command of a function, plain or async, that takes the `Invocation` first."""

    @functools.wraps(body)
    def run(context: typer.Context, **values: Any) -> None:
        ae = Invocation.of(context)
        try:
            # Libraries such as Ray print notices of their own, which are no part of the result.
            with contextlib.redirect_stdout(ae.output.stderr.file):
                if pending := body(ae, **values):
                    asyncio.run(ae.carry_out(pending))
        except (KeyboardInterrupt, asyncio.CancelledError):
            ae.output.error(Error("Interrupted."))
            raise typer.Exit(Status.INTERRUPTED) from None
        except BrokenPipeError:
            raise
        except (Error, OSError) as failure:
            error = failure if isinstance(failure, Error) else Error(str(failure))
            ae.output.error(error)
            raise typer.Exit(_STATUSES.get(type(error), Status.FAILED)) from None

    first, *rest = inspect.signature(body).parameters.values()
    context = first.replace(name="context", annotation=typer.Context)
    vars(run)["__signature__"] = inspect.Signature([context, *rest])
    return with_groups(run)
