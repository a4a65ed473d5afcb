"""`ae results verify`."""

from typing import Annotated

import typer

from ae_grpc import aio
from ae_grpc.cli.access import offer_approval
from ae_grpc.cli.arguments import (
    ExperimentOrTasks,
)
from ae_grpc.cli.conclusion import closing_lines, conclusion_as_json, leaders_table
from ae_grpc.cli.evaluator_options import EvaluatorOptions, TaskOption
from ae_grpc.cli.invocation import Invocation, command
from ae_grpc.results.verify import LEAST_ROUNDS, Effort


@command
async def verify(
    ae: Invocation,
    evaluator_options: EvaluatorOptions,
    experiment: ExperimentOrTasks = "",
    task_dir: TaskOption = None,
    top: Annotated[int, typer.Option(help="How many leaders.", min=1, max=20)] = Effort.top,
    rounds: Annotated[
        int, typer.Option(help="Each runs every program twice.", min=LEAST_ROUNDS, max=1000)
    ] = Effort.rounds,
) -> None:
    """Run the leaders again as the run did, in turn with the seed, and say if the gain is real."""
    found = await aio.verify_run(
        ae.client,
        evaluator_options.folder(task_dir),
        experiment,
        top=top,
        rounds=rounds,
        limits=evaluator_options.limits,
        evaluator=evaluator_options.evaluator,
        arguments=evaluator_options.extra_evaluator_args,
        holdout=evaluator_options.holdout,
        on_task=offer_approval,
        notify=ae.output.notice,
    )
    ae.output.result(
        conclusion_as_json(found),
        *([leaders_table(found)] if found.comparison.leaders else []),
        *closing_lines(found),
    )
