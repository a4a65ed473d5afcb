"""What every command starts from, and how it ends."""

import asyncio
import contextlib
import dataclasses
import enum
import functools
import inspect
import logging
import signal
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import typer

from ae_grpc.api.generation import MODEL_HELP, MODEL_URL_HELP, MODELS_HELP, SEED_HELP, Generation
from ae_grpc.api.signals import on_signals
from ae_grpc.cli.output import Output
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.target import Target, engine_for
from ae_grpc.errors import Error, OutageError, StalledError


@dataclass(frozen=True)
class GeneratorOptions:
    model_url: Annotated[str, typer.Option(help=MODEL_URL_HELP)] = ""
    model: Annotated[str, typer.Option(help=MODEL_HELP)] = ""
    models_file: Annotated[str, typer.Option(help=MODELS_HELP, metavar="FILE")] = ""
    random_seed: Annotated[int | None, typer.Option(help=SEED_HELP)] = None

    @property
    def given(self) -> bool:
        return self != GeneratorOptions()

    @property
    def generation(self) -> Generation:
        return Generation.choose(self.model_url, self.model, self.random_seed, self.models_file)


class Status(enum.IntEnum):
    """Exit statuses. Typer uses 2 for a command line that is wrong."""

    FAILED = 1
    STALLED = 3
    OUTAGE = 4
    INTERRUPTED = 130


class InterruptedRunError(Error):
    """A signal stopped the command."""


_STATUSES = {
    StalledError: Status.STALLED,
    OutageError: Status.OUTAGE,
    InterruptedRunError: Status.INTERRUPTED,
}


@dataclass
class Invocation:
    """The global options, and what they lead to.

    Attributes:
        generator: Set by a command that minds what writes the candidates.
    """

    output: Output
    proxy: str | None = None
    project: str | None = None
    location: str | None = None
    engine: str | None = None
    local: bool = False
    generator: GeneratorOptions | None = None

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
        target = self.target_with(self.generator.generation if self.generator else None)
        if self.generator and self.generator.given and not target.is_private_engine:
            raise Error(
                "The options for models and --random-seed are for the private local engine.",
                remedy="Add --local, or give them to the shared ae-proxy.",
            )
        return target

    def target_with(self, generation: Generation | None) -> Target:
        return Target.choose(
            self.proxy,
            project=self.project,
            location=self.location,
            engine=self.engine,
            local=self.local,
            generation=generation,
        )

    @cached_property
    def client(self) -> AsyncClient:
        """Connects on first use, which may start the private proxy."""
        return AsyncClient(self.target.endpoint(), self.target.engine)

    async def engine_name(self) -> str:
        return await engine_for(self.client)

    async def carry_out(self, body: Awaitable[None]) -> None:
        """SIGTERM and SIGHUP cancel the body, as Ctrl-C does."""
        task = asyncio.ensure_future(body)
        numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
        heeded = (each for each in numbers if signal.getsignal(each) is not signal.SIG_IGN)
        on_signals(task.cancel, *heeded)  # One that is ignored, as under nohup, stays so.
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
            with contextlib.redirect_stdout(sys.stderr):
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


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer each dataclass parameter as its fields, and hands the command an instance."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for each in inspect.signature(command).parameters.values():
        if dataclasses.is_dataclass(each.annotation):
            groups[each.name] = each.annotation
        else:
            parameters.append(each)
    for group in groups.values():
        parameters += inspect.signature(group).parameters.values()

    @functools.wraps(command)
    def expanded(**values: Any) -> None:
        for name, group in groups.items():
            fields = {each.name: values.pop(each.name) for each in dataclasses.fields(group)}
            values[name] = group(**fields)
        command(**values)

    keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in parameters]
    vars(expanded)["__signature__"] = inspect.Signature(keywords)
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded
