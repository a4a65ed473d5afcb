"""Whole runs: from a task to its result."""

import asyncio
import logging
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

import ae_grpc
from ae_grpc import v1alpha as pb
from ae_grpc.api import rules
from ae_grpc.api.generation import Generation
from ae_grpc.api.labels import Labels
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.retrying import Notify
from ae_grpc.client.target import ConnectOptions, Target
from ae_grpc.errors import Error
from ae_grpc.evaluation.evaluator import Evaluator, Limits, cores
from ae_grpc.evaluation.protected import limits_of
from ae_grpc.results.lookup import find_experiment, find_summary
from ae_grpc.results.ranking import get_seed
from ae_grpc.run.attend import AttendOptions, attend
from ae_grpc.run.finish import Conclusion
from ae_grpc.run.launch import Launcher, Unfinished
from ae_grpc.run.preflight import require_keys_closed
from ae_grpc.run.setup import evaluator_changes, fingerprint_of
from ae_grpc.run.steps import check_fit
from ae_grpc.task.folder import Task
from ae_grpc.task.settings import add_default_models

_log = logging.getLogger("ae_grpc")


class LaunchOptions(TypedDict, total=False):
    """The options of a launch.

    Attributes:
        budget: Limits and prices over the task's own, or over those of a run that is joined.
        clear_limits: A run that is joined loses the limits that are not given again.
        labels: For a new run.
        origin: An experiment to go on from, or what `choose_origin` has returned for one.
        new: Leave an unfinished run of the task, and start another.
        join: Join an unfinished run although the task has changed.
        probe: Refuse an evaluator that does not notice a broken candidate; by default, true.
        confirm: Called before a launch that costs money. It raises to call the launch off.
        ask: The same, before a launch from a seed that seems to have failed.
        generator: Any text that changes with the model that writes the candidates.
        outputs: Files that the caller writes within the task's folder, which are no part of it.
    """

    budget: pb.Budget | None
    clear_limits: bool
    labels: Labels
    origin: pb.Origin | str | None
    new: bool
    join: bool
    probe: bool
    confirm: Callable[[], None]
    ask: Callable[[], None]
    generator: str
    outputs: Collection[Path]


class EvolveOptions(LaunchOptions, AttendOptions, total=False):
    """Those of a launch, and of serving it."""


class RunTaskOptions(EvolveOptions, ConnectOptions, total=False):
    """Those of `evolve`, and of `connect`."""


async def run_task(
    task: Task | str | os.PathLike[str],
    *,
    max_programs: int | None = None,
    concurrency: int | None = None,
    metric: str = "",
    minimize: Iterable[str] = (),
    limits: Limits | None = None,
    proxy: str | None = None,
    notify: Notify = _log.info,
    **options: Unpack[RunTaskOptions],
) -> Conclusion:
    """Does all that `ae run --yes` does: connects, evolves a task in the sandbox, and concludes.

    Args:
        task: A task, or its folder.
        max_programs: The budget, the seed included.
        concurrency: Candidates in flight; by default the task's, or `workers`, or 1.
        metric: The one to rank by.
        minimize: Metrics on which lower is better.
        limits: Of one evaluation.
        proxy: A shared proxy's address, as for `connect`.
        notify: Takes notices for people; by default they are logged.
        options: `LaunchOptions`, `AttendOptions` and `ConnectOptions`.
    """
    _require_known(options, RunTaskOptions)
    if not isinstance(task, Task):
        usual = min(options.get("workers") or 1, rules.MAX_CONCURRENCY)
        task = await asyncio.to_thread(Task.load, task, default_concurrency=usual)
    task = task.with_size(max_programs, concurrency).ranked_by(metric, minimize)
    limits = limits or Limits()
    limits.require_system()  # Before an import that Windows could not carry out.
    target = Target.choose(proxy, **_options_for(options, ConnectOptions))
    add_default_models(task.config, target.profile.models)
    require_keys_closed(task, generation := options.get("generation") or Generation.choose())
    options.setdefault("generator", generation.source)
    workers = options["workers"] = task.slots(options.get("workers") or cores())
    with await asyncio.to_thread(ae_grpc.LocalEvaluator, task, limits, workers=workers) as local:
        local.warm_up()  # Beside the proxy, which may have to start too.
        async with AsyncClient(await asyncio.to_thread(target.endpoint), target.engine) as client:
            return await evolve(client, task, local, notify, **_options_for(options, EvolveOptions))


async def evolve(
    client: AsyncClient,
    task: Task,
    evaluator: Evaluator,
    notify: Notify = _log.info,
    **options: Unpack[EvolveOptions],
) -> Conclusion:
    """Like `run_task`, with your client and evaluator: launches or rejoins a run, and serves it.

    The task's holdout runs on this machine, within the evaluator's `limits` if it has any.
    """
    _require_known(options, EvolveOptions)
    given = _options_for(options, LaunchOptions)
    new, join = given.pop("new", False), given.pop("join", False)
    if new and join:
        raise Error("The options `new` and `join` contradict each other.")
    if isinstance(origin := given.get("origin"), str):
        if not origin:  # As from a variable that is not set. It would mean the newest.
            raise Error("The origin's name is empty.")
        given["origin"] = await client.choose_origin(await find_experiment(client, origin))
    launcher = Launcher(client, task, evaluator, notify, **given)
    experiment = await launcher.join_or_launch(
        Unfinished.LEAVE if new else Unfinished.JOIN if join else Unfinished.JOIN_IF_UNCHANGED
    )
    serving = _options_for(options, AttendOptions)
    return await attend(
        client, experiment, task, evaluator, launcher.fingerprint, notify, **serving
    )


async def load_task(
    client: AsyncClient,
    experiment: str,
    folder: str | os.PathLike[str],
    *,
    evaluator: str | os.PathLike[str] | None = None,
    arguments: str = "",
) -> Task:
    """Like `Task.load`, with an experiment's own seed and config in place of the folder's."""
    summary = await find_summary(client, experiment)
    seed = await get_seed(client, summary)
    task = Task.load(folder, evaluator=evaluator, arguments=arguments, seed=seed.content)
    return replace(task, config=summary.experiment.config)


async def join_run(
    client: AsyncClient,
    experiment: str,
    task: Task,
    evaluator: Evaluator,
    notify: Notify = _log.info,
    **options: Unpack[AttendOptions],
) -> Conclusion:
    """Serves an experiment beside any other workers, once the evaluator has scored its seed."""
    _require_known(options, AttendOptions)
    summary = await find_summary(client, experiment)
    await check_fit(task, summary, await get_seed(client, summary), evaluator, notify)
    name, fingerprint = summary.experiment.name, fingerprint_of(task, limits_of(evaluator))
    if changes := evaluator_changes(summary, task, fingerprint):
        notify(f"The run has another {' and '.join(changes)}, so its scores may not compare.")
    return await attend(client, name, task, evaluator, fingerprint, notify, **options)


def _require_known(options: Mapping[str, object], kind: Any) -> None:
    """A misspelt limit must not be dropped in silence from a run that costs money."""
    if unknown := options.keys() - kind.__optional_keys__:
        raise TypeError(f"There is no option {min(unknown)!r}.")


def _options_for(options: Mapping[str, object], kind: Any) -> dict[str, Any]:
    return {k: v for k, v in options.items() if k in kind.__optional_keys__ and v is not None}
