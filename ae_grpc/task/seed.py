"""Choosing which of a folder's files are the seed."""

import contextlib
import re
from collections.abc import Collection
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.api.blocks import END, START, has_marker_line, has_markers, trim_markers
from ae_grpc.api.languages import language_of
from ae_grpc.errors import TaskError
from ae_grpc.task import openevolve, settings
from ae_grpc.task.entry import Entry
from ae_grpc.task.evaluators import find_evaluator
from ae_grpc.task.files import MAX_SOURCE_BYTES, is_for_judge, take_inventory
from ae_grpc.task.settings import read_text, settings_in, task_folder

_SEED_STEM = "initial_program"
_SHINKAS_SEED_STEM = "initial"
_RESULT_STEM = "best_program"  # What OpenEvolve calls a winner, which people keep beside the seed.
# Prose, records and editors' leftovers quote markers without being part of the program.
_NOT_SOURCE = (".ipynb", ".jsonl", ".log", ".diff", ".patch", ".bak", "~")
_ONLY_IF_NAMED = ("readme.md", ".rst", ".json")
# So does the diff that ends a run's output, wherever that was saved.
_DIFF_HEADER = re.compile(rb"^\+\+\+ b/.*\n@@ ", re.MULTILINE)


def read_seed(folder: Path) -> pb.AlphaEvolveProgramContent:
    """Takes `initial_program.*`, every file with markers, and then what is listed."""
    root, evaluator = task_folder(folder), None
    with contextlib.suppress(TaskError):
        evaluator = find_evaluator(root, "")
    return choose_seed(root, evaluator, openevolve.redacted_in(root))


def choose_seed(
    root: Path, evaluator: Entry | None, with_keys: Collection[str]
) -> pb.AlphaEvolveProgramContent:
    """Like `read_seed`, for a known evaluator. `with_keys` are files that hold a model's key."""
    chosen = settings_in(root)
    inventory, listed = take_inventory(root, chosen.exclude), chosen.files
    closed = {*(evaluator.files if evaluator else ()), *map(Path, with_keys)}
    files = [
        each
        for each in (*inventory.files, *inventory.links)
        if each not in closed and not is_for_judge(each)
    ]
    for name in listed:
        if Path(name) not in files or not (root / name).is_file():
            raise TaskError(
                f"{settings.NAME} lists {name!r}, which is not one of the task's files.",
                remedy="Give a path within the task: not the evaluator, a dotfile, a credential, "
                "an excluded file or one under private/.",
            )
    stem, searched = _SEED_STEM, files
    theirs = [each for each in files if _is_named(each, _SHINKAS_SEED_STEM)]
    if theirs and evaluator and evaluator.shinka:  # The results beside it have markers too.
        stem, searched = _SHINKAS_SEED_STEM, theirs
    found = [each for each in searched if _is_seed(root / each, named=_is_named(each, stem))]
    found.sort(key=lambda each: not _is_named(each, stem))
    seed = pb.AlphaEvolveProgramContent()
    for path in dict.fromkeys([*found, *map(Path, listed)]):
        seed.files.add(path=path.as_posix(), content=trim_markers(read_text(root / path)))
    if not seed.files:
        raise TaskError(
            f"{root} has no seed program.",
            remedy=f"Put the code to evolve between comment lines {START} and {END}.",
        )
    return seed


def _is_named(path: Path, stem: str) -> bool:
    return path.with_suffix("").as_posix().lower() == stem and bool(path.suffix)


def _is_seed(file: Path, *, named: bool) -> bool:
    name = file.name.lower()
    skipped = _NOT_SOURCE if named else _NOT_SOURCE + _ONLY_IF_NAMED
    if name.endswith(skipped) or name.startswith(f"{_RESULT_STEM}.") or not file.is_file():
        return False
    is_code = language_of(name).is_code
    if named and is_code:
        return True
    if file.stat().st_size > MAX_SOURCE_BYTES:
        return False
    data = file.read_bytes()
    if b"EVOLVE-BLOCK-" not in data or (not is_code and _DIFF_HEADER.search(data)):
        return False
    text = data.decode("utf-8-sig", errors="replace").replace("\r", "\n")
    marked = has_markers(name, text) or (named and has_marker_line(text))
    return marked and not openevolve.is_config(file)
