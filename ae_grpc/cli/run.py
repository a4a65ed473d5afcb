"""`ae run` and `ae demo`."""

from typing import Annotated

import typer

from ae_grpc.cli.arguments import Yes
from ae_grpc.cli.evaluating import Evaluating, Ranking, TaskArgument
from ae_grpc.cli.generating import Generating
from ae_grpc.cli.invocation import Invocation, command
from ae_grpc.cli.serving import Serving
from ae_grpc.client.connecting import Target
from ae_grpc.demo import CIRCLES
from ae_grpc.generation import Generation
from ae_grpc.task import rules
from ae_grpc.task.folder import Task
from ae_grpc.task.settings import add_default_models
from ae_grpc.worker.launching import Launcher, Unfinished


@command
async def run(
    ae: Invocation,
    task_dir: TaskArgument,
    evaluating: Evaluating,
    ranking: Ranking,
    serving: Serving,
    generating: Generating,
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
    yes: Yes = False,
) -> None:
    """Evolve a task's seed, and show the best program. Run it again to rejoin."""
    if new and join:
        raise typer.BadParameter("--new and --join contradict each other.")
    ae.local, ae.generating = ae.local or local, generating
    task = evaluating.load(
        task_dir,
        max_programs=max_programs,
        concurrency=concurrency,
        default_concurrency=min(serving.workers or 1, rules.MAX_CONCURRENCY),
    )
    add_default_models(task.config, ae.target.profile.models)
    unfinished = (
        Unfinished.LEAVE if new else Unfinished.JOIN if join else Unfinished.JOIN_IF_UNCHANGED
    )
    await _evolve(ae, ranking.applied_to(task), evaluating, serving, unfinished, yes=yes)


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
    await _evolve(ae, task, Evaluating(timeout=5, no_sandbox=True), Serving(), Unfinished.LEAVE)


async def _evolve(
    ae: Invocation,
    task: Task,
    evaluating: Evaluating,
    serving: Serving,
    unfinished: Unfinished,
    *,
    yes: bool = False,
) -> None:
    def confirm() -> None:
        files = "".join(f"\n  {f.path} ({len(f.content)} characters)" for f in task.seed.files)
        ae.output.notice(
            f"The problem description and these files go to {ae.client.engine}:{files}\n"
            f"Google bills for up to {task.config.run_settings.max_programs - 1} candidates."
        )
        if not (yes or ae.project):
            ae.output.confirm("Launch?")

    with serving.evaluator(task, evaluating, ae.output.notice) as evaluator:
        model = ae.generating.generation if ae.generating else Generation()
        generator = model.model_url + model.model
        launcher = Launcher(ae.client, task, evaluator, ae.output.notice, confirm, generator)
        experiment = await launcher.join_or_launch(unfinished)
        again = "run the same command again" + " without --new" * (unfinished is Unfinished.LEAVE)
        await serving.attend(ae, experiment, task, evaluator, again)
