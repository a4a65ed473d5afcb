"""`ae check`: trying a task out before anything is paid for."""

import re
import time
from collections.abc import AsyncIterator, Iterator

import ae_grpc
from ae_grpc import v1alpha as pb
from ae_grpc.api import rules
from ae_grpc.api.blocks import MarkerError, find_blocks
from ae_grpc.api.languages import language_of
from ae_grpc.api.scores import scores_of
from ae_grpc.api.text import shortened
from ae_grpc.errors import TaskError
from ae_grpc.evaluation.evaluator import DEFAULT_TIMEOUT, Limits, evaluate_seed
from ae_grpc.evaluation.trial import Choice
from ae_grpc.results.holdout import check_holdout
from ae_grpc.run.preflight import (
    Finding,
    Level,
    cascade_notice,
    probe,
    protection_notice,
    ranking_notice,
    seed_doubt,
)
from ae_grpc.task.entry import Form
from ae_grpc.task.evaluators import source_of
from ae_grpc.task.files import is_for_judge
from ae_grpc.task.folder import Task
from ae_grpc.task.settings import Protection

# Google's advice, which it does not enforce.
_ADVISED = {"files": 50, "lines": 5000, "tokens of context": 200_000, "metrics": 5}
_FILE_NAME = re.compile(r"[\w.-]+")
_STILL_POSSIBLE = (
    "A candidate that changes the clock, a builtin or one of the evaluator's modules, or writes "
    "the result, fails. That is best effort: it can still read or change the evaluator's data, "
    "and report a false number. To separate it, check its answer in the evaluator, and call it so:"
)
_SEPARATE_PYTHON = """\
    from ae_grpc import Candidate
    with Candidate() as candidate:
        answer = candidate.call("function", argument)
        answer, seconds, _ = candidate.measure("function", argument)"""
_SEPARATE_A_BUILD = """\
    from ae_grpc import run_candidate
    run_candidate(["make"])
    status, answer, _, seconds, memory_mb = run_candidate(["./program"], stdin=question)"""
_SEPARATE_A_COMMAND = """\
    ae-candidate make
    ae-candidate --usage usage.json ./program < question > answer"""


async def findings_for(task: Task, limits: Limits) -> AsyncIterator[Finding]:
    """Yields what it finds as it goes, and stops at an error that makes the rest pointless."""
    limits.require_system()  # Before an import that Windows could not carry out.
    problems = [*_marker_errors(task.seed)] or [
        *rules.seed_problems(task.seed, task.config.program_language)
    ]
    for problem in (*problems, *rules.config_problems(task.config)):
        yield Finding(Level.ERROR, problem)
    if problems:
        return
    blocks = {file.path: len(find_blocks(file.content)) for file in task.seed.files}
    listed = ", ".join(f"{path} ({count})" for path, count in blocks.items())
    yield Finding(Level.OK, f"The seed's files, with their evolve blocks: {listed}.")
    for finding in (*(Finding(Level.OK, each) for each in task.notices), *_copies(task.seed)):
        yield finding
    with ae_grpc.LocalEvaluator(task, limits) as evaluator:
        try:
            first = scores_of(evaluation := await evaluate_seed(task.seed, evaluator))
            began = time.monotonic()
            second = scores_of(await evaluate_seed(task.seed, evaluator))
            seconds = time.monotonic() - began
            ranking = ranking_notice(first, task.settings)
            await check_holdout(task, limits)
        except TaskError as error:
            yield Finding(Level.ERROR, str(error))
            return
        scores = ", ".join(f"{metric} = {score}" for metric, score in first.items())
        yield Finding(Level.OK, f"The seed scores {scores}, in {seconds:.2f} s.")
        yield Finding(Level.OK, ranking)
        doubts = [
            f"The task's code asks for something in vain. {note}"
            for note in evaluator.withheld.named_by_code()
        ]
        doubts += [cascade_notice(evaluation, task), seed_doubt(first, task.settings)]
        for doubt in filter(None, doubts):
            yield Finding(Level.WARNING, doubt)
        yield _noise(first, second, staged=bool(task.evaluator.cascade))
        yield await probe(task, evaluator, [first, second])
        choice = await evaluator.protection()
    if limits.sandbox:
        yield Finding(Level.OK, f"Sandbox: {evaluator.sandbox}")
    else:
        yield Finding(Level.WARNING, "Sandbox: none. Candidates have your files and the network.")
    yield _protection(task, choice)
    for finding in _open_data(task):
        yield finding
    if not limits.chosen_timeout(task):
        yield Finding(
            Level.WARNING,
            f"A candidate that never ends will take {DEFAULT_TIMEOUT / 60:.0f} minutes. To allow "
            "less, give --timeout, or set `timeout` in experiment.toml.",
        )
    for finding in _advice(task, first):
        yield finding


def _copies(seed: pb.AlphaEvolveProgramContent) -> Iterator[Finding]:
    """An earlier result that was saved in the folder has markers too."""
    firsts: dict[str, str] = {}
    for file in seed.files:
        blocks = find_blocks(file.content)
        around = file.content[: blocks[0].start] + file.content[blocks[-1].end :] if blocks else ""
        telling = language_of(file.path).code_only(around).strip()
        if telling and (first := firsts.setdefault(around, file.path)) != file.path:
            yield Finding(
                Level.WARNING,
                f"{file.path} looks like a copy of {first}, and would evolve too. Unless it is "
                "part of the program, move it out of the folder.",
            )


def _marker_errors(seed: pb.AlphaEvolveProgramContent) -> Iterator[str]:
    for file in seed.files:
        try:
            find_blocks(file.content)
        except MarkerError as error:
            yield f"{file.path}:{error.line}: {error.message}"


def _noise(first: dict[str, float], second: dict[str, float], *, staged: bool) -> Finding:
    if first.keys() != second.keys() and not staged:  # Chance may decide how far a seed gets.
        return Finding(Level.ERROR, f"A second run gave other metrics: {', '.join(second)}.")
    if moved := [f"{m} from {s} to {second[m]}" for m, s in first.items() if s != second.get(m, s)]:
        return Finding(
            Level.WARNING,
            f"A second run moved {', '.join(moved)}. A smaller gain than that may be luck.",
        )
    return Finding(Level.OK, "A second run gave the same scores.")


def _protection(task: Task, choice: Choice) -> Finding:
    if choice.protection.level is Protection.SEPARATED:
        return Finding(Level.OK, protection_notice(choice))
    if task.evaluator.form is Form.COMMAND:
        remedy = _SEPARATE_A_COMMAND
    else:
        remedy = _SEPARATE_PYTHON if task.seed.files[0].path.endswith(".py") else _SEPARATE_A_BUILD
    return Finding(Level.WARNING, f"{protection_notice(choice)} {_STILL_POSSIBLE}\n{remedy}")


def _open_data(task: Task) -> Iterator[Finding]:
    """A file that the evaluator names and the seed does not may hold the answers."""
    sources = source_of(task.folder, task.evaluator)
    words = set(_FILE_NAME.findall(sources.decode(errors="replace")))
    words -= {word for file in task.seed.files for word in _FILE_NAME.findall(file.content)}
    named = set()
    for path in task.inventory().files:
        if not (language_of(path.name).is_code or is_for_judge(path)):
            named |= {str(each) for each in (path, *path.parents[:-1]) if each.name in words}
    if named := named - {str(each) for each in task.evaluator.files}:
        yield Finding(
            Level.WARNING,
            f"Only the evaluator names {shortened(', '.join(sorted(named)), 200)}, but candidates "
            "can read that too. Move any answers into the folder `private`.",
        )


def _advice(task: Task, scores: dict[str, float]) -> Iterator[Finding]:
    texts = [file.content for file in task.seed.files]
    prose = task.config.problem_description + task.config.generation_settings.context
    sizes = {
        "files": len(texts),
        "lines": sum(len(each.splitlines()) for each in texts),
        "tokens of context": sum(map(len, [*texts, prose])) // rules.CHARACTERS_PER_TOKEN,
        "metrics": len(scores),
    }
    said = {what: f"{what}: {sizes[what]:,} of {most:,}" for what, most in _ADVISED.items()}
    over = [said[what] for what, most in _ADVISED.items() if sizes[what] > most]
    if over:
        yield Finding(Level.WARNING, f"It is larger than Google advises ({'; '.join(over)}).")
    else:
        yield Finding(Level.OK, f"It is within Google's advice ({'; '.join(said.values())}).")
