"""The arguments and options that many commands have."""

import math
from typing import Annotated

import typer

from ae_grpc.cli.invocation import Invocation
from ae_grpc.client.blocking import Client
from ae_grpc.errors import Error
from ae_grpc.results.lookup import nickname

_HELP = "The experiment's nickname, ID or full name."
Program = Annotated[str, typer.Argument(help="The program's nickname, ID or full name.")]
Stale = Annotated[
    bool,
    typer.Option("--allow-stale", "--cached", "-c", help="Use stored data if upstream is down."),
]
PageSize = Annotated[int, typer.Option(help="Items in one call. All are shown.", min=1, max=10**6)]
Yes = Annotated[bool, typer.Option("--yes", "-y", "--force", help="Go ahead without asking.")]
Models = Annotated[
    list[str] | None,
    typer.Option(help="A model, as NAME or name=N,weight=W,temperature=T. Can be repeated."),
]


def not_nan(value: float) -> float:
    if math.isnan(value):
        raise typer.BadParameter("it must be a number.")
    return value


Workers = Annotated[
    int | None, typer.Option(help="Evaluations at once. Default: one for each core.", min=1)
]
OutageLimit = Annotated[
    float,
    typer.Option(
        help="Exit with status 4 once the seed has failed for this many seconds.",
        min=0,
        callback=not_nan,
    ),
]


def _nicknames(context: typer.Context, incomplete: str) -> list[str]:
    try:
        target = Invocation.of(context).target
        with Client(target.endpoint()) as client:
            found = client.list_known_experiments(target.engine, timeout=2)
            known = [nickname(each.name) for each in found]
    except Error:
        return []
    return [each for each in known if each.startswith(incomplete)]


def not_empty(name: str) -> str:
    if not name:  # As from a variable that is not set. Elsewhere it would mean the newest.
        raise typer.BadParameter("it is empty.")
    return name


Experiment = Annotated[
    str, typer.Argument(help=_HELP, callback=not_empty, autocompletion=_nicknames)
]
Experiments = Annotated[
    list[str] | None,
    typer.Argument(help="Each experiment's nickname, ID or full name.", autocompletion=_nicknames),
]
ExperimentOrNewest = Annotated[
    str, typer.Argument(help=f"{_HELP} Default: the newest.", autocompletion=_nicknames)
]
ExperimentOrTasks = Annotated[
    str, typer.Argument(help=f"{_HELP} Default: the task's newest.", autocompletion=_nicknames)
]
WithinExperiment = Annotated[
    str, typer.Option("--experiment", help="Look only in this one.", autocompletion=_nicknames)
]
