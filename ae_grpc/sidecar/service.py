"""EvaluatorService: a worker's own evaluating, for candidates that somebody else has leased."""

import asyncio
from typing import Any, NoReturn

import grpc
from cachetools import LRUCache
from grpc_status import rpc_status

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import layout_problem
from ae_grpc.api.scores import choose_scoring, for_upstream
from ae_grpc.api.text import shortened
from ae_grpc.client.retrying import Notify
from ae_grpc.errors import (
    ApiError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
)
from ae_grpc.evaluation.protected import ProtectedEvaluator
from ae_grpc.names import ExperimentName, ProgramName
from ae_grpc.v1alpha.evaluator_service_pb2_grpc import EvaluatorServiceServicer
from ae_grpc.worker.assignment import result_for
from ae_grpc.worker.bench import MAX_BENCHES, Bench
from ae_grpc.worker.blame import Blame
from ae_grpc.worker.fit import OwnTask
from ae_grpc.worker.health import BrokenError, Health
from ae_grpc.worker.tracing import traced

MAX_WAITING = 64  # Calls beyond the slots. Each holds its candidate in memory.
_MAX_FILES = 1000
_MAX_TOKEN_LENGTH = 4096
_MAX_ERROR_LENGTH = 400  # Past 8 KB of trailers, a client would see another status.


class EvaluatorService(EvaluatorServiceServicer):
    """It never hears from a proxy, so the task's own seed and ranking stand for each experiment's.

    `seed_scores` are as measured here, and `workers` is how many slots `health` has.

    Attributes:
        idle: Is set while no call is being evaluated or waits to be.
    """

    def __init__(
        self,
        evaluator: ProtectedEvaluator,
        seed_scores: pb.AlphaEvolveProgramEvaluation,
        health: Health,
        workers: int,
        notify: Notify,
        *,
        any_version: bool,
    ) -> None:
        self._own = None if any_version else OwnTask(evaluator)
        self._evaluator, self._health = evaluator, health
        settings = evaluator.task.settings
        self._scoring = choose_scoring(seed_scores, settings.metric, settings.minimize)
        self._first_record = pb.AlphaEvolveProgram(
            evaluation=for_upstream(seed_scores, self._scoring, measured=True)
        )
        self._blame = Blame(health, notify)
        self._benches: LRUCache[str, Bench] = LRUCache(MAX_BENCHES)
        self._calls, self._most_calls = 0, workers + MAX_WAITING
        self.idle = asyncio.Event()
        self.idle.set()

    async def EvaluateProgram(
        self, request: pb.EvaluateProgramRequest, context: Any
    ) -> pb.EvaluateProgramResponse:
        try:
            _check(request.program)
            evaluation = await traced(request.program, self._evaluate(request.program))
        except BrokenError:
            said = "The task's own seed fails on this machine for now. Give the lease back."
            await abort(context, UnavailableError(said))
        except ApiError as error:
            await abort(context, error)
        except Error as error:
            await abort(context, FailedPreconditionError(error.message))
        return pb.EvaluateProgramResponse(result=result_for(request.program, evaluation))

    async def _evaluate(self, program: pb.AlphaEvolveProgram) -> pb.AlphaEvolveProgramEvaluation:
        if self._health.broken:
            raise BrokenError
        if self._calls >= self._most_calls:
            raise ResourceExhaustedError(f"{MAX_WAITING} calls are waiting for a slot already.")
        self._calls += 1
        self.idle.clear()
        try:
            return await self._blame.evaluate(self._bench_for(program), program)
        finally:
            self._calls -= 1
            if not self._calls:
                self.idle.set()

    def _bench_for(self, program: pb.AlphaEvolveProgram) -> Bench:
        if (experiment := ExperimentName.within(program.name)) not in self._benches:
            if self._own and (changed := self._own.differences_of_candidate(program)):
                raise InvalidArgumentError(
                    f"Its experiment has another {' and '.join(changed)} than the sidecar's task. "
                    "Give it other labels, or give the sidecar --any-version."
                )
            seed, known = self._evaluator.task.seed, [self._first_record]
            self._benches[experiment] = Bench(self._evaluator, self._scoring, seed, known)
        return self._benches[experiment]


async def abort(context: "grpc.aio.ServicerContext[Any, Any]", error: ApiError) -> NoReturn:
    status = error.to_status()
    status.message = shortened(status.message, _MAX_ERROR_LENGTH)
    packed = rpc_status.to_status(status)
    await context.abort(packed.code, packed.details, tuple(packed.trailing_metadata))


def _check(program: pb.AlphaEvolveProgram) -> None:
    ProgramName(program.name)  # Or a candidate could pass for the seed, whose output is not hidden.
    if len(program.lock_token) > _MAX_TOKEN_LENGTH:
        raise InvalidArgumentError(f"The lock token has over {_MAX_TOKEN_LENGTH} characters.")
    if len(program.content.files) > _MAX_FILES:
        raise InvalidArgumentError(f"The program has over {_MAX_FILES} files.")
    if problem := layout_problem(program.content):
        raise InvalidArgumentError(f"The program cannot be laid out: {problem}.")
