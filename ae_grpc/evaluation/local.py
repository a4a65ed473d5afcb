"""Evaluating a task's programs on this machine, each in the sandbox."""

import asyncio
import contextlib
import json
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from pathlib import Path

from google.protobuf import json_format

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import texts_of
from ae_grpc.api.scores import failure_of
from ae_grpc.errors import Error
from ae_grpc.evaluation.evaluator import SEED_NAME, Limits, cores
from ae_grpc.evaluation.outcomes import evaluation_from, notes_from
from ae_grpc.evaluation.planning import misfit, plan_for
from ae_grpc.evaluation.protected import ProtectedEvaluator
from ae_grpc.evaluation.result_file import failure
from ae_grpc.evaluation.runner.environment import for_starting
from ae_grpc.evaluation.runner.messages import (
    HEADER,
    Build,
    Fault,
    Job,
    Lost,
    Outcome,
    Plan,
    framed,
)
from ae_grpc.evaluation.snapshot import Snapshot
from ae_grpc.evaluation.trial import Attempt
from ae_grpc.evaluation.warmth import Warmth
from ae_grpc.evaluation.withheld import Withheld
from ae_grpc.judge.setup import Mode
from ae_grpc.task.entry import Form
from ae_grpc.task.files import entries_of, is_for_judge
from ae_grpc.task.folder import Task

KEEPER = [sys.executable, "-P", "-m", "ae_grpc.evaluation.runner.keeper"]
_CHUNK_BYTES = 1 << 16


class SlotLostError(Exception):
    """A signal killed the keeper or one of its warm parents."""


class Slot:
    """One keeper process, for any event loop. It runs one job at a time.

    After an exception or a cancellation, it is closed.
    """

    def __init__(self, plan: Plan) -> None:
        self._root = Path(tempfile.mkdtemp(prefix="ae-")).resolve()
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        first = framed(plan)
        self._unsent = first[self._socket.send(first) :]  # With all of it, the keeper can warm up.
        self.has_run_seed = self.is_built = False
        with theirs:
            # With no preexec_fn this is a vfork, which is safe beside gRPC's threads. In a session
            # of its own, the keeper outlives whatever kills the worker, and cleans up.
            self._process = subprocess.Popen(
                [*KEEPER, str(self._root)],
                env=for_starting(plan.environment),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=None if sys.__stderr__ else subprocess.DEVNULL,  # Its number must be taken.
                start_new_session=True,
            )

    async def run(self, job: Job) -> Outcome:
        try:
            answer = await self._exchange(job)
        except ConnectionError:
            answer = Lost(self._process.wait())
        except BaseException:
            self.close()
            raise
        if isinstance(answer, Outcome):
            return answer
        self.close()
        if isinstance(answer, Fault):
            raise Error(answer.message, remedy=answer.remedy)
        if answer.status < 0:
            raise SlotLostError
        raise Error(f"The sandbox's supervisor exited with status {answer.status}.")

    def close(self) -> None:
        """Returns once every process of the evaluation is dead."""
        with self._socket, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)  # Even if a fork of ours holds a copy.
        if self._process.returncode is None:  # It heeds this only while it is still starting.
            os.killpg(self._process.pid, signal.SIGTERM)
        self._process.wait()
        shutil.rmtree(self._root, ignore_errors=True)  # In case the keeper could not.

    async def _exchange(self, job: Job) -> Outcome | Fault | Lost:
        data, self._unsent = self._unsent + framed(job), b""
        await asyncio.get_running_loop().sock_sendall(self._socket, data)
        answer = await self._receive(bytearray(), HEADER.size)
        await self._receive(answer, HEADER.size + HEADER.unpack_from(answer)[0])
        found: Outcome | Fault | Lost = pickle.loads(answer[HEADER.size :])
        return found

    async def _receive(self, data: bytearray, size: int) -> bytearray:
        """Adds to it until it has that size. It may read on, as nothing follows an answer."""
        while len(data) < size:
            if not (
                chunk := await asyncio.get_running_loop().sock_recv(self._socket, _CHUNK_BYTES)
            ):
                raise ConnectionResetError
            data += chunk
        return data


class LocalEvaluator(ProtectedEvaluator):
    """Runs a task's evaluator on each program, confined and in a folder of its own.

    It keeps warm processes for each evaluation that has run at once, until it is closed or
    collected. `workers` is how many share the machine's cores and memory; by default, as many as
    the task's concurrency and the cores allow. Without `snapshot`, large data files are read where
    they are, which suits a task that nobody can edit.

    Attributes:
        sandbox: The back end and what it enforces, once something has run in it.
    """

    def __init__(
        self,
        task: Task,
        limits: Limits | None = None,
        *,
        workers: int | None = None,
        snapshot: bool = True,
    ) -> None:
        super().__init__(task, limits or Limits())
        self.limits.require_system()
        self.sandbox = ""
        sharers = workers or min(cores(), max(1, task.config.run_settings.concurrency))
        self._snapshot = Snapshot() if snapshot else None
        self._plan = plan_for(task, self.limits, sharers, self._snapshot)
        self.withheld = Withheld(self._plan)
        self._has_secrets = any(is_for_judge(each.name) for each in entries_of(task.folder))
        self._idle: list[Slot] = []
        self._current: set[Slot] = set()  # Idle or not, those that may be used again.
        self._proven: set[Slot] = set()  # Those that have scored since the newest one started.
        self._warmth = Warmth(task)
        weakref.finalize(self, _close_all, self._idle)

    def close(self) -> None:
        super().close()
        self.restart()

    def warm_up(self) -> None:
        """Starts the first evaluation's processes now, while the caller does something else."""
        self._require_open()
        if not self._current:
            self._idle.append(self._new_slot())

    def restart(self) -> None:
        _close_all(self._idle)
        self._current.clear()
        self._proven.clear()

    async def attempt(
        self, program: pb.AlphaEvolveProgram, mode: Mode, timeout: float | None = None
    ) -> Attempt:
        self._require_open()
        if problem := misfit(program.content, self._plan):
            return Attempt(failure(f"bad files: {problem}"))
        for again in (False, True):  # Once, something else may have killed the supervisor.
            slot = self._idle.pop() if self._idle and not again else self._new_slot()
            try:
                attempt = await self._run_warm(slot, program, mode, timeout)
                if failure_of(attempt.evaluation) and program.name != SEED_NAME:
                    await self._prove(slot, mode)
            except BaseException as error:
                self._current.discard(slot)
                if isinstance(error, SlotLostError):
                    continue
                raise
            if slot in self._current:
                self._idle.append(slot)
            else:
                slot.close()
            if self._snapshot:
                self._snapshot.check()
            return attempt
        return Attempt(failure("crash: the process that supervised it was killed, twice"))

    def _new_slot(self) -> Slot:
        self._current.add(slot := Slot(self._plan))
        self._proven.clear()
        return slot

    async def _run_warm(
        self, slot: Slot, program: pb.AlphaEvolveProgram, mode: Mode, timeout: float | None
    ) -> Attempt:
        """Starts it from the seed's build if there is one, which each slot makes for itself."""
        warmth, is_seed = self._warmth, program.content == self._task.seed
        if not slot.has_run_seed and warmth.is_wanted(is_seed=is_seed):
            slot.has_run_seed = True
            first = program if is_seed else self._seed
            cold = await self._run(slot, first, mode, timeout if is_seed else None, Build.KEEP)
            if is_seed:
                return cold
        if slot.is_built and warmth.is_harmless is None:
            warm = await self._run(slot, program if is_seed else self._seed, mode, None, Build.WARM)
            if warmth.compare(warm.evaluation) and is_seed:
                return warm
        build = Build.WARM if slot.is_built and warmth.is_harmless else Build.COLD
        return await self._run(slot, program, mode, timeout, build)

    async def _run(
        self,
        slot: Slot,
        program: pb.AlphaEvolveProgram,
        mode: Mode,
        timeout: float | None,
        build: Build = Build.COLD,
    ) -> Attempt:
        plan, began = self._plan, time.monotonic()
        timeout = min(timeout or plan.timeout, plan.timeout)
        job = Job(texts_of(program.content), self._describe(program), mode, timeout, build)
        outcome = await slot.run(job)
        self.sandbox = outcome.sandbox
        # ShinkaEvolve's evaluators print their private metrics.
        discreet = (self._has_secrets or plan.entry.shinka) and program.name != SEED_NAME
        evaluation = evaluation_from(outcome, job, plan, discreet=discreet)
        if failure_of(evaluation):
            if not discreet:  # Or a name that the evaluator has printed may be a secret.
                evaluation = self.withheld.named_in(evaluation, for_user=program.name == SEED_NAME)
        else:
            self._proven.add(slot)
            if build is Build.KEEP:
                slot.is_built = outcome.built
                self._warmth.note(evaluation, built=outcome.built)
        notes = notes_from(outcome, job)
        return Attempt(evaluation, notes, outcome.started, time.monotonic() - began)

    async def _prove(self, slot: Slot, mode: Mode) -> None:
        """Raises if the seed fails in this slot too, unless a success elsewhere would speak for it.

        Slots that started at different times can differ: the older still has a library loaded
        that has since gone, or its sandbox is closed to a file that has since been replaced.
        """
        if slot in self._proven or self._current <= {slot}:
            return
        if reason := failure_of((await self._run(slot, self._seed, mode, None)).evaluation):
            slot.close()
            raise Error(f"The seed fails in the same slot ({reason}).")

    def _describe(self, program: pb.AlphaEvolveProgram) -> str:
        if self._plan.entry.form is not Form.FUNCTION:
            return ""
        document = json_format.MessageToDict(program)
        for of_the_lease in ("lockToken", "taskVersion", "traceparent"):
            document.pop(of_the_lease, None)
        return json.dumps(document)


def _close_all(slots: list[Slot]) -> None:
    while slots:
        slots.pop().close()
