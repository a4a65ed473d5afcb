"""How a task's evaluator is called. The sandbox reads this too, so it imports nothing of ours."""

import enum
from dataclasses import dataclass
from pathlib import Path


class Form(enum.Enum):
    SCRIPT = enum.auto()  # In Python.
    COMMAND = enum.auto()
    FUNCTION = enum.auto()


@dataclass(frozen=True)
class Entry:
    """A relative path is within the task, and an absolute one outside it.

    Attributes:
        files: The evaluator's own files: the script, the module, or those that a command names.
        command: The words of a command.
        arguments: Further ones for a script or a command, after the flags.
        lists_files: It takes `--input-program-file` for each file, and not `--program-dir`.
        module: The function's module.
        root: Where that module is imported from, unless it is installed.
        function: The function's name. Empty for OpenEvolve's `evaluate`, found without a name.
    """

    form: Form
    files: tuple[Path, ...] = ()
    command: tuple[str, ...] = ()
    lists_files: bool = False
    module: str = ""
    root: Path = Path()
    function: str = ""
    arguments: tuple[str, ...] = ()
