"""What a worker needs of whatever scores its programs."""

import re
import sys
from typing import Protocol, runtime_checkable

from ae_grpc import v1alpha as pb
from ae_grpc.errors import TaskError
from ae_grpc.scores import failure_of, insights_of

# For what first evaluators often meet, by a sign of it in the failure or the output.
_HINTS = {
    r"^(no|bad) result|positional argument|unrecognized arguments": (
        'A script gets --program-dir D and --output-file F, and writes JSON such as {"score": 0.5} '
        "to F. A function `evaluate(program_path)` returns such a dict."
    ),
    "No module named": f"Python evaluators run on {sys.executable}, so install libraries there.",
    "(?i)permission denied": (
        "If the sandbox is in the way, widen it with --allow-read, --allow-write or "
        "--allow-network."
    ),
}


@runtime_checkable
class Evaluator(Protocol):
    async def evaluate(self, program: pb.AlphaEvolveProgram) -> pb.AlphaEvolveProgramEvaluation:
        """Scores a program, and stops all of its work if cancelled.

        A fault of the program's is returned, as `make_failure` builds it. An exception means a
        fault of this machine's: the worker stops, and the candidate's lease runs out.
        """


def require_evaluator(given: object) -> None:
    if not isinstance(given, Evaluator):
        raise TaskError(
            f"{given!r} is not an evaluator: it has no method `evaluate`.",
            remedy='For a function, use LocalEvaluator(Task.load(..., evaluator="file.py:name")).',
        )


async def evaluate_seed(
    seed: pb.AlphaEvolveProgramContent, evaluator: Evaluator
) -> pb.AlphaEvolveProgramEvaluation:
    """Scores the seed, or raises `TaskError`: if the seed fails, so would every candidate."""
    require_evaluator(evaluator)
    evaluation = await evaluator.evaluate(pb.AlphaEvolveProgram(name="seed", content=seed))
    if failure := failure_of(evaluation):
        said = "".join(f"\n{label}: {text}" for label, text in insights_of(evaluation))
        hints = [hint for sign, hint in _HINTS.items() if re.search(sign, failure + said)]
        remedy = " ".join(["Fix the seed or the evaluator. Nothing has been created.", *hints])
        raise TaskError(f"The seed does not score ({failure}).{said}", remedy=remedy)
    return evaluation
