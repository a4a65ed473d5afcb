"""`ae experiment`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ae_grpc import v1alpha as pb
from ae_grpc.cli.evaluating import Evaluating
from ae_grpc.cli.generating import Generating
from ae_grpc.cli.groups import with_groups
from ae_grpc.cli.invocation import ExperimentArgument, Invocation
from ae_grpc.cli.output import as_json, table
from ae_grpc.cli.serving import Serving
from ae_grpc.client.aio import AsyncClient
from ae_grpc.results.naming import find_experiment, list_experiments, nickname
from ae_grpc.states import ExperimentState
from ae_grpc.worker.joining import check_fit, task_of

app = typer.Typer(help="List, resume and serve experiments.", no_args_is_help=True)


@app.command("list")
def list_all(context: typer.Context) -> None:
    """List experiments, newest first."""
    invocation = Invocation.of(context)

    async def command(client: AsyncClient) -> None:
        experiments = await list_experiments(client)
        rows = (
            (
                nickname(each.name),
                each.config.title,
                ExperimentState.Name(each.state),
                f"{each.stats.evaluated_candidates_count}/{each.config.run_settings.max_programs}",
                f"{each.create_time.ToDatetime():%Y-%m-%d %H:%M}",
            )
            for each in experiments
        )
        invocation.output.result(
            [_document(each) for each in experiments],
            table(("Nickname", "Title", "State", "Programs", "Created (UTC)"), rows)
            if experiments
            else "There are no experiments.",
        )

    invocation.with_client(command)


@app.command()
def resume(context: typer.Context, experiment: ExperimentArgument) -> None:
    """Resume a paused or completed experiment, and wait until it has moved."""
    invocation = Invocation.of(context)

    async def command(client: AsyncClient) -> None:
        name = await find_experiment(client, experiment)
        resumed = await client.wait(await client.resume_experiment(name))
        running = resumed.state == ExperimentState.RUNNING
        invocation.output.result(
            _document(resumed),
            f"{nickname(resumed.name)} is {ExperimentState.Name(resumed.state)}."
            + (" It needs a worker, such as its `ae run` command." if running else ""),
        )

    invocation.with_client(command)


@app.command()
@with_groups
def run(
    context: typer.Context,
    experiment: ExperimentArgument,
    evaluating: Evaluating,
    serving: Serving,
    generating: Generating,
    task_dir: Annotated[
        Path | None,
        typer.Option(help="The task's other files. Default: the evaluator's folder, or this one."),
    ] = None,
) -> None:
    """Evaluate an experiment's candidates on this machine, beside any other workers."""
    invocation = Invocation.of(context)
    invocation.generating = generating if generating.given else None

    async def command(client: AsyncClient) -> None:
        name = await find_experiment(client, experiment)
        task = await task_of(client, name, task_dir, evaluating.evaluator)
        with serving.evaluator(task, evaluating.limits) as evaluator:
            await check_fit(client, name, evaluator, invocation.output.notice)
            await serving.attend(client, name, task, evaluator, invocation.output)

    invocation.with_client(command)


def _document(experiment: pb.AlphaEvolveExperiment) -> dict[str, Any]:
    return as_json(experiment) | {"nickname": nickname(experiment.name)}
