"""Google's REST API on `--http`."""

import json

import pytest
import requests
from google import auth
from googleapiclient import discovery, errors

from ae_grpc.names import EngineName
from tests.support import faults, samples

ENGINE = EngineName.of("123")
SEED = {
    "content": {"files": [{"path": "a.py", "content": samples.SEED_TEXT}]},
    "evaluation": {"scores": {"scores": [{"metric": "score", "score": -1}]}},
}


def test_googles_discovery_client_drives_a_whole_experiment(ae_proxy):
    service = discovery.build(
        "discoveryengine",
        "v1alpha",
        credentials=auth.default()[0],
        client_options={"api_endpoint": ae_proxy.url},
        static_discovery=True,
    )
    sessions = service.projects().locations().collections().engines().sessions()
    experiments = sessions.alphaEvolveExperiments()
    programs = experiments.alphaEvolvePrograms()
    session = sessions.create(parent=ENGINE, body={}).execute()["name"]
    config = {"title": "t", "problemDescription": "p", "programLanguage": "python"}
    config["runSettings"] = {"maxPrograms": 7, "concurrency": 3}
    name = experiments.create(parent=session, body={"config": config}).execute()["name"]
    programs.create(parent=name, body=SEED).execute()
    operation = experiments.start(name=name, body={}).execute()
    operation = experiments.operations().get(name=operation["name"]).execute()
    assert operation["metadata"]["@type"] == (
        "type.googleapis.com/google.cloud.discoveryengine.v1alpha.StartExperimentMetadata"
    )
    assert operation["response"]["state"] == "RUNNING"
    scored = 0
    while experiments.get(name=name).execute()["state"] != "COMPLETED":
        offer = experiments.acquirePrograms(parent=name, body={"desiredProgramsCount": 3}).execute()
        batch = [
            {
                "program": each["name"],
                "lockToken": each["lockToken"],
                "evaluation": {"scores": {"scores": [{"metric": "score", "score": scored + n}]}},
            }
            for n, each in enumerate(offer.get("programs", []))
        ]
        scored += len(batch)
        body = {"evaluationSubmissions": batch}
        assert experiments.submitProgramsEvaluations(parent=name, body=body).execute() == {}
    # Google's examples sort by metrics that their experiments lack.
    assert programs.list(parent=name, orderBy="other desc").execute()["alphaEvolvePrograms"]
    request, ranked = programs.list(parent=name, orderBy="score desc", pageSize=3), []
    while request:
        page = request.execute()
        ranked += [
            p["evaluation"]["scores"]["scores"][0]["score"] for p in page["alphaEvolvePrograms"]
        ]
        request = programs.list_next(request, page)
    assert ranked == [5, 4, 3, 2, 1, 0, -1]
    experiments.delete(name=name).execute()
    with pytest.raises(errors.HttpError) as caught:
        experiments.get(name=name).execute()
    assert caught.value.status_code == 404


@pytest.fixture
def rest(start_proxy):
    proxy = start_proxy(
        options={"http": "127.0.0.1:0", "token": "t"}, allowed_projects={"my-project"}
    )

    def call(verb, path, token="t", **kwargs):
        url = f"http://{proxy.server.http_address}/v1alpha/{path}"
        return requests.request(verb, url, headers={"Authorization": f"Bearer {token}"}, **kwargs)

    call.client = proxy.client
    return call


def test_what_googles_clients_send_beyond_the_schema_is_taken(rest, google):
    assist = f"{rest.client.engine}/assistants/default_assistant:streamAssist"
    (answer,) = rest("POST", assist, json={"query": {"text": "Hello"}}).json()
    assert rest.client.get_session(answer["sessionInfo"]["session"])
    name = samples.launch(rest.client)
    body = {"parent": name, "desired_programs_count": 2}
    programs = rest("POST", f"{name}:acquirePrograms", json=body).json()["programs"]
    query = {"filter": 'state="EVALUATING"', "page_size": 5, "omitContent": "true"}
    listed = rest("GET", f"{name}/alphaEvolvePrograms", params=query).json()["alphaEvolvePrograms"]
    assert [sorted(each) for each in listed] == [
        ["createTime", "name", "parentPrograms", "state"]
    ] * 2
    google.once("SubmitProgramsEvaluations", faults.lose_reply, faults.unavailable)
    batch = [
        {
            "program": program["name"],
            "lock_token": program["lockToken"],
            "evaluation": {
                "scores": {"scores": [{"metric": "fitness", "score": value}]},
                "insights": None,
            },
        }
        for program, value in zip(programs, [None, float("-inf")], strict=True)
    ]
    data = json.dumps({"evaluation_submissions": batch})
    assert rest("POST", f"{name}:submitProgramsEvaluations", data=data).json() == {}
    assert rest.client.get_summary(name).failed_count == len(google.accepted) == 2


@pytest.mark.parametrize(
    ("project", "options", "code", "status"),
    [
        ("my-project", {"token": "wrong"}, 401, "UNAUTHENTICATED"),
        ("another", {}, 403, "PERMISSION_DENIED"),
        ("my-project", {"data": "{"}, 400, "INVALID_ARGUMENT"),
        ("my-project", {"json": {"displayName": []}}, 400, "INVALID_ARGUMENT"),
        ("my-project", {"json": 7}, 400, "INVALID_ARGUMENT"),
        ("my project", {}, 404, "NOT_FOUND"),
    ],
)
def test_an_error_has_googles_body(rest, google, project, options, code, status):
    engine = ENGINE.replace("123", project)
    response = rest("POST", f"{engine}/sessions", **options)
    error = response.json()["error"]
    assert (response.status_code, error["code"], error["status"]) == (code, code, status)
    assert not google.calls


def test_the_credentials_command_replaces_only_its_own_file(ae, tmp_path, monkeypatch):
    monkeypatch.setenv("AE_PROXY_TOKEN", "the-token")
    file = tmp_path / "credentials.json"
    for _ in range(2):
        ae("proxy", "credentials", file)
    credentials = auth.default()[0]
    assert (credentials.token, credentials.valid, file.stat().st_mode & 0o77) == (
        "the-token",
        True,
        0,
    )
    file.write_text("real")
    ae("proxy", "credentials", file, status=1)
    assert file.read_text() == "real"


@pytest.mark.parametrize(
    "filler",
    [b"0," * 4_500_000, b"{}," * 3_000_000, b"[" * 9_000_000, b'"",' * 3_000_000],
    ids=["numbers", "objects", "nesting", "strings"],
)
def test_a_body_of_very_many_values_is_refused_before_it_is_parsed(start_proxy, filler):
    proxy = start_proxy("local", options={"http": "127.0.0.1:0"})
    url, headers = (
        f"http://{proxy.server.http_address}/v1alpha/{ENGINE}/sessions",
        dict(proxy.endpoint.metadata),
    )
    reply = requests.post(url, b'{"labels": [' + filler + b"0]}", headers=headers)
    assert (reply.status_code, "over 200,000" in reply.text) == (400, True)
    quoted = {"displayName": "d", "labels": [filler[:900_000].decode()]}
    assert "200,000" not in requests.post(url, json=quoted, headers=headers).text
