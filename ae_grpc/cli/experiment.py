"""`ae experiment`."""

import typer

from ae_grpc.cli import creating
from ae_grpc.cli.arguments import Experiment, ExperimentOrNewest, PageSize, Stale, Yes
from ae_grpc.cli.evaluating import Evaluating, TaskOption
from ae_grpc.cli.generating import Generating
from ae_grpc.cli.invocation import Invocation, command
from ae_grpc.cli.output import table
from ae_grpc.cli.serving import Serving
from ae_grpc.cli.showing import show_state
from ae_grpc.errors import FailedPreconditionError
from ae_grpc.results.documents import as_json
from ae_grpc.results.naming import find_experiment, find_summary, list_experiments, nickname
from ae_grpc.results.ranking import get_seed
from ae_grpc.states import ExperimentState
from ae_grpc.worker.joining import check_fit

experiment = typer.Typer(no_args_is_help=True)
experiment.command()(creating.create)
experiment.command()(creating.start)


@experiment.command()
@command
async def run(
    ae: Invocation,
    experiment: Experiment,
    evaluating: Evaluating,
    serving: Serving,
    generating: Generating,
    task_dir: TaskOption = None,
) -> None:
    """Evaluate an experiment's candidates on this machine, beside any other workers."""
    ae.generating = generating if generating.given else None
    summary = await find_summary(ae.client, experiment)
    seed = await get_seed(ae.client, summary)
    task = evaluating.task_of(summary.experiment, seed, task_dir)
    with serving.evaluator(task, evaluating, ae.output.notice) as evaluator:
        await check_fit(task, summary.scoring, seed, evaluator, ae.output.notice)
        await serving.attend(ae, summary.experiment.name, task, evaluator)


@experiment.command()
@command
async def describe(
    ae: Invocation, experiment: ExperimentOrNewest = "", allow_stale: Stale = False
) -> None:
    """Show an experiment's settings, and how far it has come."""
    summary = await find_summary(ae.client, experiment, allow_stale=allow_stale)
    found, stats = summary.experiment, summary.experiment.stats
    run, metrics = found.config.run_settings, summary.scoring.metrics
    counts = {
        "scoredProgramCount": stats.evaluated_candidates_count,
        "totalProgramCount": stats.candidates_count,
        "failedProgramCount": summary.failed_count,
    }
    facts = {
        "Name": found.name,
        "Title": found.config.title,
        "State": f"{ExperimentState.Name(found.state)} {found.failure_reason}",
        "Created": f"{found.create_time.ToDatetime():%Y-%m-%d %H:%M} UTC",
        "Generator": found.generator
        or ", ".join(each.name for each in found.config.generation_settings.models),
        "Metrics": ", ".join(each.name + " (minimised)" * each.minimize for each in metrics),
        "Budget": f"{run.max_programs} programs, {run.concurrency} at once",
        "Candidates": f"{summary.evaluated_count} evaluated, {summary.failed_count} failed",
        "Results": f"{summary.pending_count} pending, {summary.rejected_count} rejected",
        "Tokens": f"{stats.input_token_count:,} in, {stats.output_token_count:,} out",
    }
    ae.output.result(
        as_json(found) | counts | {"scoring": as_json(summary.scoring)},
        table(("Nickname", nickname(found.name)), facts.items()),
    )


@experiment.command("list")
@command
async def list_all(ae: Invocation, page_size: PageSize = 100, allow_stale: Stale = False) -> None:
    """List experiments, newest first."""
    found = await list_experiments(ae.client, page_size=page_size, allow_stale=allow_stale)
    rows = (
        (
            nickname(each.name),
            each.config.title,
            ExperimentState.Name(each.state),
            f"{each.stats.evaluated_candidates_count}/{each.config.run_settings.max_programs}",
            f"{each.create_time.ToDatetime():%Y-%m-%d %H:%M}",
        )
        for each in found
    )
    headings = "Nickname", "Title", "State", "Programs", "Created (UTC)"
    ae.output.result(
        [as_json(each) for each in found],
        table(headings, rows) if found else "There are no experiments.",
    )


@experiment.command()
@command
async def resume(ae: Invocation, experiment: Experiment) -> None:
    """Resume a paused or completed experiment, and wait until it has moved."""
    name = await find_experiment(ae.client, experiment)
    show_state(ae.output, await ae.client.wait(await ae.client.resume_experiment(name)))


@experiment.command()
@command
async def delete(ae: Invocation, experiment: Experiment, yes: Yes = False) -> None:
    """Delete an experiment and all of its programs."""
    name = await find_experiment(ae.client, experiment)
    if not yes:
        ae.output.notice("Its programs go too. `ae results export` saves them.")
        ae.output.confirm(f"Delete {nickname(name)}?")
    try:
        await ae.client.delete_experiment(name)
    except FailedPreconditionError as error:
        error.remedy = error.remedy or (
            "Only an experiment that has ended can be deleted, and there is no call to stop one. "
            "It ends when its budget or its time is used up, and without a worker it only pauses."
        )
        raise
    ae.output.result({"deleted": name}, f"Deleted {nickname(name)}.")
