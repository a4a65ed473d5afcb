"""The keeper: it takes a plan and then jobs on stdin, and cleans up when that closes."""

import contextlib
import os
import select
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ae_grpc.evaluation.runner import messages
from ae_grpc.evaluation.runner.messages import (
    COMPUTING,
    NOTES_PLACEHOLDER,
    Build,
    Fault,
    Job,
    Lost,
    Outcome,
    Plan,
)
from ae_grpc.evaluation.runner.sides import ParentLostError, Side
from ae_grpc.judge.link import short_name
from ae_grpc.judge.setup import Setup
from ae_grpc.sandbox import cgroup, linux, processes
from ae_grpc.sandbox.cleanup import remove
from ae_grpc.sandbox.confinement import CannotConfineError
from ae_grpc.sandbox.cores import Reservation
from ae_grpc.sandbox.usage import SHORTEST_INTERVAL, Meter

_TAIL_BYTES = 4096
_MAX_NOTES_BYTES = 1 << 16
_LEAST_FREE_BYTES = 1 << 20


class Keeper:
    """Has each job run, and holds the judge and the candidate together to the limits."""

    def __init__(self, root: Path, plan: Plan) -> None:
        """Returns once both parents are warm, so that a job's time is its own."""
        assert plan.twin
        self._judge = judge = Side(root / "judge", plan)
        self._candidate = candidate = Side(root / "candidate", plan.twin)
        self._setup = setup = Setup(
            file=f"{root}/setup",
            door=f"{root}/door",
            notes=f"{root}/notes",
            program=judge.space.program,
            report=judge.space.report,
            twin=candidate.space.program,
            task=str(plan.task),
            snapshot=str(plan.snapshot or plan.task),
            own=(f"{judge.space.root}/", *map(str, plan.own)),
            prefix=sys.prefix,
            seed=list(plan.seed),
            roots=plan.roots,
            libraries=plan.libraries,
            parts=plan.parts,
        )
        os.mkfifo(setup.notes, 0o600)
        self._notes = os.open(setup.notes, os.O_RDWR | os.O_NONBLOCK)
        self._saved: object = None
        setup.save()
        with socket.socket(socket.AF_UNIX) as door, short_name(setup.door) as name:
            door.bind(name)
            door.listen(socket.SOMAXCONN)
            judge.confine(Path(setup.file), Path(setup.notes), Path(setup.door))
            candidate.confine()
            judge.start("forker", setup)
            candidate.start("spawner", None, door.fileno())
        # Each handler says whether more can come.
        self._sources: dict[int, Callable[[], bool]] = {0: _worker_left}
        for side in (judge, candidate):
            self._sources |= side.wait_until_warm()
        self._tail = b""
        self._meter = Meter(
            root.name,
            [judge.parent, candidate.parent],
            [judge.space.root, candidate.space.root],
            [side.shared_memory for side in (judge, candidate) if side.shared_memory],
            memory_mb=plan.memory_mb,
            disk_mb=plan.disk_mb,
            processes=plan.processes,
        )
        self._reservation = Reservation(plan.cores) if plan.cores else None
        self._sandbox = (
            f"{judge.backend.describe()} {self._meter.describe()}" if judge.backend else ""
        )

    def run(self, job: Job) -> Outcome:
        judge, candidate = self._judge, self._candidate
        files, document = job.files, job.document
        if job.mode.repeatable:
            pipe = NOTES_PLACEHOLDER, os.fsencode(self._setup.notes).hex()
            files = {path: text.replace(*pipe) for path, text in files.items()}
            document = document.replace(*pipe)
        paths, self._tail = list(files), b""
        if (paths, job.mode) != self._saved:
            self._saved = self._setup.paths, self._setup.mode = paths, job.mode
            self._setup.save()
        for side in (candidate, judge):
            side.space.lay_out(files, job.build)
        if self._reservation:
            self._take_cores(self._reservation)
        self._meter.begin()
        outputs = [candidate.begin(None), judge.begin((paths, tuple(job.mode), document))]
        exceeded = self._watch(outputs, job.timeout)
        status = judge.end(at_once=bool(exceeded))
        started = candidate.end(ask=True)
        exceeded = self._meter.enforced() or exceeded
        if self._reservation:
            self._reservation.release()
        for output in outputs:
            self._take(output)
            os.close(output)
        text = self._tail.decode(errors="replace").strip()
        for side in (candidate, judge):
            text = text.replace(f"{side.space.program}/", "")
        notes = _read(self._notes, _MAX_NOTES_BYTES).decode(errors="replace").splitlines()
        if notes:
            _read(self._notes, 1 << 20)  # A flood must not reach the next candidate.
        report, full = judge.space.read_report(), _is_full(judge.space.root)
        built = [job.build is Build.KEEP and s.space.keep_build() for s in (judge, candidate)]
        if full:  # Before the answer, or what the worker runs next would fail too.
            self.clear()
        return Outcome(
            self._sandbox, status, exceeded, text, report, notes, started, full, any(built)
        )

    def clear(self) -> None:
        self._judge.clear()
        self._candidate.clear()

    def _take_cores(self, reservation: Reservation) -> None:
        """Waits for them before the job's time begins."""
        while not (processors := reservation.take()):
            if select.select([0], [], [], SHORTEST_INTERVAL)[0]:
                _worker_left()
        for side in (self._judge, self._candidate):
            side.pin(processors)

    def _watch(self, outputs: list[int], timeout: float) -> str:
        """Returns "" when the judge has ended, or the limit that was passed first."""
        news, meter, deadline = self._judge.socket.fileno(), self._meter, time.monotonic() + timeout
        sources = self._sources | {each: lambda each=each: self._take(each) for each in outputs}
        while True:
            wait = max(0, min(deadline, meter.due) - time.monotonic())
            if news in (ready := select.select([news, *sources], [], [], wait)[0]):
                return ""
            for each in ready:
                if not sources[each]():
                    del sources[each]
            if (now := time.monotonic()) >= deadline:
                busy = meter.cpu_seconds() > timeout / 2
                return f"timeout: no result after {timeout:g} s{COMPUTING if busy else ''}"
            if now >= meter.due and (excess := meter.excess()):
                return excess

    def _take(self, output: int) -> bool:
        data = _read(output, 1 << 16)
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        return bool(data)


def _is_full(folder: Path) -> bool:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize < _LEAST_FREE_BYTES or disk.f_favail == 0 < disk.f_files


def _read(pipe: int, size: int) -> bytes:
    try:
        return os.read(pipe, size)
    except BlockingIOError:
        return b""


def _worker_left() -> bool:
    """The worker says nothing during a job, so news on stdin can only be its end."""
    raise ConnectionResetError


def serve(root: Path, worker: socket.socket) -> Fault | Lost:
    """Returns only to say why it cannot go on."""
    plan, _ = messages.receive(worker)
    try:
        try:
            keeper = Keeper(root, plan)
        except Exception:
            messages.receive(worker)  # The worker hears why only in answer to a job.
            raise
        # From here on there may be a candidate to kill, so only the end of stdin ends this process.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while True:
            job, _ = messages.receive(worker)
            messages.send(worker, keeper.run(job))
            keeper.clear()
    except CannotConfineError as error:
        remedy = (
            "Install bubblewrap if that is what is missing, or add --no-sandbox to run "
            "candidates with all of your access."
        )
        return Fault(f"This system cannot confine candidates. {error}", remedy)
    except ParentLostError as error:
        return Lost(error.status)
    except ConnectionError:
        raise
    except OSError as error:
        return Fault(f"Cannot run a candidate: {error}.")


def main() -> None:
    """Runs as two processes, so that whichever is killed, the other ends every candidate."""
    root = Path(sys.argv[1])
    linux.adopt_orphans()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # Until each has its handler.
    if keeper := os.fork():
        _stand_by(keeper, root)
    os.setpgid(0, 0)
    linux.adopt_orphans()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    linux.dying_with_parent(by=signal.SIGHUP)()
    worker = socket.socket(fileno=os.dup(0))
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        messages.send(worker, serve(root, worker))
    except ConnectionError:
        pass  # The worker has gone, or has no more use for this process.
    finally:
        _clean_up(root)
    os._exit(0)  # The worker is waiting.


def _stand_by(keeper: int, root: Path) -> NoReturn:
    """Waits for the keeper, and ends as it has."""

    def pass_on(number: int, _: object) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(keeper, number)

    signal.signal(signal.SIGTERM, pass_on)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
    status = os.waitstatus_to_exitcode(os.waitpid(keeper, 0)[1])
    _clean_up(root)
    if status < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    os._exit(status)


def _clean_up(root: Path) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    processes.kill_all()
    cgroup.remove(root.name)
    if root.exists():
        remove(root)


if __name__ == "__main__":
    main()
