"""One odd field, or one session that cannot be read, does not cost the rest."""

import pytest

from ae_grpc import errors, scores_of
from ae_grpc import v1alpha as pb
from ae_grpc.names import SessionName, id_of
from tests.support import faults
from tests.support.proxies import ENGINE
from tests.support.samples import DELIVERED, evaluate_all, fate, launch, lease, record, score


def first_file(program):
    return program["content"]["files"][0]


ODDITIES = {
    "state": lambda p: p.update(state={"name": "NEW"}),
    "state's number": lambda p: p.update(state=99),
    "time": lambda p: p.update(createTime=17),
    "parents": lambda p: p.update(parentPrograms=[17, {}, None]),
    "parent": lambda p: p.update(parentPrograms="17"),
    "evaluation": lambda p: p.update(evaluation=3),
    "name": lambda p: p.update(name=int(id_of(p["name"]))),
    "token": lambda p: p.update(lockToken=[p["lockToken"]]),
    "content": lambda p: p.update(content="x = 1"),
    "files": lambda p: p["content"].update(files=first_file(p)),
    "another file": lambda p: p["content"]["files"].append(3),
    "source": lambda p: first_file(p).update(content={"text": "x = 1"}),
    "source's number": lambda p: first_file(p).update(content=0),
    "language": lambda p: first_file(p).update(programLanguage={}),
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_an_acquired_candidate_survives_an_odd_field(client, google, oddity):
    name = launch(client, max_programs=3)
    google.once("AcquirePrograms", faults.edit(lambda body: ODDITIES[oddity](body["programs"][0])))
    programs = lease(client, name, 2)
    upstream = {each.name: each.content.files[0].content for each in google.programs(name)}
    assert [each.content.files[0].content == upstream[each.name] for each in programs] == [True] * 2
    for each in programs:
        record(client, each, score(1))
        fate(client, each, DELIVERED)


@pytest.mark.parametrize("state", ["STARTED", 99, ["A", "B"], {}])
def test_an_experiment_with_odd_fields_counts_as_running(start_proxy, google, state):
    client = start_proxy(freshness=0).client
    name = launch(client)
    odd = {"state": state, "stats": {"inputTokenCount": "many", "outputTokenCount": "7"}}
    odd["labels"] = {"team": 3}
    google.always("GetAlphaEvolveExperiment", faults.edit(lambda body: body.update(odd)))
    found = client.get_experiment(name)
    assert (found.state, found.stats.output_token_count, found.config.title) == (0, 7, "Sample")
    assert lease(client, name)


def test_a_score_that_cannot_be_read_does_not_become_zero(client, start_proxy, google):
    def spoil(body):
        scores = body["alphaEvolvePrograms"][0]["evaluation"]["scores"]["scores"]
        scores.append({"metric": "size", "score": {"value": 3}})
        body["alphaEvolvePrograms"] += ["junk", {"state": "COMPLETED"}]

    name = launch(client, concurrency=1)
    evaluate_all(client, name, score(-1))
    google.always("ListAlphaEvolvePrograms", faults.edit(spoil))
    listed = start_proxy().client.list_programs(name, state="COMPLETED")
    assert [scores_of(each.evaluation) for each in listed] == [{"fitness": -1}, {"fitness": -5}]


def test_a_list_that_cannot_be_read_does_not_pass_for_an_empty_one(client, google):
    client.create_session(ENGINE)
    google.once("ListSessions", faults.reply(text='{"sessions": 3}'))
    assert len(list(client.list_sessions(ENGINE))) == 1


def test_an_odd_operation_or_error_keeps_its_meaning(client, google):
    google.once("StartExperiment", faults.edit(lambda body: body.update(name={}, done="yes")))
    assert client.get_experiment(launch(client)).state == pb.AlphaEvolveExperiment.RUNNING
    google.once("CreateSession", faults.refuse(400, "INVALID_ARGUMENT", 7, ["x", {"@type": 1}]))
    with pytest.raises(errors.InvalidArgumentError):
        client.create_session(ENGINE)


def test_a_session_that_cannot_be_read_is_named_beside_the_others(
    proxy, google, ae, use_proxy, monkeypatch
):
    client, everywhere = use_proxy(proxy).client, f"{ENGINE}/sessions/-"
    mine, theirs = launch(client), SessionName.within(launch(client))

    async def one_forbidden(request, proceed):
        return await (faults.forbidden(request, proceed) if theirs in request.path else proceed())

    google.always("ListAlphaEvolveExperiments", one_forbidden)
    missed = []
    found = client.list_experiments(everywhere, on_unreachable=missed.append, page_size=1)
    assert ([each.name for each in found], missed) == ([mine], [theirs])
    with pytest.raises(errors.PermissionDeniedError):
        list(client.list_experiments(everywhere))

    monkeypatch.setenv("AE_PROJECT", "my-project")
    assert [each["name"] for each in ae.json("experiment", "list")] == [mine]
    assert theirs.id in ae.stderr
    assert "permission" in ae.stderr

    google.always("ListAlphaEvolveExperiments", faults.throttled)
    with pytest.raises(errors.ResourceExhaustedError):
        list(client.list_experiments(everywhere, on_unreachable=missed.append))
