"""The keeper's end of its forker: it has a job run, holds it to its limits, and ends all of it."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import psutil

from ae_grpc.evaluation.sandbox import channel, processes
from ae_grpc.evaluation.sandbox.confinement import Confinement
from ae_grpc.evaluation.sandbox.plan import Job, Places, Plan

_TAIL_BYTES = 4096
_SECONDS_BETWEEN_KILLS = 0.001
# Memory is looked at this often, or less often if looking would take a noticeable share of a core.
_SHORTEST_INTERVAL = 0.05
_LOOKING_SHARE = 0.02


class ForkerLostError(Exception):
    def __init__(self, status: int) -> None:
        self.status = status


class Supervisor:
    def __init__(self, plan: Plan, places: Places, confinement: Confinement | None) -> None:
        """Returns once the forker is warm, so that a job's time is its own."""
        walls = confinement.walls if confinement else None
        self._plan = plan
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._forker = subprocess.Popen(
                [sys.executable, "-P", "-m", "ae_grpc.evaluation.sandbox.forker"],
                stdin=theirs.fileno(),
                pass_fds=[walls.rules.descriptor] if walls else [],
            )
        with self._talking():
            channel.send(self._socket, (plan, places, walls))
            _, listeners = channel.receive(self._socket)
        self._scheduling = processes.scheduling_of(self._forker.pid)
        # Each handler says whether more can come.
        self._sources: dict[int, Callable[[], bool]] = {0: _worker_left}
        if confinement:
            self._sources[listeners[0]] = confinement.broker_on(listeners[0]).serve

    def run(self, job: Job) -> tuple[int, str, bytes]:
        """Returns the status, the limit that ended it if any, and the end of its output."""
        if processes.scheduling_of(self._forker.pid) != self._scheduling:
            # No sandbox rule covers this, and every later candidate would inherit it.
            self._forker.kill()
            raise ForkerLostError(self._forker.wait())
        output, theirs = os.pipe()
        with self._talking():
            channel.send(self._socket, (list(job.files), job.document), theirs)
        os.close(theirs)
        exceeded, tail = self._watch(output)
        status, lingering = (0, True) if exceeded else self._ending()
        while lingering:
            processes.kill_below(psutil.Process(self._forker.pid))
            os.kill(self._forker.pid, signal.SIGCONT)  # An unconfined candidate can stop it.
            if select.select([self._socket], [], [], _SECONDS_BETWEEN_KILLS)[0]:
                status, lingering = self._ending()
        os.set_blocking(output, False)
        with open(output, "rb", buffering=0) as pipe:
            return status, exceeded, (tail + (pipe.read(1 << 20) or b""))[-_TAIL_BYTES:]

    def _watch(self, output: int) -> tuple[str, bytes]:
        """Returns when the forker has news, or a limit is passed."""
        plan, tail, news = self._plan, b"", self._socket.fileno()
        deadline, look_at = time.monotonic() + plan.timeout, time.monotonic() + _SHORTEST_INTERVAL

        def read_output() -> bool:
            nonlocal tail
            tail = (tail + (data := os.read(output, 1 << 16)))[-_TAIL_BYTES:]
            return bool(data)

        sources = self._sources | {output: read_output}
        while True:
            wait = max(0, min(deadline, look_at) - time.monotonic())
            if news in (ready := select.select([news, *sources], [], [], wait)[0]):
                return "", tail
            for each in ready:
                if not sources[each]():
                    del sources[each]
            if (now := time.monotonic()) >= deadline:
                return f"timeout: no result after {plan.timeout:g} s", tail
            if now >= look_at:
                if excess := processes.excess(psutil.Process(self._forker.pid), plan.memory_mb):
                    return excess, tail
                look_at = now + max(_SHORTEST_INTERVAL, (time.monotonic() - now) / _LOOKING_SHARE)

    def _ending(self) -> tuple[int, bool]:
        with self._talking():
            ending: tuple[int, bool] | OSError = channel.receive(self._socket)[0]
        if isinstance(ending, OSError):
            raise ending
        return ending

    @contextlib.contextmanager
    def _talking(self) -> Iterator[None]:
        try:
            yield
        except ConnectionError:
            raise ForkerLostError(self._forker.wait()) from None


def _worker_left() -> bool:
    """The worker says nothing during a job, so news on stdin can only be its end."""
    raise ConnectionResetError
