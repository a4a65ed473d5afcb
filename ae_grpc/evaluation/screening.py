"""Refusing a Python candidate that reaches for the interpreter, as Google's reference asks.

This keeps the search from drifting towards tricks. It is the sandbox that keeps the machine safe.
"""

import ast
import functools
import io
import itertools
import re
import symtable
import unicodedata
import warnings
from collections import Counter

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import texts_of
from ae_grpc.evaluation.seed_code import tree_of

_BUILTINS = {"eval", "exec", "compile", "getattr", "setattr", "delattr", "globals", "breakpoint"}
# Unlike `re.compile` or `model.eval`, these mean the same whatever they are an attribute of.
_ANYWHERE = {
    *("builtins", "__builtins__", "__import__", "import_module", "attrgetter", "methodcaller"),
    *("__getattribute__", "__setattr__", "__subclasses__", "__globals__", "__code__"),
    *("_getframe", "currentframe", "f_globals", "f_locals", "f_back"),
}
_ANY_OF_THEM = re.compile(rf"(?:{'|'.join(_BUILTINS | _ANYWHERE)})\b")


def objection(candidate: pb.AlphaEvolveProgramContent, seed: pb.AlphaEvolveProgramContent) -> str:
    """Returns the reason to fail a candidate without running it, or ""."""
    originals = texts_of(seed)
    for file in candidate.files:
        if file.path.lower().endswith(".py") and file.content != originals.get(file.path):
            original = originals.get(file.path, "")
            uses, allowed = map(_uses, _where_they_differ(file.content, original))
            if isinstance(uses, str) or isinstance(allowed, str):  # They may parse in their place.
                uses, allowed = _uses(file.content), _uses(original)
            if isinstance(uses, str):
                if not isinstance(allowed, str):  # Or it is for another Python than this one.
                    return f"syntax error: {file.path}: {uses}"
            elif added := uses - (Counter() if isinstance(allowed, str) else allowed):
                return f"refused: {file.path} adds {', '.join(sorted(added))}"
    return ""


def _where_they_differ(text: str, original: str) -> tuple[str, str]:
    """Drops the whole statements with which both begin and end, which are most of a large file."""
    if _may_name_an_encoding(text) or _may_name_an_encoding(original):
        return text, original
    start, shared_end, statements = 0, 0, _statements(original)
    for each in statements:
        if not (each.endswith("\n") and text.startswith(each, start)):
            break
        start += len(each)
    room = min(len(text), len(original)) - start
    for each in reversed(statements):
        end = len(text) - shared_end
        if shared_end + len(each) > room or not text.endswith(f"\n{each}", 0, end):
            break
        shared_end += len(each)
    # After two lines, a comment can no longer name an encoding.
    ours, theirs = (f"\n\n{each[start : len(each) - shared_end]}" for each in (text, original))
    return ours, theirs


@functools.lru_cache(maxsize=64)
def _statements(source: str) -> list[str]:
    """Cuts it into whole lines, after each statement at the top level that ends one."""
    if not (tree := tree_of(source)):
        return []
    lines = io.StringIO(source, newline="").readlines()
    shared = {b.lineno for a, b in itertools.pairwise(tree.body) if a.end_lineno == b.lineno}
    ends = {each.end_lineno or 0 for each in tree.body} - shared
    cuts = sorted({0, len(lines), *(n for n in ends if not lines[n - 1].rstrip().endswith("\\"))})
    return ["".join(lines[start:end]) for start, end in itertools.pairwise(cuts)]


def _may_name_an_encoding(source: str) -> bool:
    return "coding" in "".join(source.split("\n", 2)[:2])


@functools.lru_cache(maxsize=64)
def _uses(source: str) -> Counter[str] | str:
    """Counts the names in question, or says why the source does not parse."""
    # Python reads names in their NFKC form.
    suspect = _ANY_OF_THEM.search(unicodedata.normalize("NFKC", source))
    try:
        with warnings.catch_warnings(action="ignore"):
            if not (suspect or _may_name_an_encoding(source)):
                # This finds syntax errors in half the time that a tree of objects takes to build.
                symtable.symtable(source.removeprefix("\ufeff"), "<unknown>", "exec")
                return Counter()
            tree = ast.parse(source.encode())
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return str(error).replace("<unknown>, ", "") or "it is nested too deeply"
    uses: Counter[str] = Counter()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Load()) if name in _BUILTINS:
                uses[name] += 1
            case (
                ast.Name(id=name)
                | ast.Attribute(attr=name)
                | ast.alias(name=name)
                | ast.ImportFrom(module=str(name))
            ) if name in _ANYWHERE:
                uses[name] += 1
    return uses
