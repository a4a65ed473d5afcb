"""Fitting an earlier run's programs to a task as it is now, before a run goes on from them."""

from ae_grpc import v1alpha as pb
from ae_grpc.api.blocks import MarkerError, find_blocks, replace_blocks
from ae_grpc.api.fields import texts_of
from ae_grpc.api.rules import choose_metric
from ae_grpc.api.scores import failure_of, scores_of
from ae_grpc.client.retrying import Notify
from ae_grpc.errors import TaskError
from ae_grpc.evaluation.evaluator import Evaluator, confirmed
from ae_grpc.results.lookup import nickname
from ae_grpc.task.folder import Task


async def fitted(
    given: pb.Origin,
    task: Task,
    seed_evaluation: pb.AlphaEvolveProgramEvaluation,
    evaluator: Evaluator,
    notify: Notify,
    *,
    same_scoring: bool,
) -> pb.Origin:
    """Returns the origin with each program's blocks within the task's own seed, and best first.

    They are candidates to the evaluator, so they are trusted no more than any other.
    """
    origin, earlier = pb.Origin(), nickname(given.experiment)
    origin.CopyFrom(given)
    origin.ClearField("base")
    origin.base.program.content.CopyFrom(task.seed)
    metric = choose_metric(scores_of(seed_evaluation), task.settings.metric, task.settings.minimize)
    _measure(origin.base, seed_evaluation, task, metric)
    # One new score of each must not overrule the many that the verdict came from.
    origin.verified = given.verified and same_scoring and bool(_as_before(given, origin.base))
    # A fingerprint does not cover a library's version, noise, or an evaluator object.
    same_scoring = same_scoring and any(
        each.measurements == origin.base.measurements for each in _as_before(given, origin.base)
    )
    usable, problems = [], []
    for each in origin.programs:
        before = texts_of(each.program.content)
        if not (problem := _transplant(each.program.content, task.seed)) and not (
            same_scoring and texts_of(each.program.content) == before
        ):
            notify(f"{nickname(each.program.name)} may score otherwise now, so it is scored again.")
            evaluation = await confirmed(
                evaluator, each.program, await evaluator.evaluate(each.program)
            )
            problem = failure_of(evaluation) or _measure(each, evaluation, task, metric)
        if problem:
            problems.append(f"{nickname(each.program.name)} is left out ({problem}).")
        else:
            usable.append(each)
    if not usable:
        raise TaskError(
            f"No program of {earlier} suits this task. {problems[0]}",
            remedy="Nothing has been created. Start without --from, or use that run's task.",
        )
    for problem in problems:
        notify(problem)
    origin.verified &= usable[0].program.name == given.programs[0].program.name
    usable[origin.verified :] = sorted(usable[origin.verified :], key=_fitness, reverse=True)
    fit = pb.Origin(programs=usable)
    origin.ClearField("programs")
    origin.MergeFrom(fit)
    best = origin.programs[0]
    if own_seed_leads(origin):
        notify(f"The task's own seed beats every program of {earlier}, so it stays the seed.")
    else:
        name, score = nickname(best.program.name), best.measurements[0].value
        notify(f"The seed is {name} of {earlier}, with {metric} {score}.")
    return origin


def own_seed_leads(origin: pb.Origin) -> bool:
    """Takes what `fitted` has returned."""
    return not origin.verified and _fitness(origin.base) > _fitness(origin.programs[0])


def _as_before(given: pb.Origin, seed: pb.MeasuredProgram) -> list[pb.MeasuredProgram]:
    """Returns the task's seed as the earlier run knew it, if it did."""
    texts = texts_of(seed.program.content)
    return [e for e in (given.base, *given.programs) if texts_of(e.program.content) == texts]


def _transplant(content: pb.AlphaEvolveProgramContent, seed: pb.AlphaEvolveProgramContent) -> str:
    """Gives a program the seed's text outside the blocks, or says why it cannot have that."""
    theirs, fitting = texts_of(content), pb.AlphaEvolveProgramContent(files=seed.files)
    for file in fitting.files:
        text = theirs.pop(file.path, "")
        try:
            blocks, places = find_blocks(text), find_blocks(file.content)
        except MarkerError as error:
            return f"{file.path}: {error.message}"
        if len(blocks) != len(places):
            return f"it has {len(blocks)} evolve blocks in {file.path}, and the seed {len(places)}"
        file.content = replace_blocks(file.content, [text[start:end] for start, end in blocks])
    fitting.files.extend(each for each in content.files if each.path in theirs)
    content.CopyFrom(fitting)
    return ""


def _measure(
    program: pb.MeasuredProgram, found: pb.AlphaEvolveProgramEvaluation, task: Task, metric: str
) -> str:
    """Replaces its scores and insights, or says why these are of no use."""
    if metric not in (scores := scores_of(found)):
        return f"it has no score on {metric}"
    program.program.evaluation.CopyFrom(found)
    program.ClearField("measurements")
    for name in sorted(scores, key=lambda name: name != metric):
        minimize = name in task.settings.minimize
        program.measurements.add(metric=name, value=scores[name], minimize=minimize)
    return ""


def _fitness(program: pb.MeasuredProgram) -> float:
    main = program.measurements[0]
    return -main.value if main.minimize else main.value
