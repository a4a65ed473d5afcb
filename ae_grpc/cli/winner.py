"""`ae results verify` and `ae results apply`."""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from ae_grpc.cli.arguments import ExperimentOrTasks
from ae_grpc.cli.evaluating import Evaluating, TaskOption
from ae_grpc.cli.invocation import Invocation, command
from ae_grpc.cli.output import table
from ae_grpc.errors import Error
from ae_grpc.results import verifying
from ae_grpc.results.applying import plan_change
from ae_grpc.results.naming import find_program, find_run, nickname
from ae_grpc.results.ranking import beats, best_programs, get_standing, why_failed


@command
async def verify(
    ae: Invocation,
    evaluating: Evaluating,
    experiment: ExperimentOrTasks = "",
    task_dir: TaskOption = None,
    top: Annotated[int, typer.Option(help="How many leaders.", min=1, max=20)] = 3,
    rounds: Annotated[
        int, typer.Option(help="Each runs every program twice.", min=3, max=1000)
    ] = 5,
) -> None:
    """Run the leaders again, interleaved with the seed, and say whether the gain is real."""
    name = await find_run(ae.client, experiment, evaluating.folder(task_dir))
    ae.output.notice(f"Verifying {nickname(name)}.")
    standing = await get_standing(ae.client, name)
    ranked = await best_programs(ae.client, name, standing.metric, top)
    leaders = [each for each in ranked if beats(each, standing.seed, standing.metric)]
    verdicts = []
    if leaders:
        task = evaluating.task_of(standing.summary.experiment, standing.seed, task_dir)
        with evaluating.locally(task, workers=1) as evaluator:
            verdicts = await verifying.verify(
                evaluator,
                standing.seed,
                leaders,
                standing.summary.scoring.metrics[0],
                rounds,
                lambda number: ae.output.notice(f"Round {number} of {rounds}."),
            )
    if verdicts and all(each.failure for each in verdicts):
        raise Error(f"No leader could be measured ({verdicts[0].failure}).")
    winner = max((v for v in verdicts if v.confirmed), key=lambda v: v.gain or 0, default=None)
    document = {
        "metric": standing.metric,
        "gain": bool(winner),
        "winner": winner and winner.program,
    }
    ae.output.result(
        document | {"programs": [dataclasses.asdict(each) for each in verdicts]},
        *([_table(standing.metric, verdicts)] if verdicts else []),
        f"{nickname(winner.program)} gains {winner.gain:.4g} on the seed's {winner.seed_score:.7g}."
        if winner
        else "There is no gain over the seed that can be told from noise.",
    )


@command
async def apply(
    ae: Invocation,
    experiment: ExperimentOrTasks = "",
    task_dir: Annotated[Path, typer.Option(help="The folder that the seed came from.")] = Path(),
    program: Annotated[str, typer.Option(help="Another program than the best.")] = "",
    patch: Annotated[
        bool, typer.Option("--patch", help="Print a patch for `git apply`, and write nothing.")
    ] = False,
) -> None:
    """Write the best program into your source, unless that has changed since the seed."""
    name = await find_run(ae.client, experiment, task_dir)
    standing = await get_standing(ae.client, name)
    chosen = standing.best
    if program:
        chosen = await ae.client.get_program(await find_program(ae.client, program, name))
        if standing.score_of(chosen) is None and chosen.name != standing.seed.name:
            raise Error(f"{nickname(chosen.name)} has no score. {why_failed(chosen)}".strip())
    elif chosen is standing.seed:
        raise Error(f"No candidate of {nickname(name)} has beaten the seed, so none is applied.")
    change = plan_change(task_dir, standing.seed.content, chosen.content)
    score = standing.score_of(chosen)
    document = {"program": chosen.name, "score": score, "files": change.paths}
    if patch:
        text = change.patch()
        return ae.output.verbatim(document | {"patch": text}, text)
    change.write()
    what = f"{nickname(chosen.name)} of {nickname(name)} ({standing.metric} {score})"
    said = f"Wrote {what} to {', '.join(change.paths)}." if change.paths else f"{what} is there."
    return ae.output.result(document, said)


def _table(metric: str, verdicts: list[verifying.Verdict]) -> str:
    rows = (
        (nickname(each.program), "", "", each.failure)
        if each.failure
        else (
            nickname(each.program),
            f"{each.score:.7g}",
            f"{each.gain:.4g}",
            f"{each.low:.4g} to {each.high:.4g}",
        )
        for each in verdicts
    )
    return table(("Program", metric, "Gain", f"{verifying.CONFIDENCE:.0%} interval"), rows)
