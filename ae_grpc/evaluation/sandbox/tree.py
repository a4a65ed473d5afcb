"""Watching a candidate's processes, and ending all of them."""

import contextlib
import os
import select
import signal
import sys
import time

import psutil

from ae_grpc.evaluation.sandbox import linux
from ae_grpc.evaluation.sandbox.broker import Broker
from ae_grpc.evaluation.sandbox.plan import Plan

_TAIL_BYTES = 4096
_MAX_PROCESSES = 1000
# Memory is looked at this often, or less often if looking would take a noticeable share of a core.
_SHORTEST_INTERVAL = 0.05
_LOOKING_SHARE = 0.02


class Tree:
    """All that descends from this process, which adopts whatever a candidate orphans."""

    def __init__(self) -> None:
        if sys.platform == "linux":
            linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)
        self._group = 0
        self._wakeups, write_end = os.pipe()
        os.set_blocking(write_end, False)
        signal.set_wakeup_fd(write_end, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def supervise(
        self, pid: int, output: int, broker: Broker | None, plan: Plan
    ) -> tuple[int, str, bytes]:
        """Returns the child's status, the limit that ended it if any, and the end of its output.

        It is the child's exit that counts, since a background process can hold the pipe for ever.
        """
        self._group, tail, exceeded = pid, b"", ""
        deadline, look_at = time.monotonic() + plan.timeout, time.monotonic() + _SHORTEST_INTERVAL

        def read_output() -> bool:
            nonlocal tail
            tail = (tail + (data := os.read(output, 1 << 16)))[-_TAIL_BYTES:]
            return bool(data)

        # Each handler says whether more can come.
        sources = {0: _worker_left, self._wakeups: self._wake, output: read_output}
        sources |= {broker.fileno(): broker.serve} if broker else {}
        while (status := _reap(pid)) is None and not exceeded:
            wait = max(0, min(deadline, look_at) - time.monotonic())
            for ready in select.select(sources, [], [], wait)[0]:
                if not sources[ready]():
                    del sources[ready]
            if (now := time.monotonic()) >= deadline:
                exceeded = f"timeout: no result after {plan.timeout:g} s"
            elif now >= look_at:
                exceeded = _excess(plan)
                look_at = now + max(_SHORTEST_INTERVAL, (time.monotonic() - now) / _LOOKING_SHARE)
        self.kill()
        if broker:
            broker.close()
        return status or 0, exceeded, (tail + _drain(output))[-_TAIL_BYTES:]

    def _wake(self) -> bool:
        return bool(os.read(self._wakeups, 1 << 16))

    def kill(self) -> None:
        """Returns once there is no descendant left."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if self._group:
                os.killpg(self._group, signal.SIGKILL)
        self._group = 0
        with contextlib.suppress(ChildProcessError):
            while True:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    for process in _descendants():
                        with contextlib.suppress(psutil.Error, OSError):
                            # Its group too, in one step, which a process that forks cannot outrun.
                            if (group := os.getpgid(process.pid)) != os.getpgrp():
                                os.killpg(group, signal.SIGKILL)
                            process.kill()


def _worker_left() -> bool:
    """The worker says nothing during a job, so news on stdin can only be its end."""
    raise ConnectionResetError


def _reap(child: int) -> int | None:
    """Collects whoever has ended, and returns the child's status if it is among them."""
    while (ended := os.waitpid(-1, os.WNOHANG))[0]:
        if ended[0] == child:
            return os.waitstatus_to_exitcode(ended[1])
    return None


def _drain(output: int) -> bytes:
    os.set_blocking(output, False)
    with os.fdopen(output, "rb", buffering=0) as pipe:
        return pipe.read(1 << 20) or b""


def _descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _excess(plan: Plan) -> str:
    processes, limit = _descendants(), plan.memory_mb << 20
    if len(processes) > _MAX_PROCESSES:
        return f"processes: it started more than {_MAX_PROCESSES}"
    # Forked processes share pages, which only the slower measure counts once.
    if sum(_memory(each, exact=False) for each in processes) > limit and (
        sum(_memory(each, exact=True) for each in processes) > limit
    ):
        return f"memory: it used more than {plan.memory_mb} MiB"
    return ""


def _memory(process: psutil.Process, *, exact: bool) -> int:
    with contextlib.suppress(psutil.Error):
        if exact and sys.platform == "linux":
            with contextlib.suppress(psutil.AccessDenied):
                return int(process.memory_full_info().pss)
        return int(process.memory_info().rss)
    return 0
