"""Importing an evaluator's libraries once, so that each forked child starts with them."""

import ast
import contextlib
import importlib
import os
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from ae_grpc.evaluation.runner.messages import Plan
from ae_grpc.sandbox.linux import succeeds_in_a_child
from ae_grpc.task.entry import Form

# Any other library first gets a trial, in a process that can be thrown away.
_KNOWN_TO_FORK = sys.stdlib_module_names - {"antigravity", "this"} | {"numpy"}
_AFFECTS_IMPORTS = re.compile(r"environ|putenv|sys\.path|load_dotenv")
_TRIAL_SECONDS = 60
# What argparse, runpy and `open` import only once they are called.
_FOR_THE_CHILD = ("locale", "pkgutil", "encodings.utf_8_sig")


def preload(plan: Plan) -> None:
    """Loads nothing of the task's, which the candidate may replace, and none of a candidate's."""
    if plan.entry.form is Form.COMMAND:
        return
    own = _own_modules(plan)
    # A candidate that is given arrays needs numpy, whether or not it imports it.
    wanted = [*_imports(plan), *({"numpy"} & {*plan.libraries} if not plan.twin else ())]
    names = [name for name in dict.fromkeys(wanted) if name.partition(".")[0] not in own]
    known = [name for name in names if name.partition(".")[0] in _KNOWN_TO_FORK]
    search_path = sys.path[:]
    sys.path[:] = [each for each in search_path if not within_task(each, plan)]
    _load([*_FOR_THE_CHILD, *known])
    if names != known and succeeds_in_a_child(lambda: _load_and_check(names, plan)):
        _load(names)
    sys.path[:] = search_path
    if "argparse" in names:
        _warm_argparse(plan)


def uses_only_known_libraries(plan: Plan) -> bool:
    """Any other library might keep something of one candidate, such as by its file's name."""
    tops = {name.partition(".")[0] for name in plan.libraries}
    return bool(plan.entry.files) and tops <= _KNOWN_TO_FORK | _own_modules(plan)


def within_task(path: str, plan: Plan) -> bool:
    """Whether a path is among the task's files, as opposed to in a virtualenv beside them."""
    real = Path(os.path.realpath(path))
    return real.is_relative_to(plan.task) and not real.is_relative_to(Path(sys.prefix).resolve())


def _own_modules(plan: Plan) -> set[str]:
    outside = (each.parent for each in plan.entry.files if each.is_absolute())
    beside = [each.name for folder in outside for each in folder.iterdir()]
    paths = [*plan.seed, *plan.layout.copies, *plan.layout.links, *beside]
    # What an evaluator needs of ae-grpc is loaded.
    return {"ae_grpc", *(Path(part).stem for path in paths for part in Path(path).parts)}


def _imports(plan: Plan) -> Iterator[str]:
    """Yields, in the order of a run, what the evaluator, its helpers and the seed import."""
    copies = plan.layout.copies.items()
    helpers = {Path(path).stem: source for path, (source, _) in copies if path.endswith(".py")}
    sources = [(plan.task / each).read_bytes() for each in plan.entry.files]
    sources += [text.encode() for path, text in plan.seed.items() if path.endswith(".py")]
    unread = [statement for source in sources for statement in _statements(source)][::-1]
    while unread:
        match statement := unread.pop():
            case ast.Import(names=aliases):
                names = [each.name for each in aliases]
            case ast.ImportFrom(module=str(module), names=aliases, level=0):
                names = [module, *(f"{module}.{each.name}" for each in aliases)]
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                continue
            case _:
                if _AFFECTS_IMPORTS.search(ast.unparse(statement)):
                    return
                continue
        for name in names:
            if helper := helpers.pop(name.rpartition(".")[2], None):
                unread += [statement, *_statements(helper)[::-1]]
                break
            yield name


def _statements(source: bytes) -> list[ast.stmt]:
    """Gives only the imports if nothing else matters, since the rest is slow to look through."""
    with contextlib.suppress(SyntaxError, ValueError):
        statements = ast.parse(source).body
        if _AFFECTS_IMPORTS.search(source.decode(errors="replace")):
            return statements
        return [each for each in statements if isinstance(each, ast.Import | ast.ImportFrom)]
    return []


def _warm_argparse(plan: Plan) -> None:
    """A first parse compiles regular expressions, which takes longer than a quick evaluation."""
    import argparse

    parser = argparse.ArgumentParser()
    flags = "--output-file", "--input-program-file" if plan.entry.lists_files else "--program-dir"
    for flag in flags:
        parser.add_argument(flag)
    parser.parse_args([word for flag in flags for word in (flag, "path")])


def _load(names: list[str]) -> None:
    for name in names:
        with contextlib.suppress(Exception):  # The child will meet the error, and report it.
            importlib.import_module(name)


def _load_and_check(names: list[str], plan: Plan) -> None:
    import psutil  # Only here, since it imports `threading`.

    sys.dont_write_bytecode = True  # It may reach one of the task's modules.
    signal.setitimer(signal.ITIMER_REAL, min(plan.timeout, _TRIAL_SECONDS))  # It kills.
    _load(names)
    files = [
        vars(each).get("__file__")
        for each in list(sys.modules.values())
        if isinstance(each, ModuleType)
    ]
    succeeds_in_a_child(list)  # Some libraries stop their threads for a fork.
    if psutil.Process().num_threads() > 1 or "grpc" in sys.modules:
        raise RuntimeError("a library is not safe to fork")
    packages = {
        path.removeprefix(f"{root}/").partition("/")[0].removesuffix(".py")
        for root in plan.roots
        for path in plan.seed
    }
    if packages & sys.modules.keys() or any(
        within_task(each, plan) for each in files if isinstance(each, str)
    ):
        raise RuntimeError("a library imports one of the task's modules")
