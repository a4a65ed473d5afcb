"""One copy of a task's large files for all candidates, which an edit during a run cannot reach."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
import weakref
from collections.abc import Collection
from pathlib import Path

from ae_grpc.errors import TaskError
from ae_grpc.sandbox.cleanup import remove
from ae_grpc.task.files import Inventory, entries_of

# Past these, copying would hold up the start and fill the temporary folder.
MAX_BYTES = 256 << 20
MAX_FILES = 5000
_PREFIX = "ae-data-"
_SHARE_FOR_CHECKS = 0.02  # Of the time, which matters only with thousands of files.


class Snapshot:
    """Its folder mirrors the task's, and lasts until it is collected.

    What it does not keep is a link to the original, so that a script still finds its neighbours,
    and the sandbox still closes what it would. `check` notices an edit to any of those.
    """

    def __init__(self) -> None:
        self.folder: Path | None = None
        self._exposed: dict[Path, tuple[Path, object]] = {}  # Where each is read, and its stamp.
        self._next_check = 0.0

    def take(
        self, root: Path, inventory: Inventory, linked: Collection[Path], live: Collection[Path]
    ) -> dict[str, str]:
        """Keeps the `linked` files and folders, but for what is `live`. Returns their places."""
        groups: dict[Path, list[Path]] = {each: [] for each in linked}
        for path in inventory.files:
            on_the_way = {path, *path.parents}
            if on_the_way.isdisjoint(live):
                for top in on_the_way & groups.keys():
                    groups[top].append(path)
        tops: list[Path] = []
        files: list[Path] = []
        for top in sorted(groups, key=lambda each: len(groups[each])):
            if groups[top] and len(files) + len(groups[top]) <= MAX_FILES:
                tops.append(top)
                files += groups[top]
            else:
                self._exposed |= {path: _stamped(root / path) for path in groups[top]}
        if not files:
            return {}
        folder = self.folder = self._make_folder()
        _mirror(root, folder, set(files))
        spare = min(MAX_BYTES, shutil.disk_usage(folder).free // 4)
        for path in sorted(files, key=inventory.files.__getitem__):
            spare -= inventory.files[path]
            if not _keep(root / path, folder / path, copy=spare >= 0):
                self._exposed[path] = _stamped(folder / path)
        return {str(top): str(folder / top) for top in tops}

    def check(self) -> None:
        """Raises if candidates no longer read what they did at first."""
        if not self._exposed or (began := time.monotonic()) < self._next_check:
            return
        for path, before in self._exposed.items():
            if _stamped(before[0]) != before:
                raise TaskError(
                    f"{path} has changed, so new scores could not be compared with earlier ones.",
                    remedy="Run the command again. If the evaluator does not read it, add it to "
                    "`exclude` in experiment.toml.",
                )
        self._next_check = began + (time.monotonic() - began) / _SHARE_FOR_CHECKS

    def _make_folder(self) -> Path:
        _remove_abandoned()
        folder = Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()
        lock = os.open(folder, os.O_RDONLY)
        with contextlib.suppress(OSError):  # Where nobody can lock it, nobody removes it either.
            fcntl.flock(lock, fcntl.LOCK_EX)
        weakref.finalize(self, _discard, folder, lock, os.getpid())
        return folder


def _mirror(root: Path, folder: Path, files: set[Path]) -> None:
    """Makes the folders on the way to these files, and links all else that is in them."""
    on_the_way = {parent for path in files for parent in path.parents}
    for parent in sorted(on_the_way):
        (folder / parent).mkdir(exist_ok=True)
        for entry in entries_of(root / parent):
            if (path := parent / entry.name) not in on_the_way and path not in files:
                (folder / path).symlink_to(entry)


def _stamped(file: Path) -> tuple[Path, object]:
    try:
        status = file.stat()
    except OSError:
        return file, None
    return file, (status.st_size, status.st_mtime_ns)


def _keep(original: Path, place: Path, *, copy: bool) -> bool:
    """Says if it made a copy. A hard link outlasts a save by renaming, but not one in place."""
    try:
        if copy:
            shutil.copy2(original, place)
        else:
            place.hardlink_to(original)
    except OSError:
        place.unlink(missing_ok=True)
        place.symlink_to(original)
        return False
    return copy


def _discard(folder: Path, lock: int, owner: int) -> None:
    if os.getpid() == owner:  # Not a fork of it that exits.
        remove(folder)
    os.close(lock)


def _remove_abandoned() -> None:
    """Those of a worker that was killed. An empty one may be about to be locked."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, lock)
            if os.fstat(lock).st_uid == os.geteuid() and entries_of(folder):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove(folder)
