"""What is checked and said before any launch, and by `ae check` too."""

import enum
import itertools
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.api import rules
from ae_grpc.api.blocks import replace_blocks
from ae_grpc.api.generation import Generation
from ae_grpc.api.scores import failure_of, scores_of
from ae_grpc.errors import TaskError
from ae_grpc.evaluation.protected import ProtectedEvaluator
from ae_grpc.evaluation.trial import Choice, stop_in
from ae_grpc.task.folder import Task
from ae_grpc.task.settings import Settings

_SENTINEL = re.compile(r"(?:10{6,}|9{6,})(?:\.0)?")  # Such as 1e9 or 999999.
_FLAG = re.compile(r"(?i)(?:^|[\W_])(?:success|successful(?:ly)?|valid|validity|compile[ds])$")
_NOT_CODE = "this is not code in any language )( ][\n"


class Level(enum.StrEnum):
    OK = "ok"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True)
class Finding:
    level: Level
    message: str


def ranking_notice(metrics: Collection[str], settings: Settings) -> str:
    """Says what the search will go for, or raises if the settings name no metric of the seed's."""
    main = rules.choose_metric(metrics, settings.metric, settings.minimize)
    if main in settings.minimize:
        said = f"Programs are ranked by {main}, and lower is better."
    else:
        said = f"Programs are ranked by {main}, and higher is better (or give --minimize)."
    return f"{said} --metric picks another." if len(metrics) > 1 and not settings.metric else said


def cascade_notice(seed: pb.AlphaEvolveProgramEvaluation, task: Task) -> str:
    """Says where the seed was stopped, or ""."""
    said = stop_in(seed, task)
    return f"The seed does not reach the last stage. {said}" if said else ""


def seed_doubt(scores: Mapping[str, float], settings: Settings) -> str:
    """Says why the seed's scores look like the evaluator's own way to report a failure, or ""."""
    main = rules.choose_metric(scores, settings.metric, settings.minimize)
    badness = scores[main] if main in settings.minimize else -scores[main]
    signs = [main] * bool(badness > 0 and _SENTINEL.fullmatch(f"{Decimal(repr(badness)):f}"))
    signs += [
        metric
        for metric, score in scores.items()
        if score == 0 and metric not in (main, *settings.minimize) and _FLAG.search(metric)
    ]
    said = ", ".join(f"{metric} = {scores[metric]:g}" for metric in signs)
    return said and f"The seed scores {said}, which looks like a failure."


def protection_notice(choice: Choice) -> str:
    split = " Only the code in the evolve blocks is the candidate's." * (
        choice.protection == "split"
    )
    return f"Protection: {choice.protection.level}, because {choice.reason}.{split}"


async def probe(
    task: Task, evaluator: ProtectedEvaluator, seeds: list[dict[str, float]]
) -> Finding:
    """Finds out whether the evaluator notices a candidate that is not code at all.

    `seeds` are the scores of one or more runs of the seed.
    """
    main = rules.choose_metric(seeds[0], task.settings.metric, task.settings.minimize)
    seed = [each[main] for each in seeds if main in each]
    program = pb.AlphaEvolveProgram(name="broken", content=task.seed)
    for file in program.content.files:
        file.content = replace_blocks(file.content, itertools.repeat(_NOT_CODE))
    attempt = await evaluator.run_unscreened(program)
    evaluation = attempt.evaluation
    score = scores_of(evaluation).get(main)
    if score is None:
        cause = (failure_of(evaluation) or "no main metric").partition(":")[0]
        return Finding(Level.OK, f"A broken candidate is penalised ({cause}).")
    said = f"A broken candidate scores {main} = {score}"
    worse = score > max(seed) if main in task.settings.minimize else score < min(seed)
    # A seed may score as badly as can be. That the candidate was started shows that it is read.
    if worse or (attempt.started and score in seed):
        return Finding(Level.WARNING, f"{said} and is not marked as failed. Give it a null score.")
    return Finding(
        Level.ERROR,
        f"{said}, which is no worse than the seed. The evaluator may not be reading the candidate.",
    )


def require_keys_closed(task: Task, generation: Generation) -> None:
    """A candidate could read a model's key in its task, and hand it on in an insight."""
    root = task.folder.resolve()
    for key in (Path(each.key_file).resolve() for each in generation.models if each.key_file):
        if root in key.parents and key.relative_to(root) in task.inventory().files:
            raise TaskError(
                f"The key file {key} lies in the task, where candidates could read it.",
                remedy="Move it out, or add it to `exclude` in experiment.toml.",
            )
