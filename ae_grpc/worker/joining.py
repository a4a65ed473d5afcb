"""Getting from an experiment that exists to a task that can serve it on this machine."""

import dataclasses
from pathlib import Path

from ae_grpc.client.aio import AsyncClient
from ae_grpc.errors import TaskError
from ae_grpc.evaluation.evaluator import Evaluator, evaluate_seed
from ae_grpc.results.ranking import get_seed, main_metric
from ae_grpc.scores import scores_of
from ae_grpc.task.evaluators import folder_of
from ae_grpc.task.folder import Task


async def task_of(
    client: AsyncClient, experiment: str, folder: Path | None, evaluator: str | None
) -> Task:
    """Returns a local folder's task, with the experiment's own seed, config and metrics."""
    summary = await client.get_summary(experiment)
    seed = await get_seed(client, summary)
    task = Task.load(folder or folder_of(evaluator or ""), evaluator=evaluator, seed=seed.content)
    settings = dataclasses.replace(
        task.settings,
        metric="" if summary.scoring.inferred else main_metric(summary.scoring),
        minimize=[each.name for each in summary.scoring.metrics if each.minimize],
    )
    return dataclasses.replace(task, config=summary.experiment.config, settings=settings)


async def check_fit(task: Task, evaluator: Evaluator) -> None:
    """Raises unless the evaluator scores the seed, or every candidate would get a penalty."""
    scores = scores_of(await evaluate_seed(task.seed, evaluator))
    if task.settings.metric and task.settings.metric not in scores:
        raise TaskError(
            f"The experiment is ranked by {task.settings.metric}, but this evaluator gives "
            f"{', '.join(scores)}.",
            remedy="Use the evaluator that it was launched with.",
        )
