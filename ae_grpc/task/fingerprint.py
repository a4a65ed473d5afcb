"""What must stay the same within a run, or its scores could not be compared."""

import fnmatch
import hashlib
import os
import re
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ae_grpc import v1alpha as pb
from ae_grpc.api.languages import language_of
from ae_grpc.task.files import named
from ae_grpc.task.folder import PROBLEM_FILE, Task
from ae_grpc.task.settings import NAME as SETTINGS_FILE

# The smallest files are read, up to this in all. The others go by their size and time.
_MAX_READ_BYTES = 256 << 20
# What a shell, a batch system or `ae results` leaves at the top of a task's folder.
_BY_PRODUCTS = (
    "*.log",
    "*~",
    "nohup.out",
    "slurm-*.out",
    "experiment_report.html",
    "score_progression.png",
)


_BUDGET = "budget"  # The one part that may change within a run.
# Stored digests are compared by position, so add only to the end.
_PARTS = (
    "seed",
    "evaluator",
    "config",
    "model",
    "ranking",
    "set of files",
    "limit",
    "origin",
    _BUDGET,
)
OF_THE_EVALUATOR = ("evaluator", "set of files")
_OF_SCORING = (*OF_THE_EVALUATOR, "ranking", "limit")


def is_fingerprint(stored: str) -> bool:
    """A launch from another client may have any text as its `task_version`."""
    return bool(re.fullmatch(r"[0-9a-f]{16}( [0-9a-f]{16})+", stored))


def digests_in(stored: str) -> dict[str, str]:
    """Takes a `task_version` apart."""
    return dict(zip(_PARTS, stored.split(), strict=False))


@dataclass(frozen=True)
class Fingerprint:
    """A launch stores its `text` as `task_version`.

    Attributes:
        parts: Digests by name.
        times: When each file was last changed, in nanoseconds.
    """

    parts: dict[str, str]
    times: dict[Path, int]

    @classmethod
    def take(
        cls,
        task: Task,
        generator: str,
        setup: pb.EvaluationSetup,
        outputs: Collection[Path],
        origin: str = "",
    ) -> Self:
        """`outputs` are the files and folders that the run or its evaluations may write."""
        settings, files = task.settings, dict(_inputs(task, outputs))
        limits = setup.timeout.ToNanoseconds(), setup.memory_mb, setup.file_mb, setup.threads
        further = setup.cores, setup.disk_mb, setup.max_processes
        parts = task.essence() | {
            "model": generator,
            "ranking": (settings.metric, sorted(settings.minimize)),
            "set of files": sorted(_identities(task.folder, files)),
            # Without the further ones, the digest is as earlier launches have stored it.
            "limit": (*limits, setup.no_screening, *further * any(further)),
            "origin": origin,
            _BUDGET: settings.budget.SerializeToString(deterministic=True),
        }
        return cls(
            {
                what: hashlib.sha256(ascii((parts[what],)).encode()).hexdigest()[:16]
                for what in _PARTS
            },
            {path: status.st_mtime_ns for path, status in files.items()},
        )

    @property
    def text(self) -> str:
        return " ".join(self.parts.values())

    def differences(self, stored: str) -> list[str]:
        """Names the parts that have changed. One that `stored` is too old to have has not."""
        theirs = digests_in(stored)
        return [what for what in theirs if what != _BUDGET and self.parts[what] != theirs[what]]

    def has_other_budget(self, stored: str) -> bool:
        return self.parts[_BUDGET] != digests_in(stored).get(_BUDGET)

    def scores_as(self, stored: str) -> bool:
        """Whether a program is known to score the same now as it did under `stored`."""
        theirs = digests_in(stored)
        return all(self.parts[what] == theirs.get(what) for what in _OF_SCORING)

    def touched_since(self, nanoseconds: int) -> list[str]:
        return [path.as_posix() for path, time in self.times.items() if time > nanoseconds]


def _inputs(task: Task, outputs: Collection[Path]) -> Iterator[tuple[Path, os.stat_result]]:
    """Yields the task's files, but for those that the other parts stand for."""
    root, inventory = task.folder.resolve(), task.inventory()
    own = {*task.evaluator.files, *(Path(each.path) for each in task.seed.files)}
    read = (named(task.folder, each) for each in (SETTINGS_FILE, PROBLEM_FILE))
    own |= {Path(each.name) for each in read if each}
    places = [Path(each).expanduser().resolve() for each in outputs]
    written = {each.relative_to(root) for each in places if each.is_relative_to(root)} - {Path()}
    # If it may write anywhere in the task, only source code can be told from what it writes.
    only_source = any(map(root.is_relative_to, places))
    streams = _redirections()
    for path in (*inventory.files, *inventory.links):
        if (
            path in own
            or (written and not written.isdisjoint([path, *path.parents]))
            or (only_source and not language_of(path.name).is_code)
            or (len(path.parts) == 1 and any(fnmatch.fnmatch(path.name, e) for e in _BY_PRODUCTS))
        ):
            continue
        file = root / path
        status = file.stat() if file.is_file() else file.lstat()
        if not any(os.path.samestat(status, each) for each in streams):
            yield path, status


def _redirections() -> list[os.stat_result]:
    """Returns the files that this process's output goes to."""
    try:
        return [os.fstat(1), os.fstat(2)]
    except OSError:
        return []


def _identities(root: Path, files: dict[Path, os.stat_result]) -> Iterator[tuple[str, object]]:
    """Yields each path with what changes when its file does. A linked folder is not entered."""
    room = _MAX_READ_BYTES
    for path, status in sorted(files.items(), key=lambda pair: pair[1].st_size):
        if not stat.S_ISREG(status.st_mode):
            yield str(path), (root / path).is_symlink() and str((root / path).readlink())
        elif (room := room - status.st_size) >= 0:
            with (root / path).open("rb", buffering=0) as file:
                yield str(path), hashlib.file_digest(file, "sha256").digest()
        else:
            yield str(path), (status.st_size, status.st_mtime_ns)
