"""Widening the sandbox by what a task asks for, and only once the user has approved that."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

from ae_grpc.errors import TaskError
from ae_grpc.evaluation.evaluator import Limits
from ae_grpc.task.access import Approval, Request
from ae_grpc.task.folder import Task
from ae_grpc.task.settings import settings_in, task_folder


def approve_access(task: Task | str | os.PathLike[str]) -> list[str]:
    """Approves what the task's `experiment.toml` asks for, until that changes. Read it first.

    Returns what is approved, as options of the command line.
    """
    approval = _approval_of(task)
    if options := approval.request.options():
        approval.give()
    else:
        approval.revoke()
    return options


def revoke_access(task: Task | str | os.PathLike[str]) -> None:
    """Takes back what `approve_access` has approved."""
    _approval_of(task).revoke()


def _approval_of(task: Task | str | os.PathLike[str]) -> Approval:
    if isinstance(task, Task):
        return Approval(task.folder, task.settings.access)
    return Approval(folder := task_folder(task), settings_in(folder).access)


def widened(task: Task, limits: Limits) -> Limits:
    """Raises `TaskError` if the task asks for more than the limits give and the user approved."""
    approval = _approval_of(task)
    if not (more := beyond(approval.request, limits)):
        return limits
    if not approval.is_given():
        raise TaskError(
            f"The task asks for access that you have not approved: {' '.join(more.options())}",
            remedy=f"If you trust it, run `ae approve {shlex.quote(str(task.folder))}`, or give "
            "those options yourself.",
        )
    return replace(
        limits,
        allow_read=[*limits.allow_read, *more.allow_read],
        allow_write=[*limits.allow_write, *more.allow_write],
        allow_network=limits.allow_network or more.allow_network,
        allow_gpu=limits.allow_gpu or more.allow_gpu,
        pass_env=[*limits.pass_env, *more.pass_env],
    )


def beyond(request: Request, limits: Limits) -> Request:
    """Returns the part of a resolved request that the limits do not give already."""
    passed = {each.partition("=")[0] for each in limits.pass_env}
    variables = [each for each in request.pass_env if each.partition("=")[0] not in passed]
    read, write = ([*map(str, map(Path, each))] for each in (limits.allow_read, limits.allow_write))
    given = Request(read, write).resolved(Path())
    return Request(
        [each for each in request.allow_read if each not in given.allow_read + given.allow_write],
        [each for each in request.allow_write if each not in given.allow_write],
        request.allow_network and not limits.allow_network,
        request.allow_gpu and not limits.allow_gpu,
        variables,
    )
