"""A run's progress: a live bar on a terminal, and plain lines elsewhere."""

import datetime
import time
from pathlib import Path
from typing import Self

from ae_grpc.cli.output import Output
from ae_grpc.results.naming import nickname
from ae_grpc.results.tally import Tally
from ae_grpc.text import printable

_SECONDS_BETWEEN_LINES = 5
_SECONDS_BETWEEN_FRAMES = 0.1


class RunProgress:
    def __init__(self, output: Output, tally: Tally, markdown: Path | None) -> None:
        from rich.progress import BarColumn, Progress, TextColumn  # Slow to import.

        self._output = output
        self._tally = tally
        self._markdown = markdown
        self._live = output.stderr.is_interactive
        self._began = self._printed_at = self._drawn_at = time.monotonic()
        self._evaluated_before = self._printed = tally.evaluated
        self._bar = Progress(
            BarColumn(bar_width=12),
            TextColumn("{task.description}", markup=False),
            console=output.stderr,
            disable=not self._live,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(self._line(), total=tally.budget, completed=tally.evaluated)

    def __enter__(self) -> Self:
        self._write_markdown()
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()
        self._write_markdown()

    def show(self) -> None:
        now, evaluated = time.monotonic(), self._tally.evaluated
        if self._live and now - self._drawn_at >= _SECONDS_BETWEEN_FRAMES:
            self._drawn_at = now
            self._bar.update(self._task, completed=evaluated, description=self._line())
        if now - self._printed_at >= _SECONDS_BETWEEN_LINES and evaluated > self._printed:
            self._printed_at, self._printed = now, evaluated
            self._write_markdown()
            if not self._live:
                self._output.notice(self._line())

    def _line(self) -> str:
        tally, standing = self._tally, self._tally.standing
        parts = [
            f"{tally.evaluated}/{tally.budget} evaluated",
            f"best {standing.score_of(standing.best)}",
        ]
        if done := tally.evaluated - self._evaluated_before:
            rate = done / (time.monotonic() - self._began)
            left = datetime.timedelta(seconds=round(max(0, tally.budget - tally.evaluated) / rate))
            parts += [f"{rate:.0f}/s" if rate >= 2 else f"{rate * 60:.1f}/min", f"{left} left"]
        parts += [f"{tally.tokens:,} tokens"] * bool(tally.tokens)
        return printable(", ".join([*parts, f"{tally.failed} failed{tally.why}"]))

    def _write_markdown(self) -> None:
        if self._markdown:
            standing = self._tally.standing
            lines = [self._line(), ""]
            lines += [
                f"{standing.score_of(p)}  {nickname(p.name)}"
                for p in self._tally.records[::-1][:20]
            ]
            # As an indented block, in which nothing is markup.
            block = "".join(f"    {line}\n" for line in "\n".join(lines).split("\n"))
            title = nickname(standing.summary.experiment.name)
            self._markdown.write_text(f"# {title}\n\n{block}", encoding="utf-8")
