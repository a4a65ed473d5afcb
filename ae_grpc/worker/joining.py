"""Making sure that this machine's evaluator fits an experiment that exists."""

import math

from ae_grpc import v1alpha as pb
from ae_grpc.errors import TaskError
from ae_grpc.evaluation.evaluator import Evaluator, evaluate_seed
from ae_grpc.results.ranking import main_metric, measured_scores
from ae_grpc.scores import minimized_in, scores_of
from ae_grpc.task.folder import Task
from ae_grpc.worker.persistence import Notify


async def check_fit(
    task: Task,
    scoring: pb.Scoring,
    seed: pb.AlphaEvolveProgram,
    evaluator: Evaluator,
    notify: Notify,
) -> None:
    """Raises unless the evaluator scores the seed, or every candidate would get a penalty."""
    scores, metric = scores_of(await evaluate_seed(seed.content, evaluator)), main_metric(scoring)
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
    here, there = scores.get(metric), measured_scores(seed, scoring).get(metric)
    if here is not None and there is not None and not math.isclose(here, there, rel_tol=0.01):
        notify(
            f"The seed's {metric} is {here:.7g} here, but {there:.7g} in the experiment. Unless "
            "that is noise, this worker's scores cannot be compared with the others'."
        )
