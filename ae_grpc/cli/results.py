"""`ae results`: reading them. `winner.py` has the commands that act on the best."""

from pathlib import Path
from typing import Annotated

import typer

from ae_grpc import v1alpha as pb
from ae_grpc.cli import winner
from ae_grpc.cli.arguments import ExperimentOrNewest, Stale
from ae_grpc.cli.invocation import Invocation, command
from ae_grpc.cli.output import text
from ae_grpc.cli.showing import describe_evaluation, show_programs
from ae_grpc.results import exporting
from ae_grpc.results import history as past
from ae_grpc.results.documents import as_json
from ae_grpc.results.naming import find_summary, nickname
from ae_grpc.results.ranking import best_programs, main_metric, require_metrics, why_failed

results = typer.Typer(no_args_is_help=True)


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
    summary = await find_summary(ae.client, experiment, allow_stale=allow_stale)
    name, ranked_by = summary.experiment.name, metric or main_metric(summary.scoring)
    programs = await best_programs(ae.client, name, ranked_by, top, allow_stale=allow_stale)
    if metric and not programs:
        require_metrics(summary.scoring, [metric])
    show_programs(ae.output, programs, summary)


@results.command()
@command
async def history(
    ae: Invocation, experiment: ExperimentOrNewest = "", allow_stale: Stale = False
) -> None:
    """Show every program, oldest first."""
    summary, programs = await _find_history(ae, experiment, allow_stale=allow_stale)
    show_programs(ae.output, programs, summary)


@results.command()
@command
async def failed(
    ae: Invocation, experiment: ExperimentOrNewest = "", allow_stale: Stale = False
) -> None:
    """Show the programs that failed, and why."""
    _, programs = await _find_history(ae, experiment, allow_stale=allow_stale)
    failures = [each for each in programs if why_failed(each)]
    if ae.output.json:
        return ae.output.result([as_json(e) | {"failure": why_failed(e)} for e in failures])
    for each in failures:
        ae.output.say(text(nickname(each.name), "bold"))
        ae.output.say("\n".join([*describe_evaluation(each.evaluation, {}), ""]))
    return ae.output.say(f"{len(failures)} of {len(programs)} programs failed.")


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
    summary, programs = await _find_history(ae, experiment, allow_stale=allow_stale)
    metrics = metric or [each.name for each in summary.scoring.metrics]
    if not (front := past.pareto_front(programs, metrics)):
        require_metrics(summary.scoring, metrics)
    show_programs(ae.output, front, summary)


results.command()(winner.verify)
results.command()(winner.apply)


@results.command()
@command
async def export(
    ae: Invocation,
    output: Annotated[Path, typer.Option("--output", "-o", help="X.jsonl, X.csv, or a folder.")],
    experiment: ExperimentOrNewest = "",
    allow_stale: Stale = False,
) -> None:
    """Save every program. A CSV has the scores and insights, and no source code."""
    summary = await find_summary(ae.client, experiment, allow_stale=allow_stale)
    count = await exporting.export(ae.client, summary, output, allow_stale=allow_stale)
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
    from ae_grpc.results.plot import plot  # Matplotlib is slow to import.

    summary, programs = await _find_history(ae, experiment, allow_stale=allow_stale)
    plot(programs, summary.scoring, title or summary.experiment.config.title, output)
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
    from ae_grpc.dashboard.report import write_report  # Only this command needs it.

    summary = await find_summary(ae.client, experiment, allow_stale=allow_stale)
    await write_report(ae.client, summary, output, markdown, allow_stale=allow_stale)
    ae.output.result({"output": str(output)}, f"Wrote {output}.")


async def _find_history(
    ae: Invocation, experiment: str, *, allow_stale: bool
) -> tuple[pb.ExperimentSummary, list[pb.AlphaEvolveProgram]]:
    summary = await find_summary(ae.client, experiment, allow_stale=allow_stale)
    return summary, await past.history(ae.client, summary.experiment.name, allow_stale=allow_stale)
