"""Reading a task from its folder."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ae_grpc import v1alpha as pb
from ae_grpc.errors import TaskError
from ae_grpc.task import rules
from ae_grpc.task.blocks import END, START, has_markers, trim_markers
from ae_grpc.task.languages import language_of

# A larger file is data: it is not searched for markers, and is linked rather than copied.
MAX_SOURCE_BYTES = 1 << 20

_EVALUATOR = "evaluator.py"
_PROBLEM = "problem_description.md"
_SEED_STEM = "initial_program"
# Prose, records and editors' leftovers quote markers without being part of the program.
_NOT_SOURCE = (".md", ".rst", ".ipynb", ".json", ".jsonl", ".log", ".diff", ".patch", ".bak", "~")
_NOT_TASK = {"__pycache__", "node_modules"}


@dataclass(frozen=True)
class Task:
    """A folder with a seed program and an evaluator.

    Attributes:
        folder: Where the task lives.
        evaluator: The script that scores a program.
        seed: The files that are sent upstream and evolve.
        config: The experiment's config, which a caller may change before launching.
        neighbours: The other files, relative to `folder`. They stay on this machine.
    """

    folder: Path
    evaluator: Path
    seed: pb.AlphaEvolveProgramContent
    config: pb.AlphaEvolveExperimentConfig
    neighbours: tuple[Path, ...]

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        *,
        evaluator: str | os.PathLike[str] | None = None,
        max_programs: int = rules.DEFAULT_MAX_PROGRAMS,
        concurrency: int = rules.DEFAULT_CONCURRENCY,
    ) -> Self:
        """Reads a task. The seed is `initial_program.*` and every source file with markers.

        Args:
            folder: The task's folder.
            evaluator: The evaluator, relative to the task or else to the working directory.
                The default is the task's `evaluator.py`.
            max_programs: The budget, the seed included.
            concurrency: How many candidates may be unscored at once.
        """
        root = Path(folder).resolve()
        if not root.is_dir():
            raise TaskError(f"{folder} is not a folder.", remedy="Give the task's folder.")
        script = _find_evaluator(root, evaluator)
        files = [each for each in _files(root) if root / each != script]
        sources = [each for each in files if _is_seed(root, each)]
        if not sources:
            raise TaskError(
                f"{root} has no seed program.",
                remedy=f"Put the code to evolve between comment lines {START} and {END}.",
            )
        sources.sort(key=lambda path: not _is_named_seed(path))
        seed = pb.AlphaEvolveProgramContent()
        for path in sources:
            seed.files.add(path=path.as_posix(), content=trim_markers(read_text(root / path)))
        problem = _named(root, _PROBLEM)
        config = pb.AlphaEvolveExperimentConfig(
            title=root.name[: rules.MAX_TITLE],
            problem_description=(problem and read_text(problem).strip())
            or "Change the evolve blocks so that the program scores higher.",
            program_language=language_of(sources[0].name).name,
        )
        config.run_settings.max_programs = max_programs
        config.run_settings.concurrency = concurrency
        return cls(root, script, seed, config, tuple(sorted(set(files) - set(sources))))

    def digest(self) -> str:
        """Returns text that changes when the seed, the evaluator or the config does."""
        parts = [each.SerializeToString(deterministic=True) for each in (self.seed, self.config)]
        return hashlib.sha256(repr([*parts, self.evaluator.read_bytes()]).encode()).hexdigest()


def read_text(path: Path) -> str:
    """Reads UTF-8, with or without a BOM and with any line endings."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise TaskError(f"{path} is not UTF-8 text: {error}.", remedy="Save it as UTF-8.") from None


def _files(root: Path) -> Iterator[Path]:
    """Yields the task's files in a fixed order, leaving out hidden ones and virtualenvs."""
    for folder, folders, names in os.walk(root):
        here = Path(folder)
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "."
            and name not in _NOT_TASK
            and not (here / name / "pyvenv.cfg").exists()
        )
        links = [name for name in folders if (here / name).is_symlink()]
        for name in sorted(names) + links:
            if name[0] != "." and (name in links or (here / name).is_file()):
                yield (here / name).relative_to(root)


def _is_named_seed(path: Path) -> bool:
    return path.with_suffix("").as_posix().lower() == _SEED_STEM and bool(path.suffix)


def _is_seed(root: Path, path: Path) -> bool:
    file = root / path
    if path.name.lower().endswith(_NOT_SOURCE) or not file.is_file():
        return False
    if _is_named_seed(path) and language_of(path.name).name != "text":
        return True
    if file.stat().st_size > MAX_SOURCE_BYTES:
        return False
    data = file.read_bytes()
    return b"EVOLVE-BLOCK-" in data and has_markers(path.name, data.decode(errors="replace"))


def _named(root: Path, name: str) -> Path | None:
    """Finds a file whatever its letter case, preferring the exact spelling."""
    matches = [each for each in root.iterdir() if each.name.lower() == name and each.is_file()]
    return max(matches, key=lambda each: each.name == name, default=None)


def _find_evaluator(root: Path, given: str | os.PathLike[str] | None) -> Path:
    for path in (root / given, Path(given)) if given else (_named(root, _EVALUATOR),):
        if path and path.is_file():
            return path.parent.resolve() / path.name
    raise TaskError(
        f"There is no evaluator {given or _EVALUATOR} in {root}.",
        remedy="Add the script, or name it with --evaluator.",
    )
