"""`ae program`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from ae_grpc import v1alpha as pb
from ae_grpc.cli.invocation import ExperimentArgument, Invocation, StaleOption
from ae_grpc.cli.output import Output, as_json, table
from ae_grpc.client.aio import AsyncClient
from ae_grpc.names import ProgramName
from ae_grpc.results.naming import find_experiment
from ae_grpc.results.ranking import measured_scores
from ae_grpc.scores import failure_of
from ae_grpc.states import ProgramState
from ae_grpc.text import shortened

app = typer.Typer(help="Look at an experiment's programs.", no_args_is_help=True)


@app.command("list")
def list_all(
    context: typer.Context,
    experiment: ExperimentArgument,
    state: Annotated[str, typer.Option(help="Only this state, such as COMPLETED.")] = "",
    order_by: Annotated[
        str, typer.Option("--order-by", "--order_by", help='Metrics, such as "accuracy desc".')
    ] = "",
    allow_stale: StaleOption = False,
) -> None:
    """List programs, newest first unless an order is given."""
    invocation = Invocation.of(context)

    async def command(client: AsyncClient) -> None:
        name = await find_experiment(client, experiment)
        summary = await client.get_summary(name, allow_stale=allow_stale)
        programs = client.list_programs(
            name,
            state=state,
            order_by=order_by,
            omit_content=True,
            allow_stale=allow_stale,
            page_size=1000,
        )
        show_programs(invocation.output, [each async for each in programs], summary)

    invocation.with_client(command)


def show_programs(
    output: Output, programs: Sequence[pb.AlphaEvolveProgram], summary: pb.ExperimentSummary
) -> None:
    if output.json:
        return output.result([as_json(each) for each in programs])
    scores = [measured_scores(each, summary.scoring) for each in programs]
    metrics = dict.fromkeys(
        [m.name for m in summary.scoring.metrics] + [m for s in scores for m in s]
    )

    def note(program: pb.AlphaEvolveProgram) -> str:
        if program.name == summary.experiment.initial_alpha_evolve_program:
            return "seed"
        failure = failure_of(program.evaluation) if program.state == ProgramState.COMPLETED else ""
        return shortened(" ".join(failure.split()), 60)

    rows = (
        (
            ProgramName(each.name).id,
            ProgramState.Name(each.state),
            *map(score.get, metrics),
            note(each),
        )
        for each, score in zip(programs, scores, strict=True)
    )
    headings = ("Program", "State", *metrics, "Note")
    return output.result(None, table(headings, rows) if programs else "There are no such programs.")
