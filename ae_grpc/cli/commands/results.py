"""`ae results`."""

from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from ae_grpc import aio
from ae_grpc import v1alpha as pb
from ae_grpc.api import comparison
from ae_grpc.cli.arguments import (
    ExperimentOrNewest,
    ExperimentOrTasks,
    Experiments,
    Stale,
    not_empty,
)
from ae_grpc.cli.elsewhere import reaching
from ae_grpc.cli.invocation import Invocation, command
from ae_grpc.cli.lazy_group import lazy_group
from ae_grpc.cli.listing import show_each, show_programs
from ae_grpc.cli.output import describe_evaluation, table, text
from ae_grpc.results.attempts import HEADINGS, generator_rows
from ae_grpc.results.lookup import (
    ancestor_row,
    as_json,
    find_experiment,
    find_summary,
    nickname,
)
from ae_grpc.results.ranking import chronicle, why_failed
from ae_grpc.results.winner import describe_winner

# It imports all that evaluates, which would slow the start of the others.
_VERIFY = {"verify": ("verify", "Run the leaders again, and say if the gain is real.")}
results = typer.Typer(no_args_is_help=True, cls=lazy_group(_VERIFY, first=False))


@results.command()
@command
async def best(
    ae: Invocation,
    experiment: ExperimentOrNewest = "",
    top: Annotated[int, typer.Option(help="How many to show.", min=1, max=100_000)] = 5,
    metric: Annotated[str, typer.Option(help="The metric to rank by. Default: the main one.")] = "",
    allow_stale: Stale = False,
) -> None:
    """Show the best programs. With --json they come with their source code."""
    found = await aio.best_programs(
        ae.client, experiment, top=top, metric=metric, allow_stale=allow_stale
    )
    await show_programs(ae.output, found.programs, found.summary)
    if said := describe_winner(found.summary):
        ae.output.notice(said)


@results.command()
@command
async def history(
    ae: Invocation, experiment: ExperimentOrNewest = "", allow_stale: Stale = False
) -> None:
    """Show every program, oldest first."""
    summary = await find_summary(ae.client, experiment, allow_stale=allow_stale)
    programs = chronicle(ae.client, summary.experiment.name, allow_stale=allow_stale)
    await show_programs(ae.output, programs, summary)


@results.command()
@command
async def failed(
    ae: Invocation, experiment: ExperimentOrNewest = "", allow_stale: Stale = False
) -> None:
    """Show the programs that failed, and why."""
    name, total = await find_experiment(ae.client, experiment), 0

    async def failures() -> AsyncIterator[pb.AlphaEvolveProgram]:
        nonlocal total
        async for each in chronicle(ae.client, name, allow_stale=allow_stale):
            total += 1
            if why_failed(each):
                yield each

    def show(batch: Sequence[pb.AlphaEvolveProgram]) -> None:
        for each in batch:
            ae.output.say(text(nickname(each.name), "bold"))
            ae.output.say("\n".join([*describe_evaluation(each.evaluation, {}), ""]))

    count = await show_each(
        ae.output, failures(), lambda each: as_json(each) | {"failure": why_failed(each)}, show
    )
    ae.output.say(f"{count} of {total} programs failed.")


@results.command()
@command
async def pareto(
    ae: Invocation,
    experiment: ExperimentOrNewest = "",
    metric: Annotated[
        list[str] | None, typer.Option(help="A metric to weigh. Can be repeated. Default: all.")
    ] = None,
    allow_stale: Stale = False,
) -> None:
    """Show the programs that no other beats on every metric."""
    found = await aio.pareto_front(
        ae.client, experiment, metrics=metric or (), allow_stale=allow_stale
    )
    await show_programs(ae.output, found.programs, found.summary)


@results.command()
@command
async def lineage(
    ae: Invocation,
    experiment: ExperimentOrNewest = "",
    program: Annotated[str, typer.Option(help="Another program than the winner.")] = "",
    allow_stale: Stale = False,
) -> None:
    """Show the line of descent from the first seed, through any earlier runs, to the winner."""
    line = await aio.lineage(ae.client, experiment, program=program, allow_stale=allow_stale)
    if ae.output.json:
        return ae.output.result([*map(as_json, line)])
    return ae.output.say(table(("Run", "Program", "Scores"), map(ancestor_row, line)))


@results.command()
@command
async def models(ae: Invocation, experiment: ExperimentOrNewest = "") -> None:
    """Show what each model of a local run, and the tuner, has gained and cost."""
    records = await aio.model_records(ae.client, experiment)
    shown = table(HEADINGS, generator_rows(records)) if records else "It has asked no local model."
    ae.output.result([*map(as_json, records)], shown)


@results.command()
@command
async def compare(ae: Invocation, experiments: Experiments, allow_stale: Stale = False) -> None:
    """Set runs side by side, local ones and Google's, with what differed in their settings."""
    from ae_grpc.cli.spending import comparison_as_json, comparison_tables  # It loads tasks.

    if not 2 <= len(experiments or ()) <= comparison.MAX_RUNS:
        raise typer.BadParameter(f"Name 2 to {comparison.MAX_RUNS} experiments.")
    summaries = []
    for each in experiments or ():
        async with reaching(ae, not_empty(each)) as (client, name):
            summaries.append(await client.get_summary(name, allow_stale=allow_stale))
    found = await aio.compare_runs(ae.client, summaries)
    ae.output.result(comparison_as_json(found), *comparison_tables(found))


@results.command()
@command
async def export(
    ae: Invocation,
    output: Annotated[Path, typer.Option("--output", "-o", help="X.jsonl, X.csv, or a folder.")],
    experiment: ExperimentOrNewest = "",
    allow_stale: Stale = False,
) -> None:
    """Save every program. A CSV has the scores and insights, and no source code."""
    count = await aio.export_results(ae.client, experiment, output, allow_stale=allow_stale)
    document = {"output": str(output), "programs": count}
    ae.output.result(document, f"Wrote {count} programs to {output}.")


@results.command()
@command
async def plot(
    ae: Invocation,
    experiment: ExperimentOrNewest = "",
    output: Annotated[Path, typer.Option("--output", "-o", help="A PNG, SVG or PDF.")] = Path(
        "score_progression.png"
    ),
    title: Annotated[str, typer.Option(help="Default: the experiment's.")] = "",
    allow_stale: Stale = False,
) -> None:
    """Draw the score over time."""
    await aio.plot_results(ae.client, experiment, output, title=title, allow_stale=allow_stale)
    ae.output.result({"output": str(output)}, f"Wrote {output}.")


@results.command()
@command
async def report(
    ae: Invocation,
    experiment: ExperimentOrNewest = "",
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = Path(
        "experiment_report.html"
    ),
    markdown: Annotated[Path | None, typer.Option(help="Notes to show below the charts.")] = None,
    allow_stale: Stale = False,
) -> None:
    """Write the dashboard as one file that works offline."""
    await aio.write_report(
        ae.client, experiment, output, markdown=markdown, allow_stale=allow_stale
    )
    ae.output.result({"output": str(output)}, f"Wrote {output}.")


@results.command()
@command
async def apply(
    ae: Invocation,
    experiment: ExperimentOrTasks = "",
    task_dir: Annotated[Path, typer.Option(help="The folder that the seed came from.")] = Path(),
    program: Annotated[str, typer.Option(help="Any program, in place of the winner.")] = "",
    patch: Annotated[
        bool, typer.Option("--patch", help="Print a patch for `git apply`, and write nothing.")
    ] = False,
    add_files: Annotated[
        bool, typer.Option("--add-files", help="Also write files that the seed does not have.")
    ] = False,
) -> None:
    """Write the winner into your source, unless that has changed since the seed."""
    found = await aio.apply_result(
        ae.client,
        task_dir,
        experiment,
        program=program,
        add_files=add_files,
        write=not patch,
        notify=ae.output.notice,
    )
    standing, chosen, change = found.standing, found.program, found.change
    if change.left_out:
        listed = "".join(f"\n  {path}" for path in change.left_out)
        ae.output.notice(
            f"Left out, since the seed has no such files:{listed}\n"
            "The program may need them. Read them with `ae program diff --seed "
            f"{nickname(chosen.name)}`, and give --add-files to write them."
        )
    score = standing.score_of(chosen)
    document = {"program": chosen.name, "score": score, "files": change.paths}
    document |= {"left_out": change.left_out, "verified": found.verified}
    if patch:
        text = change.patch()
        return ae.output.verbatim(document | {"patch": text}, text)
    name = standing.summary.experiment.name
    scored = f"{standing.metric} {score}{', verified' * found.verified}"
    what = f"{nickname(chosen.name)} of {nickname(name)} ({scored})"
    said = f"Wrote {what} to {', '.join(change.paths)}" if change.paths else f"{what} is there"
    but = f", without {', '.join(change.left_out)}" if change.left_out else ""
    return ae.output.result(document, f"{said}{but}.")
