"""The root of the command line. It loads a command only to run it, so that `ae` starts quickly."""

import atexit
import gc
import io
import json
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from ae_grpc import __version__
from ae_grpc.cli.lazy_group import lazy_group

# Each command's module, and its line in the help.
_COMMANDS = {
    "init": ("task", "Write a small working task to start from."),
    "check": ("task", "Try a task out, without a proxy and at no cost."),
    "approve": ("task", "Approve the access that a task asks for."),
    "run": ("run", "Evolve a task's seed, and show the best program."),
    "demo": ("run", "Pack 26 circles into a square, on the local engine."),
    "worker": ("services", "Evaluate for every experiment that has some labels."),
    "sidecar": ("services", "Serve a task's confined evaluator over gRPC."),
    "dashboard": ("dashboard", "Follow an experiment in a browser."),
    "results": ("results", "See, verify, apply and export what an experiment found."),
    "experiment": ("experiment", "Create, serve, list and delete experiments."),
    "program": ("program", "Look at, evaluate and submit single programs."),
    "config": ("config", "Set, show and test the saved settings."),
    "engine": ("engine", "List a project's engines."),
    "proxy": ("proxy", "Inspect and repair the proxy, and manage its tokens."),
    "protos": ("protos", "Print the folder of the .proto files."),
    "completion": ("completion", "Set up completion for a shell."),
}


app = typer.Typer(
    cls=lazy_group(_COMMANDS, first=True),
    help="Evolve code with AlphaEvolve, on Google or on this machine.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def options(
    json: Annotated[
        bool, typer.Option("--json", help="Print one JSON document, and all else on stderr.")
    ] = False,
    compact: Annotated[bool, typer.Option("--compact", help="Print JSON on one line.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Log each call on stderr.")] = False,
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
    pass  # `Invocation` reads these from the root context.


@app.command()
def version(context: typer.Context) -> None:
    """Print the version."""
    as_json = context.find_root().params["json"]
    print(json.dumps({"version": __version__}) if as_json else f"ae-grpc {__version__}")


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    for n, word in enumerate(arguments):  # It is a global option, but people put it anywhere.
        if word == "--json" and arguments[n - 1 : n] != ["--extra-evaluator-args"]:
            arguments.insert(0, arguments.pop(n))
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its locale may have no such characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Most commands are over within the time that collecting, at imports and at exit, would take.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        sys.exit(app(arguments, prog_name="ae", standalone_mode=False))
    except typer.TyperException as failure:
        usage: Any = failure
        usage.show()
        if "--json" in arguments:
            error = {"message": usage.format_message(), "remedy": "See --help."}
            print(json.dumps({"error": error}))
        sys.exit(usage.exit_code)
