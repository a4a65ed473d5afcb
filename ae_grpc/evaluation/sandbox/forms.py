"""Calling each form of evaluator, in the child."""

import functools
import importlib
import inspect
import json
import os
import signal
import sys
import types
from collections.abc import Awaitable, Callable
from typing import Any

from ae_grpc.evaluation.sandbox.plan import Job
from ae_grpc.evaluation.sandbox.workspace import Workspace
from ae_grpc.task.entry import Entry, Form


def run(entry: Entry, job: Job, space: Workspace) -> None:
    flags = ["--output-file", str(space.report)]
    if entry.lists_files:
        flags += [
            w for path in job.files for w in ("--input-program-file", f"{space.program}/{path}")
        ]
    else:
        flags += ["--program-dir", str(space.program)]
    flags += entry.arguments
    if entry.form is Form.COMMAND:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it.
        os.execvp(entry.command[0], [*entry.command, *flags])
    program = str(space.program)
    file = os.path.join(program, entry.files[0]) if entry.files else ""
    home = os.path.dirname(file) if entry.form is Form.SCRIPT else str(space.program / entry.root)
    # The candidate's folder comes before any outside it, which may hold a copy of the seed.
    sys.path[:0] = (home, program) if home.startswith(program) else (program, home)
    if entry.form is Form.SCRIPT:
        sys.argv = [file, *flags]
        _load("__main__", file)
    else:
        sys.argv = sys.argv[:1]
        space.report.write_text(json.dumps(_call(entry, job, space), default=_plain), "utf-8")


@functools.cache
def compiled(path: str, source: bytes) -> types.CodeType:
    """The keeper calls this first, so that its children find the evaluator compiled."""
    return compile(source, path, "exec", dont_inherit=True)


def _load(name: str, path: str) -> types.ModuleType:
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = path
    with open(path, "rb", buffering=0) as file:
        code = compiled(path, file.read())
    exec(code, vars(module))
    return module


def _call(entry: Entry, job: Job, space: Workspace) -> object:
    if entry.files and entry.files[0].stem == entry.module:
        module = _load(entry.module, str(space.program / entry.files[0]))
    else:
        module = importlib.import_module(entry.module)
    function = getattr(module, entry.function or "evaluate")
    by_path = _takes_path(function, otherwise=not entry.function)
    result = function(
        str(space.program / next(iter(job.files))) if by_path else json.loads(job.document)
    )
    if inspect.isawaitable(result):
        import asyncio  # Slow to import, and loaded already if the evaluator uses it.

        result = asyncio.run(_awaited(result))
    if hasattr(result, "metrics"):
        return _with_remarks(result.metrics) | {"insights": getattr(result, "artifacts", {})}
    return _with_remarks(result) if by_path and isinstance(result, dict) else result


def _takes_path(function: Callable[..., object], *, otherwise: bool) -> bool:
    """Tells OpenEvolve's `evaluate(program_path)` from a function of Google's program dict."""
    first = str(next(iter(inspect.signature(function).parameters.values()), "")).lower()
    if any(word in first for word in ("dict", "mapping")):
        return False
    return any(word in first for word in ("path", "file", ": str")) or (
        otherwise and "candidate" not in first
    )


def _with_remarks(metrics: dict[str, Any]) -> dict[str, Any]:
    """OpenEvolve passes over a list among the metrics, so here it becomes an insight."""
    return {key: str(each) if isinstance(each, list) else each for key, each in metrics.items()}


async def _awaited(result: Awaitable[object]) -> object:
    return await result


def _plain(value: Any) -> object:
    """Makes JSON of pydantic's models, and of numpy's and torch's numbers and arrays."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    for method in ("model_dump", "tolist", "__float__"):
        if hasattr(value, method):
            return getattr(value, method)()
    return str(value)
