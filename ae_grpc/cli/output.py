"""Everything that the CLI prints. Text from users and models is shown, never interpreted."""

import json
import signal
import sys
from collections.abc import Iterable
from typing import Any, TextIO

import typer
from google.protobuf import json_format
from google.protobuf.message import Message
from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from ae_grpc.errors import Error
from ae_grpc.text import printable

# Off a terminal nothing is wrapped or cut, so that `grep` and `cut` see whole values.
_UNLIMITED_WIDTH = 100_000


def text(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        result.add_column(text(heading), overflow="fold")
    for row in rows:
        result.add_row(*(text("" if cell is None else cell) for cell in row))
    return result


def as_json(message: Message) -> dict[str, Any]:
    """Returns a message as Google's REST API would spell it."""
    return json_format.MessageToDict(message)


class Output:
    """Results go to stdout, and all else to stderr."""

    def __init__(self, *, json: bool) -> None:
        self.json = json
        self._stdout = _console(sys.stdout)
        self.stderr = _console(sys.stderr)

    def result(self, document: object, *for_people: RenderableType) -> None:
        if self.json:
            print(json.dumps(document, indent=2), file=self._stdout.file)
        else:
            for each in for_people:
                plain = isinstance(each, str)  # Not wrapped, so that a path can be copied.
                self._stdout.print(text(each) if plain else each, soft_wrap=plain)

    def say(self, line: Text) -> None:
        """Prints part of a result for people, ahead of the rest."""
        if not self.json:
            self._stdout.print(line, soft_wrap=True)

    def notice(self, message: str) -> None:
        self.stderr.print(text(message))

    def error(self, error: Error) -> None:
        self.stderr.print(Text.assemble(("Error: ", "bold red"), text(error.message)))
        if error.remedy:
            self.notice(error.remedy)
        self.result({"error": error.as_json()})

    def confirm(self, question: str) -> None:
        """Raises unless a person says yes."""
        if not sys.stdin.isatty():
            raise Error("There is no terminal to ask on.", remedy="Add --yes to go ahead.")
        # The event loop's own handler would not break into a blocking read.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            typer.confirm(question, err=True, abort=True)
        except typer.Abort:
            raise Error("Called off. Nothing has been created.") from None
        finally:
            signal.signal(signal.SIGINT, handler)


def _console(file: TextIO) -> Console:
    console = Console(file=file, highlight=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    return console
