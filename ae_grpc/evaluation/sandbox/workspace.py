"""The folder that a candidate runs in, which is made anew for each."""

import os
import shutil
import stat
import subprocess
from pathlib import Path

from ae_grpc.evaluation.sandbox.plan import MAX_REPORT_BYTES, Job, Plan

# The task's files are older than the candidate's, or `make` would run what was built from the seed.
_LONG_AGO = 946_684_800


class Workspace:
    """A copy of the task with a candidate in place of the seed, a HOME and a TMPDIR."""

    def __init__(self, root: Path, plan: Plan) -> None:
        self._root = root
        self._layout = plan.layout
        self.program = root / "program"
        self.report = root / "result.json"
        self.clear()

    def lay_out(self, job: Job) -> None:
        for path, (content, mode) in self._layout.copies.items():
            self._write(path, content, mode, _LONG_AGO)
        for path, text in job.files.items():
            self._write(path, text.encode(), 0o700)
        for path, target in self._layout.links.items():
            self._place(path).symlink_to(target)

    def read_report(self) -> bytes | None:
        """The keeper is not confined, so it follows no link that a candidate has left."""
        try:
            descriptor = os.open(self.report, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError:
            return None
        try:
            about = os.fstat(descriptor)
            size = min(about.st_size, MAX_REPORT_BYTES + 1)
            return os.read(descriptor, size) if stat.S_ISREG(about.st_mode) else None
        finally:
            os.close(descriptor)

    def clear(self) -> None:
        self._root.chmod(0o700)
        empty(self._root)
        for name in ("program", "home", "tmp"):
            (self._root / name).mkdir()

    def _write(self, path: str, content: bytes, mode: int, time: int | None = None) -> None:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
        with os.fdopen(os.open(self._place(path), flags, mode & 0o700 | 0o600), "wb") as file:
            file.write(content)
            if time:
                file.flush()
                os.utime(file.fileno(), (time, time))

    def _place(self, path: str) -> Path:
        place = self.program / path
        if "/" in path:
            place.parent.mkdir(parents=True, exist_ok=True)
        return place


def empty(folder: Path) -> None:
    for entry in os.scandir(folder):
        if entry.is_dir(follow_symlinks=False):
            remove(Path(entry.path))
        else:
            Path(entry.path).unlink()


def remove(folder: Path) -> None:
    try:
        shutil.rmtree(folder)
    except (OSError, RecursionError):  # A candidate can leave folders locked, or nested very deep.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, folder], check=False, stderr=subprocess.DEVNULL)
