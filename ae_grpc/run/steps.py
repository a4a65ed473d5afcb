"""Single steps of a run: starting, changing its budget, and joining as a worker."""

from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import overlaid
from ae_grpc.api.scores import (
    main_metric,
    make_evaluation,
    minimized_in,
    scores_of,
)
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.retrying import Notify
from ae_grpc.errors import Error, TaskError
from ae_grpc.evaluation.evaluator import Evaluator, evaluate_seed
from ae_grpc.evaluation.protected import keep_to, limits_of
from ae_grpc.results.holdout import check_holdout
from ae_grpc.results.lookup import task_key
from ae_grpc.task.folder import Task
from ae_grpc.task.seed import read_seed
from ae_grpc.task.settings import Settings
from ae_grpc.worker.fit import score_doubt


async def start_scored(
    client: AsyncClient,
    experiment: str,
    folder: Path,
    settings: Settings,
    score: float,
    notify: Notify,
) -> None:
    """Seeds and starts an experiment with a score that the user gives, as Google's CLI does."""
    seed, metric = read_seed(folder), settings.metric or next(iter(settings.minimize), "")
    if set(settings.minimize) - {metric}:
        raise Error("One --score cannot stand for several metrics.", remedy="Leave it out.")
    evaluation = make_evaluation({metric or "score": score})
    notify(seed_notice(seed))
    if metric:
        request = pb.LaunchExperimentRequest(
            experiment=experiment, seed=seed, seed_evaluation=evaluation
        )
        await send_launch(client, request, folder, settings)
    else:  # The evaluator's names for its metrics are not known, so the proxy must not fix them.
        if settings.budget.ByteSize():
            await client.set_budget(experiment, settings.budget)
        if not (await client.get_experiment(experiment)).initial_alpha_evolve_program:
            await client.create_program(experiment, seed, evaluation)
        await client.wait(await client.start_experiment(experiment))


async def send_launch(
    client: AsyncClient, request: pb.LaunchExperimentRequest, folder: Path, settings: Settings
) -> pb.Launch:
    """Adds how programs are ranked, and the folder by which the run is found again."""
    return await client.launch_experiment(
        request.config if request.HasField("config") else None,
        request.seed if request.HasField("seed") else None,
        request.seed_evaluation,
        experiment=request.experiment,
        request_id=request.request_id,
        main_metric=settings.metric,
        minimize=settings.minimize,
        task_key=task_key(client, folder),
        task_version=request.task_version,
        evaluation_setup=request.evaluation_setup,
        budget=settings.budget,
        labels=request.labels,
        origin=request.origin if request.HasField("origin") else None,
    )


def seed_notice(seed: pb.AlphaEvolveProgramContent) -> str:
    return f"The seed is {', '.join(file.path for file in seed.files)}."


async def change_budget(
    client: AsyncClient, experiment: str, given: pb.Budget, *, clear: bool = False
) -> pb.Budget | None:
    """Sets the limits and prices that are given, and returns the budget if that has changed it.

    The others stay, or with `clear` only the prices.
    """
    if given.ByteSize() or clear:
        stored = (await client.get_summary(experiment, allow_stale=True)).budget
        kept = pb.Budget(prices=stored.prices) if clear else stored
        if (budget := overlaid(kept, given)) != stored:
            return await client.set_budget(experiment, budget)
    return None


async def check_fit(
    task: Task,
    summary: pb.ExperimentSummary,
    seed: pb.AlphaEvolveProgram,
    evaluator: Evaluator,
    notify: Notify,
) -> None:
    """Raises unless the evaluator scores the seed, or every candidate would get a penalty."""
    keep_to(evaluator, summary)
    scoring = summary.scoring
    found = await evaluate_seed(seed.content, evaluator)
    scores, metric = scores_of(found), main_metric(scoring)
    if metric not in scores and not scoring.inferred:
        raise TaskError(
            f"The experiment is ranked by {metric}, but this evaluator gives {', '.join(scores)}.",
            remedy="Use the evaluator that it was launched with.",
        )
    if opposed := set(task.settings.minimize) - minimized_in(scoring):
        raise TaskError(
            f"The task minimises {min(opposed)}, but the experiment would maximise it.",
            remedy="Start another with `ae run`, or with `ae experiment start` and no --score.",
        )
    await check_holdout(task, limits_of(evaluator))
    if doubt := score_doubt(found, seed, scoring):
        notify(doubt)
