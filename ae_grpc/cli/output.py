"""Everything that the CLI prints. Text from users and models is shown, never interpreted."""

import json
import signal
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, TextIO

import typer

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import state_name
from ae_grpc.api.scores import failure_of, insights_of
from ae_grpc.api.text import printable
from ae_grpc.errors import Error
from ae_grpc.results.lookup import as_json, nickname

if TYPE_CHECKING:  # Rich is slow to import, and plain text needs none of it.
    from rich.console import Console
    from rich.text import Text

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_CALLED_OFF = "Called off. Nothing has been changed."


def text(value: object, style: str = "") -> "Text":
    from rich.text import Text

    return Text(printable(str(value)), style)


def coloured_diff(diff: str) -> "Text":
    return text("\n").join(text(line, _DIFF_STYLES.get(line[:1], "")) for line in diff.split("\n"))


class Table:
    """Aligns columns and cuts nothing. Rich's own table takes half a minute for 100,000 rows."""

    def __init__(self) -> None:
        self._headings: list[str] = []
        self._widths: list[int] = []

    def add(self, headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
        """Returns the next lines, under the headings if those are new. A column only widens."""
        lines = [
            ["" if cell is None else " ".join(printable(str(cell)).split()) for cell in row]
            for row in (headings, *rows)
        ]
        widths = [max(map(_width, column)) for column in zip(*lines, strict=True)]
        if is_new := lines[0] != self._headings:
            self._headings = lines[0]
        else:
            widths = [*map(max, widths, self._widths)]
            del lines[0]
        self._widths = widths
        aligned = [
            "  ".join(
                cell + " " * (w - _width(cell)) for cell, w in zip(line, widths, strict=True)
            ).rstrip()
            for line in lines
        ]
        aligned[1:1] = ["  ".join("─" * width for width in widths).rstrip()] * is_new
        return "\n".join(aligned)


def table(headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    return Table().add(headings, rows)


class Output:
    """Results go to stdout, and all else to stderr. Nothing is wrapped, so a path can be copied."""

    def __init__(self, *, json: bool, compact: bool = False) -> None:
        self.json = json
        self._indent = None if compact else 2
        self._results, self._notices = sys.stdout, sys.stderr
        self._in_array = False

    @cached_property
    def stderr(self) -> "Console":
        return _console(self._notices)

    @cached_property
    def _stdout(self) -> "Console":
        return _console(self._results)

    def result(self, document: object, *for_people: "str | Text") -> None:
        if self.json:
            print(json.dumps(document, indent=self._indent), file=self._results, flush=True)
        for each in for_people:
            self.say(each)

    def extend_array(self, documents: Sequence[object]) -> None:
        """Prints the next elements, one or more, of a result in JSON that `end_array` ends."""
        between = "," if self._indent else ", "
        elements = json.dumps(documents, indent=self._indent)[1:-1].removesuffix("\n")
        print(
            (between if self._in_array else "[") + elements, end="", file=self._results, flush=True
        )
        self._in_array = True

    def end_array(self) -> None:
        if self._in_array:
            print("\n]" if self._indent else "]", file=self._results, flush=True)
        else:
            self.result([])
        self._in_array = False

    def say(self, part: "str | Text") -> None:
        """Prints part of a result for people."""
        if self.json:
            return
        if isinstance(part, str):
            print(printable(part), file=self._results, flush=True)
        else:
            self._stdout.print(part)

    def verbatim(self, document: object, data: str) -> None:
        """Prints what a program will read byte for byte, unless it is a terminal that reads it."""
        if self.json or self._results.isatty():
            self.result(document, data.removesuffix("\n"))
        else:
            with open(self._results.fileno(), "wb", closefd=False) as stream:
                stream.write(data.encode())

    def notice(self, message: str) -> None:
        if "stderr" in vars(self):  # It may be showing progress, which must make way.
            self.stderr.print(text(message))
        else:
            print(printable(message), file=self._notices, flush=True)

    def error(self, error: Error) -> None:
        """In an array that has begun it is the last element, so there is still one document."""
        self.stderr.print(text("Error:", "bold red"), text(error.message))
        if error.remedy:
            self.notice(error.remedy)
        if self._in_array:
            self.extend_array([{"error": error.as_json()}])
            self.end_array()
        else:
            self.result({"error": error.as_json()})

    def confirm(self, question: str) -> None:
        """Raises unless a person says yes."""
        if not sys.stdin.isatty():
            raise Error("There is no terminal to ask on.", remedy="Add --yes to go ahead.")
        if not self.agrees(question):
            raise Error(_CALLED_OFF)

    def agrees(self, question: str) -> bool:
        """Asks on the terminal. Ctrl-C is no answer, and raises."""
        # The event loop's own handler would not break into a blocking read.
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            return typer.confirm(printable(question), err=True)
        except typer.Abort:
            raise Error(_CALLED_OFF) from None
        finally:
            signal.signal(signal.SIGINT, handler)


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)


def _console(file: TextIO) -> "Console":
    from rich.console import Console

    return Console(file=file, highlight=False, soft_wrap=True)


def describe_state(experiment: pb.AlphaEvolveExperiment) -> str:
    name, state = nickname(experiment.name), state_name(experiment)
    next_step = {
        "CREATED": f"Next: `ae experiment start {name} --program-dir DIR`.",
        "RUNNING": f"It needs a worker, such as `ae experiment run {name}`.",
        "STOPPED": f"`ae experiment resume {name}` goes on. {experiment.stop.notice}",
    }
    return f"{name} is {state}. {next_step.get(state, '')}".strip()


def show_state(output: Output, experiment: pb.AlphaEvolveExperiment) -> None:
    output.result(as_json(experiment), describe_state(experiment))


def describe_evaluation(
    evaluation: pb.AlphaEvolveProgramEvaluation, scores: dict[str, float], *, insights: bool = True
) -> list[str]:
    lines = [f"{metric}: {score}" for metric, score in scores.items()]
    if evaluation.ByteSize() and (failure := failure_of(evaluation)):
        lines.append(f"Failed: {failure}")
    return lines + [f"{label}: {said}" for label, said in insights_of(evaluation) if insights]
