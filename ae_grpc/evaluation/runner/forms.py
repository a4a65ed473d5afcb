"""Calling each form of evaluator, in the judge."""

import contextlib
import functools
import importlib
import inspect
import itertools
import json
import os
import re
import signal
import sys
import types
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from ae_grpc.evaluation.runner.cascade import run_stages
from ae_grpc.evaluation.runner.messages import Plan
from ae_grpc.judge.process import end_like
from ae_grpc.judge.setup import Setup, read
from ae_grpc.task.entry import Cascade, Form, Gate

_SOURCE_WORDS = {"source", "src", "code", "text", "content", "contents"}
_TAKING_A_PATH = (
    r"\b(open|Path|run_path|spec_from_file_location|Candidate|os\.path\.\w+|shutil\.\w+)\("
)
_MAX_REMARK_LENGTH = 1 << 16


class Caller:
    """Made once in the forker.

    Attributes:
        search_path: What comes first on a child's `sys.path`.
    """

    def __init__(self, plan: Plan, setup: Setup) -> None:
        self._entry = entry = plan.entry
        self._setup = setup
        program = setup.program
        self._file = str(Path(program, *entry.files[:1]))
        home = os.path.dirname(self._file) if entry.form is Form.SCRIPT else program / entry.root
        # The candidate's folder comes before any outside it, which may hold a copy of the seed.
        inside = Path(home).is_relative_to(program)
        self.search_path = [str(home), program] if inside else [program, str(home)]
        if entry.files and entry.form is not Form.COMMAND:
            with contextlib.suppress(SyntaxError, ValueError):  # The child reports it.
                _compiled(self._file, (plan.task / entry.files[0]).read_bytes())

    def call(self, document: str) -> None:
        entry = self._entry
        if entry.shinka:
            os.mkdir(self._setup.report)
        if entry.form is Form.FUNCTION:
            self._write(self._call_functions(document))
        elif entry.cascade:
            numbers = range(1, len(entry.cascade.gates) + 2)
            stages = [functools.partial(self._run_stage, each) for each in numbers]
            self._write(run_stages(stages, entry.cascade, flat=False))
        elif entry.form is Form.SCRIPT:
            sys.argv = [self._file, *self._flags()]
            self._load("__main__")
        else:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it.
            os.execvp(entry.command[0], [*entry.command, *self._flags()])

    def _flags(self) -> list[str]:
        program, paths, report = self._setup.program, self._setup.paths, self._setup.report
        flags = ["--output-file", report]
        if self._entry.shinka:
            flags = ["--program_path", f"{program}/{paths[0]}", "--results_dir", report]
        elif self._entry.lists_files:
            flags += [w for path in paths for w in ("--input-program-file", f"{program}/{path}")]
        else:
            flags += ["--program-dir", program]
        return [*flags, *self._entry.arguments]

    def _write(self, result: object) -> None:
        report = json.dumps(result, default=_plain)
        with open(self._setup.report, "wb") as file:
            file.write(report.encode())

    def _run_stage(self, number: int) -> object:
        """A stage that crashes, or gives no JSON, ends the judge as if that had done so itself."""
        import subprocess

        command = self._entry.command or (sys.executable, self._file)
        status = subprocess.call([*command, *self._flags(), "--stage", str(number)])
        if status < 0:
            end_like(status)
        if status:  # What it may have left has passed no gate.
            with contextlib.suppress(OSError):
                os.remove(self._setup.report)
            sys.exit(status)
        try:
            # Not through a link, by which a candidate could have the judge's own files read.
            with open(os.open(self._setup.report, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
                result = json.loads(file.read(), parse_int=float)
        except (OSError, ValueError, RecursionError):
            sys.exit(0)
        os.remove(self._setup.report)
        return result

    def _load(self, name: str) -> types.ModuleType:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = self._file
        with open(self._file, "rb", buffering=0) as file:
            code = _compiled(self._file, file.read())
        exec(code, vars(module))
        return module

    def _call_functions(self, document: str) -> object:
        entry = self._entry
        if entry.files and entry.files[0].stem == entry.module:
            module = self._load(entry.module)
        else:
            module = importlib.import_module(entry.module)
        name, cascade = entry.function or "evaluate", entry.cascade
        if not (cascade or hasattr(module, name)):  # It has only stages, and all of them count.
            cascade = Cascade((Gate(), Gate()))
        names = (f"{name}_stage{n + 1}" for n in range(len(cascade.gates) + 1 if cascade else 0))
        found = itertools.takewhile(callable, (getattr(module, each, None) for each in names))
        stages = [functools.partial(self._call_stage, each, document) for each in found]
        if cascade and stages:
            return run_stages(stages, cascade, flat=True)
        return self._call_function(getattr(module, name), document, entry.keywords)

    def _call_stage(self, function: Any, document: str) -> object:
        """As in OpenEvolve, a stage gets only those of the keywords that it takes."""
        parameters = inspect.signature(function).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        keywords = {k: v for k, v in self._entry.keywords.items() if takes_any or k in parameters}
        result = self._call_function(function, document, keywords)
        return json.loads(json.dumps(result, default=_plain), parse_int=float)

    def _call_function(
        self, function: Callable[..., object], document: str, keywords: dict[str, object]
    ) -> object:
        path = f"{self._setup.program}/{self._setup.paths[0]}"
        first = next(iter(inspect.signature(function).parameters.values()), None)
        if not _takes_text(first, otherwise=not self._entry.function):
            result = function(json.loads(document), **keywords)
        elif first and _takes_source(function, first.name):
            result = function(read(path).decode(), **keywords)
        else:
            result = function(path, **keywords)
        if inspect.isawaitable(result):
            import asyncio  # Slow to import, and loaded already if the evaluator uses it.

            result = asyncio.run(_awaited(result))
        if hasattr(result, "metrics"):
            artifacts = _with_remarks(getattr(result, "artifacts", {}))
            return _with_remarks({**result.metrics, "insights": artifacts})
        return _with_remarks(result)


@functools.cache
def _compiled(path: str, source: bytes) -> types.CodeType:
    return compile(source, path, "exec", dont_inherit=True)


def _takes_text(parameter: inspect.Parameter | None, *, otherwise: bool) -> bool:
    """Tells OpenEvolve's `evaluate(program_path)` from a function of Google's program dict."""
    first = str(parameter or "").lower()
    if any(word in first for word in ("dict", "mapping")):
        return False
    return any(word in first for word in ("path", "file", ": str", ": 'str")) or (
        otherwise and "candidate" not in first
    )


def _takes_source(function: Callable[..., object], name: str) -> bool:
    """Goes by the parameter's name, unless the function is seen to use that as a path."""
    lower = name.lower()
    if _SOURCE_WORDS.isdisjoint(lower.split("_")) or "path" in lower or "file" in lower:
        return False
    as_a_path = rf"{_TAKING_A_PATH}[^()\n]*\b{name}\s*[,)]"
    with contextlib.suppress(OSError, TypeError):
        return not re.search(as_a_path, inspect.getsource(function))
    return True


def _with_remarks(result: object) -> object:
    """Makes text of each collection among the metrics, since JSON may be unable to hold it."""
    if not isinstance(result, dict):
        return result
    return {
        str(key): _remark(value) if _is_collection(value) and not _is_part(key, value) else value
        for key, value in result.items()
    }


def _is_collection(value: object) -> bool:
    return isinstance(value, list | tuple | dict) or bool(getattr(value, "ndim", 0))


def _is_part(key: object, value: object) -> bool:
    """Whether it belongs to the shape of a result."""
    if key == "scores" and isinstance(value, list | tuple):
        return any(
            hasattr(e, "model_dump") or (isinstance(e, dict) and "metric" in e) for e in value
        )
    if key == "scores":
        return isinstance(value, dict) and "scores" in value
    return key in ("insights", "artifacts")


def _remark(value: Any) -> str:
    return str(value)[:_MAX_REMARK_LENGTH] if len(value) else ""


async def _awaited(result: Awaitable[object]) -> object:
    return await result


def _plain(value: Any) -> object:
    """Makes JSON of pydantic's models, and of numpy's and torch's numbers and arrays."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    for method in ("model_dump", "tolist", "__float__"):
        if hasattr(value, method):
            with contextlib.suppress(TypeError, ValueError):
                return getattr(value, method)()
    return str(value)
