"""Keeping within a budget's tokens and money: the most that a call can take is reserved first."""

import math
from typing import NamedTuple

from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import Reason, cost_of, make_stop, round_down
from ae_grpc.api.fields import timestamp
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.engine.store import experiments, reservations
from ae_proxy.engine.store.experiments import Experiment

# A reply may take its slot's share of what is left, between these two, or twice the longest so far.
# Lower cuts more replies off; higher lets fewer calls share a small budget.
_SMALL_CAP, _LARGE_CAP = 4096, 16_384
_LEAST_CAP = 256  # With less room than this, or than a usual reply takes, a call would be wasted.


class Permit(NamedTuple):
    """Leave for one call. Without limits it has neither a reservation nor a cap on the reply."""

    reservation: int = 0
    max_tokens: int | None = None


def reserve(tx: Transaction, experiment: Experiment, given: int, now: float) -> Permit | None:
    """Returns None if a call with at most `given` input tokens does not fit.

    If that will last, because no call is under way that could free tokens, it notes the shortfall.
    """
    reason, room = min(_room_for_reply(tx, experiment, given).items(), key=lambda pair: pair[1])
    if room == math.inf:
        return Permit()
    reserved = reservations.total(tx, experiment.id)
    share = min(_LARGE_CAP, round_down(room / experiment.run.concurrency))
    cap = max(_SMALL_CAP, share, 2 * experiment.longest_reply)
    if room < cap and reserved.open:
        return None
    written = experiment.resource.stats.output_token_count
    if room < (least := max(_LEAST_CAP, written // max(1, experiment.generated))):
        notice = f"What is left cannot cover another call, which may take {given + least:,} tokens."
        if lost := reserved.input_tokens + reserved.output_tokens:
            notice += f" Calls whose replies were lost count as {lost:,}. See the proxy's log."
        experiments.set_shortfall(
            tx, experiment.id, make_stop(reason, experiment.budget, now, notice)
        )
        return None
    cap = min(cap, round_down(room))
    return Permit(reservations.add(tx, experiment.id, given, cap), cap)


def affordable(db: Connection, experiment: Experiment, wanted: int, unwritten: int) -> int:
    """Returns how many of these new candidates the budget pays for now.

    A candidate's own price is due when it is begun. So near the end they go one at a time, or the
    `unwritten` ones could leave nothing for their calls.
    """
    prices = experiment.budget.prices
    if experiment.budget.max_cost and prices.candidate:
        left = _money_left(db, experiment)
        call = cost_of(prices, _LARGE_CAP, _LARGE_CAP) if experiment.models else 0
        several = round_down((left - unwritten * call) / (prices.candidate + call))
        one = not unwritten and left > prices.candidate
        wanted = min(wanted, max(several, one))
    return 0 if experiment.shortfall else max(0, wanted)


def stop_short(tx: Transaction, experiment: Experiment, stop: pb.Stop, now: float) -> None:
    """Stops an experiment, which cannot then be resumed with the same budget."""
    stop.stop_time.CopyFrom(timestamp(now))
    experiments.set_shortfall(tx, experiment.id, stop)
    experiments.stop(tx, experiment.resource.name, stop)


def _room_for_reply(
    db: Connection, experiment: Experiment, given: int
) -> dict[Reason.ValueType, float]:
    """Returns, by limit, how many tokens a reply may take."""
    budget = experiment.budget
    room = dict.fromkeys([Reason.REASON_TOKENS, Reason.REASON_COST], math.inf)
    if budget.max_tokens:
        room[Reason.REASON_TOKENS] = budget.max_tokens - sum(_taken(db, experiment)) - given
    if budget.max_cost and (budget.prices.input or budget.prices.output):
        left = _money_left(db, experiment) - cost_of(budget.prices, given, 0)
        price = cost_of(budget.prices, 0, 1) or 1e-18  # Even a free reply needs a reservation.
        room[Reason.REASON_COST] = left / price
    return room


def _taken(db: Connection, experiment: Experiment) -> tuple[int, int]:
    """Returns the input and the output tokens that are used or reserved."""
    stats, reserved = experiment.resource.stats, reservations.total(db, experiment.id)
    return (
        stats.input_token_count + reserved.input_tokens,
        stats.output_token_count + reserved.output_tokens,
    )


def _money_left(db: Connection, experiment: Experiment) -> float:
    budget = experiment.budget
    return budget.max_cost - cost_of(budget.prices, *_taken(db, experiment), experiment.generated)
