"""Saying what a run has found, in the same words at its end and in `ae results verify`."""

import dataclasses
import math
from collections.abc import Iterator, Mapping

from ae_grpc.cli.output import table
from ae_grpc.results.holdout import HeldOut
from ae_grpc.results.lookup import nickname
from ae_grpc.results.verify import CONFIDENCE, Comparison, Verdict
from ae_grpc.run.finish import Conclusion
from ae_grpc.task.settings import Protection, level_of

_INTERVAL = f"{CONFIDENCE:.0%} interval"


def conclusion_as_json(conclusion: Conclusion) -> dict[str, object]:
    winner, held_out = conclusion.winner, conclusion.holdout
    return {
        "metric": conclusion.metric,
        "protection": _level_of(conclusion),
        "winner": winner.name if winner and conclusion.comparison.gain else None,
        **_comparison_as_json(conclusion.comparison),
        "holdout": held_out and _holdout_as_json(held_out),
    }


def closing_lines(conclusion: Conclusion) -> Iterator[str]:
    """Yields the protection, the verdict, the holdout's, and what to do about either."""
    if level := _level_of(conclusion):
        caution = " Read the winner before you use it." * (level is Protection.TAMPER_CHECKED)
        yield f"Protection: {level}.{caution}"
    yield _verdict_line(conclusion)
    if (earlier := conclusion.summary.continuation).experiment:
        yield f"It went on from {nickname(earlier.experiment)}." + "".join(
            f" The task's own seed has {each.metric} {each.value}."
            for each in earlier.base_measurements[:1]
        )
    if conclusion.holdout:
        yield _holdout_line(conclusion.holdout, conclusion.metric)
    name, winner = nickname(conclusion.summary.experiment.name), conclusion.winner
    if conclusion.comparison.doubt:
        yield f"To measure it, run `ae results verify {name}` in the task's folder."
    elif winner and winner.name != conclusion.best.name:
        choice = "" if conclusion.recorded else f" --program {nickname(winner.name)}"
        yield (
            f"The search itself ranked {nickname(conclusion.best.name)} first. "
            f"`ae results apply {name}{choice}` takes the winner."
        )


def leaders_table(conclusion: Conclusion) -> str:
    def row(verdict: Verdict) -> tuple[object, ...]:
        if verdict.failure:
            return nickname(verdict.program), "", "", "", verdict.failure
        each = _rounded(verdict)
        span = f"{each.low:.4g} to {each.high:.4g}"
        return nickname(each.program), each.runs, each.score, f"{each.gain:.4g}", span

    headings = "Program", "Runs", conclusion.metric, "Gain", _INTERVAL
    return table(headings, map(row, conclusion.comparison.leaders))


def _level_of(conclusion: Conclusion) -> Protection | None:
    return level_of(conclusion.summary.evaluation_setup.protection)


def _verdict_line(conclusion: Conclusion) -> str:
    metric, finalist = conclusion.metric, conclusion.comparison.finalist
    if finalist and finalist.runs:
        return f"Measured again, {_measured(finalist, metric)}"
    seed = conclusion.score_of(conclusion.seed)
    if winner := conclusion.winner:
        said = f"Best {metric}: {conclusion.score_of(winner)} ({nickname(winner.name)})"
        said += "." if seed is None else f", from the seed's {seed}."
    else:
        said = f"No candidate beat the seed's {metric} of {seed}."
    return said + _unconfirmed(conclusion.comparison)


def _holdout_line(held_out: HeldOut, metric: str) -> str:
    if held_out.failure:
        return f"The holdout gave no result: {held_out.failure.removesuffix('.')}."
    comparison = held_out.comparison or Comparison()
    if comparison.finalist and comparison.finalist.runs:
        return f"On the holdout, {_measured(comparison.finalist, metric)}"
    return (
        f"On the holdout, {nickname(held_out.program)} has {_listed(held_out.scores)}, and the "
        f"seed {_listed(held_out.seed_scores)}"
        f"{': no gain' if comparison.finalist and not comparison.gain else ''}."
        f"{_unconfirmed(comparison)}"
    )


def _measured(verdict: Verdict, metric: str) -> str:
    each = _rounded(verdict)
    size = f"{abs(verdict.gain):.4g}"
    if verdict.seed_score:
        size += f", or {abs(verdict.gain / verdict.seed_score):.1%}"
    found = f"a gain of {size}" if verdict.confirmed else "no measurable gain"
    if verdict.high < 0:
        found += f", but a loss of {size}"
    return (
        f"{nickname(each.program)} has {metric} {each.score} and the seed {each.seed_score}: "
        f"{found} ({_INTERVAL} {each.low:.4g} to {each.high:.4g}, from {each.runs} runs of each)."
    )


def _unconfirmed(comparison: Comparison) -> str:
    return f" This is unconfirmed: {comparison.doubt}." if comparison.doubt else ""


def _listed(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{metric} {score}" for metric, score in scores.items())


def _rounded(verdict: Verdict) -> Verdict:
    """Drops the digits of the two means that are only noise: past the interval's second."""
    if not 0 < (width := verdict.high - verdict.low) < math.inf:
        return verdict
    digits = 1 - math.floor(math.log10(width))
    return dataclasses.replace(
        verdict, score=round(verdict.score, digits), seed_score=round(verdict.seed_score, digits)
    )


def _comparison_as_json(comparison: Comparison) -> dict[str, object]:
    return {
        "gain": comparison.gain,
        "doubt": comparison.doubt,
        "finalist": comparison.finalist and _verdict_as_json(comparison.finalist),
        "programs": [_verdict_as_json(each) for each in comparison.leaders],
    }


def _verdict_as_json(verdict: Verdict) -> dict[str, object]:
    unknown = ("seed_score", "score", "gain", "low", "high") if verdict.failure else ()
    return vars(verdict) | dict.fromkeys(unknown) | {"confirmed": verdict.confirmed}


def _holdout_as_json(held_out: HeldOut) -> dict[str, object]:
    document = vars(held_out).copy()
    comparison = document.pop("comparison") or Comparison(doubt="the main metric was not measured")
    return document | _comparison_as_json(comparison)
