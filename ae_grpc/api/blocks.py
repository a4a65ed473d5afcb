"""Evolve blocks: the parts of a file that the search may change."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from ae_grpc import v1alpha as pb
from ae_grpc.api.languages import language_of
from ae_grpc.errors import TaskError

START = "EVOLVE-BLOCK-START"
END = "EVOLVE-BLOCK-END"

_MARKER = f"(?:{START}|{END})"
_FROM_MARKER = re.compile(rf"{_MARKER}[^\n]*\n?")
# How comments begin and end, in any language. Fortran's C and * count only in the first column.
_OPENING = (
    r"[ \t]*(?:#+|//+|/\*+|--+|;+|%+|!+|<!--|\(\*|\{[-#]?|/-|#[=|]|<#|--\[\[|\*>|::|\.\.|['\\@⍝]"
    r"|(?i:@?rem|dnl|nb\.)[ \t])|[Cc][ \t]|\*"
)
_CLOSING = r"\*+/|-->|\*\)|[-#]?\}|-/|[=|]#|#>|\]\]"
_ALONE = re.compile(rf"(?:{_OPENING})[ \t]*{_MARKER}(?:[ \t]*(?:{_CLOSING}))?\r?\n?")
_BLANKS_AFTER_MARKER = re.compile(rf"({_MARKER}(?:[ \t]*(?:{_CLOSING}))?)[ \t]+$", re.MULTILINE)


class Block(NamedTuple):
    """The offsets of the text between two marker lines."""

    start: int
    end: int


class MarkerError(TaskError):
    """Markers that Google would refuse. The message is in its words."""

    def __init__(self, problem: str, text: str, offset: int) -> None:
        self.line = text.count("\n", 0, offset) + 1
        super().__init__(f"Parsing error: {problem.format(self.line)}")


def find_blocks(text: str) -> list[Block]:
    """Returns a file's blocks in order, or raises `MarkerError`."""
    blocks: list[Block] = []
    opened: int | None = None
    for start, end in _marked_lines(text):
        if problem := _problem(text[start:end], opened is not None):
            raise MarkerError(problem, text, start)
        if opened is None:
            opened = end
        else:
            blocks.append(Block(opened, start))
            opened = None
    if opened is not None:
        raise MarkerError("Evolve block started but not ended.", text, opened - 1)
    return blocks


def replace_blocks(text: str, blocks: Iterable[str]) -> str:
    """Gives a file these blocks in order, for as many as it has, or raises `MarkerError`."""
    parts, at = [], 0
    for (start, end), block in zip(find_blocks(text), blocks, strict=False):
        parts += [text[at:start], block]
        at = end
    return "".join([*parts, text[at:]])


def evolving_text(content: pb.AlphaEvolveProgramContent) -> str:
    """Returns a program's blocks, each under its path. A file with bad markers comes whole."""
    parts = []
    for file in content.files:
        try:
            blocks = find_blocks(file.content)
        except MarkerError:
            blocks = [Block(0, len(file.content))]
        parts += [f"{file.path}:\n{file.content[start:end]}" for start, end in blocks]
    return "\n".join(parts)


def _marked_lines(text: str) -> list[tuple[int, int]]:
    """Returns each one's offsets. A pattern for the whole line would be far slower."""
    marks = _FROM_MARKER.finditer(text)
    return [(text.rfind("\n", 0, each.start()) + 1, each.end()) for each in marks]


def _problem(line: str, in_block: bool) -> str:
    """Says what is wrong with a line that has a marker, with {} for the line's number."""
    marker = START if START in line else END
    if marker == START and END in line:
        return "Unexpected evolve block delimiters in line {}. Cannot be in the same line."
    if not _ALONE.fullmatch(line):
        return f"Unexpected content on the same line as {marker} in line {{}}."
    if marker == START and in_block:
        return "Unexpected evolve block start delimiter in line {}. Cannot nest evolve blocks."
    if marker == END and not in_block:
        return "Unexpected evolve block end delimiter in line {}. No block started."
    return ""


def has_markers(path: str, text: str) -> bool:
    """Whether a comment holds a marker. A test or a docstring that quotes one does not count."""
    if not _FROM_MARKER.search(text):
        return False
    language = language_of(path)
    if any(START in each or END in each for each in language.comments(text)):
        return True
    # A suffix may be unknown or shared, as .v and .pl are. Prose has only its own comments.
    return language.name not in ("markdown", "latex") and has_marker_line(language.code_only(text))


def has_marker_line(text: str) -> bool:
    """Whether a marker stands alone in what is a comment in some language."""
    return any(_ALONE.fullmatch(text[start:end].rstrip()) for start, end in _marked_lines(text))


def trim_markers(text: str) -> str:
    """Drops blanks after a marker, which no editor shows and Google refuses."""
    return _BLANKS_AFTER_MARKER.sub(r"\1", text)
