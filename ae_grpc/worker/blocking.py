"""The worker for programs that have no event loop."""

import asyncio
from typing import Unpack

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.blocking import Client
from ae_grpc.evaluation.evaluator import Evaluator, evaluate_seed
from ae_grpc.task.folder import Task
from ae_grpc.worker.loop import Worker, WorkerOptions


def score_seed(task: Task, evaluator: Evaluator) -> pb.AlphaEvolveProgramEvaluation:
    """Scores a task's seed, and raises `TaskError` if it fails."""
    return asyncio.run(evaluate_seed(task.seed, evaluator))


def serve(
    client: Client, experiment: str, evaluator: Evaluator, **options: Unpack[WorkerOptions]
) -> None:
    """Runs a `Worker` until the experiment ends."""

    async def run() -> None:
        async with AsyncClient(client.endpoint) as twin:
            await Worker(twin, experiment, evaluator, **options).run()

    asyncio.run(run())
