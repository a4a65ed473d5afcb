"""What `ae run` and `ae experiment run` share: their options, and following the run."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

import ae_grpc
from ae_grpc.cli.arguments import OutageLimit, Workers, not_nan
from ae_grpc.cli.budget_options import require_finite_target
from ae_grpc.cli.evaluator_options import EvaluatorOptions
from ae_grpc.cli.invocation import InterruptedRunError, Invocation, Status
from ae_grpc.cli.output import Output
from ae_grpc.cli.progress import RunProgress, report_run
from ae_grpc.evaluation.evaluator import cores
from ae_grpc.evaluation.protected import ProtectedEvaluator
from ae_grpc.results.lookup import nickname
from ae_grpc.results.verify import Effort
from ae_grpc.run.attend import AttendOptions, Observer
from ae_grpc.run.finish import Conclusion
from ae_grpc.run.follow import Goals, Tally
from ae_grpc.task.folder import Task
from ae_grpc.worker.health import DEFAULT_OUTAGE_LIMIT


@dataclass(frozen=True)
class WorkerGoals:
    target_score: Annotated[
        float | None, typer.Option(help="Stop taking work once the main metric reaches this.")
    ] = None
    max_tokens: Annotated[
        int | None, typer.Option(help="Stop taking work once this many have been used.", min=1)
    ] = None

    def __post_init__(self) -> None:
        require_finite_target(self.target_score)


@dataclass(frozen=True)
class RunOptions:
    workers: Workers = None
    max_iterations: Annotated[
        int, typer.Option(help="Stop after this many candidates. 0 is no limit.", min=0)
    ] = 0
    stall_limit: Annotated[
        float | None, typer.Option(help="Exit with status 3 after this many idle seconds.", min=0.1)
    ] = None
    outage_limit: OutageLimit = DEFAULT_OUTAGE_LIMIT
    verify_seconds: Annotated[
        float,
        typer.Option(
            help="The time for measuring a noisy gain again. 0 skips it.", min=0, callback=not_nan
        ),
    ] = Effort.seconds
    dashboard: Annotated[
        Path | None, typer.Option(help="Keep the progress in this Markdown file.")
    ] = None
    ray: Annotated[
        str | None, typer.Option(help="Evaluate on the Ray cluster at this address, or `auto`.")
    ] = None
    ray_cpus: Annotated[float, typer.Option(help="CPUs for each candidate.", min=0.001)] = 1
    ray_gpus: Annotated[float, typer.Option(help="GPUs for each candidate.", min=0)] = 0

    def __post_init__(self) -> None:
        if self.dashboard and (self.dashboard.is_dir() or not self.dashboard.parent.is_dir()):
            raise typer.BadParameter(f"--dashboard cannot write {self.dashboard}.")

    def slots(self, task: Task) -> int:
        return task.slots(self.workers or (None if self.ray else cores()))

    def evaluator(self, task: Task, evaluator_options: EvaluatorOptions) -> ProtectedEvaluator:
        if self.ray:
            return ae_grpc.RayEvaluator(
                task,
                evaluator_options.limits,
                address=self.ray,
                cpus=self.ray_cpus,
                gpus=self.ray_gpus,
            )
        local = evaluator_options.locally(task, workers=self.slots(task))
        local.warm_up()  # Beside the proxy, which may have to start too.
        return local

    @contextlib.contextmanager
    def attending(
        self,
        ae: Invocation,
        task: Task,
        again: Callable[[str], str] = lambda _: "run the same command again",
        own: WorkerGoals = WorkerGoals(),
    ) -> Iterator[AttendOptions]:
        """Gives the options that show and report a run. `again` says how to go on with one."""
        shown = _ShownRun(ae.output, self.dashboard)
        try:
            yield AttendOptions(
                workers=self.slots(task),
                goals=Goals(own.target_score, own.max_tokens, self.max_iterations or None),
                stall_limit=self.stall_limit,
                outage_limit=self.outage_limit,
                verify_seconds=self.verify_seconds,
                observer=shown,
            )
        except asyncio.CancelledError:
            if shown.is_reported:
                raise typer.Exit(Status.INTERRUPTED) from None
            if not (name := shown.nickname):
                raise
            raise InterruptedRunError(
                f"Interrupted. {name} is still live, and its results are kept.",
                remedy=f"To go on, {again(name)}. To end it, run `ae experiment stop {name}`.",
            ) from None


@dataclass
class _ShownRun(Observer):
    output: Output
    markdown: Path | None
    nickname: str = ""
    is_reported: bool = False

    def joined(self, experiment: str) -> None:
        self.nickname = nickname(experiment)

    @contextlib.contextmanager
    def serving(self, tally: Tally) -> Iterator[Callable[[], None]]:
        with RunProgress(self.output, tally, self.markdown) as progress:
            yield progress.show

    def concluded(self, conclusion: Conclusion, tally: Tally, goal: str) -> None:
        self.is_reported = True
        report_run(self.output, conclusion, tally, goal)
