"""The forked child: it cuts itself off, and becomes as like a fresh interpreter as it can."""

import atexit
import contextlib
import gc
import io
import itertools
import os
import resource
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path
from typing import NoReturn

from ae_grpc.evaluation.sandbox import forms, linux
from ae_grpc.evaluation.sandbox.confinement import Confinement
from ae_grpc.evaluation.sandbox.plan import Job, Plan
from ae_grpc.evaluation.sandbox.preload import within_task
from ae_grpc.evaluation.sandbox.workspace import Workspace
from ae_grpc.task.entry import Form

_KEEPERS = 100  # More descriptors than a keeper has. Each takes the lowest free number.


def main(
    plan: Plan,
    job: Job,
    space: Workspace,
    output: int,
    handover: socket.socket,
    confinement: Confinement | None,
    inheritance: set[int],
) -> NoReturn:
    status = 1
    try:
        _detach(plan, output)
        if confinement:
            confinement.enter(handover)
        for low, high in itertools.pairwise([*sorted(inheritance), max(inheritance) + _KEEPERS]):
            if low + 1 < high:
                os.closerange(low + 1, high)  # Such as the way to the worker.
        os.chdir(space.program)
        _freshen(plan, job, space)
        status = _run(plan, job, space)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def open_descriptors() -> set[int]:
    return {int(each) for each in os.listdir("/dev/fd") if os.access(f"/dev/fd/{each}", os.F_OK)}


def _detach(plan: Plan, output: int) -> None:
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # There is a lower limit already.
        resource.setrlimit(resource.RLIMIT_FSIZE, (plan.file_mb << 20,) * 2)
    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        # If memory runs out between two of the keeper's looks, this is what the kernel kills.
        with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "wb", 0) as file:
            file.write(b"1000")


def _freshen(plan: Plan, job: Job, space: Workspace) -> None:
    """Undoes what the child has in common with its siblings, or has from outside its workspace."""

    task = str(plan.task)

    def moved(path: str) -> str:
        if not (path.startswith(task) and within_task(path, plan)):
            return path
        return str(space.program / Path(path).resolve().relative_to(plan.task))

    sys.path[:] = map(moved, sys.path)
    if paths := os.environ.get("PYTHONPATH"):
        os.environ["PYTHONPATH"] = os.pathsep.join(map(moved, paths.split(os.pathsep)))
    # A file called `pickle.py` must win over the module that the keeper itself has loaded.
    stems = {path.rpartition("/")[2][:-3] for path in job.files if path.endswith(".py")}
    stems |= {path[:-3] for path in plan.layout.copies if path.endswith(".py")}
    for name in stems & sys.modules.keys():
        if name in sys.stdlib_module_names and name not in sys.builtin_module_names:
            del sys.modules[name]
    for module in ("numpy.random", "torch"):  # Python's own `random` is seeded anew by a fork.
        if module in sys.modules:
            sys.modules[module].seed()


def _run(plan: Plan, job: Job, space: Workspace) -> int:
    status = 0
    try:
        forms.run(plan.entry, job, space)
    except SystemExit as stop:
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException as error:
        frames, ours = error.__traceback__, str(Path(__file__).parent)
        while frames and frames.tb_frame.f_code.co_filename.startswith((ours, "<frozen")):
            frames = frames.tb_next
        sys.stdout.flush()
        traceback.print_exception(type(error), error, frames)
        status = 1
    if plan.entry.form is Form.SCRIPT and not status:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
    # In place of the interpreter's own shutdown, which takes longer than many evaluations.
    for each in (sys.stdout, sys.stderr, *gc.get_objects()):
        if type(each) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
            with contextlib.suppress(OSError, ValueError):
                each.flush()
    return status
