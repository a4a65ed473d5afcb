"""A token's life, its rate, and the audit log."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import ae_grpc
from ae_grpc import errors
from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import timestamp
from ae_grpc.api.state_folder import write_private
from tests.support.loop import eventually
from tests.support.samples import SEED, config, evaluate_all, launch, lease, record, score

VIEWER = pb.Role.ROLE_VIEWER


def test_a_token_outlives_a_restart_and_its_secret_is_nowhere(proxy, client, member):
    viewer = member("eve", "viewer")
    proxy.restart()
    assert viewer.get_own_token().id == "eve"
    secret = viewer.endpoint.token
    assert not any(secret.encode() in each.read_bytes() for each in proxy.options.state.iterdir())
    assert secret not in str([*client.list_tokens(page_size=1), *client.list_audit_entries()])
    assert [each.id for each in client.list_tokens(page_size=1)] == ["admin", "eve"]


def test_revoking_ends_an_open_stream_and_a_waiting_lease(client, member):
    name, worker = launch(client, concurrency=1), member("pool", "worker")
    lease(client, name)
    watch = worker.watch_experiment(name)
    next(watch)
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(list, watch), pool.submit(worker.lease_programs, name)]
        time.sleep(0.3)
        client.revoke_token("pool")
        for each in calls:
            with pytest.raises(errors.UnauthenticatedError, match="revoked"):
                each.result(20)
    with pytest.raises(errors.UnauthenticatedError, match="does not know"):
        worker.get_proxy_status()


def test_a_stream_gets_nothing_more_once_its_experiment_is_out_of_reach(client, member):
    name = client.launch_experiment(config(), SEED, score(1), labels={"team": "a"}).experiment
    viewer = member("eve", "viewer", labels={"team": "a"})
    watch = viewer.watch_experiment(name, viewer.get_summary(name).cursor)
    evaluate_all(client, name, score(2))
    assert next(watch).HasField("completed")
    client.set_labels(name, {"team": "b"})
    evaluate_all(client, name, score(3))
    with pytest.raises(errors.PermissionDeniedError):
        next(watch)


def test_a_change_holds_at_once(client, member):
    someone = member("eve", "viewer", labels={"a": "b"}, budget={"tokens": 5, "candidates": 7})
    changed = client.update_token(
        pb.Token(id="eve", role=pb.Role.ROLE_OPERATOR), ["role", "labels", "budget.tokens"]
    )
    assert (changed.labels, changed.budget) == ({}, pb.Usage(candidates=7))
    assert launch(someone, 8)
    client.update_token(pb.Token(id="eve", expire_time=timestamp(time.time())), ["expire_time"])
    with pytest.raises(errors.UnauthenticatedError, match="expired at"):
        someone.get_own_token()


def test_a_token_rotates_under_busy_workers_with_no_failed_call(proxy, client, connect, tmp_path):
    name = launch(client, 100_000, 8)
    old = client.create_token(pb.Token(id="pool", role=pb.Role.ROLE_WORKER)).secret
    write_private(path := tmp_path / "token", old)
    stale, over = connect(old), []

    def work(worker):
        outcomes = set()
        while not over:
            outcomes.add(record(worker, *lease(worker, name), score(1)))
        return outcomes

    def has_ended():
        try:
            stale.get_own_token()
        except errors.UnauthenticatedError as error:
            return "rotated" in error.message

    with ae_grpc.connect(proxy.endpoint.address, token_file=path) as worker:
        with ThreadPoolExecutor(4) as pool:
            workers = [pool.submit(work, worker) for _ in range(4)]
            write_private(path, client.rotate_token("pool", grace=3).secret)
            over.append(eventually(has_ended))
        assert all(each.result() == {pb.Receipt.OUTCOME_STORED} for each in workers)
        assert worker.get_own_token().id == "pool"


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"id": "admin", "role": VIEWER}, "proxy's own"),
        ({"id": "Team A", "role": VIEWER}, "not a valid name"),
        ({"id": "a"}, "one of the roles"),
        ({"id": "a", "role": 9}, "one of the roles"),
        ({"id": "a", "role": pb.Role.ROLE_ADMIN, "projects": ["p"]}, "cannot be bound"),
        ({"id": "a", "role": VIEWER, "projects": [""]}, "not a valid"),
        ({"id": "a", "role": VIEWER, "experiments": ["7"]}, "not a valid experiment"),
        ({"id": "a", "role": VIEWER, "calls_per_second": float("nan")}, "The rate"),
        ({"id": "a", "role": VIEWER, "budget": {"cost": 5}}, "needs prices"),
    ],
)
def test_a_bad_token_is_refused(client, fields, said):
    with pytest.raises(errors.InvalidArgumentError, match=said):
        client.create_token(pb.Token(**fields))


def test_a_token_is_not_replaced_or_lost_by_mistake(client, member):
    first = member("eve", "viewer")
    with pytest.raises(errors.AlreadyExistsError):
        member("eve", "admin")
    with pytest.raises(errors.FailedPreconditionError, match="AE_PROXY_TOKEN"):
        client.revoke_token("admin")
    with pytest.raises(errors.InvalidArgumentError, match="update_mask"):
        client.update_token(pb.Token(id="eve"), ["secret"])
    assert first.get_own_token().role == VIEWER


def test_past_its_rate_a_token_is_refused_all_but_its_results(client, member):
    name, slow = launch(client), member("slow", calls_per_second=0.02)
    (program,) = lease(slow, name)
    with pytest.raises(errors.ResourceExhaustedError, match=r"0\.02 calls a second") as caught:
        slow.get_summary(name)
    assert caught.value.transient
    assert caught.value.retry_after > 2
    assert record(slow, program, score(1)) == pb.Receipt.OUTCOME_STORED
    assert client.get_summary(name)
    client.update_token(pb.Token(id="slow", calls_per_second=1000), ["calls_per_second"])
    assert slow.get_summary(name)


def test_one_token_cannot_take_every_place_for_waiting_calls(proxy, client, member):
    proxy.restart(max_waiters=4)
    name, greedy = launch(client), member("greedy")
    held = [greedy.watch_experiment(name) for _ in range(3)]
    assert next(held[0]) and next(held[1])
    with pytest.raises(errors.ResourceExhaustedError):
        next(held[2])
    assert lease(member("other", "worker"), name)


def test_reads_that_give_way_to_workers_are_all_answered(client, member):
    name, viewer = launch(client), member("eve", "viewer")
    with ThreadPoolExecutor(8) as pool:
        (program,) = lease(client, name)
        assert {e.experiment.name for e in pool.map(viewer.get_summary, [name] * 40)} == {name}
    client.renew_lease(program)
    with pytest.raises(errors.NotFoundError):
        viewer.get_program(f"{name}/alphaEvolvePrograms/0")


def test_the_audit_log_has_every_change_and_outlives_what_it_names(client, member):
    team = member("search")
    budget = pb.Budget(target_score=2)
    name = team.launch_experiment(config(), SEED, score(1), budget=budget).experiment
    (program,) = evaluate_all(team, name, score(3))
    eventually(lambda: team.get_experiment(name).HasField("stop"))
    with pytest.raises(errors.FailedPreconditionError):
        team.resume_experiment(name)
    team.delete_experiment(name)
    client.revoke_token("search")
    client.end_waits()  # Changes run in order, so the earlier outcomes are stored by now.
    entries = [*client.list_audit_entries(include_results=True, page_size=3)][:-1]
    assert [(e.caller, e.method, e.resource, e.outcome) for e in entries] == [
        ("admin", "CreateToken", "tokens/search", "OK"),
        ("search", "LaunchExperiment", name, "OK"),
        ("search", "RecordEvaluations", name, ""),
        ("proxy", "StopExperiment", name, "OK"),
        ("search", "ResumeExperiment", name, "FAILED_PRECONDITION"),
        ("search", "DeleteAlphaEvolveExperimentAndPrograms", name, "OK"),
        ("admin", "RevokeToken", "tokens/search", "OK"),
    ]
    assert "target_score: 2" in entries[1].detail
    assert program.name.endswith(f"/{entries[2].detail}")
    assert "EVOLVE" not in str(entries)
    assert len([*client.list_audit_entries(caller="search", resource=name)]) == 3
    assert not [*client.list_audit_entries(since=time.time())]


def test_the_commands(proxy, client, ae, use_proxy, tmp_path, monkeypatch):
    use_proxy(proxy)
    name, path = launch(client), tmp_path / "secret"
    add = "proxy token add ci --role operator --label team=a --expires-in 90d --max-tokens 9000"
    assert "aeg_" not in ae(*add.split(), "-o", path)
    changed = ae.json(
        *["proxy", "token", "set", "ci", "--max-cost", "5", "--price-candidate", "0.1"]
    )
    assert (changed["budget"], changed["labels"]) == ({"tokens": "9000", "cost": 5}, {"team": "a"})
    assert "has team=a." in ae("experiment", "label", name, "team=a")
    assert "SetLabels" in ae("proxy", "audit", "--experiment", name, "--since", "1h")
    assert "9,000 tokens, a cost of 5.00" in ae("proxy", "token", "list")
    launch(client)
    monkeypatch.setenv("AE_PROXY_TOKEN_FILE", str(path))
    assert [each["name"] for each in ae.json("experiment", "list", "--owner", "admin")] == [name]
    ae("proxy", "token", "revoke", "ci", status=1)
    assert "role operator, which does not allow RevokeToken" in ae.stderr
