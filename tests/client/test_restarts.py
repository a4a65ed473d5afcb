"""No caller sees a proxy's restart as an error, and no unsafe call is repeated."""

import dataclasses
import functools
import inspect
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from ae_grpc import AsyncClient, Client, Endpoint, errors
from ae_grpc import v1alpha as pb
from ae_grpc.client.other_clients import SERVICE_CONFIG
from ae_grpc.names import EngineName, SessionName
from ae_grpc.v1alpha.proxy_service_pb2_grpc import ProxyServiceStub
from tests.client.described import DESCRIBED
from tests.support import faults, loop, proxies, samples
from tests.support.samples import SEED, evaluate_all, launch, lease, record, score

OUTAGE = 0.5  # Seconds, which is longer than the channel's own retries.


@pytest.fixture
def local(tmp_path, cleanup):
    return cleanup(proxies.Process(tmp_path / "state", "local"))


@pytest.fixture
def both(local):
    twin = loop.call(AsyncClient, local.endpoint, proxies.ENGINE)
    yield local.client, loop.Blocking(twin)
    loop.run(twin.close())


def every_call(client):
    """Returns the arguments with which each method succeeds, whatever the order."""
    config, engine = samples.config(), proxies.ENGINE
    name, stopped, doomed, to_stop = (launch(client, 20, 8) for _ in range(4))
    (done,) = evaluate_all(client, name, score(1))
    renewed, released, recorded, submitted = lease(client, name, 4)
    for each in (stopped, doomed):
        client.stop_experiment(each)
    session = SessionName.within(name)
    bare, seeded = (client.create_experiment(session, config).name for _ in range(2))
    client.create_program(seeded, SEED, score(1))
    heir = client.launch_experiment(config, origin=client.choose_origin(name))
    operation, spare = (next(client.list_operations(each)).name for each in (name, to_stop))
    about = [
        *("get_experiment", "list_programs", "acquire_programs", "lease_programs", "get_summary"),
        *("list_best_programs", "choose_origin", "list_attempts", "summarize_attempts"),
    ]
    return dict.fromkeys(about, (name,)) | {
        "list_engines": (engine.rsplit("/", 2)[0],),
        "create_session": (engine,),
        "get_session": (session,),
        "list_sessions": (engine,),
        "delete_session": (client.create_session(EngineName.of("other")).name,),
        "create_experiment": (session, config),
        "list_experiments": (session,),
        "delete_experiment": (doomed,),
        "start_experiment": (seeded,),
        "resume_experiment": (stopped,),
        "stop_experiment": (to_stop,),
        "create_program": (bare, SEED, score(1)),
        "get_program": (done.name,),
        "list_ancestors": (done.name,),
        "retry_submission": (done.name,),
        "submit_evaluations": (name, [samples.submission(submitted, score(2))]),
        "record_evaluations": (name, [samples.result(recorded, score(3))]),
        "renew_lease": (renewed,),
        "release_lease": (released,),
        "get_operation": (operation,),
        "wait_operation": (operation,),
        "delete_operation": (spare,),
        "launch_experiment": (config, SEED, score(1)),
        "begin_launch": (config, SEED, score(1)),
        "download_backup": (),
        "watch_experiment": (to_stop,),
        "set_budget": (name, pb.Budget()),
        "get_origin": (heir.experiment,),
        "compare_experiments": ([name, stopped],),
    }


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_every_call_of_both_clients_waits_out_a_restart(local, both, number):
    def outcome(method, arguments):
        try:
            result = method(*arguments)
            return inspect.isgenerator(result) and list(result) and None
        except errors.ApiError as error:
            return error.code

    # What these answer when the proxy is up.
    refusals = {
        "cancel_operation": grpc.StatusCode.UNIMPLEMENTED,
        "retry_submission": grpc.StatusCode.FAILED_PRECONDITION,
    }
    planned = []
    for client in both:
        known = every_call(local.client)
        known["cancel_operation"] = known["get_operation"]
        client.get_proxy_status()
        for name, describe in DESCRIBED.items():
            # The rest get empty names. The proxy may refuse those, but it must be heard.
            wanted = inspect.signature(describe).parameters.values()
            blank = [None for each in wanted if each.default is each.empty]
            planned.append((name, getattr(client, name), known.get(name, blank)))
    local.process.send_signal(number)
    local.process.wait()
    with ThreadPoolExecutor(len(planned)) as pool:
        running = [(name, pool.submit(outcome, *rest)) for name, *rest in planned]
        time.sleep(OUTAGE)
        local.start()
    failures = {(name, each.result()) for name, each in running if each.result()}
    assert {(name, code) for name, code in failures if name in known} == {*refusals.items()}
    assert grpc.StatusCode.UNAVAILABLE not in {code for _, code in failures}


def test_a_watch_and_a_waiting_worker_go_on_across_restarts_with_no_gap_or_repeat(local, both):
    client, name = local.client, launch(local.client, 4, 1)
    (program,) = lease(client, name)
    with ThreadPoolExecutor(3) as pool:
        watches = [each.watch_experiment(name) for each in both]
        firsts = [next(each) for each in watches]
        rests = [pool.submit(list, each) for each in watches]
        for number in (signal.SIGTERM, signal.SIGKILL):
            waiting = pool.submit(lease, client, name)
            time.sleep(0.1)
            local.process.send_signal(number)
            local.process.wait()
            local.start()
            record(client, program, score(1))
            (program,) = waiting.result()
        record(client, program, score(1))
    events = list(client.watch_experiment(name))
    assert [[first, *rest.result()] for first, rest in zip(firsts, rests, strict=True)] == [
        events
    ] * 2


def test_a_create_that_a_kill_cuts_short_is_not_repeated(process, google):
    session = process.client.create_session(proxies.ENGINE).name
    google.once("CreateAlphaEvolveExperiment", hold := faults.Hold(after=True))
    with ThreadPoolExecutor(1) as pool:
        creating = pool.submit(process.client.create_experiment, session, samples.config())
        hold.wait()
        process.kill()
        hold.drop()
        process.start()
    assert isinstance(creating.exception(), errors.UnavailableError)
    assert len(list(process.client.list_experiments(session))) == 1


def test_a_slow_create_is_answered_during_the_drain(start_proxy, google, monkeypatch):
    monkeypatch.setattr("ae_proxy.server.serving._CALL_GRACE_SECONDS", 0.05)
    proxy = start_proxy(options={"upstream_timeout": 20}, drain=20)
    session = proxy.client.create_session(proxies.ENGINE).name
    google.once("CreateAlphaEvolveExperiment", hold := faults.Hold(after=False))
    with ThreadPoolExecutor(2) as pool:
        creating = pool.submit(proxy.client.create_experiment, session, samples.config())
        hold.wait()
        pool.submit(proxy.stop)
        time.sleep(0.3)
        hold.release()
    assert creating.result().name.startswith(session)


def test_a_wrong_address_and_a_calls_own_timeout_cut_the_wait_short(proxy, monkeypatch):
    monkeypatch.setattr("ae_grpc.client.restarts._FIRST_PATIENCE", 0.2)
    unreachable = functools.partial(pytest.raises, errors.UnavailableError, match="be reached")
    with Client(Endpoint(proxies.free_address(), patience=3600)) as client:
        for call in (client.get_proxy_status, client.stop_proxy):
            with unreachable():
                call()
    with Client(dataclasses.replace(proxy.endpoint, patience=3600)) as client:
        client.get_proxy_status()
        proxy.stop()
        with unreachable():
            client.get_proxy_status(timeout=1)


def test_the_service_config_alone_carries_a_stub_across_a_restart(local):
    name, metadata = launch(local.client), local.endpoint.metadata
    options = [("grpc.service_config", SERVICE_CONFIG.read_text())]
    with grpc.insecure_channel(local.endpoint.address, options) as channel:
        stub = ProxyServiceStub(channel)
        stub.GetProxyStatus(pb.GetProxyStatusRequest(), metadata=metadata)
        local.kill()
        summary = stub.GetExperimentSummary.future(
            pb.GetExperimentSummaryRequest(name=name), metadata=metadata
        )
        leased = stub.LeasePrograms.future(pb.LeaseProgramsRequest(parent=name), metadata=metadata)
        watch = stub.WatchExperiment(pb.WatchExperimentRequest(name=name), metadata=metadata)
        local.start()
        assert summary.result().experiment.name == name
        assert leased.result().programs
        assert next(watch).cursor
