"""Leasing by label."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from ae_grpc import Client, Endpoint, errors
from ae_grpc import v1alpha as pb
from ae_grpc.names import experiment_of
from tests.support.samples import SEED, config, lease, record, score

POOL = {"pool": "cpu"}
WAITING = pb.LeaseProgramsResponse.OUTCOME_WAITING


def launch(client, *args, **labels):
    return client.launch_experiment(config(*args), SEED, score(1), labels=labels).experiment


def take(client, **kwargs):
    return lease(client, "", labels=POOL, **kwargs)[0]


@pytest.mark.parametrize("upstream", ["google", "local"])
def test_one_worker_serves_each_experiment_in_turn_to_its_end(start_proxy, upstream):
    client = (start_proxy() if upstream == "google" else start_proxy("local")).client
    names = [launch(client, 9, **POOL, team=team) for team in "abc"]
    others = [launch(client), launch(client, pool="gpu")]
    served = []
    for _ in range(24):
        record(client, program := take(client), score(2))
        served.append(experiment_of(program.name))
    assert Counter(served) == dict.fromkeys(names, 8)
    assert set(served[:12]) == set(names)
    assert client.lease_programs(labels=POOL, max_wait=0.2).outcome == WAITING
    assert [client.get_summary(each).evaluated_count for each in others] == [0, 0]


def test_slow_evaluations_do_not_gather_all_of_the_workers(start_proxy):
    client = start_proxy("local").client
    slow, quick = (launch(client, 100, 8, **POOL) for _ in range(2))
    for each in (slow, quick):  # So that both have candidates ready.
        for program in lease(client, each, 8):
            client.release_lease(program)
    held = [take(client) for _ in range(4)]
    assert Counter(experiment_of(each.name) for each in held) == {slow: 2, quick: 2}
    program = next(each for each in held if each.name.startswith(quick))
    for _ in range(4):
        record(client, program, score(2))
        program = take(client)
        assert program.name.startswith(quick)


def test_waiting_workers_find_an_experiment_that_is_launched_or_labelled_later(client):
    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(take, client) for _ in range(4)]
        first, second = launch(client, 20, 2, **POOL), launch(client, 20, 2)
        client.set_labels(second, POOL)
    assert Counter(experiment_of(each.result().name) for each in waiting) == {first: 2, second: 2}


def test_a_pool_gets_nothing_beyond_its_token_or_after_a_stop(proxy, client):
    mine, _ = (launch(client, **POOL, team=team) for team in "ab")
    token = client.create_token(pb.Token(id="a", role=pb.Role.ROLE_WORKER, labels={"team": "a"}))
    with Client(Endpoint(proxy.endpoint.address, token.secret)) as worker:
        assert {experiment_of(take(worker).name) for _ in range(3)} == {mine}
        client.stop_experiment(mine)
        assert worker.lease_programs(labels=POOL, max_wait=0.3).outcome == WAITING


def test_a_worker_that_is_set_aside_in_one_experiment_is_told_and_holds_up_no_other(client):
    name = launch(client, **POOL)
    typo = pb.AlphaEvolveProgramEvaluation(scores={"scores": [{"metric": "fitnes", "score": 1}]})
    assert record(client, take(client, worker="odd"), typo) == pb.Receipt.OUTCOME_RETURNED
    with ThreadPoolExecutor(1) as pool:
        aside = pool.submit(client.lease_programs, labels=POOL, worker="odd", max_wait=1)
        assert take(client, worker="sound").name.startswith(name)
    assert "set aside" in aside.result().notice


def test_it_takes_an_experiment_or_labels(client):
    for name, labels in (("", {}), (launch(client), POOL), ("", {"Pool": "x"})):
        with pytest.raises(errors.InvalidArgumentError):
            client.lease_programs(name, labels=labels)
