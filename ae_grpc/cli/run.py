"""`ae run` and `ae demo`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from ae_grpc.cli.invocation import InterruptedRunError, Invocation, Status
from ae_grpc.cli.output import Output, text
from ae_grpc.cli.progress import RunProgress
from ae_grpc.client.aio import AsyncClient
from ae_grpc.demo import CIRCLES
from ae_grpc.evaluation.script import DEFAULT_TIMEOUT, ScriptEvaluator
from ae_grpc.names import ProgramName
from ae_grpc.results.diff import unified_diff
from ae_grpc.results.naming import nickname
from ae_grpc.results.ranking import Standing, get_standing
from ae_grpc.results.tally import Tally
from ae_grpc.states import ExperimentState
from ae_grpc.task import rules
from ae_grpc.task.folder import Task
from ae_grpc.worker.launching import Launcher, Unfinished
from ae_grpc.worker.loop import Worker
from ae_grpc.worker.persistence import Persistence

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def run(
    context: typer.Context,
    task_dir: Annotated[Path, typer.Argument(help="The folder with the seed and evaluator.py.")],
    local: Annotated[bool, typer.Option("--local", help="Use the private local engine.")] = False,
    evaluator: Annotated[Path | None, typer.Option(help="The evaluator script.")] = None,
    max_programs: Annotated[
        int, typer.Option(help="The budget, the seed included.", min=2, max=2**31 - 1)
    ] = rules.DEFAULT_MAX_PROGRAMS,
    concurrency: Annotated[
        int | None,
        typer.Option(help="Candidates in flight. Default: --workers, or 1.", min=1, max=2**31 - 1),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(help="Evaluations at once. Default: one for each core.", min=1)
    ] = None,
    timeout: Annotated[
        float, typer.Option(help="Seconds for one evaluation.", min=0.001)
    ] = DEFAULT_TIMEOUT,
    metric: Annotated[str, typer.Option(help="The metric to rank by. Default: the first.")] = "",
    minimize: Annotated[
        list[str] | None, typer.Option(help="A metric on which lower is better. Can be repeated.")
    ] = None,
    stall_limit: Annotated[
        float | None, typer.Option(help="Exit with status 3 after this many idle seconds.", min=0.1)
    ] = None,
    new: Annotated[
        bool, typer.Option("--new", help="Leave an unfinished run, and start anew.")
    ] = False,
    join: Annotated[
        bool, typer.Option("--join", help="Join an unfinished run despite changes.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Launch on Google without asking.")
    ] = False,
) -> None:
    """Evolve a task's seed, and show the best program. Run it again to rejoin."""
    if new and join:
        raise typer.BadParameter("--new and --join contradict each other.")
    invocation = Invocation.of(context)
    invocation.local |= local
    output = invocation.output
    with invocation.reporting_errors():
        in_flight = concurrency or min(workers or rules.DEFAULT_CONCURRENCY, rules.MAX_CONCURRENCY)
        task = Task.load(
            task_dir, evaluator=evaluator, max_programs=max_programs, concurrency=in_flight
        )
    script = ScriptEvaluator(task, timeout=timeout)

    async def command(client: AsyncClient) -> None:
        def confirm() -> None:
            output.notice(_launch_plan(task, client.engine))
            if not (yes or invocation.project):
                output.confirm("Launch?")

        launcher = Launcher(
            client, task, script, output.notice, confirm, metric, tuple(minimize or ())
        )
        unfinished = (
            Unfinished.LEAVE if new else Unfinished.JOIN if join else Unfinished.JOIN_IF_UNCHANGED
        )
        experiment = await launcher.join_or_launch(unfinished)
        persist = Persistence(output.notice)
        try:
            standing = await persist(lambda: get_standing(client, experiment))
            with RunProgress(output, Tally(standing)) as progress:
                await Worker(
                    client,
                    experiment,
                    script,
                    workers=workers,
                    resume=True,
                    stall_limit=stall_limit,
                    notify=output.notice,
                    on_event=progress.on_event,
                    cursor=standing.summary.cursor,
                ).run()
            standing = await persist(lambda: get_standing(client, experiment))
        except asyncio.CancelledError:
            raise InterruptedRunError(
                f"Interrupted. {nickname(experiment)} is still live, and its results are kept.",
                remedy=f"To go on, run the same command again{' without --new' if new else ''}.",
            ) from None
        _report(output, standing)

    invocation.with_client(command)


def demo(context: typer.Context) -> None:
    """Pack 26 circles into a square, on the local engine."""
    Invocation.of(context).output.notice(
        "Packing 26 circles into a unit square, for the largest sum of radii.\n"
        "No language model is involved: the local engine changes constants and small expressions."
    )
    run(context, CIRCLES, local=True, max_programs=250, concurrency=4, timeout=5, new=True)


def _launch_plan(task: Task, engine: str) -> str:
    files = "".join(f"\n  {file.path} ({len(file.content)} characters)" for file in task.seed.files)
    return (
        f"The problem description and these files go to {engine}:{files}\n"
        f"Google bills for up to {task.config.run_settings.max_programs - 1} candidates."
    )


def _report(output: Output, standing: Standing) -> None:
    summary, experiment = standing.summary, standing.summary.experiment
    state = ExperimentState.Name(experiment.state)
    seed_score, best_score = standing.score_of(standing.seed), standing.score_of(standing.best)
    document = {
        "experiment": experiment.name,
        "nickname": nickname(experiment.name),
        "state": state,
        "metric": standing.metric,
        "total_evaluated": summary.evaluated_count,
        "total_failed": summary.failed_count,
        "seed_score": seed_score,
        "best_score": best_score,
        "best_program": standing.best.name,
    }
    diff = unified_diff(standing.seed.content, standing.best.content).splitlines()
    verdict = f"Best {standing.metric}: {best_score}, from the seed's {seed_score}"
    output.result(
        document,
        Text("\n").join(text(line, _DIFF_STYLES.get(line[:1], "")) for line in [*diff, ""]),
        f"{document['nickname']} is {state}: "
        f"{summary.evaluated_count} candidates evaluated, {summary.failed_count} failed.",
        text(f"{verdict} (program {ProgramName(standing.best.name).id}).", "bold")
        if standing.best is not standing.seed
        else f"No candidate beat the seed's {standing.metric} of {seed_score}.",
    )
    if undelivered := summary.pending_count + summary.rejected_count:
        output.notice(f"{undelivered} results did not reach upstream. See `ae proxy status`.")
    if experiment.state == ExperimentState.FAILED:
        raise typer.Exit(Status.FAILED)
    if summary.evaluated_count < Tally(standing).budget:
        output.notice(
            "It ended below its budget: its time ran out, or no new variant could be made."
        )
