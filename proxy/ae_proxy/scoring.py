"""Fixing how an experiment is scored, and putting every result into that form."""

import json
from collections.abc import Collection

from ae_grpc import v1alpha as pb
from ae_grpc.errors import InvalidArgumentError, TaskError
from ae_grpc.scores import (
    PENALTIES,
    failure_of,
    insights_of,
    make_evaluation,
    make_failure,
    negate_minimized,
    penalty_for,
    scores_of,
)
from ae_grpc.task import rules
from ae_proxy.store.connection import Transaction


def choose(
    measured: pb.AlphaEvolveProgramEvaluation, main_metric: str, minimized: Collection[str]
) -> pb.Scoring:
    """Returns the scoring for a launch, given the seed's scores as measured."""
    if failure := failure_of(measured):
        raise InvalidArgumentError(f"The seed must have real scores, but {failure}.")
    scores = scores_of(measured)
    try:
        main_metric = rules.choose_metric(scores, main_metric, minimized)
    except TaskError as error:
        raise InvalidArgumentError(error.message) from None
    scoring = pb.Scoring()
    for name in sorted(scores, key=lambda name: name != main_metric):
        minimize = name in minimized
        penalty = penalty_for(-scores[name] if minimize else scores[name])
        scoring.metrics.add(name=name, minimize=minimize, penalty=penalty)
    return scoring


def infer(seed: pb.AlphaEvolveProgramEvaluation) -> pb.Scoring:
    """Returns the scoring of an experiment that was made through Google's API."""
    scoring = pb.Scoring(inferred=True)
    for name, score in (scores_of(seed) or {"score": 0}).items():
        scoring.metrics.add(name=name, penalty=penalty_for(0 if score in PENALTIES else score))
    return scoring


def save(
    tx: Transaction, experiment: int, scoring: pb.Scoring, seed: pb.AlphaEvolveProgramContent
) -> None:
    """Stores the scoring, unless the experiment has one."""
    tx.run(
        "UPDATE experiments SET scoring = ?, seed_paths = ? WHERE id = ? AND scoring IS NULL",
        scoring.SerializeToString(), json.dumps([file.path for file in seed.files]), experiment,
    )  # fmt: skip


def for_upstream(
    evaluation: pb.AlphaEvolveProgramEvaluation, scoring: pb.Scoring, *, measured: bool
) -> pb.AlphaEvolveProgramEvaluation:
    """Returns finite scores to be maximised, with the main metric first, or else the penalties.

    `measured` says that minimised metrics have not been negated yet.
    """
    scores, insights = scores_of(evaluation), insights_of(evaluation)
    main = scoring.metrics[0].name if scoring.metrics and not scoring.inferred else ""
    if measured:
        scores = negate_minimized(scores, scoring)
    # Negating can turn a score into a penalty, so both forms are checked.
    failure = failure_of(evaluation) or failure_of(make_evaluation(scores))
    if not failure and main and main not in scores:
        failure = f"bad score: there is none for the main metric, {main}"
    if failure:
        penalised = make_failure(failure, insights)
        for metric in scoring.metrics or infer(evaluation).metrics:
            penalised.scores.scores.add(metric=metric.name, score=metric.penalty)
        return penalised
    if main:
        scores = {main: scores[main]} | scores
    return make_evaluation(scores, insights)
