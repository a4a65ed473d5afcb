"""What `ae run` and `ae experiment run` share: serving an experiment, and the closing report."""

import asyncio
import math
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from ae_grpc.cli.evaluating import Evaluating
from ae_grpc.cli.invocation import InterruptedRunError, Invocation, Status
from ae_grpc.cli.output import Output, coloured_diff, text
from ae_grpc.cli.progress import RunProgress
from ae_grpc.content import texts_of
from ae_grpc.evaluation.cluster import RayEvaluator
from ae_grpc.evaluation.evaluator import Evaluator
from ae_grpc.evaluation.limits import cores
from ae_grpc.results.diff import unified_diff
from ae_grpc.results.naming import nickname
from ae_grpc.results.ranking import Standing
from ae_grpc.results.tally import Tally, tokens_of
from ae_grpc.states import ENDED, ExperimentState
from ae_grpc.task.folder import Task
from ae_grpc.worker.attendance import Attendance, Goals


@dataclass(frozen=True)
class Serving:
    workers: Annotated[
        int | None, typer.Option(help="Evaluations at once. Default: one for each core.", min=1)
    ] = None
    target_score: Annotated[
        float | None, typer.Option(help="Stop taking work once the main metric reaches this.")
    ] = None
    max_tokens: Annotated[
        int | None, typer.Option(help="Stop taking work once this many have been used.", min=1)
    ] = None
    max_iterations: Annotated[
        int, typer.Option(help="Stop after this many candidates. 0 is no limit.", min=0)
    ] = 0
    stall_limit: Annotated[
        float | None, typer.Option(help="Exit with status 3 after this many idle seconds.", min=0.1)
    ] = None
    dashboard: Annotated[
        Path | None, typer.Option(help="Keep the progress in this Markdown file.")
    ] = None
    ray: Annotated[
        str | None, typer.Option(help="Evaluate on the Ray cluster at this address, or `auto`.")
    ] = None
    ray_cpus: Annotated[float, typer.Option(help="CPUs for each candidate.", min=0.001)] = 1
    ray_gpus: Annotated[float, typer.Option(help="GPUs for each candidate.", min=0)] = 0

    def __post_init__(self) -> None:
        if not math.isfinite(self.target_score or 0):
            raise typer.BadParameter("--target-score must be a finite number.")
        if self.dashboard and (self.dashboard.is_dir() or not self.dashboard.parent.is_dir()):
            raise typer.BadParameter(f"--dashboard cannot write {self.dashboard}.")

    def slots(self, task: Task) -> int:
        in_flight = max(1, task.config.run_settings.concurrency)
        return min(in_flight, self.workers or (in_flight if self.ray else cores()))

    def evaluator(self, task: Task, evaluating: Evaluating) -> AbstractContextManager[Evaluator]:
        if self.ray:
            return RayEvaluator(
                task, evaluating.limits, address=self.ray, cpus=self.ray_cpus, gpus=self.ray_gpus
            )
        return evaluating.locally(task, workers=self.slots(task))

    async def attend(
        self,
        ae: Invocation,
        experiment: str,
        task: Task,
        evaluator: Evaluator,
        again: str = "run the same command again",
    ) -> None:
        """Serves an experiment to its end or to a goal, and reports what it found."""
        goals = Goals(self.target_score, self.max_tokens, self.max_iterations or None)
        try:
            attendance = await Attendance.begin(ae.client, experiment, goals, ae.output.notice)
            with RunProgress(ae.output, attendance.tally, self.dashboard) as progress:
                standing = await attendance.serve(
                    evaluator, progress.show, workers=self.slots(task), stall_limit=self.stall_limit
                )
        except asyncio.CancelledError:
            raise InterruptedRunError(
                f"Interrupted. {nickname(experiment)} is still live, and its results are kept.",
                remedy=f"To go on, {again}.",
            ) from None
        _report(ae.output, standing, attendance.tally, attendance.reached)


def _report(output: Output, standing: Standing, tally: Tally, goal: str) -> None:
    summary, experiment = standing.summary, standing.summary.experiment
    state = ExperimentState.Name(experiment.state)
    seed_score, best_score = standing.score_of(standing.seed), standing.score_of(standing.best)
    stopped = goal if experiment.state not in ENDED else ""
    document = {
        "experiment": experiment.name,
        "nickname": nickname(experiment.name),
        "state": state,
        "stopped_at": stopped,
        "generator": experiment.generator,
        "failure_reason": experiment.failure_reason,
        "metric": standing.metric,
        "total_evaluated": summary.evaluated_count,
        "total_failed": summary.failed_count,
        "failures": dict(tally.causes),
        "tokens": tokens_of(experiment),
        "seed_score": seed_score,
        "best_score": best_score,
        "best_program": standing.best.name,
    }
    verdict = f"Best {standing.metric}: {best_score} ({nickname(standing.best.name)})"
    output.result(
        document,
        coloured_diff(
            unified_diff(texts_of(standing.seed.content), texts_of(standing.best.content))
        ),
        f"{document['nickname']} is {state}: {summary.evaluated_count} candidates evaluated, "
        f"{summary.failed_count} failed{tally.why}.",
        text(verdict + ("." if seed_score is None else f", from the seed's {seed_score}."), "bold")
        if standing.best is not standing.seed
        else f"No candidate beat the seed's {standing.metric} of {seed_score}.",
    )
    if undelivered := summary.pending_count + summary.rejected_count:
        output.notice(f"{undelivered} results have not reached upstream. See `ae proxy status`.")
    if experiment.state == ExperimentState.FAILED:
        output.notice(f"The experiment has failed. {experiment.failure_reason}".strip())
        raise typer.Exit(Status.FAILED)
    if stopped:
        budget = experiment.config.run_settings.max_programs
        billing = f" Google may go on generating, and billing, up to maxPrograms ({budget})."
        output.notice(f"Stopped taking work at {stopped}." + billing * (not experiment.generator))
    elif summary.evaluated_count < tally.budget:
        output.notice("It ended below its budget: its time ran out, or no new variant was left.")
