"""What the forker and the spawner have in common: warming up, forking, and ending a job.

It imports as little as it can. `threading` alone would add 130 page faults to every fork.
"""

import contextlib
import functools
import gc
import io
import operator
import os
import resource
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

from ae_grpc.evaluation.runner import messages
from ae_grpc.evaluation.runner.environment import settle_on
from ae_grpc.evaluation.runner.messages import Plan
from ae_grpc.evaluation.runner.preload import preload, within_task
from ae_grpc.judge.imports import with_roots
from ae_grpc.judge.setup import Setup
from ae_grpc.sandbox import linux
from ae_grpc.sandbox.restrictions import Restrictions

_GENERATORS = ("random", "numpy.random", "torch")
_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)


class WarmParent:
    """Takes its brief on stdin, and works out all that is the same for every child.

    Attributes:
        program: Its workspace's copy of the task.
        descriptors: Those that came with the brief. Like the keeper's socket, no child has them.
    """

    plan: Plan
    program: str
    setup: Setup
    _restrictions: Restrictions | None

    def __init__(self) -> None:
        linux.dying_with_parent()()
        linux.adopt_orphans()
        self.keeper = socket.socket(fileno=os.dup(0))
        brief, self.descriptors = messages.receive(self.keeper)
        self.plan, self.program, self._restrictions, self.setup = brief
        preload(self.plan)
        settle_on(self.plan.environment)

    def report_ready(self, first: Sequence[str], *steps: linux.Step) -> None:
        """`first` is what comes first on a child's `sys.path`. Each child takes the `steps`."""
        restrictions = self._restrictions
        if paths := os.environ.get("PYTHONPATH"):
            os.environ["PYTHONPATH"] = os.pathsep.join(map(self._moved, paths.split(os.pathsep)))
        self._steps = [*self._detaching(), *self._freshening(first), *steps]
        _set_what_children_inherit(self.plan)
        listeners = restrictions.bind_parent() if restrictions else []
        messages.send(self.keeper, None, *listeners)
        for each in listeners:
            os.close(each)
        gc.freeze()  # A collection in the child would copy every page.

    def fork(
        self, streams: Sequence[int], work: Callable[[], int], unwanted: Sequence[int] = ()
    ) -> int:
        """Returns the ID of a confined child, which exits with what `work` returns.

        `streams` become its stdin, stdout and stderr.
        """
        if pid := os.fork():
            return pid
        status = 1
        try:
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            for each in {*streams, *unwanted} - {0}:
                os.close(each)
            for step in self._steps:
                step()
            status = work()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)

    def report_end(self, figure: int) -> None:
        """Says whether the job has left processes behind, and if so, again when they have ended."""
        if _has_children(os.WNOHANG):
            messages.send(self.keeper, (figure, True))
            _has_children(0)
        messages.send(self.keeper, (figure, False))

    def _detaching(self) -> list[linux.Step]:
        ours = [*self.descriptors, self.keeper.fileno()]
        return [
            os.setsid,
            linux.dying_with_parent(),
            *(functools.partial(os.close, each) for each in ours),
            *(self._restrictions.child_steps() if self._restrictions else ()),
            functools.partial(os.chdir, self.program),
        ]

    def _freshening(self, first: Sequence[str]) -> list[linux.Step]:
        """These undo what a child has in common with its siblings."""
        plan = self.plan
        # This process must never import from here, where candidates write.
        search_path = with_roots([*first, *map(self._moved, sys.path)], self.program, plan.roots)
        # A file of the task's called `pickle.py` must win over the module that is loaded here.
        loaded = sys.modules.keys() & sys.stdlib_module_names - {*sys.builtin_module_names}
        own = [*plan.layout.copies, *map(os.path.basename, plan.seed)]
        return [
            functools.partial(operator.setitem, sys.path, slice(None), search_path),
            *(functools.partial(sys.modules.pop, name) for name in loaded if f"{name}.py" in own),
            *reseeding(but="random"),  # It does that itself after a fork.
        ]

    def _moved(self, path: str) -> str:
        if not (path.startswith(str(self.plan.task)) and within_task(path, self.plan)):
            return path
        return str(self.program / Path(path).resolve().relative_to(self.plan.task))


def reseeding(but: str = "") -> list[linux.Step]:
    return [sys.modules[name].seed for name in _GENERATORS if name != but and name in sys.modules]


def kill_group(leader: int) -> None:
    try:
        os.killpg(leader, signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        pass


def flush_files() -> None:
    """Stands in for the interpreter's own shutdown, which takes longer than many evaluations."""
    for each in (sys.stdout, sys.stderr, *gc.get_objects()):
        if type(each) in _BUFFERED:
            with contextlib.suppress(OSError, ValueError):
                each.flush()


def _set_what_children_inherit(plan: Plan) -> None:
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # Python ignores it.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # There is a lower limit already.
        resource.setrlimit(resource.RLIMIT_FSIZE, (plan.file_mb << 20,) * 2)


def _has_children(options: int) -> bool:
    """Collects those that have ended, or without WNOHANG waits until all have."""
    try:
        while os.waitpid(-1, options)[0]:
            pass
    except ChildProcessError:
        return False
    return True
