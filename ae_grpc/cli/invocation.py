"""What every command starts from, and how it ends."""

import asyncio
import contextlib
import enum
import signal
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import typer

from ae_grpc.cli.generating import Generating
from ae_grpc.cli.output import Output
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.connecting import Target
from ae_grpc.client.endpoint import Endpoint
from ae_grpc.errors import Error
from ae_grpc.worker.loop import StalledError

ExperimentArgument = Annotated[
    str, typer.Argument(help="The experiment's nickname, ID or full name.", show_default=False)
]
StaleOption = Annotated[
    bool, typer.Option("--allow-stale", help="Use stored data if upstream cannot answer.")
]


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
    """The global options."""

    json: bool
    proxy: str | None
    project: str | None
    location: str | None
    engine: str | None
    local: bool
    generating: Generating | None = None  # For a command that minds what writes candidates.

    @classmethod
    def of(cls, context: typer.Context) -> Self:
        invocation: Self = context.obj
        return invocation

    @cached_property
    def output(self) -> Output:
        return Output(json=self.json)

    def target(self) -> Target:
        target = Target.choose(
            self.proxy,
            project=self.project,
            location=self.location,
            engine=self.engine,
            local=self.local,
            generation=self.generating.generation if self.generating else None,
        )
        if (
            self.generating
            and self.generating.given
            and (target.engine or isinstance(target.proxy, Endpoint))
        ):
            raise Error(
                "--model-url, --model and --random-seed are for the private local engine.",
                remedy="Add --local, or give them to the shared ae-proxy.",
            )
        return target

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except (KeyboardInterrupt, asyncio.CancelledError):
            self.output.error(Error("Interrupted."))
            raise typer.Exit(Status.INTERRUPTED) from None
        except BrokenPipeError:
            raise
        except (Error, OSError) as failure:
            error = failure if isinstance(failure, Error) else Error(str(failure))
            self.output.error(error)
            raise typer.Exit(_STATUSES.get(type(error), Status.FAILED)) from None

    def with_client(self, command: Callable[[AsyncClient], Awaitable[None]]) -> None:
        """Runs a command's body. SIGTERM and SIGHUP cancel it, as Ctrl-C does."""

        async def connected(target: Target) -> None:
            async with AsyncClient(target.endpoint(), target.engine) as client:
                body = asyncio.ensure_future(command(client))
                for number in (signal.SIGTERM, signal.SIGHUP):
                    if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
                        asyncio.get_running_loop().add_signal_handler(number, body.cancel)
                await body

        # Libraries such as Ray print notices of their own, which are no part of the result.
        with self.reporting_errors(), contextlib.redirect_stdout(self.output.stderr.file):
            asyncio.run(connected(self.target()))
