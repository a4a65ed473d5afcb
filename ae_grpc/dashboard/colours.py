"""Syntax colours for many versions of a file, at the cost of only the lines that are new.

A coloured line is one string: pieces joined by a carriage return, which `printable` text never
has. Each piece starts with a letter for its kind. The page makes text nodes of them.
"""

import functools
import itertools
from collections.abc import Iterator
from pathlib import PurePosixPath

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Token, _TokenType
from pygments.util import ClassNotFound

from ae_grpc.api.languages import language_of
from ae_grpc.api.text import lines_of, printable

_PLAIN = "p"
_KINDS = {
    Token.Comment.Preproc: "k",
    Token.Comment: "c",
    Token.Keyword: "k",
    Token.Operator.Word: "k",
    Token.String: "s",
    Token.Number: "n",
    Token.Name.Function: "f",
    Token.Name.Class: "f",
    Token.Name.Builtin: "f",
    Token.Name.Decorator: "f",
}
_LONGEST_LINE = 2000  # Some lexers take quadratic time, and such a line is data anyway.
_LINES_AHEAD = 500
_MOST_KNOWN = 100_000

# A line with the kind of piece that is open at its start; and the line coloured, with the kind
# that is open at its end.
_Known = dict[tuple[str, str], tuple[str, str]]


class Painter:
    """Remembers the lines that it has coloured.

    Attributes:
        allowance: The characters that it may still lex. New lines stay plain after that.
    """

    def __init__(self, allowance: int) -> None:
        self.allowance = allowance
        self._known: dict[Lexer, _Known] = {}

    def paint(self, path: str, text: str) -> list[str]:
        lines, lexer = lines_of(text), _lexer_for(path)
        known = self._known.setdefault(lexer, {})
        if len(known) > _MOST_KNOWN:
            known.clear()
        painted: list[str] = []
        within, outside = _PLAIN, 0  # The latter is the last line that began in no string.
        for n, line in enumerate(lines):
            if within == _PLAIN:
                outside = n
            if not (found := known.get((within, line))):
                if self.allowance > 0:
                    self._learn(lexer, lines, outside, n)
                found = known.get((within, line)) or (_PLAIN + _shown(line), _PLAIN)
            painted.append(found[0])
            within = found[1]
        return painted

    def _learn(self, lexer: Lexer, lines: list[str], start: int, wanted: int) -> None:
        """Lexes from `start` until it is past `wanted`, and back among lines that it knows."""
        known, within = self._known[lexer], _PLAIN
        window = lines[start : wanted + _LINES_AHEAD]
        if max(map(len, window)) > _LONGEST_LINE:
            window = [*itertools.takewhile(lambda line: len(line) <= _LONGEST_LINE, window)]
        lexed = zip(window, _lex(lexer, "".join(window)), strict=False)
        for n, (text, (pieces, after)) in enumerate(lexed, start):
            self.allowance -= len(text)
            if "".join(piece[1:] for piece in pieces) != _shown(text):  # A lexer may lose text.
                pieces = [_PLAIN + _shown(text)]
            known[within, text], within = ("\r".join(pieces), after), after
            if self.allowance <= 0 or (
                wanted <= n < len(lines) - 1 and (after, lines[n + 1]) in known
            ):
                return


def _lex(lexer: Lexer, text: str) -> Iterator[tuple[list[str], str]]:
    """Yields each line's pieces, with the kind of the piece that its line feed is in."""
    pieces: list[str] = []
    text = text.replace("\r\n", "\n").removesuffix("\n") + "\n"
    for _, token, value in lexer.get_tokens_unprocessed(text):
        kind = _kind_of(token)
        for n, part in enumerate(value.split("\n")):
            if n:
                yield pieces, kind
                pieces = []
            if pieces and pieces[-1][0] == kind:
                pieces[-1] += _shown(part)
            elif part:
                pieces.append(kind + _shown(part))


def _shown(line: str) -> str:
    return printable(line).removesuffix("\n")


@functools.cache
def _kind_of(token: _TokenType) -> str:
    return _KINDS.get(token) or (_kind_of(token.parent) if token.parent else _PLAIN)


@functools.lru_cache(maxsize=1024)
def _lexer_for(path: str) -> Lexer:
    # By name if we know the language: by file name, Pygments first reads every plug-in's metadata.
    name = language_of(path).name
    try:
        return _named(name if name != "text" else _guess(path))
    except ClassNotFound:
        return _named("text")


def _guess(path: str) -> str:
    return next(iter(get_lexer_for_filename(PurePosixPath(path).name).aliases), "text")


@functools.cache
def _named(name: str) -> Lexer:
    return get_lexer_by_name(name)
