"""Scores, failures and penalties, and the one place where a score changes its form.

Upstream only maximises, and takes only finite 32-bit numbers. So it holds a minimised metric
negated, a failure as a penalty, and whatever else we need to read a score in reserved insights.
"""

import json
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NewType

from ae_grpc import v1alpha as pb
from ae_grpc.api import rules
from ae_grpc.api.precision import float32, json_object, restore_exact, spell_exact
from ae_grpc.errors import InvalidArgumentError, TaskError

FAILURE_LABEL = "ae_failure"
EXACT_LABEL = "ae_scores"
_SCORING_LABEL = "ae_scoring"  # On a seed, so that every proxy ranks as the one that launched it.
_RESERVED_LABELS = (FAILURE_LABEL, EXACT_LABEL, _SCORING_LABEL)
# The models read every insight. This is room for some 50 metrics, where Google advises five.
_MAX_EXACT_LENGTH = 2000
# By metric, as the evaluator gave them. These are what people see.
MeasuredScores = NewType("MeasuredScores", dict[str, float])
# By metric, as upstream holds them. Higher is always better, so these are what is ranked.
UpstreamScores = NewType("UpstreamScores", dict[str, float])


# Google's tools read the first as a failure. The rest are for seeds that score near it. The set is
# fixed so that a failure can be recognised without knowing its experiment.
PENALTIES = tuple(map(float32, (-1e12, -1e18, -1e24, -1e30, -3.4e38)))


def penalty_for(seed_score: float) -> float:
    """Returns a penalty at least a thousand times as far below zero as the seed's score."""
    return next((each for each in PENALTIES if each <= 1000 * seed_score), PENALTIES[-1])


def make_evaluation(
    scores: Mapping[str, float], insights: Iterable[tuple[str, str]] = ()
) -> pb.AlphaEvolveProgramEvaluation:
    """Builds an evaluation from scores by metric and (label, text) pairs. No digit is lost."""
    return _build(scores, insights, exact_length=math.inf)


def make_failure(
    reason: str, insights: Iterable[tuple[str, str]] = ()
) -> pb.AlphaEvolveProgramEvaluation:
    """Builds the evaluation of a candidate that failed. The proxy adds the penalty."""
    return make_evaluation({}, [(FAILURE_LABEL, reason), *insights])


def scores_of(evaluation: pb.AlphaEvolveProgramEvaluation) -> dict[str, float]:
    """Returns the scores by metric, with every digit that they were given."""
    return restore_exact(floats_of(evaluation), _text_of(evaluation, EXACT_LABEL))


def floats_of(evaluation: pb.AlphaEvolveProgramEvaluation) -> dict[str, float]:
    """Returns the scores in 32 bits, which is all that upstream reads as numbers."""
    return {each.metric: each.score for each in evaluation.scores.scores}


def insights_of(evaluation: pb.AlphaEvolveProgramEvaluation) -> list[tuple[str, str]]:
    """Returns the (label, text) pairs, without the reserved ones."""
    insights = evaluation.insights.insights
    return [(each.label, each.text) for each in insights if each.label not in _RESERVED_LABELS]


def failure_of(evaluation: pb.AlphaEvolveProgramEvaluation) -> str:
    """Returns why an evaluation is a failure, as `cause: detail`, or "" if it is a real result."""
    for insight in evaluation.insights.insights:
        if insight.label == FAILURE_LABEL:
            return insight.text or "failed: no reason was given"
    seen = set()
    for each in evaluation.scores.scores:
        metric, score = each.metric, each.score
        if not metric or metric in seen:
            return f"bad score: the metric name {metric!r} is empty or used twice"
        if not (score or each.HasField("score")):
            return f"bad score: {metric} has no value"
        if not math.isfinite(score):
            return f"bad score: {metric} is {score} as a 32-bit float"
        if score in PENALTIES:
            return f"failed: the evaluator gave {metric} the penalty score"
        seen.add(metric)
    return "" if seen else "bad score: there are no scores"


def covers(scores: Mapping[str, float], others: Mapping[str, float]) -> bool:
    """Whether `scores` are at least as high as `others` on every metric that both have."""
    return all(scores[metric] >= score for metric, score in others.items() if metric in scores)


def to_upstream(scores: MeasuredScores, scoring: pb.Scoring) -> UpstreamScores:
    return UpstreamScores(_negated(scores, minimized_in(scoring)))


def to_measured(scores: UpstreamScores, scoring: pb.Scoring) -> MeasuredScores:
    return MeasuredScores(_negated(scores, minimized_in(scoring)))


def upstream_scores(program: pb.AlphaEvolveProgram) -> UpstreamScores:
    """Reads a program that came from upstream. A failure has no scores."""
    return UpstreamScores({} if failure_of(program.evaluation) else scores_of(program.evaluation))


def measured_scores(program: pb.AlphaEvolveProgram, scoring: pb.Scoring) -> MeasuredScores:
    """Like `upstream_scores`, but as the evaluator gave them."""
    return to_measured(upstream_scores(program), scoring)


def measurements_of(program: pb.AlphaEvolveProgram, scoring: pb.Scoring) -> list[pb.Measurement]:
    """Like `measured_scores`, as messages."""
    scores = _main_first(measured_scores(program, scoring), main_metric(scoring))
    minimized = minimized_in(scoring)
    return [
        pb.Measurement(metric=name, value=value, minimize=name in minimized)
        for name, value in scores.items()
    ]


def with_measurements(program: pb.AlphaEvolveProgram, scoring: pb.Scoring) -> pb.MeasuredProgram:
    return pb.MeasuredProgram(program=program, measurements=measurements_of(program, scoring))


def add_measurements(
    evaluation: pb.AlphaEvolveProgramEvaluation, measurements: Sequence[pb.Measurement]
) -> None:
    """Makes them an evaluation's scores. A missing or repeated one stays, for `failure_of`."""
    if not measurements:
        return
    if evaluation.scores.scores:
        raise InvalidArgumentError("Give scores as measurements or in the evaluation, not both.")
    for each in measurements:
        score = each.value if each.HasField("value") else None
        evaluation.scores.scores.add(metric=each.metric, score=score)
    if exact := spell_exact({each.metric: each.value for each in measurements}):
        evaluation.insights.insights.add(label=EXACT_LABEL, text=exact)


def main_metric(scoring: pb.Scoring) -> str:
    return scoring.metrics[0].name if scoring.metrics else ""


def minimized_in(scoring: pb.Scoring) -> set[str]:
    return {metric.name for metric in scoring.metrics if metric.minimize}


def choose_scoring(
    measured: pb.AlphaEvolveProgramEvaluation, main: str, minimized: Collection[str]
) -> pb.Scoring:
    """Returns the scoring for a launch, given the seed's scores as measured."""
    if failure := failure_of(measured):
        raise InvalidArgumentError(f"The seed must have real scores, but {failure}.")
    scores = MeasuredScores(scores_of(measured))
    try:
        main = rules.choose_metric(scores, main, minimized)
    except TaskError as error:
        raise InvalidArgumentError(error.message) from None
    return _scoring(_negated(scores, minimized), main, minimized)


def seed_for_upstream(
    measured: pb.AlphaEvolveProgramEvaluation, scoring: pb.Scoring
) -> pb.AlphaEvolveProgramEvaluation:
    """Like `for_upstream`, and adds what `read_scoring` needs."""
    sent = for_upstream(measured, scoring, measured=True)
    note = {"main": main_metric(scoring), "negated": sorted(minimized_in(scoring))}
    sent.insights.insights.add(label=_SCORING_LABEL, text=json.dumps(note))
    return sent


def read_scoring(seed: pb.AlphaEvolveProgramEvaluation) -> pb.Scoring:
    """Returns the scoring of an experiment that this proxy did not launch, given its seed."""
    scores = scores_of(seed)
    match json_object(_text_of(seed, _SCORING_LABEL)):
        case {"main": str(main), "negated": list(negated)} if main in scores:
            return _scoring(scores, main, negated)
    return _infer_scoring(seed)


def _scoring(seed: Mapping[str, float], main: str, minimized: Collection[object]) -> pb.Scoring:
    """`seed` is in upstream's form."""
    scoring = pb.Scoring()
    for name, score in _main_first(seed, main).items():
        scoring.metrics.add(name=name, minimize=name in minimized, penalty=penalty_for(score))
    return scoring


def _infer_scoring(seed: pb.AlphaEvolveProgramEvaluation) -> pb.Scoring:
    """Returns the scoring of an experiment that was made through Google's API."""
    scoring = pb.Scoring(inferred=True)
    for name, score in (floats_of(seed) or {"score": 0}).items():
        scoring.metrics.add(name=name, penalty=penalty_for(0 if score in PENALTIES else score))
    return scoring


def follow_results(scoring: pb.Scoring, result: pb.AlphaEvolveProgramEvaluation) -> None:
    """Gives an inferred scoring a real result's metrics, if that lacks the seed's main one.

    Google's CLI calls the seed's metric `score`, whatever the evaluator calls it.
    """
    if (scores := scores_of(result)) and scoring.metrics and scoring.metrics[0].name not in scores:
        penalty = scoring.metrics[0].penalty
        del scoring.metrics[:]
        scoring.metrics.extend(pb.Scoring.Metric(name=name, penalty=penalty) for name in scores)


def flaw_in(evaluation: pb.AlphaEvolveProgramEvaluation, scoring: pb.Scoring) -> str:
    """Returns why this experiment takes an evaluation for a failure, or ""."""
    main = "" if scoring.inferred else main_metric(scoring)
    missing = main and main not in floats_of(evaluation)
    return failure_of(evaluation) or (
        f"bad score: there is none for the main metric, {main}" if missing else ""
    )


def for_upstream(
    evaluation: pb.AlphaEvolveProgramEvaluation, scoring: pb.Scoring, *, measured: bool
) -> pb.AlphaEvolveProgramEvaluation:
    """Returns finite scores to be maximised, with the main metric first, or else the penalties.

    `measured` is false for callers of Google's API, who send scores in upstream's form.
    """
    given, insights = scores_of(evaluation), insights_of(evaluation)
    scores = to_upstream(MeasuredScores(given), scoring) if measured else UpstreamScores(given)
    main = "" if scoring.inferred else main_metric(scoring)
    sent = _build(_main_first(scores, main), insights, exact_length=_MAX_EXACT_LENGTH)
    # Negating can turn a score into a penalty, so both forms are checked.
    if failure := flaw_in(evaluation, scoring) or failure_of(sent):
        sent = make_failure(failure, insights)
        for metric in scoring.metrics or _infer_scoring(evaluation).metrics:
            sent.scores.scores.add(metric=metric.name, score=metric.penalty)
    return sent


def _build(
    scores: Mapping[str, float], insights: Iterable[tuple[str, str]], *, exact_length: float
) -> pb.AlphaEvolveProgramEvaluation:
    evaluation = pb.AlphaEvolveProgramEvaluation()
    for metric, score in scores.items():
        evaluation.scores.scores.add(metric=metric, score=score)
    for label, text in insights:
        if label != EXACT_LABEL:
            evaluation.insights.insights.add(label=label, text=text)
    if exact := spell_exact(scores, exact_length):
        evaluation.insights.insights.add(label=EXACT_LABEL, text=exact)
    return evaluation


def _text_of(evaluation: pb.AlphaEvolveProgramEvaluation, label: str) -> str:
    """Returns the last with this label, since ours are added after the evaluator's."""
    insights = reversed(evaluation.insights.insights)
    return next((each.text for each in insights if each.label == label), "")


def _main_first(scores: Mapping[str, float], main: str) -> dict[str, float]:
    return dict(sorted(scores.items(), key=lambda pair: pair[0] != main))


def _negated(scores: Mapping[str, float], minimized: Collection[str]) -> dict[str, float]:
    # Subtracting from zero never gives -0.0.
    return {name: 0.0 - score if name in minimized else score for name, score in scores.items()}
