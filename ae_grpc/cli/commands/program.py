"""`ae program`."""

import contextlib
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from ae_grpc import aio
from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState
from ae_grpc.api.rules import MAX_CONCURRENCY
from ae_grpc.api.scores import (
    failure_of,
    insights_of,
    main_metric,
    make_evaluation,
    measured_scores,
)
from ae_grpc.cli.arguments import (
    Experiment,
    ExperimentOrNewest,
    PageSize,
    Program,
    Stale,
    WithinExperiment,
)
from ae_grpc.cli.evaluator_options import EvaluatorOptions
from ae_grpc.cli.invocation import Invocation, Status, command
from ae_grpc.cli.listing import show_programs
from ae_grpc.cli.output import coloured_diff, describe_evaluation, text
from ae_grpc.errors import TaskError
from ae_grpc.evaluation.evaluator import SEED_NAME
from ae_grpc.names import ExperimentName
from ae_grpc.results.attempts import headline, transcript
from ae_grpc.results.export import write_files
from ae_grpc.results.lookup import as_json, find_summary, nickname, program_as_json
from ae_grpc.results.ranking import in_order
from ae_grpc.task.seed import read_seed
from ae_grpc.task.settings import read_text

program = typer.Typer(no_args_is_help=True)


@program.command("list")
@command
async def list_all(
    ae: Invocation,
    experiment: ExperimentOrNewest = "",
    state: Annotated[str, typer.Option(help="Only this state, such as COMPLETED.")] = "",
    order_by: Annotated[
        str, typer.Option("--order-by", "--order_by", help='Metrics, such as "accuracy desc".')
    ] = "",
    page_size: PageSize = 1000,
    allow_stale: Stale = False,
) -> None:
    """List programs, newest first unless an order is given."""
    summary = await find_summary(ae.client, experiment, allow_stale=allow_stale)
    programs = in_order(
        ae.client,
        summary,
        state=state,
        order_by=order_by,
        page_size=page_size,
        allow_stale=allow_stale,
    )
    await show_programs(ae.output, programs, summary)


@program.command()
@command
async def show(
    ae: Invocation,
    program: Program,
    experiment: WithinExperiment = "",
    code: Annotated[bool, typer.Option("--code", help="Show its source code.")] = False,
    insights: Annotated[bool, typer.Option("--insights", help="Show its insights.")] = False,
    prompts: Annotated[
        bool, typer.Option("--prompts", help="Show what its local model was asked, and said.")
    ] = False,
    output_file: Annotated[
        Path | None, typer.Option(help="Save its code. For several files, this is a folder.")
    ] = None,
) -> None:
    """Show a program's scores. With --json, all of it."""
    found = await aio.get_program(ae.client, program, experiment)
    summary = await ae.client.get_summary(ExperimentName.within(found.name))
    if output_file and len(found.content.files) == 1:
        output_file.write_bytes(found.content.files[0].content.encode())
    elif output_file:
        write_files(output_file, found.content)
    scores = measured_scores(found, summary.scoring)
    parents = ", ".join(map(nickname, found.parent_programs)) or "none"
    asked = ae.client.list_attempts(summary.experiment.name, found.name, omit_text=not prompts)
    attempts = [each async for each in asked]
    ae.output.result(
        program_as_json(found, summary.scoring) | {"attempts": [*map(as_json, attempts)]},
        text(f"{nickname(found.name)} is {ProgramState.Name(found.state)}.", "bold"),
        *filter(None, [found.name, f"Parents: {parents}", found.content.description]),
        *describe_evaluation(found.evaluation, scores, insights=insights),
    )
    for number, attempt in enumerate(attempts, 1):
        ae.output.say(f"Attempt {number}: {headline(attempt)}")
        for role, said in transcript(attempt):
            ae.output.say(text(f"\n{role}", "bold"))
            ae.output.say(said)
    for file in found.content.files if code else ():
        ae.output.say(text(f"\n{file.path}", "bold"))
        ae.output.say(file.content.removesuffix("\n"))


@program.command()
@command
async def diff(
    ae: Invocation,
    program: Program,
    experiment: WithinExperiment = "",
    seed: Annotated[bool, typer.Option("--seed", help="Compare with the seed instead.")] = False,
) -> None:
    """Show what a program changed in its first parent."""
    found = await aio.diff_program(ae.client, program, experiment, seed=seed)
    document = {"program": found.program, "base": found.base, "diff": found.text}
    ae.output.result(document, coloured_diff(found.text.removesuffix("\n")))


@program.command()
@command
async def evaluate(
    ae: Invocation,
    evaluator_options: EvaluatorOptions,
    program_dir: Annotated[
        Path | None, typer.Option(help="A task's folder. Its seed is the default program.")
    ] = None,
    program_file: Annotated[
        Path | None, typer.Option(help="One file, which is run as initial_program.")
    ] = None,
    program_name: Annotated[str, typer.Option(help="A program of an experiment.")] = "",
    experiment: WithinExperiment = "",
    work_dir: Annotated[
        Path | None,
        typer.Option(help="Where to make the workspace.", exists=True, file_okay=False),
    ] = None,
) -> None:
    """Score one program on this machine. The exit status is 1 if it fails."""
    if work_dir:
        tempfile.tempdir = str(work_dir)
    if program_name:
        program = await aio.get_program(ae.client, program_name, experiment)
        task = await evaluator_options.task_of(
            ae.client, ExperimentName.within(program.name), program_dir
        )
    else:
        content = pb.AlphaEvolveProgramContent()
        if program_file:
            content.files.add(
                path=f"initial_program{program_file.suffix}", content=read_text(program_file)
            )
        folder = evaluator_options.folder(program_dir)
        task = evaluator_options.load(folder, seed=_seed_for(content, folder))
        program = pb.AlphaEvolveProgram(
            name=SEED_NAME, content=content if program_file else task.seed
        )
    with evaluator_options.locally(task, workers=1) as evaluator:
        program.evaluation.CopyFrom(await aio.evaluate_program(evaluator, program))
    scores, failure = measured_scores(program, pb.Scoring()), failure_of(program.evaluation)
    document = {
        "success": not failure,
        "score": scores.get(task.settings.metric, next(iter(scores.values()), None)),
        "scores": [{"metric": metric, "score": score} for metric, score in scores.items()],
        "insights": [{"label": a, "text": b} for a, b in insights_of(program.evaluation)],
        "error": failure or None,
    }
    ae.output.result(document, *describe_evaluation(program.evaluation, scores))
    if failure:
        raise typer.Exit(Status.FAILED)


@program.command()
@command
async def acquire(
    ae: Invocation,
    experiment: Experiment,
    count: Annotated[int, typer.Option(help="The most to take.", min=1, max=MAX_CONCURRENCY)] = 1,
    program_dir: Annotated[
        Path | None, typer.Option(help="Save each in a folder of its nickname under this.")
    ] = None,
) -> None:
    """Take the candidates that are ready, for 30 minutes."""
    found = await aio.acquire_programs(ae.client, experiment, count, folder=program_dir)
    await show_programs(ae.output, found.programs, found.summary)


@program.command()
@command
async def submit(
    ae: Invocation,
    experiment: Experiment,
    score: Annotated[
        list[str] | None, typer.Option(help="VALUE, or METRIC=VALUE. Can be repeated.")
    ] = None,
    failure: Annotated[str, typer.Option(help="Why it failed, in place of scores.")] = "",
    program: Annotated[str, typer.Option(help="The candidate that was acquired.")] = "",
    lock_token: Annotated[str, typer.Option(help="Default: the one that `acquire` got.")] = "",
    program_dir: Annotated[
        Path | None, typer.Option(help="Without --program: a seed to create.")
    ] = None,
) -> None:
    """Record a candidate's scores as measured, or give an experiment its seed."""
    if not (score or failure) or not (program or program_dir):
        raise typer.BadParameter("Give --score or --failure, and --program or --program-dir.")
    summary = await find_summary(ae.client, experiment)
    parent = summary.experiment.name
    scores = _scores(score or [], main_metric(summary.scoring) or "score")
    if program_dir and not program:
        seed = await ae.client.create_program(
            parent, read_seed(program_dir), make_evaluation(scores)
        )
        return await show_programs(ae.output, [seed], await ae.client.get_summary(parent))
    receipt = await aio.submit_result(
        ae.client, parent, program, scores, failure=failure, lock_token=lock_token
    )
    return ae.output.result(
        as_json(receipt), f"Recorded the result for {nickname(receipt.program)}."
    )


def _scores(given: list[str], main: str) -> dict[str, float]:
    try:
        pairs = (each.rpartition("=") for each in given)
        return {metric or main: float(value) for metric, _, value in pairs}
    except ValueError:
        raise typer.BadParameter("--score takes a number, or METRIC=NUMBER.") from None


def _seed_for(
    given: pb.AlphaEvolveProgramContent, folder: Path
) -> pb.AlphaEvolveProgramContent | None:
    """A file stands in for the seed only where there is none, since a seed is trusted."""
    with contextlib.suppress(TaskError):
        if [each.path for each in read_seed(folder).files] == [each.path for each in given.files]:
            return None
    return given if given.files else None
