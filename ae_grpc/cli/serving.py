"""What `ae run` and `ae experiment run` share: serving an experiment, and the closing report."""

import asyncio
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated

import typer
from rich.text import Text

from ae_grpc.cli.invocation import InterruptedRunError, Status
from ae_grpc.cli.output import Output, text
from ae_grpc.cli.progress import RunProgress
from ae_grpc.client.aio import AsyncClient
from ae_grpc.evaluation.cluster import RayEvaluator
from ae_grpc.evaluation.evaluator import Evaluator
from ae_grpc.evaluation.limits import Limits, cores
from ae_grpc.evaluation.local import LocalEvaluator
from ae_grpc.names import ProgramName
from ae_grpc.results.diff import unified_diff
from ae_grpc.results.naming import nickname
from ae_grpc.results.ranking import Standing, get_standing
from ae_grpc.results.tally import Tally
from ae_grpc.states import ExperimentState
from ae_grpc.task.folder import Task
from ae_grpc.worker.loop import Worker
from ae_grpc.worker.persistence import Persistence

_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}


@dataclass(frozen=True)
class Serving:
    workers: Annotated[
        int | None, typer.Option(help="Evaluations at once. Default: one for each core.", min=1)
    ] = None
    stall_limit: Annotated[
        float | None, typer.Option(help="Exit with status 3 after this many idle seconds.", min=0.1)
    ] = None
    ray: Annotated[
        str | None, typer.Option(help="Evaluate on the Ray cluster at this address, or `auto`.")
    ] = None
    ray_cpus: Annotated[float, typer.Option(help="CPUs for each candidate.", min=0.001)] = 1
    ray_gpus: Annotated[float, typer.Option(help="GPUs for each candidate.", min=0)] = 0

    def slots(self, task: Task) -> int:
        in_flight = max(1, task.config.run_settings.concurrency)
        return min(in_flight, self.workers or (in_flight if self.ray else cores()))

    def evaluator(self, task: Task, limits: Limits) -> AbstractContextManager[Evaluator]:
        if self.ray:
            return RayEvaluator(
                task, limits, address=self.ray, cpus=self.ray_cpus, gpus=self.ray_gpus
            )
        return LocalEvaluator(task, limits, workers=self.slots(task))

    async def attend(
        self,
        client: AsyncClient,
        experiment: str,
        task: Task,
        evaluator: Evaluator,
        output: Output,
        again: str = "run the same command again",
    ) -> None:
        """Serves an experiment to its end, with progress, and reports what it found."""
        persist = Persistence(output.notice)
        try:
            standing = await persist(lambda: get_standing(client, experiment))
            with RunProgress(output, tally := Tally(standing)) as progress:
                await Worker(
                    client,
                    experiment,
                    evaluator,
                    workers=self.slots(task),
                    resume=True,
                    stall_limit=self.stall_limit,
                    notify=output.notice,
                    on_event=progress.on_event,
                    cursor=standing.summary.cursor,
                ).run()
            standing = await persist(lambda: get_standing(client, experiment))
        except asyncio.CancelledError:
            raise InterruptedRunError(
                f"Interrupted. {nickname(experiment)} is still live, and its results are kept.",
                remedy=f"To go on, {again}.",
            ) from None
        _report(output, standing, tally)


def _report(output: Output, standing: Standing, tally: Tally) -> None:
    summary, experiment = standing.summary, standing.summary.experiment
    state = ExperimentState.Name(experiment.state)
    seed_score, best_score = standing.score_of(standing.seed), standing.score_of(standing.best)
    document = {
        "experiment": experiment.name,
        "nickname": nickname(experiment.name),
        "state": state,
        "generator": experiment.generator,
        "failure_reason": experiment.failure_reason,
        "metric": standing.metric,
        "total_evaluated": summary.evaluated_count,
        "total_failed": summary.failed_count,
        "failures": dict(tally.causes),
        "seed_score": seed_score,
        "best_score": best_score,
        "best_program": standing.best.name,
    }
    diff = unified_diff(standing.seed.content, standing.best.content).splitlines()
    verdict = f"Best {standing.metric}: {best_score}, from the seed's {seed_score}"
    output.result(
        document,
        Text("\n").join(text(line, _DIFF_STYLES.get(line[:1], "")) for line in [*diff, ""]),
        f"{document['nickname']} is {state}: {summary.evaluated_count} candidates evaluated, "
        f"{summary.failed_count} failed{tally.why}.",
        text(f"{verdict} (program {ProgramName(standing.best.name).id}).", "bold")
        if standing.best is not standing.seed
        else f"No candidate beat the seed's {standing.metric} of {seed_score}.",
    )
    if undelivered := summary.pending_count + summary.rejected_count:
        output.notice(f"{undelivered} results did not reach upstream. See `ae proxy status`.")
    if experiment.state == ExperimentState.FAILED:
        output.notice(f"The experiment has failed. {experiment.failure_reason}".strip())
        raise typer.Exit(Status.FAILED)
    if summary.evaluated_count < tally.budget:
        output.notice(
            "It ended below its budget: its time ran out, or no new variant could be made."
        )
