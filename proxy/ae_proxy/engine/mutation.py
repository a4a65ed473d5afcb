"""The built-in generator: it changes constants and small expressions, and uses no model."""

import functools
import random
import re
from typing import NamedTuple

from ae_grpc import v1alpha as pb
from ae_grpc.task.blocks import find_blocks
from ae_grpc.task.languages import language_of

_SITE = re.compile(
    # Not part of a name, a version or a literal in another base.
    r"(?<![\w.'])(?:(?P<real>(?:\d+\.\d+|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)(?=[fF]?(?![\w.']))"
    r"|(?P<whole>0|[1-9]\d{0,17})(?![\w.']))"
    # A space on each side of an operator rules out signs, pointers and generics.
    r"|(?<=[\w)\]] )(?P<operator>[-+*/]|[<>]=?)(?= )"
    r"|\b(?P<function>min|max|sin|cos|floor|ceil)(?=\()"
)
_PAIRS = {"+": "-", "*": "/", "<": "<=", ">": ">=", "min": "max", "sin": "cos", "floor": "ceil"}
_SWAPS = _PAIRS | {second: first for first, second in _PAIRS.items()}
# Integers are often sizes or indices, and a swapped operator seldom helps.
_WEIGHTS = {"real": 10.0, "whole": 2.0, "operator": 1.0, "function": 1.0}
_ANOTHER_EDIT = 0.4  # The chance, after each edit, of one more.
_LARGEST = 1e30


class _Site(NamedTuple):
    start: int
    end: int
    kind: str


def mutate(
    parent: pb.AlphaEvolveProgramContent, rng: random.Random, boldness: float = 1
) -> pb.AlphaEvolveProgramContent:
    """Returns a variant that differs only within evolve blocks. `boldness` scales the steps."""
    child = pb.AlphaEvolveProgramContent(files=parent.files)
    sites = [
        (index, site)
        for index, file in enumerate(parent.files)
        for site in _sites(file.path, file.content)
    ]
    if not sites:
        return child
    count = 1
    while rng.random() < _ANOTHER_EDIT:
        count += 1
    chosen = rng.choices(sites, [_WEIGHTS[site.kind] for _, site in sites], k=count)
    changes = []
    for index, (start, end, kind) in sorted(set(chosen), reverse=True):  # Offsets stay valid.
        text = child.files[index].content
        new = _replacement(kind, text[start:end], rng, boldness)
        if new.startswith("-") and kind in ("real", "whole"):
            new = _negative(new, before=text[:start].rstrip(" ")[-1:])
        child.files[index].content = text[:start] + new + text[end:]
        changes.append(f"{text[start:end]} to {new}")
    child.description = f"Changed {', '.join(reversed(changes))}."[:1000]
    return child


@functools.lru_cache(maxsize=64)  # The leaders are parents again and again.
def _sites(path: str, text: str) -> list[_Site]:
    code_only = language_of(path).code_only
    return [
        _Site(start + match.start(), start + match.end(), match.lastgroup or "")
        for start, end in find_blocks(text)
        for match in _SITE.finditer(code_only(text[start:end]))
    ]


def _replacement(kind: str, old: str, rng: random.Random, boldness: float) -> str:
    if kind in ("operator", "function"):
        return _SWAPS[old]
    # Steps range over two orders of magnitude, since nothing says which suits the problem.
    step = rng.gauss(0, 1) * boldness * 10 ** rng.uniform(-2.3, -0.3)
    if kind == "whole":
        change = round(step * max(int(old), 1)) or rng.choice((-1, 1))
        return str(abs(int(old) + change))
    value = min(float(old), _LARGEST)
    return repr(float(f"{value + step * (value or 1):.6g}"))


def _negative(number: str, before: str) -> str:
    """Keeps a new minus sign from fusing with an operator, as in `--`."""
    return f"({number})" if before in "-+" else number
