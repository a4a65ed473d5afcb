"""Every role against every call, on both fronts, and what a binding keeps out of reach."""

import grpc
import pytest
import requests
from google.protobuf import message_factory

from ae_grpc import errors
from ae_grpc import v1alpha as pb
from ae_grpc.api.rpcs import METHODS
from ae_grpc.names import CollectionName, EngineName, SessionName
from ae_proxy.access.roles import METRICS, RULES
from ae_proxy.base.http_mapping import ROUTES
from ae_proxy.experiments.launch_sessions import session_id_for
from tests.support.proxies import ENGINE
from tests.support.samples import SEED, config, evaluate_all, launch, lease, record, score

Reason = pb.ErrorReason
NAMES = {method.name for method in METHODS.values()}
# Written out apart from the proxy's table, so that a slip in either shows.
ADMIN_ONLY = {each for each in NAMES if "Token" in each} - {"GetOwnToken"}
ADMIN_ONLY |= {"DownloadBackup", "ListAuditEntries", "StopProxy"}
WORK = {"AcquirePrograms", "SubmitProgramsEvaluations", "RecordEvaluations"}
WORK |= {"LeasePrograms", "RenewLease", "ReleaseLease"}
FOR_EVALUATING = {"GetOwnToken", "GetProxyStatus", "GetExperimentSummary", "WatchExperiment"}
FOR_EVALUATING |= {"GetAlphaEvolveExperiment", "GetAlphaEvolveProgram"}
READING = ("Get", "List", "Find", "Watch", "Wait", "Choose", "Compare", "Summarize", "Search")
ALLOWED = {
    "viewer": {each for each in NAMES if each.startswith(READING)} - ADMIN_ONLY,
    "worker": WORK | FOR_EVALUATING,
    "operator": NAMES - ADMIN_ONLY,
    "admin": NAMES,
}


def reason_over_grpc(client, method, request):
    with client.endpoint.open() as channel:
        rpc = channel.unary_stream(f"/{method.containing_service.full_name}/{method.name}")
        try:
            list(rpc(request.SerializeToString(), metadata=client.endpoint.metadata, timeout=10))
        except grpc.RpcError as failure:
            return client.endpoint.error_from(failure).reason


def over_rest(proxy, client, verb, path, **kwargs):
    url = f"http://{proxy.server.http_address}{path}"
    return requests.request(verb, url, headers=dict(client.endpoint.metadata), **kwargs)


def names_around(experiment):
    within = [f"{experiment}/alphaEvolvePrograms/1", f"{experiment}/operations/1"]
    holders = (kind.within(experiment) for kind in (SessionName, EngineName, CollectionName))
    return [experiment, *within, *holders]


def test_the_table_has_every_rpc_and_no_other():
    assert RULES.keys() - {METRICS} == NAMES


@pytest.mark.parametrize("role", ALLOWED)
def test_a_role_may_make_its_calls_and_no_others_over_grpc(member, role):
    client, refused = member("someone", role), set()
    for method in METHODS.values():
        request = message_factory.GetMessageClass(method.input_type)()
        if reason_over_grpc(client, method, request) == Reason.ERROR_REASON_ROLE_TOO_LOW:
            refused.add(method.name)
    assert NAMES - refused == ALLOWED[role]


@pytest.mark.parametrize("role", ALLOWED)
def test_a_role_may_make_its_calls_and_no_others_over_rest(proxy, member, role):
    client = member("someone", role)
    names = names_around(f"{ENGINE}/sessions/1/alphaEvolveExperiments/1")
    for key, route in ROUTES.items():
        path = route.before + next(filter(route.name.fullmatch, names)) + route.after
        reply = over_rest(proxy, client, route.verb, path)
        refused = reply.status_code == 403 and "ROLE_TOO_LOW" in reply.text
        assert refused == (METHODS[key].name not in ALLOWED[role]), key
    assist = over_rest(proxy, client, "POST", f"/v1alpha/{ENGINE}/assistants/a:streamAssist")
    assert assist.ok == ("CreateSession" in ALLOWED[role])
    assert over_rest(proxy, client, "GET", "/metrics").ok == (role != "worker")


@pytest.mark.parametrize("binding", ["experiments", "labels", "projects"])
def test_no_call_reaches_an_experiment_beyond_a_binding(proxy, client, member, binding):
    mine = launch(client)
    client.set_labels(mine, {"team": "a"})
    elsewhere = EngineName.of("42") if binding == "projects" else ENGINE
    other = client.launch_experiment(config(), SEED, score(1), engine=elsewhere).experiment
    evaluate_all(client, other, score(2))
    lease(client, other)
    bindings = {"experiments": [mine], "labels": {"team": "a"}, "projects": [mine.split("/")[1]]}
    bound = member("bound", **{binding: bindings[binding]})
    for method in METHODS.values():
        for field in {"name", "parent"} & set(method.input_type.fields_by_name):
            for name in names_around(other)[:3]:
                request = message_factory.GetMessageClass(method.input_type)(**{field: name})
                reason = reason_over_grpc(bound, method, request)
                assert reason == Reason.ERROR_REASON_OUT_OF_SCOPE, method.name
    for call in (
        lambda: bound.compare_experiments([mine, other]),
        lambda: bound.launch_experiment(config(), SEED, score(1), experiment=other),
        lambda: bound.delete_session(SessionName.within(other)),
        lambda: list(bound.list_sessions(elsewhere)),
    ):
        with pytest.raises(errors.PermissionDeniedError, match="is bound to"):
            call()
    assert over_rest(proxy, bound, "GET", f"/v1alpha/{other}").status_code == 403
    assert over_rest(proxy, bound, "GET", "/metrics").status_code == 403
    assert [each.name for each in bound.list_known_experiments()] == [mine]
    assert [each.name for each in bound.list_experiments(f"{ENGINE}/sessions/-")] == [mine]
    assert all(each.name.startswith(mine) for each in bound.list_operations())
    assert [*bound.list_leases(), *bound.list_submissions()] == []
    assert bound.get_summary(mine).seed.program.name


def test_a_worker_reads_the_seed_and_no_other_program(client, member):
    name, worker = launch(client), member("pool", "worker")
    (program,) = lease(worker, name)
    assert record(worker, program, score(1)) == pb.Receipt.OUTCOME_STORED
    assert worker.get_program(worker.get_summary(name).seed.program.name).content == SEED
    with pytest.raises(errors.PermissionDeniedError, match="no program but the seed"):
        worker.get_program(program.name)


def test_what_a_team_launches_is_its_own_and_keeps_its_labels(proxy, client, member):
    team = member("search", labels={"team": "a"})
    name = team.launch_experiment(config(), SEED, score(1), labels={"gpu": "yes"}).experiment
    made = team.create_experiment(team.create_session(ENGINE).name, config())
    other = launch(client)
    assert (made.owner, made.labels) == ("search", {"team": "a"})
    assert team.get_experiment(name).labels == {"team": "a", "gpu": "yes"}
    for call in (
        lambda: team.set_labels(name, {"team": "b"}),
        lambda: team.set_labels(name, {}, remove=["team"]),
        lambda: team.launch_experiment(config(), SEED, score(1), labels={"team": "b"}),
        lambda: launch(member("one", experiments=[name])),
    ):
        with pytest.raises(errors.PermissionDeniedError):
            call()
    with pytest.raises(errors.InvalidArgumentError, match="'Team=x' is not a valid label"):
        team.set_labels(name, {"Team": "x"})
    everywhere = f"{ENGINE}/sessions/-"
    assert [e.name for e in client.list_experiments(everywhere, owner="admin")] == [other]
    assert [e.name for e in client.list_known_experiments(labels={"gpu": "yes"})] == [name]
    path, query = f"/v1alpha/{everywhere}/alphaEvolveExperiments", {"labels.gpu": "yes"}
    listed = over_rest(proxy, client, "GET", path, params=query).json()["alphaEvolveExperiments"]
    assert [each["name"] for each in listed] == [name]
    assert team.set_labels(name, {}, remove=["gpu"]).labels == {"team": "a"}


def test_two_teams_with_the_same_request_id_and_task_key_stay_apart(member):
    teams = member("a"), member("b")
    made = [
        e.launch_experiment(config(), SEED, score(1), request_id="r", task_key="k") for e in teams
    ]
    assert made[0].experiment != made[1].experiment
    assert [each.find_launch("k") for each in teams] == made
    assert [each.launch_experiment(request_id=made[0].request_id) for each in teams] == made


def test_a_team_cannot_put_work_into_another_teams_pool(member):
    member("pool-b", "worker", labels={"team": "b"})
    member("gpus-a", "worker", labels={"dept": "a", "gpu": "yes"})
    team = member("a", labels={"dept": "a"})
    name = team.launch_experiment(config(), SEED, score(1), labels={"gpu": "yes"}).experiment
    with pytest.raises(errors.PermissionDeniedError, match="another team's"):
        team.set_labels(name, {"team": "b"})
    with pytest.raises(errors.PermissionDeniedError, match="another team's"):
        team.launch_experiment(config(), SEED, score(1), labels={"team": "b"})


def test_a_launch_neither_takes_over_nor_joins_another_teams_session(member):
    mine, other = (member(each, labels={"team": each}) for each in "ab")
    session = other.create_session(ENGINE, session_id=session_id_for("a\x1fnightly")).name
    other.create_experiment(session, config())
    with pytest.raises(errors.AlreadyExistsError, match="another token's"):
        mine.launch_experiment(config(), SEED, score(1), request_id="nightly")
    with pytest.raises(errors.PermissionDeniedError):
        mine.create_experiment(session, config())


def test_a_teams_deleted_experiment_is_not_found(member):
    team = member("a", labels={"team": "a"})
    team.stop_experiment(name := launch(team))
    team.delete_experiment(name)
    with pytest.raises(errors.NotFoundError):
        team.get_summary(name)
