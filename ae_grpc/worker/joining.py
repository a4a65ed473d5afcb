"""Getting from an experiment that exists to a task that can serve it on this machine."""

import dataclasses
import math
from pathlib import Path

from ae_grpc.client.aio import AsyncClient
from ae_grpc.errors import TaskError
from ae_grpc.evaluation.evaluator import Evaluator, evaluate_seed
from ae_grpc.results.ranking import get_seed, main_metric, measured_scores
from ae_grpc.scores import scores_of
from ae_grpc.task.evaluators import folder_of
from ae_grpc.task.folder import Task
from ae_grpc.worker.persistence import Notify


async def task_of(
    client: AsyncClient, experiment: str, folder: Path | None, evaluator: str | None
) -> Task:
    """Returns a local folder's task, with the experiment's own seed and config."""
    summary = await client.get_summary(experiment)
    seed = await get_seed(client, summary)
    task = Task.load(folder or folder_of(evaluator or ""), evaluator=evaluator, seed=seed.content)
    return dataclasses.replace(task, config=summary.experiment.config)


async def check_fit(
    client: AsyncClient, experiment: str, evaluator: Evaluator, notify: Notify
) -> None:
    """Raises unless the evaluator scores the seed, or every candidate would get a penalty."""
    summary = await client.get_summary(experiment)
    seed, metric = await get_seed(client, summary), main_metric(summary.scoring)
    scores = scores_of(await evaluate_seed(seed.content, evaluator))
    if metric not in scores and not summary.scoring.inferred:
        raise TaskError(
            f"The experiment is ranked by {metric}, but this evaluator gives {', '.join(scores)}.",
            remedy="Use the evaluator that it was launched with.",
        )
    here, there = scores.get(metric), measured_scores(seed, summary.scoring).get(metric)
    if here is not None and there is not None and not math.isclose(here, there, rel_tol=0.01):
        notify(
            f"The seed's {metric} is {here:.7g} here, but {there:.7g} in the experiment. Unless "
            "that is noise, this worker's scores cannot be compared with the others'."
        )
