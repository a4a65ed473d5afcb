"""The root of the command line: global options, and how every error ends."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from ae_grpc import contract
from ae_grpc.cli import experiment, program, proxy, results, run, task
from ae_grpc.cli.groups import with_groups
from ae_grpc.cli.invocation import Invocation
from ae_grpc.version import __version__

app = typer.Typer(
    help="Evolve code with AlphaEvolve, on Google or on this machine.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(task.init)
app.command()(task.check)
app.command()(with_groups(run.run))
app.command()(run.demo)
app.add_typer(experiment.app, name="experiment")
app.add_typer(program.app, name="program")
app.add_typer(results.app, name="results")
app.add_typer(proxy.app, name="proxy")


@app.callback()
def options(
    context: typer.Context,
    json: Annotated[
        bool, typer.Option("--json", help="Print one JSON document, and all else on stderr.")
    ] = False,
    proxy: Annotated[
        str | None, typer.Option(help="A proxy's address (AE_PROXY). Without one, a private proxy.")
    ] = None,
    project: Annotated[
        str | None,
        typer.Option(help="A Google Cloud project (AE_PROJECT). Without one, no Google."),
    ] = None,
    location: Annotated[str | None, typer.Option(help="global, us or eu (AE_LOCATION).")] = None,
    engine: Annotated[str | None, typer.Option(help="The project's engine ID (AE_ENGINE).")] = None,
    local: Annotated[
        bool, typer.Option("--local", help="Use the private local engine, whatever else is set.")
    ] = False,
) -> None:
    context.obj = Invocation(json, proxy, project, location, engine, local)


@app.command()
def version(context: typer.Context) -> None:
    """Print the version."""
    Invocation.of(context).output.result({"version": __version__}, f"ae-grpc {__version__}")


@app.command()
def protos(
    context: typer.Context,
    export: Annotated[
        Path | None,
        typer.Option(help="Copy them here, with all that they import and the service config."),
    ] = None,
) -> None:
    """Print the folder of the .proto files, for clients in other languages."""
    invocation = Invocation.of(context)
    if export:
        with invocation.reporting_errors():
            contract.export(export)
    folder = export.absolute() if export else contract.PROTOS
    config = folder / contract.SERVICE_CONFIG.name if export else contract.SERVICE_CONFIG
    invocation.output.result({"protos": str(folder), "service_config": str(config)}, str(folder))


def main(arguments: Sequence[str] | None = None) -> None:
    app(sys.argv[1:] if arguments is None else arguments, prog_name="ae")
