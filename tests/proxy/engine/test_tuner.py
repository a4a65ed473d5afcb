"""The tuner's ways, without a database. Its state goes through JSON at every turn, as in a run."""

import json
import math
import random

import pytest

from ae_proxy.engine.store import tuner_state_4
from ae_proxy.engine.tuning.template import Template
from ae_proxy.engine.tuning.tuner import Parent, Tuner
from tests.proxy.engine.test_search import seed_of


def tune(block, judge, budget, concurrency=1, lost=0.0, state=None, first=1):
    """Returns the best score and its genes. Results come back in any order, or are lost."""
    template, rng = Template(seed_of(f"{block}\n")), random.Random(0)
    tuner = Tuner.restore(state) if state else Tuner.of(template)
    best, leader, out = judge(template.genes), Parent(0, template.genes), []
    for number in range(first, budget):
        place = number, budget
        genes, _, move = tuner.propose(template, rng, lambda: leader, lambda: leader, place, 1)  # noqa: B023
        assert all(math.isfinite(value) for value in template.values(genes))
        if rng.random() >= lost:
            out.append((genes, json.loads(json.dumps(move)), best))
        if len(out) == concurrency:
            genes, move, parents_score = out.pop(rng.randrange(concurrency))
            tuner.learn(template, move, score := judge(genes), parents_score)
            if score is not None and (best is None or score >= best):
                best, leader = score, Parent(number, genes)
        tuner = Tuner.restore(json.loads(json.dumps(tuner, default=vars)))
    return best, leader.genes


def valley(x):
    """Is a thousand times as long as it is wide, and lies along no axis."""
    return -((sum(x) - 10) ** 2) * 1e6 - sum((v - n - 1) ** 2 for n, v in enumerate(x))


def bowl(x):
    return -sum((value - 3) ** 2 for value in x)


@pytest.mark.parametrize(("budget", "lost"), [(300, 0), (1500, 0.01)])
def test_a_narrow_valley_is_followed_to_its_end(budget, lost):
    assert tune([1.0] * 4, valley, budget, lost=lost)[0] > -1e-6


def test_results_may_come_back_in_any_order():
    assert tune([1.0] * 10, bowl, 300, concurrency=30)[0] > -1e-6


def test_two_dozen_candidates_settle_a_few_smooth_constants():
    assert tune([1.0, 2.0, 5.0], bowl, 24)[0] > -1e-6


@pytest.mark.parametrize("concurrency", [1, 30])
def test_a_large_budget_leaves_the_seeds_hill_for_a_far_better_one(concurrency):
    def ripples(x):
        return bowl(x) - sum(10 - 10 * math.cos(2 * math.pi * value) for value in x)

    assert tune([6.0] * 6, ripples, 1200, concurrency)[0] > ripples([6.0] * 6) / 10


def test_the_best_is_approached_at_the_edge_of_a_failing_region():
    assert tune([1.0] * 3, lambda x: None if x[0] > 2 else bowl(x), 300)[0] > -1.05


def test_a_seed_that_fails_is_left_behind():
    assert tune([1.0] * 2, lambda x: None if x[0] < 1.05 else bowl(x), 150)[0] > -1e-6


def test_integers_and_operators_are_tuned_beside_real_constants():
    def judge(genes):
        return bowl(genes[:2]) - abs(genes[2] - 9) - (genes[3] == "min")

    best, genes = tune("f(1.0, 2.0, 5, min(a))", judge, 200)
    assert (genes[2:], best) == ([9, "max"], pytest.approx(0, abs=1e-6))


@pytest.mark.parametrize(
    "scores", [[0.0], [None], [1.7e308, -1.7e308, 0.0], [5e-324, 0.0, None], [1e-300, 1e300, 1.0]]
)
@pytest.mark.parametrize("block", [[0.0], [1e-300, 1e30, 2.0]])
def test_scores_that_make_no_sense_still_give_numbers(block, scores):
    rng = random.Random(0)
    assert tune(block, lambda _: rng.choice(scores), 400, concurrency=3)[0] in scores


@pytest.mark.parametrize("judge", [lambda x: x[0], lambda x: -abs(x[0]), lambda x: -(x[0] ** 4)])
def test_a_climb_without_an_end_still_gives_numbers(judge):
    assert tune([1.0, 1.0], judge, 1000)[0] > judge([1.0]) + 0.99


@pytest.mark.parametrize(("epoch", "first"), [(3, 400), (5, 550)])
def test_the_first_releases_state_goes_on(epoch, first):
    sites = 70  # So many that only the stored centre can lead to the top in time.
    state = {
        "nudging": {"steps": [0.1] * sites, "weights": [1.0] * sites},
        "striding": {"shape": [], "width": 0.1},
        "drifting": {
            "centre": [3.0] * sites,
            "caution": 1.0,
            "usual_difference": 0.5,
            "haste": 1.0,
            "marks": [],
            "samples": 99,
            "halves": {"49": -1.0},
        },
        "epoch": epoch,
        "bar": -math.inf,
        "best": -280.0,
        "best_drift": -math.inf,
    }
    state = json.loads(tuner_state_4(json.dumps(state)))
    tuner = Tuner.restore(state)
    tuner.learn(Template(seed_of(f"{[1.0] * sites}\n")), ["drift", 49, -0.05], -2.0, -280.0)
    assert tuner.best == -2.0
    best, _ = tune([1.0] * sites, bowl, 600, state=state, first=first)
    assert (best > -1) == (epoch < 5)
    assert best > -280
