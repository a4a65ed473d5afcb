"""`ae worker` and `ae sidecar`, which run until they get a signal."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Annotated

import typer

from ae_grpc.api.labels import parse_labels, spell_labels
from ae_grpc.cli.arguments import OutageLimit, Workers, not_nan
from ae_grpc.cli.evaluator_options import EvaluatorOptions, RankingOptions, TaskArgument
from ae_grpc.cli.invocation import Invocation, command
from ae_grpc.evaluation.evaluator import cores, evaluate_seed
from ae_grpc.worker.health import DEFAULT_OUTAGE_LIMIT
from ae_grpc.worker.loop import DEFAULT_DRAIN_SECONDS, Worker


@dataclass(frozen=True)
class ServiceOptions:
    workers: Workers = None
    outage_limit: OutageLimit = DEFAULT_OUTAGE_LIMIT
    drain_seconds: Annotated[
        float,
        typer.Option(
            help="How long evaluations get to finish after a signal.",
            min=0,
            max=1e6,
            callback=not_nan,
        ),
    ] = DEFAULT_DRAIN_SECONDS
    any_version: Annotated[
        bool, typer.Option("--any-version", help="Also serve other versions of the task.")
    ] = False


@command
async def worker(
    ae: Invocation,
    task_dir: TaskArgument,
    label: Annotated[
        list[str],
        typer.Option(help="A label that it must have. Can be repeated.", metavar="KEY=VALUE"),
    ],
    evaluator_options: EvaluatorOptions,
    options: ServiceOptions,
) -> None:
    """Evaluate for every experiment that has these labels, later ones too, until a signal."""
    labels, task = parse_labels(label), evaluator_options.load(task_dir)
    workers = options.workers or cores()
    with (
        evaluator_options.locally(task, workers) as evaluator,
        contextlib.suppress(asyncio.CancelledError),
    ):
        await evaluate_seed(task.seed, evaluator)  # A worker that cannot score must not lease.
        ae.output.notice(f"Waiting for experiments with {spell_labels(labels)}.")
        await Worker(
            ae.client,
            labels,
            evaluator,
            workers=workers,
            outage_limit=options.outage_limit,
            drain_seconds=options.drain_seconds,
            any_version=options.any_version,
            notify=ae.output.notice,
        ).run()


@command
async def sidecar(
    ae: Invocation,
    task_dir: TaskArgument,
    evaluator_options: EvaluatorOptions,
    ranking: RankingOptions,
    options: ServiceOptions,
    listen: Annotated[
        str,
        typer.Option(
            help="unix:PATH, or HOST:PORT on loopback with AE_SIDECAR_TOKEN. "
            "Default: sidecar.sock in the state folder.",
            metavar="ADDRESS",
        ),
    ] = "",
) -> None:
    """Serve a task's evaluator, with its sandbox and judge, to a worker in any language."""
    from ae_grpc.sidecar.server import serve_evaluator  # Only this command needs a server.

    task, workers = ranking.applied_to(evaluator_options.load(task_dir)), options.workers or cores()
    with (
        evaluator_options.locally(task, workers) as evaluator,
        contextlib.suppress(asyncio.CancelledError),
    ):
        await serve_evaluator(
            evaluator,
            listen,
            workers=workers,
            outage_limit=options.outage_limit,
            drain_seconds=options.drain_seconds,
            any_version=options.any_version,
            on_ready=lambda address: ae.output.result({"address": address}, address),
            notify=ae.output.notice,
        )
