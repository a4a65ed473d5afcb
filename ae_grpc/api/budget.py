"""Budgets: checking one, and working out what a run has cost and will."""

import datetime
import math

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ENDED, duration, seconds_in, timestamp
from ae_grpc.errors import FailedPreconditionError, InvalidArgumentError

Reason = pb.Stop.Reason
_TOKENS_A_PRICE = 1_000_000
# Nothing that is paid for is lost by these, since a cancelled candidate is kept for a resume.
_CANCELLING = (Reason.REASON_REQUESTED, Reason.REASON_WALL_TIME)


def check_budget(budget: pb.Budget) -> None:
    amounts = {
        "max_tokens": budget.max_tokens,
        "max_cost": budget.max_cost,
        "max_wall_time": seconds_in(budget.max_wall_time),
        "max_without_gain": budget.max_without_gain,
        **{f"The {field.name} price": value for field, value in budget.prices.ListFields()},
    }
    for name, amount in amounts.items():
        if not 0 <= amount < 1e13:
            raise InvalidArgumentError(f"{name} must be between 0 and 1e13; got {amount}.")
    if not math.isfinite(budget.target_score):
        raise InvalidArgumentError("The target score must be a finite number.")
    if budget.max_cost and not has_prices(budget):
        raise InvalidArgumentError(
            "A limit on the cost needs prices.",
            remedy="Give --price-input and --price-output, or --price-candidate.",
        )


def overlaid(base: pb.Budget, given: pb.Budget) -> pb.Budget:
    """Returns `base` with each limit and price that `given` sets."""
    budget = pb.Budget()
    budget.CopyFrom(base)
    if given.HasField("max_wall_time"):  # Or its seconds and nanoseconds would be mixed.
        budget.ClearField("max_wall_time")
    budget.MergeFrom(given)
    return budget


def has_prices(budget: pb.Budget) -> bool:
    return bool(budget.prices.ListFields())


def cost_of(
    prices: pb.Prices, input_tokens: float, output_tokens: float, candidates: float = 0
) -> float:
    for_tokens = (input_tokens * prices.input + output_tokens * prices.output) / _TOKENS_A_PRICE
    return for_tokens + candidates * prices.candidate


def round_down(count: float) -> int:
    """Forgives an error in the last digit: 0.3 does buy three at 0.1."""
    return math.floor(min(count, 1e15) + 1e-9)


def tokens_of(experiment: pb.AlphaEvolveExperiment) -> int:
    return experiment.stats.input_token_count + experiment.stats.output_token_count


def planned_candidates(summary: pb.ExperimentSummary) -> int:
    return summary.experiment.config.run_settings.max_programs - _given_programs(summary)


def generated_candidates(summary: pb.ExperimentSummary) -> int:
    counted = summary.experiment.stats.candidates_count - _given_programs(summary)
    return max(counted, summary.evaluated_count)


def _given_programs(summary: pb.ExperimentSummary) -> int:
    return 1 + summary.continuation.inherited_count


def spending_of(summary: pb.ExperimentSummary, seconds: float) -> pb.Spending:
    """Needs the summary's experiment, budget, continuation and count of evaluated candidates."""
    experiment, budget = summary.experiment, summary.budget
    stats, generated = experiment.stats, generated_candidates(summary)
    spending = pb.Spending(tokens=tokens_of(experiment), wall_time=duration(seconds))
    if has_prices(budget):
        spending.cost = cost_of(
            budget.prices, stats.input_token_count, stats.output_token_count, generated
        )
    done = summary.evaluated_count
    if not done or experiment.state in ENDED or experiment.HasField("stop"):
        return spending
    paces = [
        (budget.max_tokens, spending.tokens / generated),
        (budget.max_cost, spending.cost / generated),
        (seconds_in(budget.max_wall_time), seconds / done),
    ]
    reach = [round_down(limit / each) for limit, each in paces if limit and each]
    spending.expected_candidates = expected = max(done, min([planned_candidates(summary), *reach]))
    spending.time_left.FromSeconds(round(min(seconds / done * (expected - done), 1e10)))
    if spending.HasField("cost"):
        spending.expected_cost = spending.cost / generated * max(expected, generated)
    return spending


def spell_seconds(seconds: float) -> str:
    return str(datetime.timedelta(seconds=round(min(seconds, 1e13))))


def spell_cost(cost: float) -> str:
    return f"{cost:,.2f}" if cost >= 1 or not cost else f"{cost:.3g}"


def limits_in(budget: pb.Budget) -> dict[Reason.ValueType, str]:
    """Returns each limit that is set, for people."""
    seconds = seconds_in(budget.max_wall_time)
    limits = {
        Reason.REASON_TOKENS: budget.max_tokens and f"{budget.max_tokens:,} tokens",
        Reason.REASON_COST: budget.max_cost and f"a cost of {spell_cost(budget.max_cost)}",
        Reason.REASON_WALL_TIME: seconds and f"a wall time of {spell_seconds(seconds)}",
        Reason.REASON_TARGET_SCORE: budget.HasField("target_score")
        and f"the score {budget.target_score}",
        Reason.REASON_NO_GAIN: budget.max_without_gain
        and f"{budget.max_without_gain:,} candidates without a gain",
    }
    return {reason: said for reason, said in limits.items() if isinstance(said, str)}


def spell_limits(budget: pb.Budget) -> str:
    limits = ", or ".join(limits_in(budget).values())
    return f"stops at {limits}" if limits else "has no limit but its programs"


def make_stop(reason: Reason.ValueType, budget: pb.Budget, now: float, notice: str = "") -> pb.Stop:
    return pb.Stop(
        reason=reason,
        limit=limits_in(budget).get(reason, ""),
        notice=notice,
        stop_time=timestamp(now),
        cancel_evaluations=reason in _CANCELLING,
    )


def spell_stop(stop: pb.Stop) -> str:
    return f"Stopped {f'at {stop.limit}' if stop.limit else 'on request'}. {stop.notice}".strip()


def budget_spent(reason: Reason.ValueType, budget: pb.Budget) -> FailedPreconditionError:
    return FailedPreconditionError(
        f"The experiment is at its limit: {limits_in(budget)[reason]}.",
        pb.ErrorReason.ERROR_REASON_BUDGET_SPENT,
    )
