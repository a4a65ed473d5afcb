"""Measuring a run's winner again, and writing it into the task."""

import logging
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ae_grpc
from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.retrying import Notify
from ae_grpc.errors import Error
from ae_grpc.evaluation.evaluator import Limits
from ae_grpc.evaluation.protected import keep_to
from ae_grpc.results.apply import Change, holds, plan_change
from ae_grpc.results.lookup import find_program, find_run, nickname
from ae_grpc.results.ranking import Standing, get_standing, why_failed
from ae_grpc.results.verify import LEAST_ROUNDS, Effort
from ae_grpc.results.winner import describe_winner, verification_of
from ae_grpc.run.finish import Conclusion, Finisher
from ae_grpc.run.setup import (
    evaluator_changes,
    fingerprint_of,
    limits_over,
    setup_of,
    stored_limits,
    stored_task,
)
from ae_grpc.task.folder import Task

_log = logging.getLogger("ae_grpc")


async def verify_run(
    client: AsyncClient,
    folder: str | os.PathLike[str],
    experiment: str = "",
    *,
    top: int = Effort.top,
    rounds: int = Effort.rounds,
    limits: Limits | None = None,
    evaluator: str | None = None,
    arguments: str | None = None,
    holdout: str | None = None,
    on_task: Callable[[Task, Limits], None] = lambda task, limits: None,
    notify: Notify = _log.info,
) -> Conclusion:
    """Runs the leaders again as the run did, in turn with the seed. Raises if that shows nothing.

    The verdict is stored with the run, unless the evaluator or its files are not the run's own.

    Args:
        client: Of the proxy that has the run.
        folder: The task's.
        experiment: By default, the newest that was launched from that folder.
        top: How many leaders.
        rounds: Each runs every program twice.
        limits: Over those that the run has stored, which never say what a candidate may reach.
        evaluator: In place of the run's own, as are `arguments` and `holdout`.
        arguments: Further ones for a script or a command.
        holdout: A second evaluator, or "" for none.
        on_task: Sees what is about to run, and may approve its access.
        notify: Takes notices for people.
    """
    if top < 1 or rounds < LEAST_ROUNDS:
        raise Error(f"Verifying takes at least 1 leader and {LEAST_ROUNDS} rounds.")
    standing = await get_standing(client, name := await find_run(client, experiment, Path(folder)))
    limits = limits_over(limits or Limits(), stored_limits(standing.summary.evaluation_setup))
    task = stored_task(
        standing,
        Path(folder),
        limits,
        shared=not client.endpoint.revive,  # Only a private proxy can be started from here.
        evaluator=evaluator,
        arguments=arguments,
        holdout=holdout,
    )
    on_task(task, limits)
    used, stored = setup_of(task, limits), standing.summary.evaluation_setup
    changes = evaluator_changes(standing.summary, task, fingerprint_of(task, limits))
    if (evaluator or arguments) and not stored.evaluator:  # Nothing shows that it is the run's.
        changes = changes or ["evaluator, as far as is known"]
    notify(f"Verifying {nickname(name)} with {used.evaluator} {used.arguments}".strip())
    effort = Effort(top, rounds, seconds=math.inf, even_if_steady=True)
    limits.require_system()  # Before an import that Windows could not carry out.
    with ae_grpc.LocalEvaluator(task, limits, workers=1) as local:
        if not evaluator:
            keep_to(local, standing.summary)
        found = await Finisher(client, standing, effort, notify, changes).finish(task, local)
    if doubt := found.comparison.doubt:
        raise Error(
            f"Nothing is verified: {doubt}.",
            remedy="A run does not store --allow-read, --allow-write, --allow-network, "
            "--allow-gpu, --pass-env or --no-sandbox. Give any that it had again.",
        )
    return found


@dataclass(frozen=True)
class Applied:
    """A program of a run, and the `change` that puts it into a task's folder.

    Attributes:
        verified: Fresh measurements have shown this program's gain to be real.
    """

    standing: Standing
    program: pb.AlphaEvolveProgram
    change: Change
    verified: bool


async def apply_result(
    client: AsyncClient,
    folder: str | os.PathLike[str],
    experiment: str = "",
    *,
    program: str = "",
    add_files: bool = False,
    write: bool = True,
    notify: Notify = _log.warning,
) -> Applied:
    """Writes a program into the folder that its seed came from, unless that has changed since.

    Args:
        client: Of the proxy that has the run.
        folder: The task's.
        experiment: By default, the newest that was launched from that folder.
        program: By default the verified winner, or the search's best if none has been looked for.
            If fresh measurements have shown no gain, there is no default.
        add_files: Also write files that the seed does not have. Or they are `change.left_out`.
        write: If false, nothing is written, and `change.patch()` gives a patch.
        notify: Hears if the program is not the verified winner.
    """
    root = Path(folder)
    standing = await get_standing(client, name := await find_run(client, experiment, root))
    if program:
        chosen = await client.get_program(await find_program(client, program, name))
        if standing.score_of(chosen) is None and chosen.name != standing.seed.name:
            raise Error(f"{nickname(chosen.name)} has no score. {why_failed(chosen)}".strip())
    else:
        chosen = await _winner(client, standing)
    base = standing.seed.content
    if standing.summary.HasField("continuation") and not holds(root, base):
        base = (await client.get_origin(name)).base.program.content
    change = plan_change(root, base, chosen.content, add_files=add_files)
    if write:
        change.write()
    found = verification_of(standing.summary)
    verified = bool(found and found.confirmed and found.program == chosen.name)
    if not verified and (said := describe_winner(standing.summary)):
        notify(said)
    return Applied(standing, chosen, change, verified)


async def _winner(client: AsyncClient, standing: Standing) -> pb.AlphaEvolveProgram:
    summary, found = standing.summary, verification_of(standing.summary)
    if found and found.confirmed:
        return await client.get_program(found.program)
    if not found and standing.best is not standing.seed:
        return standing.best
    if summary.HasField("continuation"):  # Its seed is the earlier run's result.
        return standing.seed
    name = nickname(summary.experiment.name)
    if standing.best is standing.seed:
        raise Error(f"No candidate of {name} has beaten the seed, so none is applied.")
    raise Error(
        f"{name} has no winner, so none is applied. {describe_winner(summary)}",
        remedy="`ae results verify --rounds 20` can show a smaller gain. To take the search's best "
        f"all the same, add --program {nickname(standing.best.name)}.",
    )
