"""`ae init`, `ae check` and `ae approve`."""

import dataclasses
import shlex
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from ae_grpc import aio
from ae_grpc.cli.evaluator_options import EvaluatorOptions, RankingOptions, TaskArgument
from ae_grpc.cli.invocation import Invocation, Status, command
from ae_grpc.cli.output import text
from ae_grpc.demo import write_starter
from ae_grpc.evaluation.approval import approve_access, revoke_access
from ae_grpc.run.preflight import Finding, Level
from ae_grpc.task.settings import task_folder

_STYLES = {Level.OK: "green", Level.WARNING: "yellow", Level.ERROR: "bold red"}


@command
def init(
    ae: Invocation,
    task_dir: Annotated[Path, typer.Argument(help="The folder to write it in.")] = Path(),
) -> None:
    """Write a small working task to start from."""
    files, folder = write_starter(task_dir), shlex.quote(str(task_dir))
    ae.output.result(
        {"files": [str(each) for each in files]},
        *(f"Wrote {each}" for each in files),
        f"Try it with `ae check {folder}`, and evolve it with `ae run {folder}`.",
    )


@command
async def check(
    ae: Invocation,
    task_dir: TaskArgument,
    evaluator_options: EvaluatorOptions,
    ranking: RankingOptions,
) -> None:
    """Try a task out, without a proxy and at no cost."""

    def show(each: Finding) -> None:
        ae.output.say(Text.assemble((f"{each.level:8}", _STYLES[each.level]), text(each.message)))

    task = ranking.applied_to(evaluator_options.load(task_dir))
    findings = await aio.check_task(task, evaluator_options.limits, on_finding=show)
    passed = all(each.level is not Level.ERROR for each in findings)
    ae.output.result({"ok": passed, "findings": [*map(dataclasses.asdict, findings)]})
    if not passed:
        raise typer.Exit(Status.FAILED)


@command
def approve(
    ae: Invocation,
    task_dir: TaskArgument,
    revoke: Annotated[bool, typer.Option("--revoke", help="Take the approval back.")] = False,
) -> None:
    """Approve the access that a task's experiment.toml asks for, until that changes."""
    folder = task_folder(task_dir)
    if revoke:
        revoke_access(folder)
    if options := [] if revoke else approve_access(folder):
        said = [f"Approved for {folder}:", *(f"  {each}" for each in options)]
    else:
        said = [f"Nothing is approved for {folder}{'' if revoke else ', which asks for nothing'}."]
    ae.output.result({"folder": str(folder), "approved": options}, *said)
