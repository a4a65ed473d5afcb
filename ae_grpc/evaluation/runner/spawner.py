"""The spawner: the warm parent of the candidate's own processes. It knows no secret.

The judge connects to its door, and sends two sockets for each process that it wants. On the first
it can interrupt the process, kill it, and hear how it has ended. On the second the process takes
requests.
"""

import contextlib
import functools
import os
import select
import signal
import socket

from ae_grpc.evaluation.runner import messages
from ae_grpc.evaluation.runner.rehearsal import rehearse
from ae_grpc.evaluation.runner.warm_parent import WarmParent, kill_group
from ae_grpc.judge.link import ENDING, INTERRUPT, set_handler
from ae_grpc.judge.responder import Responder
from ae_grpc.judge.setup import CANDIDATE_VARIABLE

_MOST_DESCRIPTORS = 5  # The two sockets, and three streams.


class Spawner:
    """It works on bare descriptors, since each object that it touches after a fork is a fault."""

    def __init__(self, parent: WarmParent) -> None:
        self._parent = parent
        self._keeper = parent.keeper.fileno()
        self._door = socket.socket(fileno=parent.descriptors[0])
        self._door.setblocking(False)
        self._callers = {self._door.fileno(): self._door}  # With those who have come through it.
        self._controls: dict[int, int] = {}  # By process ID.
        self._listening: dict[int, int] = {}  # The reverse, for those that the judge has not left.
        # A byte arrives here whenever a child ends.
        self._deaths, alarm = os.pipe()
        os.set_blocking(alarm, False)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, _do_nothing)
        signal.siginterrupt(signal.SIGCHLD, False)  # A `kill` may be waiting for the broker.
        parent.descriptors += [self._deaths, alarm]
        os.environ[CANDIDATE_VARIABLE] = "1"
        rehearse()
        # Only children use it, each with its own channel in place of this socket.
        self._responder = Responder(socket.socket(socket.AF_UNIX))
        self._channel = -1  # That of the child that is being started.
        parent.report_ready(
            [parent.program],
            functools.partial(signal.set_wakeup_fd, -1),
            functools.partial(set_handler, signal.SIGCHLD, int(signal.SIG_DFL)),
        )

    def serve(self) -> None:
        """Answers the end of each job with how many processes it has started."""
        keeper = self._parent.keeper
        while True:
            _, (output,) = messages.receive(keeper)
            try:
                started = self._serve_job(output)
            except OSError as error:
                return messages.send(keeper, error)
            messages.receive(keeper)
            os.close(output)
            for pid in self._controls:
                _kill(pid)
            while self._controls:
                self._collect(0)
            while ready := select.select([*self._callers], [], [], 0)[0]:
                for each in self._request(ready[0]):
                    os.close(each)  # No request may be left for the next job.
            self._parent.report_end(started)

    def _serve_job(self, output: int) -> int:
        started = 0
        while True:
            sources = [self._keeper, *self._listening, self._deaths, *self._callers]
            # One at a time, since serving it can close another and reuse that number.
            source = select.select(sources, [], [])[0][0]
            if source == self._keeper:
                return started
            if source in self._listening:
                self._obey(source)
            elif source == self._deaths:
                os.read(source, 256)
                while self._collect(os.WNOHANG):
                    pass
            elif given := self._request(source):
                self._start(given, output)
                started += 1

    def _request(self, source: int) -> list[int]:
        """Returns the descriptors that have come with it, or none if it was something else."""
        if (caller := self._callers[source]) is self._door:
            caller = self._door.accept()[0]
            self._callers[caller.fileno()] = caller
            return []
        try:
            given = messages.receive_with_descriptors(caller, 1, _MOST_DESCRIPTORS)[1]
        except ConnectionError:
            given = []
        if len(given) >= 2:
            return given
        self._callers.pop(source).close()  # The judge has ended.
        for each in given:
            os.close(each)
        return []

    def _start(self, given: list[int], output: int) -> None:
        control, channel, *streams = given
        callers = self._callers.keys() - self._parent.descriptors
        others = [control, output, *self._controls.values(), *callers]
        self._channel = channel
        pid = self._parent.fork(streams or [0, output, output], self._respond, others)
        for each in given[1:]:
            os.close(each)
        self._controls[pid], self._listening[control] = control, pid

    def _respond(self) -> int:
        """This is the child."""
        os.dup2(self._channel, self._responder.peer.fileno(), False)
        os.close(self._channel)
        self._responder.serve()
        return 0

    def _obey(self, control: int) -> None:
        try:
            order = os.read(control, 1)
        except ConnectionError:
            order = b""
        if order == INTERRUPT:
            os.kill(self._listening[control], signal.SIGINT)
        else:
            _kill(self._listening.pop(control))

    def _collect(self, options: int) -> bool:
        """Says whether a child had ended."""
        try:
            pid, status, usage = os.wait4(-1, options)
        except ChildProcessError:
            return False
        if control := self._controls.pop(pid, None):
            kill_group(pid)
            self._listening.pop(control, None)
            try:
                os.write(control, ENDING.pack(os.waitstatus_to_exitcode(status), usage.ru_maxrss))
            except ConnectionError:
                pass
            os.close(control)
        return bool(pid)


def _do_nothing(*_: object) -> None:
    """A handler that outlives its use, so that no child has to free it."""


def _kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)  # It may not lead a group yet.
    kill_group(pid)


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):
        Spawner(WarmParent()).serve()
