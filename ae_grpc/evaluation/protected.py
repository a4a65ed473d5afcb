"""What evaluating here and on a cluster have in common: the level of protection, and its checks."""

import abc
import asyncio
import copy
import threading
import weakref
from typing import Self

from ae_grpc import v1alpha as pb
from ae_grpc.api.scores import failure_of, insights_of
from ae_grpc.errors import ClosedError, Error
from ae_grpc.evaluation.approval import widened
from ae_grpc.evaluation.evaluator import SEED_NAME, Evaluator, Limits
from ae_grpc.evaluation.result_file import failure
from ae_grpc.evaluation.screening import objection
from ae_grpc.evaluation.trial import Attempt, Choice, Trial
from ae_grpc.judge.setup import Mode
from ae_grpc.task.folder import Task
from ae_grpc.task.settings import Protection, level_of

_MODES = {
    Protection.SEPARATED: Mode(),
    Protection.SPLIT: Mode(split=True),
    Protection.TAMPER_CHECKED: Mode(separated=False),
}


class ProtectedEvaluator(abc.ABC):
    """Runs a task's evaluator at one level of protection, the strongest that it allows.

    Attributes:
        seed_seconds: How long the seed took, once it has been scored.
    """

    def __init__(self, task: Task, limits: Limits) -> None:
        self._task = task
        self._seed = pb.AlphaEvolveProgram(name=SEED_NAME, content=task.seed)
        self.limits = widened(task, limits)
        self.seed_seconds = 0.0
        self._closed = threading.Event()  # Not a flag, since copies share it.
        given = limits.protection or task.settings.protection
        if given and given not in [*Protection]:
            raise Error(
                f"There is no protection {given!r}.", remedy=f"Give {', '.join(Protection)}."
            )
        self._given = self._choice = (
            Choice(Protection(given), "that was asked for") if given else None
        )
        self._locks: weakref.WeakKeyDictionary[object, asyncio.Lock] = weakref.WeakKeyDictionary()
        self._seeds_notes: dict[Mode, tuple[str, ...]] = {}

    @property
    def task(self) -> Task:
        return self._task

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends its processes. Evaluating then raises `ClosedError`."""
        self._closed.set()

    @abc.abstractmethod
    def restart(self) -> None:
        """Has later evaluations run in new processes, which see the machine as it is by then."""

    @abc.abstractmethod
    async def attempt(
        self, program: pb.AlphaEvolveProgram, mode: Mode, timeout: float | None = None
    ) -> Attempt:
        """Runs the evaluator once, and judges nothing. `timeout` can only shorten the limit."""

    async def protection(self) -> Choice:
        """Returns how every candidate is evaluated. The first call may hold the trial."""
        if not self._choice:
            async with self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
                self._choice = self._choice or await Trial(self._task, self.attempt).choose()
        return self._choice

    def settle_on(self, choice: Choice) -> None:
        """Takes this in place of a trial, unless the user has asked for a level."""
        self._choice = self._given or choice

    def settled_on(self, choice: Choice) -> Self:
        """Like `settle_on`, for a copy that shares this evaluator's processes."""
        twin = copy.copy(self)
        twin.settle_on(choice)
        return twin

    async def evaluate(self, program: pb.AlphaEvolveProgram) -> pb.AlphaEvolveProgramEvaluation:
        if self.limits.screen and (reason := objection(program.content, self._task.seed)):
            return failure(reason)
        choice = await self.protection()
        if choice.failure and (program.name, program.content) == (SEED_NAME, self._task.seed):
            self._choice = None  # Its cause may be put right.
            return choice.failure
        mode = _MODES[choice.protection]
        return await self._evaluate(program, mode._replace(reuse=mode.separated))

    async def run_unscreened(self, program: pb.AlphaEvolveProgram) -> Attempt:
        return await self.attempt(program, _MODES[(await self.protection()).protection])

    async def confirm(
        self, program: pb.AlphaEvolveProgram, claim: pb.AlphaEvolveProgramEvaluation
    ) -> pb.AlphaEvolveProgramEvaluation:
        """Apart from its judge a candidate can only be lucky, so a run with a fresh judge counts.

        Beside its judge it is run under strict watch. That is slow, so only tampering counts.
        """
        mode = _MODES[(await self.protection()).protection]
        if mode.separated:
            return await self._evaluate(program, mode)
        second = await self._evaluate(program, mode._replace(strict=True))
        return second if failure_of(second).startswith("tampering") else claim

    def _require_open(self) -> None:
        if self._closed.is_set():
            raise ClosedError("This evaluator has been closed.", remedy="Make another.")

    async def _evaluate(
        self, program: pb.AlphaEvolveProgram, mode: Mode
    ) -> pb.AlphaEvolveProgramEvaluation:
        try:
            attempt = await self.attempt(program, mode)
        except Error:
            self.restart()
            raise
        notes = attempt.notes
        if program.name == SEED_NAME and failure_of(attempt.evaluation):
            self.restart()  # A sandbox that is open already would not let a repair in.
        elif program.name == SEED_NAME:
            self.seed_seconds = attempt.seconds
        if notes and not mode.separated:  # What the seed does too is part of the task.
            if mode not in self._seeds_notes:
                is_seed = program.content == self._task.seed
                seeds = attempt if is_seed else await self.attempt(self._seed, mode)
                self._seeds_notes[mode] = seeds.notes
            notes = tuple(each for each in notes if each not in self._seeds_notes[mode])
        return failure(notes[0], insights_of(attempt.evaluation)) if notes else attempt.evaluation


def limits_of(evaluator: object) -> Limits:
    """A user's own kind of evaluator has the default ones, for its task's holdout."""
    return evaluator.limits if isinstance(evaluator, ProtectedEvaluator) else Limits()


def kept_to(evaluator: Evaluator, summary: pb.ExperimentSummary) -> Evaluator:
    """Like `keep_to`, for one run among many. The evaluator itself stays as it is."""
    if isinstance(evaluator, ProtectedEvaluator) and (choice := _choice_of(summary)):
        return evaluator.settled_on(choice)
    return evaluator


def keep_to(evaluator: object, summary: pb.ExperimentSummary) -> None:
    """Has it take the level of a run that has begun, in place of a trial."""
    if isinstance(evaluator, ProtectedEvaluator) and (choice := _choice_of(summary)):
        evaluator.settle_on(choice)


def _choice_of(summary: pb.ExperimentSummary) -> Choice | None:
    level = level_of(summary.evaluation_setup.protection)
    return Choice(level, "the run began that way") if level else None
