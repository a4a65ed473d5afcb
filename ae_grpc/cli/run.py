"""`ae run` and `ae demo`."""

import os
from typing import Annotated

import typer

from ae_grpc.cli.evaluating import Evaluating, Ranking, TaskArgument
from ae_grpc.cli.generating import Generating
from ae_grpc.cli.invocation import Invocation
from ae_grpc.cli.serving import Serving
from ae_grpc.client.aio import AsyncClient
from ae_grpc.demo import CIRCLES
from ae_grpc.task import rules
from ae_grpc.task.folder import Task
from ae_grpc.worker.launching import Launcher, Unfinished


def run(
    context: typer.Context,
    task_dir: TaskArgument,
    evaluating: Evaluating,
    ranking: Ranking,
    serving: Serving,
    generating: Generating,
    local: Annotated[bool, typer.Option("--local", help="Use the private local engine.")] = False,
    max_programs: Annotated[
        int | None,
        typer.Option(help="The budget, the seed included. Default: 100.", min=2, max=2**31 - 1),
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(help="Candidates in flight. Default: --workers, or 1.", min=1, max=2**31 - 1),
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
    invocation.generating = generating
    output = invocation.output
    with invocation.reporting_errors():
        task = Task.load(
            task_dir,
            evaluator=evaluating.evaluator,
            max_programs=max_programs,
            concurrency=concurrency,
            default_concurrency=min(serving.workers or 1, rules.MAX_CONCURRENCY),
        )
        task = ranking.applied_to(task)

    async def command(client: AsyncClient) -> None:
        def confirm() -> None:
            output.notice(_launch_plan(task, client.engine))
            if not (yes or invocation.project):
                output.confirm("Launch?")

        unfinished = (
            Unfinished.LEAVE if new else Unfinished.JOIN if join else Unfinished.JOIN_IF_UNCHANGED
        )
        with serving.evaluator(task, evaluating.limits) as evaluator:
            launcher = Launcher(client, task, evaluator, output.notice, confirm)
            experiment = await launcher.join_or_launch(unfinished)
            again = f"run the same command again{' without --new' if new else ''}"
            await serving.attend(client, experiment, task, evaluator, output, again)

    invocation.with_client(command)


def demo(context: typer.Context) -> None:
    """Pack 26 circles into a square, on the local engine."""
    Invocation.of(context).output.notice(
        "Packing 26 circles into a unit square, for the largest sum of radii.\n"
        "No language model is involved: the local engine changes constants and small expressions."
    )
    for name in ("AE_MODEL_URL", "AE_MODEL"):
        os.environ.pop(name, None)
    # Its candidates are our own code with other numbers, so it runs where there is no sandbox.
    evaluating = Evaluating(timeout=5, no_sandbox=True)
    run(
        context,
        CIRCLES,
        evaluating,
        Ranking(),
        Serving(),
        Generating(),
        local=True,
        new=True,
        max_programs=500,
        concurrency=4,
    )


def _launch_plan(task: Task, engine: str) -> str:
    files = "".join(f"\n  {file.path} ({len(file.content)} characters)" for file in task.seed.files)
    return (
        f"The problem description and these files go to {engine}:{files}\n"
        f"Google bills for up to {task.config.run_settings.max_programs - 1} candidates."
    )
