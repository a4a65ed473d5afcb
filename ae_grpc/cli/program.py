"""`ae program`: looking at programs. `scoring.py` has the commands that score one by hand."""

from pathlib import Path
from typing import Annotated

import typer

from ae_grpc.cli import scoring
from ae_grpc.cli.arguments import ExperimentOrNewest, PageSize, Program, Stale, WithinExperiment
from ae_grpc.cli.invocation import Invocation, command
from ae_grpc.cli.output import coloured_diff, text
from ae_grpc.cli.showing import describe_evaluation, show_programs
from ae_grpc.content import texts_of
from ae_grpc.errors import Error
from ae_grpc.names import ExperimentName
from ae_grpc.ordering import parse_order
from ae_grpc.results.diff import unified_diff
from ae_grpc.results.documents import as_json
from ae_grpc.results.exporting import write_files
from ae_grpc.results.naming import find_program, find_summary, nickname
from ae_grpc.results.ranking import get_seed, measured_scores, require_metrics, upstream_order
from ae_grpc.states import ProgramState

program = typer.Typer(no_args_is_help=True)


@program.command("list")
@command
async def list_all(
    ae: Invocation,
    experiment: ExperimentOrNewest = "",
    state: Annotated[str, typer.Option(help="Only this state, such as COMPLETED.")] = "",
    order_by: Annotated[
        str, typer.Option("--order-by", "--order_by", help='Metrics, such as "accuracy desc".')
    ] = "",
    page_size: PageSize = 1000,
    allow_stale: Stale = False,
) -> None:
    """List programs, newest first unless an order is given."""
    summary = await find_summary(ae.client, experiment, allow_stale=allow_stale)
    keys = parse_order(order_by)
    programs = ae.client.list_programs(
        summary.experiment.name,
        state=state,
        order_by=upstream_order(keys, summary.scoring),
        omit_content=True,
        allow_stale=allow_stale,
        page_size=page_size,
    )
    found = [each async for each in programs]
    require_metrics(summary.scoring, [key.metric for key in keys], found)
    show_programs(ae.output, found, summary)


@program.command()
@command
async def show(
    ae: Invocation,
    program: Program,
    experiment: WithinExperiment = "",
    code: Annotated[bool, typer.Option("--code", help="Show its source code.")] = False,
    insights: Annotated[bool, typer.Option("--insights", help="Show its insights.")] = False,
    output_file: Annotated[
        Path | None, typer.Option(help="Save its code. For several files, this is a folder.")
    ] = None,
) -> None:
    """Show a program's scores. With --json, all of it."""
    found = await ae.client.get_program(await find_program(ae.client, program, experiment))
    summary = await ae.client.get_summary(ExperimentName.within(found.name))
    if output_file and len(found.content.files) == 1:
        output_file.write_bytes(found.content.files[0].content.encode())
    elif output_file:
        write_files(output_file, found.content)
    scores = measured_scores(found, summary.scoring)
    parents = ", ".join(map(nickname, found.parent_programs)) or "none"
    ae.output.result(
        as_json(found),
        text(f"{nickname(found.name)} is {ProgramState.Name(found.state)}.", "bold"),
        *filter(None, [found.name, f"Parents: {parents}", found.content.description]),
        *describe_evaluation(found.evaluation, scores, insights=insights),
    )
    for file in found.content.files if code else ():
        ae.output.say(text(f"\n{file.path}", "bold"))
        ae.output.say(file.content.removesuffix("\n"))


@program.command()
@command
async def diff(
    ae: Invocation,
    program: Program,
    experiment: WithinExperiment = "",
    seed: Annotated[bool, typer.Option("--seed", help="Compare with the seed instead.")] = False,
) -> None:
    """Show what a program changed in its first parent."""
    client = ae.client
    found = await client.get_program(await find_program(client, program, experiment))
    if seed:
        base = await get_seed(client, await client.get_summary(ExperimentName.within(found.name)))
    elif found.parent_programs:
        base = await client.get_program(found.parent_programs[0])
    else:
        raise Error(
            f"{nickname(found.name)} has no parent.", remedy="See `ae program show --code`."
        )
    changes = unified_diff(texts_of(base.content), texts_of(found.content))
    document = {"program": found.name, "base": base.name, "diff": changes}
    ae.output.result(document, coloured_diff(changes.removesuffix("\n")))


program.command()(scoring.evaluate)
program.command()(scoring.acquire)
program.command()(scoring.submit)
