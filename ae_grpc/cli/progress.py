"""A run's progress, as a live bar or as plain lines, and the report that closes it."""

import time
from pathlib import Path
from typing import Self

import typer

from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import Reason, planned_candidates, spell_cost, spell_seconds, spell_stop
from ae_grpc.api.fields import ENDED, ExperimentState, state_name, texts_of
from ae_grpc.api.text import printable
from ae_grpc.cli.conclusion import closing_lines, conclusion_as_json
from ae_grpc.cli.invocation import Status
from ae_grpc.cli.output import Output, coloured_diff, text
from ae_grpc.cli.spending import describe_spending
from ae_grpc.results.diff import unified_diff
from ae_grpc.results.lookup import nickname
from ae_grpc.run.finish import Conclusion
from ae_grpc.run.follow import Tally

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
        spending = tally.spending
        if done := tally.evaluated - self._evaluated_before:
            rate = done / (time.monotonic() - self._began)
            left = spell_seconds(max(0, spending.expected_candidates - tally.evaluated) / rate)
            parts += [f"{rate:.0f}/s" if rate >= 2 else f"{rate * 60:.1f}/min", f"{left} left"]
        if spending.tokens:
            parts.append(f"{spending.tokens:,} tokens")
        if spending.cost:
            expected = spell_cost(spending.expected_cost or spending.cost)
            parts.append(f"cost {spell_cost(spending.cost)} of about {expected}")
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


def report_run(output: Output, found: Conclusion, tally: Tally, goal: str) -> None:
    summary, experiment = found.summary, found.summary.experiment
    goal, spending = goal if experiment.state not in ENDED else "", summary.spending
    stopped = (experiment.stop.limit or "a request") if experiment.HasField("stop") else goal
    document = {
        "experiment": experiment.name,
        "nickname": nickname(experiment.name),
        "state": ExperimentState.Name(experiment.state),
        "stopped_at": stopped,
        "generator": experiment.generator,
        "failure_reason": experiment.failure_reason,
        "total_evaluated": summary.evaluated_count,
        "total_failed": summary.failed_count,
        "failures": dict(tally.causes),
        "tokens": spending.tokens,
        "cost": spending.cost if spending.HasField("cost") else None,
        "origin": summary.continuation.experiment,
        "seed_score": found.score_of(found.seed),
        "best_score": found.score_of(found.best),
        "best_program": found.best.name,
    }
    # A worker's token gets no winner's source.
    winner = found.winner if found.winner and found.winner.content.files else found.seed
    verdict, *further = closing_lines(found)
    output.result(
        document | conclusion_as_json(found),
        coloured_diff(unified_diff(texts_of(found.seed.content), texts_of(winner.content))),
        f"{document['nickname']} is {state_name(experiment)}: {summary.evaluated_count} candidates "
        f"evaluated, {summary.failed_count} failed{tally.why}.",
        *[f"Spent: {describe_spending(spending)}."] * bool(spending.tokens or spending.cost),
        text(verdict, "bold" if found.comparison.gain else ""),
        *further,
    )
    if undelivered := summary.pending_count + summary.rejected_count:
        output.notice(f"{undelivered} results have not reached upstream. See `ae proxy status`.")
    if notice := _why_it_ended(summary, goal):
        output.notice(notice)
    if trouble := _trouble(summary, goal):
        output.notice(trouble)
        raise typer.Exit(Status.FAILED)


def _why_it_ended(summary: pb.ExperimentSummary, goal: str) -> str:
    experiment, name = summary.experiment, nickname(summary.experiment.name)
    if experiment.HasField("stop"):
        how = " with a further limit" if experiment.stop.limit else ""
        return f"{spell_stop(experiment.stop)} To go on, repeat the command{how}."
    if goal:
        return f"Stopped taking work at {goal}. The run is live until `ae experiment stop {name}`."
    short = summary.evaluated_count < planned_candidates(summary)
    if short and experiment.state == ExperimentState.COMPLETED:
        return "It ended below its budget: its time ran out, or no new variant was left."
    return ""


def _trouble(summary: pb.ExperimentSummary, goal: str) -> str:
    """Says why the run is no success, or returns ""."""
    experiment = summary.experiment
    if experiment.state == ExperimentState.FAILED:
        again = " Once that is put right, the same command resumes it." * bool(experiment.generator)
        return f"The experiment has failed. {experiment.failure_reason}".strip() + again
    wanted = experiment.stop.reason in (Reason.REASON_REQUESTED, Reason.REASON_TARGET_SCORE)
    if summary.failed_count and summary.failed_count == summary.evaluated_count:
        return "No candidate succeeded. `ae results failed` shows why."
    if not (summary.evaluated_count or summary.pending_count or wanted or goal):
        return "No candidate was evaluated."
    return ""
