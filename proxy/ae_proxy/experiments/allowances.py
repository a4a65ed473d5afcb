"""A token's budget, from which each of its runs has its own limits set aside before it starts.

The runs' limits then never add up to more than the budget, and each is held to its own as any run
is. What a run leaves goes back when it ends or is stopped, but for what Google may yet bill.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import cost_of
from ae_grpc.api.fields import ENDED, ExperimentState
from ae_grpc.api.tokens import spell_amount
from ae_grpc.errors import FailedPreconditionError, PermissionDeniedError
from ae_proxy.base.database import Connection
from ae_proxy.experiments.accounts import in_hand
from ae_proxy.store import owners
from ae_proxy.store.experiments import Experiment

_Amounts = dict[str, float]  # By the field of a `Usage`.
_NOTHING: _Amounts = {"candidates": 0, "tokens": 0, "cost": 0}


@dataclass
class Allowances:
    _db: Connection
    _tokens: Callable[[], dict[str, pb.Token]]

    def applies_to(self, owner: str) -> bool:
        return bool(self._tokens().get(owner, pb.Token()).budget.ByteSize())

    def require_token(self, owner: str) -> None:
        """A launch that has not begun to spend ends with its token, since no budget would hold."""
        if owner and owner not in self._tokens():
            raise PermissionDeniedError(f"The token {owner} has been revoked.")

    def fit(
        self, owner: str, budget: pb.Budget, candidates: int, run: Experiment | None = None
    ) -> pb.Budget:
        """Returns the budget for one of the owner's runs, or refuses it.

        Where the owner has a limit and the run has none, the run gets all that is left.
        """
        if not self.applies_to(owner):
            return budget
        token, fitted = self._tokens()[owner], pb.Budget()
        fitted.CopyFrom(budget)
        _, committed = self._totals(token, without=run.id if run else 0)
        held = self._held_by(run) if run else _NOTHING  # It keeps that if the budget is lowered.
        asked = _limits(budget, candidates)
        if token.budget.cost:
            fitted.prices.CopyFrom(token.prices)
        for field, limit in token.budget.ListFields():
            left = max(held[field.name], limit - committed[field.name])
            if asked[field.name] > left + 1e-9 or left < 1e-9:
                wanted = f", and this run asks for {spell_amount(field.name, asked[field.name])}"
                raise FailedPreconditionError(
                    f"The budget of the token {owner} has {spell_amount(field.name, left)} left "
                    f"beside its other runs{wanted if asked[field.name] else ''}.",
                    pb.ErrorReason.ERROR_REASON_OWNER_BUDGET_SPENT,
                )
            if not asked[field.name] and field.name != "candidates":
                setattr(fitted, f"max_{field.name}", left)
        return fitted

    def describe(self, token: pb.Token) -> pb.Token:
        """Returns a copy with what it has spent and committed."""
        described = pb.Token()
        described.CopyFrom(token)
        usages = described.spent, described.committed
        for usage, amounts in zip(usages, self._totals(token), strict=True):
            for name, amount in amounts.items():
                setattr(usage, name, amount)
        return described

    def _totals(self, token: pb.Token, without: int = 0) -> tuple[_Amounts, _Amounts]:
        spent = _priced(owners.past_usage(self._db, token.id), token.prices)
        committed = spent.copy()
        for each in owners.experiments_of(self._db, token.id):
            if each.id == without:
                continue
            held = self._held_by(each)
            for name, amount in _priced(owners.used_by(each), token.prices).items():
                spent[name] += amount
                committed[name] += max(amount, held[name])
        return spent, committed

    def _held_by(self, run: Experiment) -> _Amounts:
        begun = run.reserved or run.state != ExperimentState.CREATED
        if not begun or run.state in ENDED or run.gone:
            return _NOTHING
        whole = _limits(run.budget, planned_for(run))
        if not run.stop:
            return whole
        if run.state == ExperimentState.PAUSED:  # The read that showed this had its last bill too.
            return _NOTHING
        # Google cannot be stopped, and fills each slot once more after its last result.
        acquired = max(0, run.completed - run.given_programs) + in_hand(self._db, run.id)
        most = _foreseen(run, acquired + run.resource.config.run_settings.concurrency)
        return {name: min(limit, most[name]) for name, limit in whole.items()}


def planned_for(experiment: Experiment) -> int:
    return experiment.resource.config.run_settings.max_programs - experiment.given_programs


def _foreseen(run: Experiment, candidates: int) -> _Amounts:
    """Returns what this many take, at the run's mean. Until it has one, any tokens might be."""
    used = owners.used_by(run)
    tokens = (
        math.ceil(each * candidates / used.candidates) if used.candidates else sys.maxsize
        for each in (used.input_tokens, used.output_tokens)
    )
    return _priced(owners.Used(candidates, *tokens), run.budget.prices)


def _limits(budget: pb.Budget, candidates: int) -> _Amounts:
    return {"candidates": candidates, "tokens": budget.max_tokens, "cost": budget.max_cost}


def _priced(used: owners.Used, prices: pb.Prices) -> _Amounts:
    return {
        "candidates": used.candidates,
        "tokens": used.input_tokens + used.output_tokens,
        "cost": cost_of(prices, used.input_tokens, used.output_tokens, used.candidates),
    }
