"""A token's runs together keep within its budget."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from ae_grpc import Client, Endpoint, errors
from ae_grpc import v1alpha as pb
from tests.support.loop import eventually
from tests.support.proxies import ENGINE
from tests.support.samples import SEED, config, evaluate_all, launch, lease, record, score


@contextlib.contextmanager
def over_budget(said):
    with pytest.raises(errors.FailedPreconditionError, match=said) as caught:
        yield
    assert caught.value.reason == pb.ErrorReason.ERROR_REASON_OWNER_BUDGET_SPENT


def finish(client, name):
    while programs := client.lease_programs(name).programs:
        record(client, programs[0], score(1))


def test_a_stop_gives_back_what_is_unspent_and_deleting_gives_back_nothing(client, member):
    team = member("team", budget={"candidates": 10})
    first = launch(team, 9, 1)
    with over_budget("2 candidates left beside its other runs, and this run asks for 3"):
        launch(team, 4)
    assert len([*client.list_sessions(ENGINE)]) == 1
    evaluate_all(team, first, score(1), score(2))
    team.stop_experiment(first)
    spent = team.get_own_token().spent.candidates
    assert 2 <= spent <= 3
    second = launch(team, 11 - spent)
    with over_budget("left"):  # Whoever resumes it, its owner pays.
        client.resume_experiment(first)
    finish(team, second)
    for each in (first, second):
        team.delete_experiment(each)
    assert team.get_own_token().spent.candidates == 10
    with over_budget("0 candidates left"):
        launch(team, 2)


def test_a_run_that_is_stopped_on_google_holds_what_its_slots_may_yet_cost(start_proxy, google):
    proxy = start_proxy()
    rights = {"budget": {"candidates": 12, "cost": 24}, "prices": {"candidate": 2}}
    secret = proxy.client.create_token(pb.Token(id="team", role="ROLE_OPERATOR", **rights)).secret
    with Client(Endpoint(proxy.endpoint.address, secret), ENGINE) as team:
        name = launch(team, 13, 3)
        in_hand = lease(team, name, 3)
        team.stop_experiment(name)
        committed = team.get_own_token().committed
        assert (committed.candidates, committed.cost) == (6, 12)
        with over_budget("6 candidates left"):
            launch(team, 8)
        for each in in_hand:  # Each result that arrives has Google fill its slot again.
            record(team, each, score(1))
        eventually(lambda: len(google.accepted) == 3)
        assert team.get_own_token().committed.candidates == 6
        assert launch(team, 7, 1)


def test_launches_at_once_do_not_pass_it(member):
    team = member("team", budget={"candidates": 25})
    with ThreadPoolExecutor(8) as pool:
        launches = [pool.submit(launch, team, 11) for _ in range(8)]
    assert [each.exception() for each in launches].count(None) == 2
    assert team.get_own_token().committed.candidates == 20
    assert len([*team.list_sessions(ENGINE)]) == 2


def test_a_run_from_before_the_budget_counts_and_keeps_what_it_has(client, member):
    team = member("team")
    name = launch(team, 9)
    client.update_token(pb.Token(id="team", budget={"candidates": 3}), ["budget"])
    with over_budget("0 candidates left"):
        launch(team, 2)
    assert team.set_budget(name, pb.Budget(max_without_gain=5)).max_without_gain == 5


def test_whoever_resumes_a_revoked_tokens_run_pays_for_it(client, member):
    client.stop_experiment(name := launch(member("old")))
    client.revoke_token("old")
    with over_budget("the token new has 2 candidates left"):
        member("new", budget={"candidates": 2}).resume_experiment(name)


def test_a_start_that_is_refused_holds_nothing(member):
    team = member("team", budget={"candidates": 10})
    name = team.create_experiment(team.create_session(ENGINE).name, config(11)).name
    with pytest.raises(errors.FailedPreconditionError):
        team.start_experiment(name)
    assert launch(team, 11)


def test_googles_own_calls_are_held_to_it(client, member):
    name = client.create_experiment(client.create_session(ENGINE).name, config(5)).name
    team = member("team", budget={"candidates": 3})
    own = team.create_experiment(team.create_session(ENGINE).name, config(5)).name
    for each in (name, own):
        team.create_program(each, SEED, score(1))
    with over_budget("asks for 4 candidates"):
        team.start_experiment(own)
    assert team.wait(team.start_experiment(name)).state == pb.AlphaEvolveExperiment.RUNNING


def test_a_run_gets_what_is_left_at_the_tokens_prices_and_cannot_raise_it(member):
    team = member("team", budget={"cost": 1, "tokens": 5000}, prices={"candidate": 0.1})
    free = pb.Budget(max_cost=0.4, max_tokens=1000, prices={"candidate": 0})
    first = team.launch_experiment(config(), SEED, score(1), budget=free).experiment
    second = launch(team)
    limits = team.get_summary(second).budget
    assert (limits.max_tokens, limits.max_cost) == (4000, pytest.approx(0.6))
    with over_budget("4,000 tokens left"):
        team.set_budget(second, pb.Budget(max_tokens=4001))
    assert team.set_budget(second, pb.Budget()) == limits
    for each in (first, second):
        finish(team, each)
    spent = team.get_own_token().spent
    assert (spent.candidates, spent.cost) == (10, pytest.approx(1))
