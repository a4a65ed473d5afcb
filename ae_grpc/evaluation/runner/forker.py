"""The forker: the warm parent of each job's judge, in which the evaluator runs."""

import atexit
import contextlib
import functools
import os
import signal
import socket
import sys

import ae_grpc
from ae_grpc.evaluation.runner import messages
from ae_grpc.evaluation.runner.forms import Caller
from ae_grpc.evaluation.runner.preload import uses_only_known_libraries
from ae_grpc.evaluation.runner.reuse import Baseline
from ae_grpc.evaluation.runner.warm_parent import WarmParent, flush_files, kill_group, reseeding
from ae_grpc.judge import forwarding, handles, startup, tampering  # noqa: F401 (loaded once, here)
from ae_grpc.judge.process import connection_to
from ae_grpc.judge.responder import describe, exit_status
from ae_grpc.judge.setup import SETUP_VARIABLE, Mode, Setup
from ae_grpc.sandbox import linux
from ae_grpc.task.entry import Form

_READY = b"r"


class Forker:
    def __init__(self, parent: WarmParent) -> None:
        self._parent = parent
        self._setup = setup = parent.setup
        self._caller = Caller(parent.plan, setup)
        self._may_reuse = uses_only_known_libraries(parent.plan)
        # The judge that has stopped itself to wait for another job, and the socket to send it on.
        self._waiting: tuple[int, socket.socket] | None = None
        for name in ("Candidate", "CandidateError", "run_candidate"):
            getattr(ae_grpc, name)
        os.environ[SETUP_VARIABLE] = setup.file
        paths = [os.path.dirname(startup.__file__), os.environ.get("PYTHONPATH", "")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
        parent.report_ready(self._caller.search_path)

    def serve(self) -> None:
        """Answers each job with its judge's exit status."""
        keeper = self._parent.keeper
        while True:
            (paths, mode, document), (output,) = messages.receive(keeper)
            try:
                pid, channel = self._begin(paths, Mode(*mode), document, output)
            except OSError as error:
                return messages.send(keeper, error)
            os.close(output)
            if (status := _wait_for(pid, channel)) is None:
                self._waiting = pid, channel
                messages.send(keeper, (0, False))
            else:
                channel.close()
                kill_group(pid)
                self._parent.report_end(status)

    def _begin(
        self, paths: list[str], mode: Mode, document: str, output: int
    ) -> tuple[int, socket.socket]:
        setup, waiting, self._waiting = self._setup, self._waiting, None
        if waiting:
            pid, channel = waiting
            if mode == setup.mode:
                with contextlib.suppress(ConnectionError):  # Something has killed it.
                    os.kill(pid, signal.SIGCONT)
                    messages.send(channel, (paths, document), output)
                    return waiting
            channel.close()
            kill_group(pid)
            os.waitpid(pid, 0)
        setup.paths, setup.mode = paths, mode
        channel, theirs = socket.socketpair()
        with theirs:
            work = functools.partial(self._judge, document, theirs)
            return self._parent.fork([0, output, output], work, [channel.fileno()]), channel

    def _judge(self, document: str, channel: socket.socket) -> int:
        """This is the child."""
        setup, form = self._setup, self._parent.plan.entry.form
        protector = startup.protect(setup)
        if not (setup.mode.reuse and self._may_reuse):
            channel.close()
            return _evaluate(form, self._caller, setup, document, protector)
        linux.adopt_orphans()  # So that it can tell whether any process is left.
        connection_to(setup.door)  # Or it would count as a file that the evaluator has left open.
        baseline = Baseline(setup)
        while True:
            baseline.begin()
            status = _evaluate(form, self._caller, setup, document, protector)
            if status or not baseline.restore():
                return status
            channel.send(_READY)
            os.kill(os.getpid(), signal.SIGSTOP)
            (setup.paths, document), (output,) = messages.receive(channel)
            for stream in (1, 2):
                os.dup2(output, stream)
            os.close(output)
            for reseed in reseeding():
                reseed()
            protector.finish()  # It has taken that for the evaluator's seeding.


def _wait_for(judge: int, channel: socket.socket) -> int | None:
    """Returns its exit status, or None if it is ready for another job.

    It is the judge that counts, since a background process can run for ever.
    """
    while True:
        pid, status = os.waitpid(-1, os.WUNTRACED)
        if pid == judge and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        with contextlib.suppress(BlockingIOError):
            if pid == judge and channel.recv(1, socket.MSG_DONTWAIT) == _READY:
                return None


def _evaluate(
    form: Form, caller: Caller, setup: Setup, document: str, protector: startup.Protector
) -> int:
    status = 0
    try:
        caller.call(document)
    except SystemExit as stop:
        status = exit_status(stop)
    except BaseException as error:
        if isinstance(error, ae_grpc.CandidateError):
            setup.note(error.reason)
        sys.stdout.flush()
        sys.stderr.write(describe(error))
        status = 1
    if form is Form.SCRIPT and not status:
        if shut_down := getattr(sys.modules.get("threading"), "_shutdown", None):
            shut_down()
        atexit._run_exitfuncs()
    flush_files()
    protector.finish()
    return status


if __name__ == "__main__":
    with contextlib.suppress(ConnectionError):
        Forker(WarmParent()).serve()
