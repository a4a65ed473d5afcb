"""`ae protos`."""

from pathlib import Path
from typing import Annotated

import typer

from ae_grpc import contract
from ae_grpc.cli.invocation import Invocation, command


@command
def protos(
    ae: Invocation,
    export: Annotated[
        Path | None,
        typer.Option(help="Copy them here, with all that they import and the service config."),
    ] = None,
) -> None:
    """Print the folder of the .proto files, for clients in other languages."""
    if export:
        contract.export(export)
    folder = export.absolute() if export else contract.PROTOS
    config = folder / contract.SERVICE_CONFIG.name if export else contract.SERVICE_CONFIG
    ae.output.result({"protos": str(folder), "service_config": str(config)}, str(folder))
