"""What an operator sees of a running proxy: metrics, health and logs."""

import json
import re

import grpc
import pytest
import typer.main
from grpc_health.v1 import health_pb2, health_pb2_grpc

from ae_grpc import errors
from ae_grpc import v1alpha as pb
from ae_grpc.v1alpha.session_service_pb2_grpc import SessionServiceStub
from ae_proxy.server.listening import Transport
from ae_proxy.server.main import app
from tests.support import faults, proxies
from tests.support.certificates import write_certificate
from tests.support.loop import eventually
from tests.support.manual import ROOT
from tests.support.monitoring import Watched, metrics_at, scrape
from tests.support.samples import launch, lease, record, score


@pytest.fixture
def watched(tmp_path, google, cleanup, monkeypatch):
    """A proxy that has its log level from the environment."""
    monkeypatch.setenv("AE_PROXY_LOG_LEVEL", "debug")
    return cleanup(Watched(tmp_path / "state", google.url))


def test_the_outbox_is_seen_to_grow_in_an_outage_and_then_to_drain(watched, google):
    client = watched.client
    programs = lease(client, launch(client), 4)
    assert scrape(watched)["leases",] == 4
    google.always("*", faults.unavailable)
    for count, program in enumerate(programs, 1):
        record(client, program, score(count))
        assert scrape(watched)["outbox_pending",] == count
    failures = "upstream_calls_total", "UNAVAILABLE", "SubmitProgramsEvaluations"
    eventually(lambda: scrape(watched).get(failures))
    assert scrape(watched)["outbox_oldest_seconds",] > 0
    assert watched.get("/readyz").status_code == 200

    google.heal()
    eventually(lambda: scrape(watched)["outbox_pending",] == 0, timeout=60)
    client.get_program(programs[0].name)
    after = scrape(watched)
    assert (len(google.accepted), after["outbox_oldest_seconds",], after["leases",]) == (4, 0, 0)
    assert after["calls_total", "OK", "RecordEvaluations"] == 4
    assert after["call_seconds_count", "RecordEvaluations"] == 4
    assert after["cache_reads_total", "program", "hit"] == 1


def test_a_caller_cannot_add_labels(watched):
    def probe(n):
        with watched.endpoint.open() as channel:
            for metadata in ((), watched.endpoint.metadata):
                with pytest.raises(grpc.RpcError):
                    channel.unary_unary(f"/Service{n}/Method{n}")(b"", metadata=metadata)
        with pytest.raises(errors.InvalidArgumentError):
            watched.client.get_experiment(f"name{n}")
        return set(scrape(watched))

    assert probe(1) == probe(2)


def test_probes_are_open_and_metrics_are_not(watched):
    paths = "/livez", "/readyz", "/metrics"
    assert [watched.get(path).status_code for path in paths] == [200, 200, 401]


def test_a_full_disk_is_not_ready_but_still_live(watched):
    def health(service):
        with watched.endpoint.open() as channel:
            request = health_pb2.HealthCheckRequest(service=service)
            response = health_pb2_grpc.HealthStub(channel).Check(request)
        return response.status == response.SERVING

    (program,) = lease(watched.client, launch(watched.client))
    with watched.disk_full():
        with pytest.raises(errors.ApiError):
            watched.client.renew_lease(program, timeout=0.5)
        eventually(lambda: watched.get("/readyz").status_code == 503)
        assert scrape(watched)["storage_failing",] == 1
        assert (health("liveness"), health("readiness"), health("")) == (True, False, False)
    eventually(lambda: watched.get("/readyz").ok and health("readiness"))
    assert scrape(watched)["storage_failing",] == 0


def test_logs_are_json_and_carry_the_request_id(watched):
    request = pb.GetSessionRequest(name=f"{proxies.ENGINE}/sessions/1")
    metadata = [*watched.endpoint.metadata, ("x-request-id", "trace-7")]
    with watched.endpoint.open() as channel, pytest.raises(grpc.RpcError) as caught:
        SessionServiceStub(channel).GetSession(request, metadata=metadata)
    assert ("x-request-id", "trace-7") in caught.value.trailing_metadata()
    lines = [json.loads(line) for line in watched.log.read_text().splitlines()]
    upstream, call = [each for each in lines if each.get("request_id") == "trace-7"]
    assert upstream["message"].startswith("Upstream failed")
    assert (call["method"], call["code"], call["level"]) == ("GetSession", "NOT_FOUND", "INFO")


def test_every_flag_is_in_the_manual_and_has_a_variable():
    command, manual = typer.main.get_command(app), (ROOT / "docs/proxy.md").read_text()
    context = command.context_class(command, **command.context_settings)
    for option in command.params:
        assert option.hidden or f"`{option.opts[0]}`" in manual
        if option.name == "version":
            continue  # A deployment may well set AE_PROXY_VERSION for its own use.
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv(f"AE_PROXY_{option.opts[0][2:].upper().replace('-', '_')}", "given")
            assert option.resolve_envvar_value(context) == "given"


def test_the_alerts_and_the_manual_name_the_metrics_that_are_exported(start_proxy, tmp_path):
    chain, key = write_certificate(tmp_path, "localhost")
    server = start_proxy(
        "local", {"transport": Transport(chain, key), "http": "localhost:0"}
    ).server
    exported = {name for name, *_ in metrics_at(f"https://{server.http_address}", verify=chain)}
    alerted = set(re.findall(r"\bae_proxy_(\w+)", (ROOT / "deploy/alerts.yaml").read_text()))
    assert alerted and alerted <= exported
    manual = (ROOT / "docs/monitoring.md").read_text()
    ours = {name for name in exported if not re.search("^process_|_created$", name)}
    assert {name for name in ours if f"`{name}`" not in manual} == set()
