"""Choosing among the ways to make a variant, and passing each result to the way that made it."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from ae_proxy.engine.tuning import covariance, quasi_newton
from ae_proxy.engine.tuning.covariance import CovarianceSteps
from ae_proxy.engine.tuning.gradient import GradientSteps, Schedule
from ae_proxy.engine.tuning.quasi_newton import QuasiNewtonSteps
from ae_proxy.engine.tuning.site_steps import SiteSteps
from ae_proxy.engine.tuning.template import Gene, Template, real

# A few constants are climbed first, and a large budget then pays for a wide look for a better hill.
_SCHEDULE_FOR_FEW = Schedule(100, begin=0.15, end=0.55, first_width=0.8, last_width=0.05)
# With many, a climb ends on a poor hill that narrow samples cannot leave, so they come first.
_SCHEDULE_FOR_MANY = Schedule(8, begin=0, end=0.88, first_width=0.08, last_width=0.005)
_GRADIENT_SHARE = 0.95

# The other ways share the rest by these weights.
_SITES_WEIGHT = 0.1
_DISCRETE_WEIGHT = 2  # More for the sites' way, times the share of sites that only it can change.
_COVARIANCE_WEIGHT = 0.2
_NEWTON_WEIGHTS = 3, 0.3, 0.03  # By its stalls. Where it works at all, it is by far the quickest.

_NEWTON_FROM_BUDGET_A_SITE = 3  # A round takes a little over two.
_FIRST_PROBE = 0.1
_CROSS_SHARE = 0.2


class Parent(NamedTuple):
    program: int
    genes: list[Gene]


class Proposal(NamedTuple):
    """A variant that has not been scored yet.

    Attributes:
        move: What `learn` needs to know of it.
    """

    genes: list[Gene]
    parents: list[Parent]
    move: list[Any]


@dataclass
class Tuner:
    """All that has been learnt about one experiment. The fields' names are the stored keys.

    Attributes:
        best: The best score that it has seen.
    """

    sites: SiteSteps
    covariance: CovarianceSteps
    gradient: GradientSteps = field(default_factory=GradientSteps)
    newton: QuasiNewtonSteps = field(default_factory=QuasiNewtonSteps)
    best: float = -math.inf

    @classmethod
    def of(cls, template: Template) -> Self:
        return cls(SiteSteps.of(template), CovarianceSteps.of(template))

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Self:
        """`state` is a tuner that went through `json.dumps(tuner, default=vars)` and back."""
        ways = {
            "sites": SiteSteps,
            "covariance": CovarianceSteps,
            "gradient": GradientSteps,
            "newton": QuasiNewtonSteps,
        }
        return cls(**state | {name: way(**state[name]) for name, way in ways.items()})

    def propose(
        self,
        template: Template,
        rng: random.Random,
        choose: Callable[[], Parent],
        leader: Callable[[], Parent],
        place: tuple[int, int],
        boldness: float,
        *,
        climb: bool = True,
    ) -> Proposal:
        """`place` is the candidate's number and the budget. `boldness` rises after a duplicate.

        Most ways build on the leader. Without `climb`, only those that `choose` a parent are used.
        """
        if climb and boldness == 1 and template.reals:
            if proposal := self._by_gradient(template, rng, leader, place):
                return proposal
            weights = self._weights(template, budget=place[1])
            if (way := _draw(weights, rng)) == "newton":
                if proposal := self._by_newton(template, rng, leader()):
                    return proposal
                way = _draw(weights | {"newton": 0}, rng)
            if way == "covariance":
                base = leader()
                genes, sample = self.covariance.propose(template, base.genes, rng)
                return Proposal(genes, [base], ["covariance", sample])
        parent = choose()
        if rng.random() < _CROSS_SHARE and (mate := choose()).genes != parent.genes:
            return Proposal(_cross(parent.genes, mate.genes, rng), [parent, mate], ["cross"])
        genes, moves = self.sites.propose(template, parent.genes, rng, boldness)
        return Proposal(genes, [parent], ["sites", moves])

    def learn(
        self, template: Template, move: list[Any], score: float | None, parents_score: float | None
    ) -> None:
        """A score is None for a failure. A move of the first release counts only for its score."""
        reached = -math.inf if score is None else score
        before = -math.inf if parents_score is None else parents_score
        self.best = max(self.best, before, reached)
        match move:
            case ["gradient", pair, width]:
                self.gradient.learn(template, pair, width, score)
            case ["newton", stage, index]:
                self.newton.learn(template, stage, index, score)
            case ["covariance", sample]:
                self.covariance.learn(sample, better=reached > before)
            case ["sites", moves]:
                self.sites.learn(template, moves, None if score is None else score - before)

    def _by_gradient(
        self,
        template: Template,
        rng: random.Random,
        leader: Callable[[], Parent],
        place: tuple[int, int],
    ) -> Proposal | None:
        schedule = _schedule(template)
        progress = schedule.progress(*place)
        if progress >= 1 and self.gradient.centre:
            # The other ways now polish what the samples found, from where those left off.
            for site in template.reals:
                self.sites.steps[site] = 2 * schedule.last_width
            self.newton.end()
            self.newton.stalls, base = 0, leader()
            return Proposal(self.gradient.finish(template, base.genes), [base], ["centre"])
        is_due = 0 < progress < 1 and place[1] >= schedule.least_budget * len(template.reals)
        # While the samples mostly fail, more is left to the careful ways.
        if is_due and rng.random() < _GRADIENT_SHARE * max(0.1, min(1, 3 * self.gradient.caution)):
            base = leader()
            genes, pair = self.gradient.propose(template, base.genes, schedule.width(progress))
            return Proposal(genes, [base], ["gradient", *pair])
        return None

    def _by_newton(self, template: Template, rng: random.Random, leader: Parent) -> Proposal | None:
        width = _schedule(template).last_width if self.gradient.samples else _FIRST_PROBE
        # At a fixed width, a second climb from one leader would only repeat the first.
        self.newton.follow(template, leader.genes, self.best, width * rng.uniform(0.8, 1.25))
        if trial := self.newton.propose(template):
            return Proposal(trial[0], [leader], ["newton", *trial[1]])
        return None

    def _weights(self, template: Template, budget: int) -> dict[str, float]:
        reals = len(template.reals)
        weights = {"sites": _SITES_WEIGHT + _DISCRETE_WEIGHT * (1 - reals / len(template.genes))}
        if self.covariance.shape:
            weights["covariance"] = _COVARIANCE_WEIGHT
        affordable = min(quasi_newton.MAX_SITES, budget / _NEWTON_FROM_BUDGET_A_SITE)
        if reals <= affordable and self.best > -math.inf:
            weights["newton"] = _NEWTON_WEIGHTS[min(self.newton.stalls, len(_NEWTON_WEIGHTS) - 1)]
        return weights


def _schedule(template: Template) -> Schedule:
    return _SCHEDULE_FOR_MANY if len(template.reals) > covariance.MAX_SITES else _SCHEDULE_FOR_FEW


def _draw(weights: dict[str, float], rng: random.Random) -> str:
    return rng.choices(list(weights), list(weights.values()))[0]


def _cross(first: list[Gene], second: list[Gene], rng: random.Random) -> list[Gene]:
    """Mixes two parents site by site, or follows the line through them, as along a valley."""
    reach = rng.uniform(-1.5, 2.5) if rng.random() < 0.6 else None
    genes: list[Gene] = []
    for a, b in zip(first, second, strict=True):
        if a == b:
            genes.append(a)
        elif reach and isinstance(a, float) and isinstance(b, float):
            genes.append(real(a + reach * (b - a)))
        else:
            genes.append(rng.choice((a, b)))
    return genes
