"""A client and a worker for AlphaEvolve, over gRPC. `ae_grpc.v1alpha` has the messages."""

from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.blocking import Client
from ae_grpc.client.connecting import connect, connect_async
from ae_grpc.client.endpoint import Endpoint
from ae_grpc.errors import ApiError, Error
from ae_grpc.evaluation import Evaluator
from ae_grpc.evaluation.script import ScriptEvaluator
from ae_grpc.scores import failure_of, make_evaluation, make_failure, scores_of
from ae_grpc.task.folder import Task
from ae_grpc.version import __version__
from ae_grpc.worker.blocking import score_seed, serve
from ae_grpc.worker.loop import Worker

__all__ = [
    "ApiError",
    "AsyncClient",
    "Client",
    "Endpoint",
    "Error",
    "Evaluator",
    "ScriptEvaluator",
    "Task",
    "Worker",
    "__version__",
    "connect",
    "connect_async",
    "failure_of",
    "make_evaluation",
    "make_failure",
    "score_seed",
    "scores_of",
    "serve",
]
