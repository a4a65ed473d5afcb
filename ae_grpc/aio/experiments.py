"""Starting, stopping, resuming and deleting experiments, by the names that people use."""

import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.api import rules
from ae_grpc.api.budget import overlaid
from ae_grpc.api.fields import ENDED, ExperimentState
from ae_grpc.api.labels import Labels
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.profiles import Profile
from ae_grpc.client.retrying import Notify
from ae_grpc.client.target import engine_for
from ae_grpc.errors import Error, FailedPreconditionError
from ae_grpc.evaluation.evaluator import Evaluator
from ae_grpc.names import SessionName
from ae_grpc.results.lookup import find_experiment, find_summary, list_experiments
from ae_grpc.run import steps
from ae_grpc.run.launch import Launcher
from ae_grpc.task.folder import Task
from ae_grpc.task.settings import add_default_models, read_config, settings_in

_log = logging.getLogger("ae_grpc")


async def create_run(
    client: AsyncClient,
    config: pb.AlphaEvolveExperimentConfig | None = None,
    *,
    file: str | os.PathLike[str] | None = None,
    profile: Profile | None = None,
) -> pb.AlphaEvolveExperiment:
    """The first step of a launch in two. `config` overrides the `experiment.toml` in `file`.

    A `profile` gives the default models, and the session.
    """
    given, profile = config or pb.AlphaEvolveExperimentConfig(), profile or Profile()
    config = pb.AlphaEvolveExperimentConfig(
        title="Untitled", problem_description=rules.DEFAULT_PROBLEM, program_language="python"
    )
    config.run_settings.max_programs = rules.DEFAULT_MAX_PROGRAMS
    config.run_settings.concurrency = 4  # As in Google's CLI.
    config.MergeFrom(read_config(Path(file) if file else None)[1])
    if given.generation_settings.models:
        config.generation_settings.ClearField("models")
    config.MergeFrom(given)
    add_default_models(config, profile.models)
    engine = await engine_for(client)
    if profile.session:
        return await client.create_experiment(SessionName.under(engine, profile.session), config)
    return await client.create_experiment((await client.create_session(engine)).name, config)


async def start_run(
    client: AsyncClient,
    experiment: str,
    task: Task,
    evaluator: Evaluator,
    *,
    budget: pb.Budget | None = None,
    probe: bool = True,
    ask: Callable[[], None] = lambda: None,
    notify: Notify = _log.info,
) -> pb.AlphaEvolveExperiment:
    """Scores a task's seed, and starts with it what `create_run` made. See `LaunchOptions`."""
    name, budget = await _named(client, experiment), budget or pb.Budget()
    await Launcher(client, task, evaluator, notify, ask=ask, probe=probe, budget=budget).start(name)
    return await client.get_experiment(name)


async def start_scored_run(
    client: AsyncClient,
    experiment: str,
    folder: str | os.PathLike[str],
    score: float,
    *,
    metric: str = "",
    minimize: Iterable[str] = (),
    budget: pb.Budget | None = None,
    notify: Notify = _log.info,
) -> pb.AlphaEvolveExperiment:
    """Like `start_run`, but takes your word for the seed's score, so it needs no evaluator."""
    name = await _named(client, experiment)
    settings = settings_in(Path(folder)).ranked_by(metric, minimize)
    settings = replace(settings, budget=overlaid(settings.budget, budget or pb.Budget()))
    await steps.start_scored(client, name, Path(folder), settings, score, notify)
    return await client.get_experiment(name)


async def describe_run(
    client: AsyncClient, experiment: str = "", *, allow_stale: bool = False
) -> pb.ExperimentSummary:
    """Returns an experiment with how it is scored, how far it has come and what it has spent."""
    return await find_summary(client, experiment, allow_stale=allow_stale)


async def list_runs(
    client: AsyncClient,
    *,
    owner: str = "",
    labels: Labels | None = None,
    page_size: int = 0,
    allow_stale: bool = False,
    notify: Notify = _log.warning,
) -> list[pb.AlphaEvolveExperiment]:
    """Returns, newest first, those of the client's engine or else all that the proxy knows."""
    return await list_experiments(
        client,
        owner=owner,
        labels=labels,
        page_size=page_size,
        allow_stale=allow_stale,
        notify=notify,
    )


async def live_runs(client: AsyncClient) -> list[pb.AlphaEvolveExperiment]:
    """Returns those that are running or paused, and not stopped."""
    idle = {*ENDED, ExperimentState.CREATED}
    found = await list_experiments(client, allow_stale=True)
    return [each for each in found if not (each.state in idle or each.HasField("stop"))]


async def stop_runs(client: AsyncClient, *experiments: str) -> list[pb.AlphaEvolveExperiment]:
    """Hands out no more of their work, and cancels it. None is stopped unless all are found."""
    names = [await _named(client, each) for each in experiments]
    return [await client.stop_experiment(each) for each in names]


async def resume_run(
    client: AsyncClient,
    experiment: str,
    budget: pb.Budget | None = None,
    *,
    clear_limits: bool = False,
) -> pb.AlphaEvolveExperiment:
    """Resumes one that is paused, stopped or completed, after any `change_budget`."""
    name = await _named(client, experiment)
    await steps.change_budget(client, name, budget or pb.Budget(), clear=clear_limits)
    return await client.wait(await client.resume_experiment(name))


async def change_budget(
    client: AsyncClient, experiment: str, budget: pb.Budget, *, clear_limits: bool = False
) -> pb.ExperimentSummary:
    """Sets the limits and prices that are given. With `clear_limits`, the other limits go."""
    name = await find_experiment(client, experiment)
    await steps.change_budget(client, name, budget, clear=clear_limits)
    return await client.get_summary(name, allow_stale=True)


async def label_run(
    client: AsyncClient, experiment: str, labels: Labels, remove: Iterable[str] = ()
) -> pb.AlphaEvolveExperiment:
    """Adds or changes these labels, and removes those with the keys in `remove`."""
    return await client.set_labels(await _named(client, experiment), labels, remove)


async def delete_run(client: AsyncClient, experiment: str) -> None:
    """Deletes an experiment that has ended, and all of its programs."""
    try:
        await client.delete_experiment(await _named(client, experiment))
    except FailedPreconditionError as error:
        error.remedy = error.remedy or (
            "Only an experiment that has ended can be deleted. On the local engine, `ae experiment "
            "stop` ends one. On Google it ends when its `maxPrograms` or its time is used up."
        )
        raise


async def _named(client: AsyncClient, experiment: str) -> str:
    if not experiment:  # As from a variable that is not set. It would mean the newest.
        raise Error("The experiment's name is empty.")
    return await find_experiment(client, experiment)
