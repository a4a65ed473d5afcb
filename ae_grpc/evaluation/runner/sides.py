"""What the keeper has for the judge, and again for the candidate."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from ae_grpc.evaluation.runner import messages
from ae_grpc.evaluation.runner.environment import for_starting
from ae_grpc.evaluation.runner.messages import Plan
from ae_grpc.evaluation.runner.workspace import Workspace
from ae_grpc.judge.setup import Setup
from ae_grpc.sandbox import processes
from ae_grpc.sandbox.backend import Backend, Brief
from ae_grpc.sandbox.broker import Broker
from ae_grpc.sandbox.cleanup import empty, unlock
from ae_grpc.sandbox.confinement import confine

_SECONDS_BETWEEN_KILLS = 0.001


class ParentLostError(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class Side:
    """A workspace, a sandbox, and the warm parent of the processes that run in them."""

    def __init__(self, root: Path, plan: Plan) -> None:
        self._plan = plan
        self.backend: Backend | None = None
        self.shared_memory: Path | None = None
        self._brokers: list[Broker] = []
        self.space = Workspace(root, plan.layout)

    def confine(self, *channels: Path) -> None:
        """`channels` are as in `Brief`."""
        plan, self._sockets = self._plan, [each for each in channels if each.is_socket()]
        if plan.access:
            brief = Brief(plan.access, self.space.root, channels, plan.memory_mb, bool(plan.twin))
            self.backend = confine(brief)

    def start(self, module: str, setup: Setup | None, descriptor: int | None = None) -> None:
        command = [sys.executable, "-P", "-m", f"ae_grpc.evaluation.runner.{module}"]
        restrictions = self.backend.restrictions if self.backend else None
        self.socket, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                self.backend.command(command) if self.backend else command,
                env=for_starting(self.space.environment | self._plan.environment),
                stdin=theirs.fileno(),
                pass_fds=restrictions.descriptors if restrictions else [],
                preexec_fn=_be_first_to_go,
            )
        self._send((self._plan, self.space.program, restrictions, setup), descriptor)

    def wait_until_warm(self) -> dict[int, Callable[[], bool]]:
        """Returns the broker's descriptor with its handler, if there is one."""
        _, listeners = self._receive()
        pid = self._process.pid
        if backend := self.backend:
            pid, names = backend.parent_id(pid), backend.restrictions.filter.brokered
            self.shared_memory = backend.shared_memory(pid)
            self._brokers = [
                Broker(each, names, backend.writable, self._sockets, pid) for each in listeners
            ]
        self.parent = psutil.Process(pid)
        self._scheduling = processes.scheduling_of(pid)
        return {each.fileno(): each.serve for each in self._brokers}

    def pin(self, processors: set[int]) -> None:
        processes.pin(self.parent, processors)
        self._scheduling = processes.scheduling_of(self.parent.pid)

    def begin(self, job: object) -> int:
        """Returns a pipe with the output of this side's processes."""
        if not self.backend and processes.scheduling_of(self.parent.pid) != self._scheduling:
            # A candidate has changed it, and every later one would inherit that.
            self._process.kill()
            raise ParentLostError(self._process.wait())
        output, theirs = os.pipe()
        self._send(job, theirs)
        os.close(theirs)
        os.set_blocking(output, False)
        return output

    def end(self, *, ask: bool = False, at_once: bool = False) -> int:
        """Returns the parent's figure for the job, once every process of the job is dead."""
        if ask:
            self._send(None)
            self._wake()
        figure, lingering = (0, True) if at_once else self._ending()
        while lingering:
            with contextlib.suppress(psutil.NoSuchProcess):  # Its socket will say so.
                processes.kill_below(self.parent)
            self._wake()
            if self._has_news(_SECONDS_BETWEEN_KILLS):
                figure, lingering = self._ending()
        return figure

    def clear(self) -> None:
        try:
            self.space.clear()
        except PermissionError:
            unlock(self.space.root)
            self.space.clear()
        if self.shared_memory:
            with contextlib.suppress(FileNotFoundError):  # It has gone with a parent that is lost.
                self.shared_memory.chmod(0o1777)
                empty(self.shared_memory)

    def _wake(self) -> None:
        if not self.backend:  # An unconfined candidate can stop its parent.
            os.kill(self.parent.pid, signal.SIGCONT)

    def _has_news(self, seconds: float | None) -> bool:
        """Serves the broker meanwhile, since the parent's own signals may go through it."""
        sources: list[socket.socket | Broker] = [self.socket, *self._brokers]
        ready = select.select(sources, [], [], seconds)[0]
        self._brokers = [each for each in self._brokers if each not in ready or each.serve()]
        return self.socket in ready

    def _ending(self) -> tuple[int, bool]:
        while not self._has_news(None):
            pass
        ending: tuple[int, bool] | OSError = self._receive()[0]
        if isinstance(ending, OSError):
            raise ending
        return ending

    def _send(self, message: object, descriptor: int | None = None) -> None:
        try:
            messages.send(self.socket, message, descriptor)
        except ConnectionError:
            raise self._lost() from None

    def _receive(self) -> tuple[Any, list[int]]:
        try:
            return messages.receive(self.socket)
        except ConnectionError:
            raise self._lost() from None

    def _lost(self) -> ParentLostError:
        status = self._process.wait()
        return ParentLostError(self.backend.exit_status(status) if self.backend else status)


def _be_first_to_go() -> None:
    """If memory runs out between two of the keeper's looks, the kernel kills one of these."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as file:
        file.write(b"1000")
