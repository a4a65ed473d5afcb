"""Reading a task from its folder."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from ae_grpc import v1alpha as pb
from ae_grpc.api import rules
from ae_grpc.api.budget import overlaid
from ae_grpc.api.languages import language_of
from ae_grpc.errors import TaskError
from ae_grpc.task import openevolve, other_tools, settings
from ae_grpc.task.entry import Entry
from ae_grpc.task.evaluators import find_evaluator, words_of
from ae_grpc.task.files import Inventory, named, take_inventory
from ae_grpc.task.seed import choose_seed
from ae_grpc.task.settings import Settings, read_config, read_text, task_folder

PROBLEM_FILE = "problem_description.md"


@dataclass(frozen=True)
class Task:
    """A folder with a seed program and an evaluator.

    Attributes:
        folder: Where the task lives.
        evaluator: What scores a program.
        seed: The files that are sent upstream and evolve. The others stay on this machine.
        config: The experiment's config, which a caller may change before launching.
        settings: The rest of `experiment.toml`, over what another tool's settings give.
        notices: What was taken from those, and what was not.
        openevolve_config: The file of OpenEvolve's that was read.
        redacted: By path, what the sandbox gets in place of each file that holds a model's key.
    """

    folder: Path
    evaluator: Entry
    seed: pb.AlphaEvolveProgramContent
    config: pb.AlphaEvolveExperimentConfig
    settings: Settings
    notices: tuple[str, ...] = ()
    openevolve_config: Path | None = None
    redacted: dict[str, bytes] = field(default_factory=dict)

    @classmethod
    def load(
        cls,
        folder: str | os.PathLike[str],
        *,
        evaluator: str | os.PathLike[str] | None = None,
        arguments: str = "",
        max_programs: int | None = None,
        concurrency: int | None = None,
        default_concurrency: int = rules.DEFAULT_CONCURRENCY,
        seed: pb.AlphaEvolveProgramContent | None = None,
    ) -> Self:
        """Reads a task. An argument that is given overrides `experiment.toml`.

        Args:
            folder: The task's folder.
            evaluator: A script, `file.py:function`, `package.module:function` or a command.
            arguments: Further ones for a script or a command, as a shell would split them.
            max_programs: The budget, the seed included.
            concurrency: How many candidates may be unscored at once.
            default_concurrency: The same, if neither this call nor the file says.
            seed: The seed of an experiment that exists, in place of the folder's.
        """
        root = task_folder(folder)
        if callable(evaluator):
            raise TaskError(
                "A function object cannot be sent into the sandbox.",
                remedy='Put it at the top level of a file, and name it as "file.py:function".',
            )
        problem = named(root, PROBLEM_FILE)
        chosen, overrides = read_config(named(root, settings.NAME))
        entry = find_evaluator(root, os.fspath(evaluator or chosen.evaluator))
        entry = replace(entry, arguments=words_of(arguments))
        redacted = openevolve.redacted_in(root)
        seed = seed or choose_seed(root, entry, redacted)
        described = overrides.problem_description or (problem and read_text(problem).strip())
        taken = other_tools.adopt(root, entry, chosen, has_problem=bool(described))
        config = pb.AlphaEvolveExperimentConfig(
            title=os.fsencode(root.name).decode(errors="replace")[: rules.MAX_TITLE],
            problem_description=described or rules.DEFAULT_PROBLEM,
            program_language=language_of(seed.files[0].path).name,
        )
        if len(taken.prompt) > rules.MAX_PROBLEM_DESCRIPTION:
            config.generation_settings.context = taken.prompt
        elif taken.prompt:
            config.problem_description = taken.prompt
        config.MergeFrom(overrides)
        run = config.run_settings
        run.max_programs = max_programs or run.max_programs or rules.DEFAULT_MAX_PROGRAMS
        run.concurrency = concurrency or run.concurrency or default_concurrency
        return cls(
            root, taken.entry, seed, config, taken.settings, taken.notices, taken.config, redacted
        )

    @classmethod
    def of(cls, task: Self | str | os.PathLike[str]) -> Self:
        """Takes a task, or its folder."""
        return cls.load(task) if isinstance(task, str | os.PathLike) else task

    def holdout(self) -> Entry | None:
        """Returns the second evaluator, if the settings name one."""
        if not (name := self.settings.holdout):
            return None
        try:
            return find_evaluator(self.folder, name)
        except TaskError as error:
            raise TaskError(
                f"The holdout cannot be used. {error.message}",
                remedy="Add it, name another with --holdout, or go without one with --holdout ''.",
            ) from None

    def folder_model(self) -> openevolve.FolderModel | None:
        """It is read only now, since it may hold a key and a task is sent to other machines."""
        file = self.openevolve_config
        return openevolve.Config(self.folder, file).model() if file else None

    def inventory(self) -> Inventory:
        return take_inventory(self.folder, self.settings.exclude)

    def with_budget(self, given: pb.Budget) -> Self:
        """Returns the task with these limits and prices over those of its settings."""
        budget = overlaid(self.settings.budget, given)
        return replace(self, settings=replace(self.settings, budget=budget))

    def with_size(self, max_programs: int | None, concurrency: int | None) -> Self:
        """Returns the task with a config of its own, in which those that are given are set."""
        config = pb.AlphaEvolveExperimentConfig()
        config.CopyFrom(self.config)
        config.run_settings.max_programs = max_programs or config.run_settings.max_programs
        config.run_settings.concurrency = concurrency or config.run_settings.concurrency
        return replace(self, config=config)

    def ranked_by(self, metric: str = "", minimize: Iterable[str] = ()) -> Self:
        """Returns the task with another main metric, if one is given, and more to minimise."""
        return replace(self, settings=self.settings.ranked_by(metric, minimize))

    def slots(self, workers: int | None) -> int:
        """Returns how many of so many workers its concurrency keeps busy. None is any number."""
        in_flight = max(1, self.config.run_settings.concurrency)
        return min(in_flight, workers or in_flight)

    def essence(self) -> dict[str, object]:
        """Returns, by name, values whose `repr` changes when that part of the task does."""
        entry = self.evaluator
        sources = [(self.folder / each).read_bytes() for each in entry.files]
        called = (sources, entry.command, entry.arguments, entry.module, entry.function)
        # Only those that are set, since runs without them have stored their digests.
        further = filter(None, (entry.cascade, entry.keywords))
        return {
            "seed": self.seed.SerializeToString(deterministic=True),
            "evaluator": (*called, *further),
            "config": self.config.SerializeToString(deterministic=True),
        }
