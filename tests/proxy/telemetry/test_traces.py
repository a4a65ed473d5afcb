"""One trace follows a candidate through the proxy and its worker."""

import subprocess
import sys

import pytest

from tests.support import faults, loop, proxies
from tests.support.loop import eventually
from tests.support.monitoring import Collector
from tests.support.samples import DELIVERED, PENDING, fate, launch, lease, record, score, write_task


@pytest.fixture
def collector(monkeypatch):
    with loop.entered(Collector().serving()) as server:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", server.urls["http/protobuf"])
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        yield server


@pytest.fixture
def start(collector, tmp_path, google, cleanup):
    return lambda: cleanup(proxies.Process(tmp_path / "state", google.url))


def delivered(collector):
    return [each for each in collector.spans if each.attributes.get("ae.outcome") == "DELIVERED"]


def test_a_trace_passes_through_the_python_worker_and_holds_no_text(
    collector, start, google, ae, use_proxy, tmp_path, monkeypatch
):
    use_proxy(start())
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")  # For the worker alone.
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.urls["grpc"])
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")  # So it exports only as it exits.
    task = write_task(tmp_path / "task", "result['insights'] = [{'label': 'a', 'text': 'private'}]")
    ae("--project", "my-project", "run", task, "--max-programs", 4, "--yes")
    eventually(lambda: len(delivered(collector)) == 3)
    for last in delivered(collector):
        spans = collector.of(last.attributes["ae.program"])
        names = {each.id: each.name for each in spans} | {"": None}
        assert sorted((each.name, names[each.parent], each.service) for each in spans) == [
            ("acquire", None, "ae-proxy"),
            ("deliver", "acquire", "ae-proxy"),
            ("evaluate", "lease", "ae-worker"),
            ("lease", "acquire", "ae-proxy"),
            ("record", "acquire", "ae-proxy"),
        ]
        assert {each.trace for each in spans} == {last.trace}
    assert len({each.trace for each in collector.spans}) == 3
    for text in ("EVOLVE", "private", proxies.TOKEN, google.access_token, *google.lock_tokens):
        assert text.encode() not in collector.raw


def test_a_trace_outlives_a_dead_worker_a_killed_proxy_and_an_outage(collector, start, google):
    proxy = start()
    client, name = proxy.client, launch(proxy.client, concurrency=1)
    lease(client, name, lease_duration=0.01)
    (program,) = lease(client, name)
    eventually(lambda: len(collector.of(program.name)) == 4)
    proxy.kill()
    proxy.start()
    google.once("SubmitProgramsEvaluations", faults.unavailable)
    record(client, program, score(1))
    eventually(lambda: delivered(collector))

    root, *steps = spans = collector.of(program.name)
    assert [(each.name, each.attributes.get("error.type")) for each in spans] == [
        ("acquire", None),
        ("lease", None),
        ("expire lease", "LEASE_LOST"),
        ("lease", None),
        ("record", None),
        ("deliver", "UPSTREAM_UNAVAILABLE"),
        ("deliver", None),
    ]
    assert {(each.trace, each.parent) for each in steps} == {(root.trace, root.id)}
    assert program.traceparent == f"00-{root.trace}-{steps[2].id}-01"  # All that any worker needs.
    assert program.lock_token.encode() not in collector.raw
    assert not client.get_program(program.name).traceparent


def test_a_candidate_is_sampled_whole_or_not_at_all(collector, start, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "ours")
    proxy = start()
    programs = lease(proxy.client, launch(proxy.client, 31, 30), 30)
    for each in programs:
        record(proxy.client, each, score(1))
    eventually(lambda: not list(proxy.client.list_submissions(state=PENDING)))
    proxy.process.terminate()
    proxy.process.wait()
    seen = {(each.traceparent[-2:], len(collector.of(each.name))) for each in programs}
    assert seen == {("00", 0), ("01", 4)}
    assert {each.service for each in collector.spans} == {"ours"}


def test_a_collector_that_is_down_holds_nothing_up(start, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{proxies.free_address()}")
    client = start().client
    (program,) = lease(client, launch(client))
    record(client, program, score(1))
    assert fate(client, program, DELIVERED)


def test_nothing_is_imported_while_it_is_off(tmp_path, google, cleanup, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    proxy = cleanup(proxies.Process(tmp_path / "state", google.url))
    (program,) = lease(proxy.client, launch(proxy.client))
    imports = proxy.log.read_text()
    assert not program.traceparent
    assert ("ae_proxy.telemetry" in imports, "opentelemetry" in imports) == (True, False)


@pytest.mark.parametrize(
    ("setting", "warning"),
    [
        ("os.environ['OTEL_SDK_DISABLED'] = 'true'", ""),
        ("os.environ['OTEL_TRACES_EXPORTER'] = 'none'", ""),
        ("os.environ['OTEL_TRACES_EXPORTER'] = 'pigeon'", "'pigeon', which is not installed"),
        ("os.environ['OTEL_EXPORTER_OTLP_PROTOCOL'] = 'http/json'", "'http/json' is not"),
        ("sys.modules['opentelemetry'] = None", "need the extra `otel`"),
    ],
)
def test_other_settings_leave_it_off_and_wrong_ones_say_why(monkeypatch, setting, warning):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:9")
    code = f"import os, sys; {setting}; from ae_grpc.api import tracing as t; "
    code += "print(t.provider_from_environment('test'))"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (ended.stdout, bool(ended.stderr)) == ("None\n", bool(warning))
    assert warning in ended.stderr
