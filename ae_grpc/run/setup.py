"""How a run is evaluated: stored with its launch, and restored to measure its winner again."""

import shlex
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import duration, seconds_in
from ae_grpc.errors import Error, TaskError
from ae_grpc.evaluation.evaluator import Limits
from ae_grpc.results.ranking import Standing
from ae_grpc.task.entry import Entry, Form
from ae_grpc.task.evaluators import find_evaluator, words_of
from ae_grpc.task.files import is_private
from ae_grpc.task.fingerprint import OF_THE_EVALUATOR, Fingerprint, is_fingerprint
from ae_grpc.task.folder import Task
from ae_grpc.task.settings import settings_in, task_folder

_MAX_FILE_MB = 2**30  # More would overflow the limit that is set from it.


def setup_of(task: Task, limits: Limits) -> pb.EvaluationSetup:
    """What a candidate may reach is no part of it, so that a proxy can never widen a sandbox."""
    holdout = task.holdout()
    return pb.EvaluationSetup(
        evaluator=_spelt(task.evaluator),
        arguments=shlex.join(task.evaluator.arguments),
        holdout=_spelt(holdout) if holdout else "",
        timeout=duration(limits.chosen_timeout(task)),
        memory_mb=limits.memory_mb or task.settings.memory_mb or 0,
        file_mb=limits.chosen_file_mb,
        threads=limits.threads or 0,
        no_screening=not limits.screen,
        cores=limits.cores or task.settings.cores or 0,
        disk_mb=limits.disk_mb or 0,
        max_processes=limits.processes or 0,
    )


def fingerprint_of(
    task: Task,
    limits: Limits,
    *,
    generator: str = "",
    outputs: Collection[Path] = (),
    origin: str = "",
) -> Fingerprint:
    """`outputs` are what the caller writes within the task, beside what its evaluations may."""
    written = [*outputs, *map(Path, limits.allow_write)]
    return Fingerprint.take(task, generator, setup_of(task, limits), written, origin)


def evaluator_changes(summary: pb.ExperimentSummary, task: Task, now: Fingerprint) -> list[str]:
    """Names what sets a task's evaluator apart from the run's own, as far as the launch told."""
    if is_fingerprint(summary.task_version):
        return [each for each in now.differences(summary.task_version) if each in OF_THE_EVALUATOR]
    stored, entry = summary.evaluation_setup, task.evaluator
    same = (stored.evaluator, stored.arguments) == (_spelt(entry), shlex.join(entry.arguments))
    return [] if same or not stored.evaluator else ["evaluator"]


def stored_limits(setup: pb.EvaluationSetup) -> Limits:
    """Any client may have stored these, so one that is out of range counts as unset."""
    seconds = seconds_in(setup.timeout)
    return Limits(
        timeout=seconds if 0 < seconds <= 1e9 else None,
        memory_mb=max(0, setup.memory_mb) or None,
        file_mb=setup.file_mb if 0 < setup.file_mb <= _MAX_FILE_MB else None,
        threads=max(0, setup.threads) or None,
        screen=not setup.no_screening,
        cores=max(0, setup.cores) or None,
        disk_mb=max(0, setup.disk_mb) or None,
        processes=max(0, setup.max_processes) or None,
    )


def limits_over(given: Limits, stored: Limits) -> Limits:
    """What a candidate may reach never comes from what was stored."""
    return replace(
        given,
        timeout=given.timeout or stored.timeout,
        memory_mb=given.memory_mb or stored.memory_mb,
        file_mb=given.file_mb or stored.file_mb,
        threads=given.threads or stored.threads,
        screen=given.screen and stored.screen,
        cores=given.cores or stored.cores,
        disk_mb=given.disk_mb or stored.disk_mb,
        processes=given.processes or stored.processes,
    )


def stored_task(
    standing: Standing,
    folder: Path,
    limits: Limits,
    *,
    shared: bool,
    evaluator: str | None = None,
    arguments: str | None = None,
    holdout: str | None = None,
) -> Task:
    """Returns a folder's task as the run evaluated it. What is given overrides what was stored.

    Others can write to a `shared` proxy. So what it names must lie within the task and run in the
    sandbox as it is by default, unless the task's own settings name the same.
    """
    stored, root = standing.summary.evaluation_setup, task_folder(folder)
    task = Task.load(root, evaluator=evaluator or stored.evaluator, seed=standing.seed.content)
    own, entry = settings_in(root), task.evaluator
    taken: dict[str, str] = {}  # By option, what only the proxy vouches for.
    entries = []
    if not evaluator and stored.evaluator and entry != _find(root, own.evaluator):
        taken["--evaluator"] = stored.evaluator
        entries.append(entry)
    if arguments is None and stored.arguments and entry == _find(root, stored.evaluator):
        taken["--extra-evaluator-args"] = arguments = stored.arguments
    task = replace(
        task,
        evaluator=replace(entry, arguments=words_of(arguments or "")),
        config=standing.summary.experiment.config,
        settings=replace(
            task.settings, holdout=stored.holdout or own.holdout if holdout is None else holdout
        ),
    )
    second = task.holdout()
    if holdout is None and second and not (own.holdout and second == _find(root, own.holdout)):
        taken["--holdout"] = stored.holdout
        entries.append(second)
    is_widened = own.access or _is_widened(limits)
    if shared and taken and (is_widened or any(_reaches_out(root, e) for e in entries)):
        options = shlex.join(f"{option}={value}" for option, value in taken.items())
        raise Error(
            "The shared proxy names how this run was evaluated, and that would reach further than "
            "the task and the default sandbox.",
            remedy=f"If you trust it, give it yourself: {options}",
        )
    return task


def _spelt(entry: Entry) -> str:
    """Returns what `find_evaluator` reads as this entry, from any working directory."""
    if entry.form is Form.COMMAND:
        return shlex.join(entry.command)
    if not entry.function:
        return str(entry.files[0])
    alone = entry.files == (entry.root / f"{entry.module}.py",)
    return f"{entry.files[0] if alone else entry.module}:{entry.function}"


def _find(root: Path, name: str) -> Entry | None:
    try:
        return find_evaluator(root, name)
    except TaskError:
        return None


def _is_widened(limits: Limits) -> bool:
    granted = limits.allow_read or limits.allow_write or limits.pass_env
    return bool(granted or limits.allow_network or limits.allow_gpu or not limits.sandbox)


def _reaches_out(root: Path, entry: Entry) -> bool:
    """The sandbox opens every file that an evaluator's name mentions, be it a key."""
    for file in ((root / each).resolve() for each in entry.files):
        on_the_way = (each for each in (file, *file.parents) if root in each.parents)
        if root not in file.parents or any(map(is_private, on_the_way)):
            return True
    return False
