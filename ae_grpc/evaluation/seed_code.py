"""What can be told of a seed's Python from its text."""

import ast
import contextlib
import functools
import itertools
import re
import symtable
import warnings
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

from ae_grpc.api.blocks import MarkerError, find_blocks
from ae_grpc.judge.setup import SeedPart
from ae_grpc.task.evaluators import python_tree

_IMPORT = re.compile(rb"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import|import[ \t]+([\w., \t]+))", re.M)
# Planning, the trial and screening all read the seed, and a large one is slow to parse.
tree_of = functools.lru_cache(maxsize=8)(python_tree)


def imported_by(sources: Iterable[bytes]) -> list[str]:
    """Returns the modules that any line imports."""
    lines = (b"".join(match).decode() for source in sources for match in _IMPORT.findall(source))
    names = (each.split()[0] for line in lines for each in line.split(",") if each.strip())
    return sorted({part for name in names for part in (name, name.partition(".")[0])} - {""})


def package_roots(seed: Collection[str], others: Collection[str]) -> list[str]:
    """Returns the folders, such as `src`, that hold the seed's packages."""
    roots = []
    for path in (PurePosixPath(each) for each in seed if each.endswith(".py")):
        marks = {folder: f"{folder}/__init__.py" for folder in path.parents[:-1]}
        packages = [folder for folder, mark in marks.items() if mark in seed or mark in others]
        if packages:
            roots.append(str(packages[-1].parent))
        elif path.parts[0] == "src":
            roots.append("src")
    return list(dict.fromkeys(roots))


def parsed(path: str, text: str) -> ast.Module | None:
    """Returns None unless it is valid Python."""
    return tree_of(text) if path.lower().endswith(".py") else None


def block_lines(text: str) -> list[range]:
    """Returns the numbers of the lines within each block."""
    try:
        blocks = find_blocks(text)
    except MarkerError:
        return []
    return [range(*(text.count("\n", 0, offset) + 1 for offset in block)) for block in blocks]


def parts_of(seed: dict[str, str]) -> dict[str, SeedPart]:
    return {path: part for path, text in seed.items() if (part := _part_of(path, text))}


@functools.lru_cache(maxsize=64)  # Each evaluator and each trial asks, and a large file is slow.
def _part_of(path: str, text: str) -> SeedPart | None:
    return _part(tree, block_lines(text)) if (tree := parsed(path, text)) else None


def _part(tree: ast.Module, blocks: list[range]) -> SeedPart:
    """A statement evolves if any of it does. The seed's imports stay, wherever they are."""

    def evolves(node: ast.stmt) -> bool:
        if isinstance(node, ast.Import | ast.ImportFrom):
            return False
        return any(node.lineno < b.stop and (node.end_lineno or 0) >= b.start for b in blocks)

    lines: list[str] = []
    names: dict[bool, frozenset[str]] = dict.fromkeys((False, True), frozenset())
    for evolving, statements in itertools.groupby(tree.body, evolves):
        text = ast.unparse(ast.Module([*statements], []))
        bound = _bound_by(text)
        names[evolving] |= bound
        lines.append(f"__block__(*{sorted(bound)})" if evolving else text)
    return "\n".join(lines), names[False], names[True]


def _bound_by(text: str) -> frozenset[str]:
    with contextlib.suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
        symbols = symtable.symtable(text, "<seed>", "exec").get_symbols()
        return frozenset(s.get_name() for s in symbols if s.is_assigned() or s.is_imported())
    return frozenset()
