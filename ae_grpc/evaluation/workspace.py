"""The folder that one candidate runs in."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.task.folder import MAX_SOURCE_BYTES, Task
from ae_grpc.task.rules import layout_problem


class LayoutError(Exception):
    """A candidate's files cannot be laid out."""


@dataclass(frozen=True)
class Workspace:
    """A copy of the task with a candidate in place of the seed.

    Attributes:
        program: The copy.
        evaluator: The evaluator within the copy, so that what it imports is the candidate.
        output: Where the evaluator writes its result.
        scratch: A place for temporary files.
    """

    program: Path
    evaluator: Path
    output: Path
    scratch: Path


@contextlib.contextmanager
def workspace_for(task: Task, program: pb.AlphaEvolveProgramContent) -> Iterator[Workspace]:
    """Lays a candidate out among its neighbours, and removes it all afterwards."""
    if problem := layout_problem(program):
        raise LayoutError(problem)
    inside = task.evaluator.is_relative_to(task.folder)
    script = task.evaluator.relative_to(task.folder) if inside else Path(task.evaluator.name)
    sources = {path: task.folder / path for path in task.neighbours} | {script: task.evaluator}
    _refuse_collisions(program, set(sources))
    with tempfile.TemporaryDirectory(prefix="ae-", ignore_cleanup_errors=True) as name:
        root = Path(name)
        space = Workspace(
            root / "program", root / "program" / script, root / "result.json", root / "tmp"
        )
        space.scratch.mkdir()
        for file in program.files:
            _place(space.program / file.path).write_bytes(file.content.encode())
        for path, source in sources.items():
            with contextlib.suppress(FileNotFoundError):  # It was deleted during the run.
                if source.is_dir() or source.stat().st_size > MAX_SOURCE_BYTES:
                    _place(space.program / path).symlink_to(source)
                else:
                    shutil.copy(source, _place(space.program / path))
        yield space


def _place(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _refuse_collisions(program: pb.AlphaEvolveProgramContent, files: set[Path]) -> None:
    folders = {folder for path in files for folder in path.parents}
    for file in program.files:
        path = Path(file.path)
        if path in folders or not files.isdisjoint([path, *path.parents]):
            raise LayoutError(f"{file.path!r} would replace one of the task's own files")
        if any(len(part.encode()) > 255 for part in path.parts):
            raise LayoutError(f"{file.path!r} has a name too long for a file system")
