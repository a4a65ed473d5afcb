"""A task on this machine, with no proxy."""

import logging
import os
from collections.abc import Callable

from ae_grpc import v1alpha as pb
from ae_grpc.evaluation.evaluator import SEED_NAME, Evaluator, Limits, confirmed, evaluate_seed
from ae_grpc.evaluation.protected import ProtectedEvaluator
from ae_grpc.evaluation.trial import FOR_THE_SEED
from ae_grpc.run.check import findings_for
from ae_grpc.run.preflight import Finding
from ae_grpc.task.folder import Task

_log = logging.getLogger("ae_grpc")


async def check_task(
    task: Task | str | os.PathLike[str],
    limits: Limits | None = None,
    *,
    on_finding: Callable[[Finding], None] = _log.info,
) -> list[Finding]:
    """Tries a task out at no cost. It has passed if no finding has the `level` "error"."""
    findings = []
    async for each in findings_for(Task.of(task), limits or Limits()):
        findings.append(each)
        on_finding(each)
    return findings


async def score_seed(task: Task, evaluator: Evaluator) -> pb.AlphaEvolveProgramEvaluation:
    """Scores a task's seed, and raises `TaskError` if it fails."""
    return await evaluate_seed(task.seed, evaluator)


async def evaluate_program(
    evaluator: ProtectedEvaluator, program: pb.AlphaEvolveProgram | None = None
) -> pb.AlphaEvolveProgramEvaluation:
    """Scores a program as a worker would a new best, or by default the task's seed."""
    seed = evaluator.task.seed
    program = program or pb.AlphaEvolveProgram(name=SEED_NAME, content=seed)
    if program.content == seed:
        return await evaluator.settled_on(FOR_THE_SEED).evaluate(program)
    return await confirmed(evaluator, program, await evaluator.evaluate(program))
