"""The options of every command that runs an evaluator."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import typer

import ae_grpc
from ae_grpc import aio
from ae_grpc import v1alpha as pb
from ae_grpc.cli.access import offer_approval
from ae_grpc.client.aio import AsyncClient
from ae_grpc.evaluation.evaluator import Limits
from ae_grpc.run.setup import limits_over, stored_limits
from ae_grpc.task.evaluators import folder_of
from ae_grpc.task.folder import Task
from ae_grpc.task.settings import Protection

TaskOption = Annotated[
    Path | None,
    typer.Option(help="The task's other files. Default: the evaluator's folder, or this one."),
]
TaskArgument = Annotated[Path, typer.Argument(help="The folder with the seed and its evaluator.")]
NoProbe = Annotated[
    bool, typer.Option("--no-probe", help="Launch even if a broken candidate scores like the seed.")
]


@dataclass(frozen=True)
class EvaluatorOptions:
    evaluator: Annotated[
        str | None,
        typer.Option(help="A script, FILE.py:FUNCTION, MODULE:FUNCTION or a command."),
    ] = None
    extra_evaluator_args: Annotated[
        str | None, typer.Option(help="More arguments for a script or a command, in one string.")
    ] = None
    holdout: Annotated[
        str | None, typer.Option(help="A second evaluator, for a run's winner. '' is none.")
    ] = None
    timeout: Annotated[
        float | None,
        typer.Option(help="Seconds for one evaluation. Default: 1800.", min=0.001, max=1e9),
    ] = None
    memory_mb: Annotated[
        int | None,
        typer.Option(help="Memory for one evaluation. Default: its share of the machine.", min=1),
    ] = None
    file_mb: Annotated[
        int | None,
        typer.Option(help="The largest file that it may write. Default: 1024.", min=1, max=2**30),
    ] = None
    disk_mb: Annotated[
        int | None,
        typer.Option(help="Disk for all of its files. Default: its share of the space.", min=1),
    ] = None
    max_processes: Annotated[
        int | None,
        typer.Option(
            help="Processes that it may have at once. Default: 1000.", min=1, max=2**31 - 1
        ),
    ] = None
    cores: Annotated[
        int | None, typer.Option(help="Cores that it has to itself, for steadier times.", min=1)
    ] = None
    allow_read: Annotated[
        list[Path] | None, typer.Option(help="A path that it may read. Can be repeated.")
    ] = None
    allow_write: Annotated[
        list[Path] | None, typer.Option(help="A path or device that it may write. Can be repeated.")
    ] = None
    allow_network: Annotated[
        bool, typer.Option("--allow-network", help="Let it open connections.")
    ] = False
    allow_gpu: Annotated[bool, typer.Option("--allow-gpu", help="Let it use the GPUs.")] = False
    pass_env: Annotated[
        list[str] | None, typer.Option(help="A variable, as NAME or NAME=VALUE. Can be repeated.")
    ] = None
    no_screening: Annotated[
        bool, typer.Option("--no-screening", help="Run candidates that add eval or its kin.")
    ] = False
    protection: Annotated[
        Protection | None,
        typer.Option(help="How to keep the evaluator safe. Default: the best that a trial allows."),
    ] = None
    no_sandbox: Annotated[
        bool, typer.Option("--no-sandbox", help="Give candidates your files and the network.")
    ] = False
    backend: Annotated[
        Literal["local", "podman"], typer.Option(help="As in Google's CLI. Both are the sandbox.")
    ] = "local"

    def load(self, folder: Path, **options: Any) -> Task:
        arguments = self.extra_evaluator_args or ""
        return self._readied(
            Task.load(folder, evaluator=self.evaluator, arguments=arguments, **options)
        )

    def _readied(self, task: Task) -> Task:
        offer_approval(task, self.limits)
        if self.holdout is None:
            return task
        return replace(task, settings=replace(task.settings, holdout=self.holdout))

    def folder(self, given: Path | None) -> Path:
        return given or folder_of(self.evaluator or "")

    async def task_of(self, client: AsyncClient, experiment: str, folder: Path | None) -> Task:
        """Returns a local folder's task, with an experiment's own seed and config."""
        task = await aio.load_task(
            client,
            experiment,
            self.folder(folder),
            evaluator=self.evaluator,
            arguments=self.extra_evaluator_args or "",
        )
        return self._readied(task)

    def over(self, setup: pb.EvaluationSetup) -> Self:
        """Fills in a run's own limits, so that all of its workers score alike."""
        limits = limits_over(self.limits, stored_limits(setup))
        return replace(
            self,
            timeout=limits.timeout,
            memory_mb=limits.memory_mb,
            file_mb=limits.file_mb,
            disk_mb=limits.disk_mb,
            max_processes=limits.processes,
            cores=limits.cores,
        )

    def locally(self, task: Task, workers: int | None = None) -> "ae_grpc.LocalEvaluator":
        self.limits.require_system()  # Before an import that Windows could not carry out.
        return ae_grpc.LocalEvaluator(task, self.limits, workers=workers)

    @property
    def limits(self) -> Limits:
        return Limits(
            timeout=self.timeout,
            memory_mb=self.memory_mb,
            file_mb=self.file_mb,
            disk_mb=self.disk_mb,
            processes=self.max_processes,
            cores=self.cores,
            allow_read=self.allow_read or (),
            allow_write=self.allow_write or (),
            allow_network=self.allow_network,
            allow_gpu=self.allow_gpu,
            pass_env=self.pass_env or (),
            screen=not self.no_screening,
            sandbox=not self.no_sandbox,
            protection=self.protection,
        )


@dataclass(frozen=True)
class RankingOptions:
    metric: Annotated[str, typer.Option(help="The metric to rank by. Default: the first.")] = ""
    minimize: Annotated[
        list[str] | None, typer.Option(help="A metric on which lower is better. Can be repeated.")
    ] = None

    def applied_to(self, task: Task) -> Task:
        return task.ranked_by(self.metric, self.minimize or ())
