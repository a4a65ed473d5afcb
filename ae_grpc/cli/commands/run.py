"""`ae run` and `ae demo`."""

from typing import Annotated

import typer

from ae_grpc import aio
from ae_grpc.api import rules
from ae_grpc.api.generation import Generation
from ae_grpc.api.labels import parse_labels
from ae_grpc.cli.arguments import Yes, not_empty
from ae_grpc.cli.budget_options import BudgetOptions, ClearLimits
from ae_grpc.cli.elsewhere import reaching
from ae_grpc.cli.evaluator_options import EvaluatorOptions, NoProbe, RankingOptions, TaskArgument
from ae_grpc.cli.folder_model import choose_generation
from ae_grpc.cli.invocation import GeneratorOptions, Invocation, command
from ae_grpc.cli.run_options import RunOptions
from ae_grpc.client.target import Target
from ae_grpc.demo import CIRCLES
from ae_grpc.run.preflight import require_keys_closed
from ae_grpc.task.folder import Task
from ae_grpc.task.settings import add_default_models


@command
async def run(
    ae: Invocation,
    task_dir: TaskArgument,
    evaluator_options: EvaluatorOptions,
    ranking: RankingOptions,
    run_options: RunOptions,
    budget_options: BudgetOptions,
    generator: GeneratorOptions,
    local: Annotated[bool, typer.Option("--local", help="Use the private local engine.")] = False,
    max_programs: Annotated[
        int | None,
        typer.Option(help="The budget, the seed included. Default: 100.", min=2, max=2**31 - 1),
    ] = None,
    concurrency: Annotated[
        int | None,
        typer.Option(help="Candidates in flight. Default: --workers, or 1.", min=1, max=2**31 - 1),
    ] = None,
    new: Annotated[
        bool, typer.Option("--new", help="Leave an unfinished run, and start anew.")
    ] = False,
    join: Annotated[
        bool, typer.Option("--join", help="Join an unfinished run despite changes.")
    ] = False,
    earlier: Annotated[
        str | None,
        typer.Option("--from", help="Go on from this experiment's best programs.", metavar="NAME"),
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(help="A label for a new run. Can be repeated.", metavar="KEY=VALUE"),
    ] = None,
    clear_limits: ClearLimits = False,
    no_tuning: Annotated[
        bool, typer.Option("--no-tuning", help="Leave a local model's constants as they are.")
    ] = False,
    no_probe: NoProbe = False,
    yes: Yes = False,
) -> None:
    """Evolve a task's seed, and show the best program. Run it again to rejoin."""
    if new and join:
        raise typer.BadParameter("--new and --join contradict each other.")
    labels = parse_labels(label)
    ae.local, ae.generator = ae.local or local, generator
    task = evaluator_options.load(
        task_dir,
        max_programs=max_programs,
        concurrency=concurrency,
        default_concurrency=min(run_options.workers or 1, rules.MAX_CONCURRENCY),
    )
    model = choose_generation(ae, task, generator, yes=yes)
    require_keys_closed(task, model)
    add_default_models(task.config, ae.target.profile.models)
    if no_tuning:
        task.config.evolution_settings.no_tuning = True
    task, origin = ranking.applied_to(task), None
    if earlier is not None:
        async with reaching(ae, not_empty(earlier)) as (client, name):
            origin = await client.choose_origin(name)

    def confirm() -> None:
        files = "".join(f"\n  {f.path} ({len(f.content)} characters)" for f in task.seed.files)
        ae.output.notice(
            f"The problem description and these files go to {ae.client.engine}"
            f"{', with the evolve blocks of the earlier programs' if origin else ''}:{files}\n"
            f"Google bills for up to {task.config.run_settings.max_programs - 1} candidates."
        )
        if not (yes or ae.project):
            ae.output.confirm("Launch?")

    again = "run the same command again" + " without --new" * new
    with (
        run_options.evaluator(task, evaluator_options) as evaluator,
        run_options.attending(ae, task, lambda _: again) as attending,
    ):
        await aio.evolve(
            ae.client,
            task,
            evaluator,
            ae.output.notice,
            confirm=confirm,
            ask=lambda: None if yes else ae.output.confirm("Launch all the same?"),
            generator=model.source,
            outputs=[run_options.dashboard] if run_options.dashboard else [],
            probe=not no_probe,
            origin=origin,
            budget=budget_options.budget,
            clear_limits=clear_limits,
            labels=labels,
            new=new,
            join=join,
            **attending,
        )


@command
async def demo(ae: Invocation) -> None:
    """Pack 26 circles into a square, on the local engine."""
    ae.output.notice(
        "Packing 26 circles into a unit square, for the largest sum of radii.\n"
        "No language model is involved: the local engine changes constants and small expressions."
    )
    ae.target = Target.choose(local=True, generation=Generation())
    task = Task.load(CIRCLES, max_programs=500, concurrency=4)
    # Its candidates are our own code with other numbers, so it runs where there is no sandbox.
    run_options = RunOptions()
    with (
        run_options.evaluator(task, EvaluatorOptions(timeout=5, no_sandbox=True)) as evaluator,
        run_options.attending(
            ae, task, lambda name: f"run `ae --local experiment run {name} --task-dir {CIRCLES}`"
        ) as attending,
    ):
        await aio.evolve(ae.client, task, evaluator, ae.output.notice, new=True, **attending)
