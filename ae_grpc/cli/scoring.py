"""`ae program evaluate`, `acquire` and `submit`: a worker's steps, by hand."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from ae_grpc import v1alpha as pb
from ae_grpc.cli.arguments import Experiment, WithinExperiment
from ae_grpc.cli.evaluating import Evaluating
from ae_grpc.cli.invocation import Invocation, Status, command
from ae_grpc.cli.showing import describe_evaluation, show_programs
from ae_grpc.errors import Error
from ae_grpc.names import ExperimentName
from ae_grpc.results.documents import as_json
from ae_grpc.results.exporting import write_files
from ae_grpc.results.naming import find_program, find_summary, nickname
from ae_grpc.results.ranking import get_seed, main_metric, measured_scores
from ae_grpc.scores import failure_of, make_evaluation, scores_of
from ae_grpc.task.reading import read_text
from ae_grpc.task.rules import MAX_CONCURRENCY
from ae_grpc.task.seed import read_seed
from ae_grpc.worker import tokens


@command
async def evaluate(
    ae: Invocation,
    evaluating: Evaluating,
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
        program = await ae.client.get_program(
            await find_program(ae.client, program_name, experiment)
        )
        summary = await ae.client.get_summary(ExperimentName.within(program.name))
        task = evaluating.task_of(
            summary.experiment, await get_seed(ae.client, summary), program_dir
        )
    else:
        content = pb.AlphaEvolveProgramContent()
        if program_file:
            content.files.add(
                path=f"initial_program{program_file.suffix}", content=read_text(program_file)
            )
        folder = evaluating.folder(program_dir)
        task = evaluating.load(folder, seed=content if program_file else None)
        program = pb.AlphaEvolveProgram(name="seed", content=task.seed)
    with evaluating.locally(task, workers=1) as evaluator:
        program.evaluation.CopyFrom(await evaluator.evaluate(program))
    scores, failure = measured_scores(program, pb.Scoring()), failure_of(program.evaluation)
    document = {
        "success": not failure,
        "score": scores.get(task.settings.metric, next(iter(scores.values()), None)),
        "scores": [{"metric": metric, "score": score} for metric, score in scores.items()],
        "insights": as_json(program.evaluation.insights).get("insights", []),
        "error": failure or None,
    }
    ae.output.result(document, *describe_evaluation(program.evaluation, scores))
    if failure:
        raise typer.Exit(Status.FAILED)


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
    summary = await find_summary(ae.client, experiment)
    programs = await ae.client.acquire_programs(summary.experiment.name, count)
    for each in programs:
        tokens.keep(each)
        if program_dir:
            write_files(program_dir / nickname(each.name), each.content)
    show_programs(ae.output, programs, summary)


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
    evaluation = make_evaluation(_scores(score or [], main_metric(summary.scoring) or "score"))
    if program_dir and not program:
        seed = await ae.client.create_program(parent, read_seed(program_dir), evaluation)
        return show_programs(ae.output, [seed], await ae.client.get_summary(parent))
    main = "" if summary.scoring.inferred else main_metric(summary.scoring)
    if not failure and (
        flaw := failure_of(evaluation)
        or (main and main not in scores_of(evaluation) and f"{main} is missing")
    ):
        raise Error(f"Those scores would be a failure ({flaw}).", remedy="If it is, use --failure.")
    name = await find_program(ae.client, program, parent)
    token = lock_token or tokens.recall(name)
    result = pb.Result(program=name, lock_token=token, evaluation=evaluation, failure=failure)
    (receipt,) = await ae.client.record_evaluations(parent, [result])
    if receipt.outcome != pb.Receipt.OUTCOME_STORED:
        raise Error(f"The result was not stored. {receipt.message}")
    tokens.forget(name)
    return ae.output.result(as_json(receipt), f"Recorded the result for {nickname(name)}.")


def _scores(given: list[str], main: str) -> dict[str, float]:
    try:
        pairs = (each.rpartition("=") for each in given)
        return {metric or main: float(value) for metric, _, value in pairs}
    except ValueError:
        raise typer.BadParameter("--score takes a number, or METRIC=NUMBER.") from None
