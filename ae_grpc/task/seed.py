"""Which of a task's files are its seed."""

from collections.abc import Collection
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.errors import TaskError
from ae_grpc.task import settings
from ae_grpc.task.blocks import END, START, has_markers, trim_markers
from ae_grpc.task.files import MAX_SOURCE_BYTES, take_inventory
from ae_grpc.task.languages import language_of
from ae_grpc.task.reading import read_text, settings_in, task_folder

_SEED_STEM = "initial_program"
_RESULT_STEM = "best_program"  # What OpenEvolve calls a winner, which people keep beside the seed.
# Prose, records and editors' leftovers quote markers without being part of the program.
_NOT_SOURCE = (".md", ".rst", ".ipynb", ".json", ".jsonl", ".log", ".diff", ".patch", ".bak", "~")


def read_seed(
    folder: Path, evaluator: Collection[Path] = (Path("evaluator.py"),)
) -> pb.AlphaEvolveProgramContent:
    """Takes `initial_program.*`, every file with markers, and then what is listed."""
    root = task_folder(folder)
    inventory, listed = take_inventory(root), settings_in(root).files
    files = [each for each in (*inventory.files, *inventory.links) if each not in evaluator]
    for name in listed:
        if Path(name) not in files or not (root / name).is_file():
            raise TaskError(
                f"{settings.NAME} lists {name!r}, which is not one of the task's files.",
                remedy="Give a path within the task: not the evaluator, a dotfile or a credential.",
            )
    found = sorted(
        (each for each in files if _is_seed(root, each)), key=lambda p: not _is_named_seed(p)
    )
    seed = pb.AlphaEvolveProgramContent()
    for path in dict.fromkeys([*found, *map(Path, listed)]):
        seed.files.add(path=path.as_posix(), content=trim_markers(read_text(root / path)))
    if not seed.files:
        raise TaskError(
            f"{root} has no seed program.",
            remedy=f"Put the code to evolve between comment lines {START} and {END}.",
        )
    return seed


def _is_named_seed(path: Path) -> bool:
    return path.with_suffix("").as_posix().lower() == _SEED_STEM and bool(path.suffix)


def _is_seed(root: Path, path: Path) -> bool:
    file = root / path
    name = path.name.lower()
    if name.endswith(_NOT_SOURCE) or name.startswith(f"{_RESULT_STEM}.") or not file.is_file():
        return False
    if _is_named_seed(path) and language_of(path.name).name != "text":
        return True
    if file.stat().st_size > MAX_SOURCE_BYTES:
        return False
    data = file.read_bytes()
    return b"EVOLVE-BLOCK-" in data and has_markers(path.name, data.decode(errors="replace"))
