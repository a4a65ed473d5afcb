"""Running one command under a time limit, keeping the end of its output."""

import asyncio
import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

_TAIL_BYTES = 4096
# How long to read on after the kill, for a process that left the group and holds the pipe.
_DRAIN_SECONDS = 0.2


@dataclass(frozen=True)
class Exit:
    """How a command ended.

    Attributes:
        status: The exit status, or minus the signal's number; None if it ran out of time.
        output: The end of stdout and stderr together.
    """

    status: int | None
    output: str


class _Child(asyncio.SubprocessProtocol):
    """Tells the exit from the end of output, which a background process can put off for ever."""

    def __init__(self) -> None:
        self.tail = b""
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.tail = (self.tail + data[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self.drained.set()

    def process_exited(self) -> None:
        self.exited.set()


async def run_command(
    command: Sequence[str | Path], *, cwd: Path, env: Mapping[str, str], timeout: float
) -> Exit:
    """Runs a command, and kills its process group when it exits, times out or is cancelled."""
    # With no preexec_fn this is a vfork, which is safe beside gRPC's threads.
    transport, child = await asyncio.get_running_loop().subprocess_exec(
        _Child,
        *command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        await _wait(child.exited, timeout)
        status = transport.get_returncode()
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(transport.get_pid(), signal.SIGKILL)
        await child.exited.wait()
        await _wait(child.drained, _DRAIN_SECONDS)
        transport.close()
    return Exit(status, child.tail.decode(errors="replace"))


async def _wait(event: asyncio.Event, timeout: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout):
            await event.wait()
