"""A run's progress: a live bar on a terminal, and plain lines elsewhere."""

import time
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from ae_grpc import v1alpha as pb
from ae_grpc.cli.output import Output
from ae_grpc.errors import ApiError
from ae_grpc.names import ProgramName
from ae_grpc.results.tally import Tally
from ae_grpc.text import printable

_SECONDS_BETWEEN_LINES = 5


class RunProgress:
    def __init__(self, output: Output, tally: Tally) -> None:
        self._output = output
        self._tally = tally
        self._live = output.stderr.is_interactive
        self._printed_at = time.monotonic()
        self._bar = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.description}", markup=False),
            TimeElapsedColumn(),
            console=output.stderr,
            disable=not self._live,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(self._line(), total=tally.budget, completed=tally.evaluated)

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.stop()

    def on_event(self, event: pb.ExperimentEvent) -> None:
        if event.HasField("rejected"):
            program, error = (
                ProgramName(event.rejected.program),
                ApiError.from_status(event.rejected.error),
            )
            self._output.notice(
                f"Upstream rejected the result for {program.id}. {error} See `ae proxy status`."
            )
        if not event.HasField("completed"):
            return
        if notice := self._tally.add(event.completed):
            self._output.notice(notice)
        if self._live:
            self._bar.update(self._task, completed=self._tally.evaluated, description=self._line())
        elif time.monotonic() - self._printed_at >= _SECONDS_BETWEEN_LINES:
            self._printed_at = time.monotonic()
            self._output.notice(self._line())

    def _line(self) -> str:
        tally, standing = self._tally, self._tally.standing
        return printable(
            f"{tally.evaluated}/{tally.budget} evaluated, {tally.failed} failed"
            f"{tally.why}, best {standing.score_of(standing.best)}"
        )
