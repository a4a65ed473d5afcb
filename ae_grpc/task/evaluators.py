"""Telling from its name and its source what kind of evaluator a user has."""

import codecs
import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from ae_grpc.errors import TaskError
from ae_grpc.task import settings
from ae_grpc.task.entry import Entry, Form
from ae_grpc.task.files import MAX_SOURCE_BYTES, named

_DEFAULT = "evaluator.py"
_FUNCTION = re.compile(r"(?P<place>.+\.py|[\w.]+):(?P<function>\w+)", re.IGNORECASE)
_DEFINES_EVALUATE = re.compile(rb"^(?:async +)?def +evaluate\(|^evaluate *=", re.MULTILINE)


def find_evaluator(task: Path, given: str) -> Entry:
    """Reads a file's name, `file.py:function`, `package.module:function` or a command.

    A relative path is looked for in the task, and then in the working directory.
    """
    if not given and (default := named(task, _DEFAULT)):
        given = default.name
    if file := _file(task, given):
        return _from_file(task, file)
    if match := _FUNCTION.fullmatch(given):
        place, function = match["place"], match["function"]
        if not place.lower().endswith(".py"):
            return _from_module(task, place, function)
        if file := _file(task, place):
            return _function_in(file, function)
    elif given and (entry := _from_command(task, given)):
        return entry
    raise TaskError(
        f"There is no evaluator {given or _DEFAULT} in {task}.",
        remedy="Add it, or give --evaluator a script, FILE.py:FUNCTION, MODULE:FUNCTION or a "
        "command.",
    )


def folder_of(given: str) -> Path:
    """Returns the task that goes with an evaluator alone: the nearest one, or else this folder."""
    match = _FUNCTION.fullmatch(given)
    file = _file(Path.cwd(), match["place"] if match else given)
    if not file:
        return Path.cwd()
    folders = file.absolute().parents
    return next((each for each in folders if (each / settings.NAME).exists()), folders[0])


def command_path() -> str:
    """Returns the PATH of an evaluator, on which `python` is the one with the user's libraries."""
    return os.pathsep.join(dict.fromkeys([str(Path(sys.executable).parent), *os.get_exec_path()]))


def words_of(command: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(command))
    except ValueError as error:
        raise TaskError(f"{command!r} cannot be split into words: {error}.") from None


def _file(task: Path, name: str) -> Path | None:
    """Returns an existing file's path: relative if it is within the task."""
    for path in (task / name, Path(name)):
        if os.path.isfile(path):  # noqa: PTH113 (a command can be too long for a name)
            path = path.parent.resolve() / path.name
            return path.relative_to(task) if path.is_relative_to(task) else path
    return None


def _from_file(task: Path, file: Path) -> Entry:
    source = _source(task, file)
    if file.suffix.lower() != ".py":
        command = (str(file) if file.is_absolute() else f"./{file}",)
        return Entry(Form.COMMAND, (file,), command, _lists_files(source))
    if _DEFINES_EVALUATE.search(source) and not re.search(rb"--output[-_]file", source):
        return _function_in(file, "")
    return Entry(Form.SCRIPT, (file,), lists_files=_lists_files(source))


def _function_in(file: Path, function: str) -> Entry:
    return Entry(Form.FUNCTION, (file,), module=file.stem, root=file.parent, function=function)


def _from_module(task: Path, module: str, function: str) -> Entry:
    stem = module.replace(".", "/")
    for name in (f"{stem}.py", f"{stem}/__init__.py"):
        if file := _file(task, name):
            depth = name.count("/")
            if depth >= len(file.parents):  # The package begins above the task.
                return _function_in(file, function)
            root = file.parents[depth]
            return Entry(Form.FUNCTION, (file,), module=module, root=root, function=function)
    return Entry(Form.FUNCTION, module=module, function=function)


def _from_command(task: Path, given: str) -> Entry | None:
    words = words_of(given)
    if not words or not (shutil.which(words[0], path=command_path()) or _file(task, words[0])):
        return None
    files = {word: file for word in words if (file := _file(task, word))}
    if words[0] in files and (task / files[words[0]]).parents[1:2]:
        interpreter = task / files[words[0]]
        if (interpreter.parents[1] / "pyvenv.cfg").exists():  # It works only where it is.
            files[words[0]] = interpreter
    command = [str(files.get(word, word)) for word in words]
    if words[0] in files and "/" not in command[0]:
        command[0] = f"./{command[0]}"
    source = b"".join(_source(task, each) for each in files.values())
    return Entry(Form.COMMAND, tuple(files.values()), tuple(command), _lists_files(source))


def _source(task: Path, file: Path) -> bytes:
    with (task / file).open("rb") as stream:
        return stream.read(MAX_SOURCE_BYTES).removeprefix(codecs.BOM_UTF8)


def _lists_files(source: bytes) -> bool:
    return b"input-program-file" in source and b"program-dir" not in source
