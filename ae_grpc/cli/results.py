"""`ae results`."""

from typing import Annotated

import typer

from ae_grpc.cli.invocation import ExperimentArgument, Invocation, StaleOption
from ae_grpc.cli.program import show_programs
from ae_grpc.client.aio import AsyncClient
from ae_grpc.results.naming import find_experiment
from ae_grpc.results.ranking import best_programs, main_metric

app = typer.Typer(help="See what an experiment found.", no_args_is_help=True)


@app.command()
def best(
    context: typer.Context,
    experiment: ExperimentArgument,
    top: Annotated[int, typer.Option(help="How many to show.", min=1, max=100_000)] = 5,
    metric: Annotated[str, typer.Option(help="The metric to rank by. Default: the main one.")] = "",
    allow_stale: StaleOption = False,
) -> None:
    """Show the best programs. With --json they come with their source code."""
    invocation = Invocation.of(context)

    async def command(client: AsyncClient) -> None:
        name = await find_experiment(client, experiment)
        summary = await client.get_summary(name, allow_stale=allow_stale)
        ranked_by = metric or main_metric(summary.scoring)
        programs = await best_programs(client, name, ranked_by, top, allow_stale=allow_stale)
        show_programs(invocation.output, programs, summary)

    invocation.with_client(command)
