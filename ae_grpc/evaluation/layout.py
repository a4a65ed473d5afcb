"""Deciding how a task's other files appear beside each candidate."""

import codecs
import os
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.content import layout_problem
from ae_grpc.evaluation.sandbox.plan import Layout
from ae_grpc.task.files import MAX_SOURCE_BYTES, Inventory
from ae_grpc.task.folder import Task

# A folder past either limit is linked, so that a data set costs a candidate nothing.
_MAX_FOLDER_FILES = 200
_MAX_FOLDER_BYTES = 4 << 20
_MAX_COPIED_BYTES = 32 << 20


def layout_of(task: Task, inventory: Inventory, granted: Collection[Path]) -> Layout:
    """Copies are taken now, so an edit during a run does not change how candidates are scored.

    `granted` are paths that the user has opened. Within the task they are linked, so that a
    dotfile shows and a write lasts.
    """
    root, seed = task.folder, {Path(file.path) for file in task.seed.files}
    own = {each for each in task.evaluator.files if not each.is_absolute()}
    opened = {each.relative_to(root) for each in granted if root in each.parents}
    needed = {*seed, *own, *(folder for each in (*seed, *own) for folder in each.parents)}
    counts: Counter[Path] = Counter()
    sizes: Counter[Path] = Counter()
    for path, size in inventory.files.items():
        counts.update(path.parents)
        sizes.update(dict.fromkeys(path.parents, size))
    large = {f for f in counts if counts[f] > _MAX_FOLDER_FILES or sizes[f] > _MAX_FOLDER_BYTES}
    whole = (large | opened) - needed

    layout, room = Layout(), _MAX_COPIED_BYTES
    for path in dict.fromkeys([*own, *inventory.files, *inventory.links, *opened - needed]):
        size = inventory.files.get(path, room + 1)
        if path in seed:
            continue
        if top := next((each for each in (*reversed(path.parents), path) if each in whole), None):
            layout.links[str(top)] = str(root / top)
        elif path in own or size <= min(room, MAX_SOURCE_BYTES):
            content, mode = (root / path).read_bytes(), (root / path).stat().st_mode
            if (script := content.removeprefix(codecs.BOM_UTF8)).startswith(b"#!"):
                content, mode = script.replace(b"\r\n", b"\n"), 0o700  # Or it would not start.
            layout.copies[str(path)] = content, mode
            room -= len(content)
        else:
            layout.links[str(path)] = _target(root, path)
    return layout


def _target(root: Path, path: Path) -> str:
    """A link within the task stays one within the copy, where it may lead to the candidate."""
    target = Path(os.path.realpath(root / path))
    if (root / path).is_symlink() and target.is_relative_to(root):
        return os.path.relpath(target, (root / path).parent)
    return str(target)


def misfit(program: pb.AlphaEvolveProgramContent, layout: Layout) -> str:
    """Says why a candidate's files cannot be laid out among the task's, or returns ""."""
    if problem := layout_problem(program):
        return problem
    for file in program.files:
        parts = file.path.split("/")
        on_the_way = ("/".join(parts[: n + 1]) for n in range(len(parts)))
        if file.path in layout.folders or any(
            each in layout.copies or each in layout.links for each in on_the_way
        ):
            return f"{file.path!r} would replace one of the task's own files"
        if any(len(part.encode()) > 255 for part in parts):
            return f"{file.path!r} has a name too long for a file system"
    return ""
