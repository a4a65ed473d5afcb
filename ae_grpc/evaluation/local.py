"""Evaluating a task's programs on this machine, each in the sandbox."""

import json
import signal
import weakref
from typing import Self

from google.protobuf import json_format

from ae_grpc import v1alpha as pb
from ae_grpc.content import texts_of
from ae_grpc.evaluation.layout import misfit
from ae_grpc.evaluation.limits import Limits, cores
from ae_grpc.evaluation.planning import plan_for
from ae_grpc.evaluation.report import failure, read_report
from ae_grpc.evaluation.sandbox.plan import Job, Outcome
from ae_grpc.evaluation.screening import objection
from ae_grpc.evaluation.slot import Slot, SlotLostError
from ae_grpc.task.entry import Form
from ae_grpc.task.folder import Task


class LocalEvaluator:
    """Runs a task's evaluator on each program, confined and in a folder of its own.

    It keeps a warm process for each evaluation that has run at once, until it is closed or
    collected. `workers` is how many share the machine's cores and memory; by default, as many as
    the task's concurrency and the cores allow.
    """

    def __init__(
        self, task: Task, limits: Limits | None = None, *, workers: int | None = None
    ) -> None:
        self._task = task
        self._limits = limits = limits or Limits()
        sharers = workers or min(cores(), max(1, task.config.run_settings.concurrency))
        self._plan = plan_for(task, limits, sharers)
        self._idle: list[Slot] = []
        weakref.finalize(self, _close_all, self._idle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        _close_all(self._idle)

    async def evaluate(self, program: pb.AlphaEvolveProgram) -> pb.AlphaEvolveProgramEvaluation:
        content = program.content
        if problem := misfit(content, self._plan.layout):
            return failure(f"bad files: {problem}")
        if self._limits.screen and (reason := objection(content, self._task.seed)):
            return failure(reason)
        job = Job(texts_of(content), self._describe(program))
        for again in (False, True):  # Once, something else may have killed the supervisor.
            slot = self._idle.pop() if self._idle and not again else Slot(self._plan)
            try:
                outcome = await slot.run(job)
            except SlotLostError:
                continue
            self._idle.append(slot)
            return self._verdict(outcome)
        return failure("crash: the process that supervised it was killed, twice")

    def _describe(self, program: pb.AlphaEvolveProgram) -> str:
        if self._plan.entry.form is not Form.FUNCTION:
            return ""
        document = json_format.MessageToDict(program)
        document.pop("lockToken", None)
        return json.dumps(document)

    def _verdict(self, outcome: Outcome) -> pb.AlphaEvolveProgramEvaluation:
        if outcome.exceeded:
            reason = outcome.exceeded
        elif outcome.report is not None:
            return read_report(outcome.report, flat=self._plan.entry.form is Form.FUNCTION)
        elif outcome.status in (-signal.SIGXFSZ, 128 + signal.SIGXFSZ):  # The second is a shell's.
            reason = f"file size: it wrote a file of more than {self._plan.file_mb} MiB"
        elif outcome.status < 0:
            reason = f"crash: killed by a signal ({signal.strsignal(-outcome.status)})"
        elif "MemoryError" in outcome.output.rpartition("\n")[2]:
            reason = "memory: it asked for more than there is"
        elif outcome.status:
            reason = f"crash: the evaluator exited with status {outcome.status}"
        else:
            reason = "no result: the evaluator exited with status 0 and gave no result"
        return failure(reason, [("output", outcome.output)] if outcome.output else [])


def _close_all(slots: list[Slot]) -> None:
    while slots:
        slots.pop().close()
