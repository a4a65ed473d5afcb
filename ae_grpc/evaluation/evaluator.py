"""What a worker needs of whatever scores its programs, and the limits on one evaluation."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from ae_grpc import v1alpha as pb
from ae_grpc.api.scores import failure_of, insights_of
from ae_grpc.errors import Error, TaskError
from ae_grpc.sandbox.systems import refusal
from ae_grpc.task.folder import Task
from ae_grpc.task.settings import Protection

# For what first evaluators often meet, by a sign of it in the failure or the output.
_HINTS = {
    r"^(no|bad) result|positional argument|unrecognized arguments": (
        'A script gets --program-dir D and --output-file F, and writes JSON such as {"score": 0.5} '
        "to F. A function `evaluate(program_path)` returns such a dict."
    ),
    r"(No such file|File name too long).*EVOLVE-BLOCK": (
        "A parameter named for source, code or text gets that. For a path, call it program_path."
    ),
    "No module named": f"Python evaluators run on {sys.executable}, so install libraries there.",
    "(?i)permission denied": (
        "If the sandbox is in the way, widen it with --allow-read, --allow-write or "
        "--allow-network."
    ),
}
# Google's reference allows no more, since its lock on a candidate may not last longer.
DEFAULT_TIMEOUT = 30 * 60.0
SEED_NAME = "seed"  # Of the seed while it is tried out here, where its failure goes to no model.


@runtime_checkable
class Evaluator(Protocol):
    async def evaluate(self, program: pb.AlphaEvolveProgram) -> pb.AlphaEvolveProgramEvaluation:
        """Scores a program, and stops all of its work if cancelled.

        A fault of the program's is returned, as `make_failure` builds it. An exception suggests
        a fault of this machine's. After either, a worker may evaluate the seed and then the
        program again, to tell whose fault it is.
        """


@runtime_checkable
class Confirming(Protocol):
    """An evaluator that has a stronger check, for the few programs whose scores matter most."""

    async def confirm(
        self, program: pb.AlphaEvolveProgram, claim: pb.AlphaEvolveProgramEvaluation
    ) -> pb.AlphaEvolveProgramEvaluation:
        """Returns the evaluation that counts, given what `evaluate` has returned."""


async def confirmed(
    evaluator: Evaluator, program: pb.AlphaEvolveProgram, claim: pb.AlphaEvolveProgramEvaluation
) -> pb.AlphaEvolveProgramEvaluation:
    if failure_of(claim) or not isinstance(evaluator, Confirming):
        return claim
    return await evaluator.confirm(program, claim)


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
    evaluation = await evaluator.evaluate(pb.AlphaEvolveProgram(name=SEED_NAME, content=seed))
    if failure := failure_of(evaluation):
        said = "".join(f"\n{label}: {text}" for label, text in insights_of(evaluation))
        hints = [hint for sign, hint in _HINTS.items() if re.search(sign, failure + said)]
        remedy = " ".join(["Fix the seed or the evaluator. Nothing has been created.", *hints])
        raise TaskError(f"The seed does not score ({failure}).{said}", remedy=remedy)
    return evaluation


@dataclass(frozen=True)
class Limits:
    """One that is None comes from `experiment.toml`, or else is as described here.

    Attributes:
        timeout: Seconds for one evaluation: 30 minutes.
        memory_mb: For all of its processes together: an equal share of most of the machine's.
        file_mb: The largest file that it may write: 1024.
        disk_mb: For all of its files together: an equal share of half the free space.
        processes: How many it may have at once: 1000.
        cores: How many it has to itself, for steadier times. It waits until they are free.
        threads: For numeric libraries: an equal share of the cores.
        allow_read: Further files and folders that it may read.
        allow_write: Files, folders and devices that it may read and write.
        allow_network: Lets it open connections.
        allow_gpu: Lets it use the GPU devices, and passes on the variables that choose among them.
        pass_env: Further environment variables, as NAME or NAME=VALUE.
        screen: Fails a Python candidate that adds `eval` or its kin, without running it.
        sandbox: Confines files and the network. The other limits hold without it too.
        protection: How the evaluator is kept safe from the candidate: a trial chooses.
    """

    timeout: float | None = None
    memory_mb: int | None = None
    file_mb: int | None = None
    threads: int | None = None
    allow_read: Sequence[str | os.PathLike[str]] = ()
    allow_write: Sequence[str | os.PathLike[str]] = ()
    allow_network: bool = False
    allow_gpu: bool = False
    pass_env: Sequence[str] = ()
    screen: bool = True
    sandbox: bool = True
    protection: Protection | str | None = None
    disk_mb: int | None = None
    processes: int | None = None
    cores: int | None = None

    def require_system(self) -> None:
        """Raises `Error` with the command to use, if candidates cannot run on this system."""
        if refused := refusal(sandbox=self.sandbox):
            raise Error(refused[0], remedy=refused[1])

    @property
    def chosen_file_mb(self) -> int:
        return self.file_mb or 1024

    def chosen_timeout(self, task: Task) -> float | None:
        """Returns None if neither these limits nor the task's settings have one."""
        return self.timeout or task.settings.timeout


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
