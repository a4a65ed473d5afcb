"""The worker's end of one keeper process. It belongs to no event loop."""

import asyncio
import contextlib
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from ae_grpc.errors import Error
from ae_grpc.evaluation.sandbox.channel import HEADER, framed
from ae_grpc.evaluation.sandbox.plan import Fault, Job, Lost, Outcome, Plan


class SlotLostError(Exception):
    """A signal killed the keeper or its forker."""


class Slot:
    """Runs one job at a time. After an exception or a cancellation, it is closed."""

    def __init__(self, plan: Plan) -> None:
        self._root = Path(tempfile.mkdtemp(prefix="ae-")).resolve()
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        self._unsent = framed(plan)
        own = {"HOME": str(self._root / "home"), "TMPDIR": str(self._root / "tmp")}
        own["JAVA_TOOL_OPTIONS"] = f"-Duser.home='{own['HOME']}' -Djava.io.tmpdir='{own['TMPDIR']}'"
        with theirs:
            # With no preexec_fn this is a vfork, which is safe beside gRPC's threads. In a session
            # of its own, the keeper outlives whatever kills the worker, and cleans up.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "ae_grpc.evaluation.sandbox.keeper", str(self._root)],
                env=own | plan.environment,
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
        (size,) = HEADER.unpack(await self._receive(HEADER.size))
        answer: Outcome | Fault | Lost = pickle.loads(await self._receive(size))
        return answer

    async def _receive(self, size: int) -> bytearray:
        data = bytearray()
        while len(data) < size:
            chunk = await asyncio.get_running_loop().sock_recv(self._socket, size - len(data))
            if not chunk:
                raise ConnectionResetError
            data += chunk
        return data
