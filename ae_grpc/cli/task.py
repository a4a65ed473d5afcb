"""`ae init` and `ae check`."""

import asyncio
import dataclasses
import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from ae_grpc.cli.evaluating import Evaluating, Ranking, TaskArgument
from ae_grpc.cli.groups import with_groups
from ae_grpc.cli.invocation import Invocation, Status
from ae_grpc.cli.output import text
from ae_grpc.demo import write_starter
from ae_grpc.evaluation.check import Finding, Level
from ae_grpc.evaluation.check import check as check_task
from ae_grpc.task.folder import Task

_STYLES = {Level.OK: "green", Level.WARNING: "yellow", Level.ERROR: "bold red"}


def init(
    context: typer.Context,
    task_dir: Annotated[Path, typer.Argument(help="The folder to write it in.")] = Path(),
) -> None:
    """Write a small working task to start from."""
    invocation = Invocation.of(context)
    with invocation.reporting_errors():
        files = write_starter(task_dir)
    folder = shlex.quote(str(task_dir))
    invocation.output.result(
        {"files": [str(each) for each in files]},
        *(f"Wrote {each}" for each in files),
        f"Try it with `ae check {folder}`, and evolve it with `ae run {folder}`.",
    )


@with_groups
def check(
    context: typer.Context, task_dir: TaskArgument, evaluating: Evaluating, ranking: Ranking
) -> None:
    """Try a task out, without a proxy and at no cost."""
    invocation = Invocation.of(context)
    findings: list[Finding] = []

    async def command() -> None:
        task = ranking.applied_to(Task.load(task_dir, evaluator=evaluating.evaluator))
        async for each in check_task(task, evaluating.limits):
            findings.append(each)
            invocation.output.say(
                Text.assemble((f"{each.level:8}", _STYLES[each.level]), text(each.message))
            )

    with invocation.reporting_errors():
        asyncio.run(command())
    passed = all(each.level is not Level.ERROR for each in findings)
    invocation.output.result({"ok": passed, "findings": [*map(dataclasses.asdict, findings)]})
    if not passed:
        raise typer.Exit(Status.FAILED)
