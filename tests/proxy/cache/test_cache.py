"""Reads are right, and cost upstream as little as they can."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from google.protobuf import struct_pb2

from ae_grpc import errors, scores_of
from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ExperimentState
from ae_grpc.api.nicknames import nickname
from ae_grpc.names import id_of
from ae_grpc.v1alpha.alpha_evolve_service_pb2_grpc import AlphaEvolveServiceStub
from tests.support import faults, samples
from tests.support.loop import eventually
from tests.support.samples import SEED, SEED_TEXT, evaluate_all, launch, score

LIST, GET, GET_EXPERIMENT = (
    "ListAlphaEvolvePrograms",
    "GetAlphaEvolveProgram",
    "GetAlphaEvolveExperiment",
)


def evaluate_elsewhere(google, name, values):
    for value in values:
        (program,) = google.directly(pb.AcquireProgramsRequest(parent=name)).programs
        batch = [samples.submission(program, score(value))]
        google.directly(
            pb.SubmitProgramsEvaluationsRequest(parent=name, evaluation_submissions=batch)
        )
    return program


def best(client, name, **kwargs):
    program = next(client.list_programs(name, order_by="fitness desc", page_size=1, **kwargs))
    return scores_of(program.evaluation)["fitness"]


def test_the_proxys_own_deliveries_show_at_once_without_a_list(start_proxy, google):
    client = start_proxy(freshness=3600).client
    name = launch(client)
    lists = google.calls[LIST]
    for value in (-1, 0.0):
        evaluate_all(client, name, score(value))
        assert best(client, name) == value
    assert client.get_experiment(name).stats.evaluated_candidates_count == 3
    assert google.calls[LIST] == lists


def test_others_results_are_listed_once_and_then_only_as_far_as_needed(start_proxy, google):
    name = launch(start_proxy().client, 300)
    evaluate_elsewhere(google, name, [500, *range(220)])
    proxy = start_proxy(freshness=0)
    google.calls.clear()
    assert (best(proxy.client, name), google.calls[LIST]) == (500, 3)
    proxy.restart()
    assert (best(proxy.client, name), google.calls[LIST]) == (500, 3)
    evaluate_elsewhere(google, name, [600])
    assert (best(proxy.client, name), google.calls[LIST]) == (600, 4)


@pytest.mark.parametrize("fault", [faults.unavailable, faults.forbidden])
def test_a_first_listing_is_whole_although_a_page_that_was_read_ahead_fails(
    start_proxy, google, fault
):
    name = launch(start_proxy().client, 300)
    evaluate_elsewhere(google, name, range(220))
    client = start_proxy().client
    google.once(LIST, None, fault)
    if fault is faults.forbidden:
        with pytest.raises(errors.PermissionDeniedError):
            best(client, name)
    assert len({each.name for each in client.list_programs(name)}) == 221


@pytest.mark.parametrize("offset", [-1, 3], ids=["seed not counted", "more than is listed"])
def test_stats_that_count_otherwise_neither_hide_results_nor_cause_lists(
    start_proxy, google, offset
):
    def recount(body):
        for key in ("candidatesCount", "evaluatedCandidatesCount"):
            body["stats"][key] = max(0, body["stats"].get(key, 0) + offset)

    google.always(GET_EXPERIMENT, faults.edit(recount))
    client = start_proxy(freshness=0).client
    name = launch(client)
    for value in (1, 2):
        evaluate_elsewhere(google, name, [value])
        assert best(client, name) == value
    lists = google.calls[LIST]
    assert (best(client, name), google.calls[LIST]) == (2, lists)


def test_equal_reads_in_flight_share_one_call(start_proxy, google):
    name = launch(start_proxy().client)
    client = start_proxy(freshness=3600).client
    google.calls.clear()
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: best(client, name), range(8))) == {-5}
    assert google.calls[GET_EXPERIMENT] == google.calls[LIST] == 1


def test_a_slow_read_cannot_put_old_data_back(start_proxy, google):
    client = start_proxy(freshness=3600, options={"upstream_timeout": 60}).client
    name = launch(client, 3, 2)
    first, second = samples.lease(client, name, 2)
    client.submit_evaluations(name, [samples.submission(first, score(1))])
    google.once(GET_EXPERIMENT, hold := faults.Hold(after=True))
    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(client.get_experiment, name)
        hold.wait()
        client.submit_evaluations(name, [samples.submission(second, score(2))])
        hold.release()
        assert slow.result().state == ExperimentState.RUNNING
    assert client.get_experiment(name).state == ExperimentState.COMPLETED


@pytest.mark.parametrize("answer", [None, faults.not_routed, faults.refuse(404, "NOT_FOUND", "No")])
def test_a_completed_program_is_fetched_once_even_if_get_is_not_routed(start_proxy, google, answer):
    name = launch(start_proxy().client)
    program = evaluate_elsewhere(google, name, [1])
    google.always(GET, answer)
    client = start_proxy().client
    fetched = client.get_program(program.name)
    assert (fetched.content, fetched.parent_programs) == (program.content, program.parent_programs)
    google.always("*", faults.reset)
    assert client.get_program(program.name) == fetched


def test_when_upstream_is_down_a_read_fails_unless_stored_data_will_do(start_proxy, google):
    client = start_proxy(freshness=0).client
    name = launch(client)
    google.always("*", faults.unavailable)
    google.calls.clear()
    with pytest.raises(errors.UnavailableError, match="safety classifier"):
        best(client, name)
    assert google.calls[GET_EXPERIMENT] == 6  # The client adds no retries to the proxy's.
    assert best(client, name, allow_stale=True) == -5
    assert client.get_experiment(name, allow_stale=True).name == name
    assert client.get_summary(name, allow_stale=True).evaluated_count == 0


@pytest.mark.parametrize("fault", faults.TRANSIENT)
def test_a_read_survives_a_passing_fault(start_proxy, google, fault):
    name = launch(start_proxy().client)
    for method in (GET_EXPERIMENT, LIST):
        google.once(method, faults.TRANSIENT[fault])
    assert best(start_proxy().client, name) == -5


def test_unknown_enum_names_and_detail_types_are_carried_as_well_as_can_be(start_proxy, google):
    client = start_proxy(freshness=0).client
    name = launch(client)
    google.always(GET_EXPERIMENT, faults.edit(lambda body: body.update(state="STARTED")))
    assert client.get_experiment(name).state == ExperimentState.STATE_UNSPECIFIED
    assert len(samples.lease(client, name)) == 1

    known = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "LICENSE_WITHOUT_TIER"}
    unknown = {"@type": "type.googleapis.com/google.NobodyKnows", "hint": "h"}
    google.always(
        GET_EXPERIMENT, faults.refuse(403, "PERMISSION_DENIED", "é" * 20000, [known, unknown])
    )
    with pytest.raises(errors.PermissionDeniedError, match="licence seat") as caught:
        client.get_experiment(name)
    assert caught.value.message.startswith("ééé")
    assert caught.value.detail(struct_pb2.Struct)["hint"] == "h"


@pytest.mark.parametrize("routed", [True, False], ids=["with GET", "without GET"])
def test_eviction_drops_only_source_that_upstream_still_has(start_proxy, google, routed):
    client = start_proxy(cache_bytes=0, freshness=0, eviction_interval=0.05).client
    name = launch(client)
    (done,) = evaluate_all(client, name, score(1))
    (leased,) = samples.lease(client, name)
    eventually(lambda: client.get_proxy_status().cached_source_bytes == leased.content.ByteSize())
    if not routed:
        google.always(GET, faults.not_routed)
    assert client.get_program(done.name).content == done.content
    assert [p.content for p in client.list_programs(name)] == [leased.content, done.content, SEED]


def test_eviction_takes_the_oldest_and_no_more_than_it_must(start_proxy, google, monkeypatch):
    monkeypatch.setattr("ae_proxy.store.experiments._BYTES_AT_ONCE", 1)
    proxy = start_proxy()
    name = launch(proxy.client, 6)
    evaluate_all(proxy.client, name, *map(score, range(5)))
    sizes = [each.content.ByteSize() for each in proxy.client.list_programs(name)]
    proxy.restart(cache_bytes=sum(sizes[:2]) + 1, eviction_interval=0.05)
    eventually(lambda: proxy.client.get_proxy_status().cached_source_bytes == sum(sizes[:2]))
    google.always("*", faults.unavailable)
    kept = [bool(p.content.files) for p in proxy.client.list_programs(name, allow_stale=True)]
    assert kept == [True] * 2 + [False] * 4


def test_a_nickname_is_found_in_the_index_or_after_it(start_proxy, monkeypatch):
    monkeypatch.setattr("ae_proxy.cache.nicknames._BATCH", 4)
    monkeypatch.setattr("ae_proxy.cache.nicknames._SECONDS_BETWEEN_LOOKS", 0.02)
    proxy = start_proxy()
    client, other = proxy.client, launch(proxy.client)
    name = launch(client, 6)
    evaluate_all(client, name, *map(score, range(5)))
    with contextlib.closing(sqlite3.connect(proxy.options.state / "proxy.db")) as db:
        eventually(lambda: db.execute("SELECT count(*) FROM nicknames").fetchall() == [(4,)])
    for each in client.list_programs(name):
        full = nickname(each.name)
        for wanted in (full, full.upper(), full.removeprefix("prog-"), id_of(each.name)):
            assert list(client.list_programs(name, nickname=wanted)) == [each]
            assert not list(client.list_programs(other, nickname=wanted))


def test_source_that_upstream_has_lost_is_never_evicted(start_proxy, google):
    proxy = start_proxy()
    lost, kept = launch(proxy.client), launch(proxy.client)
    google.directly(pb.DeleteSessionRequest(name=lost.rsplit("/", 2)[0]))
    proxy.restart(cache_bytes=0, eviction_interval=0.05)
    eventually(lambda: proxy.client.get_proxy_status().cached_source_bytes == SEED.ByteSize())
    google.always("*", faults.unavailable)
    assert [p.content for p in proxy.client.list_programs(lost, allow_stale=True)] == [SEED]
    assert not next(proxy.client.list_programs(kept, allow_stale=True)).content.files


def test_a_page_of_large_programs_fits_a_client_with_default_limits(proxy):
    seed = pb.AlphaEvolveProgramContent(
        files=[{"path": "a.py", "content": SEED_TEXT + "#" * 900_000}]
    )
    name = proxy.client.launch_experiment(samples.config(concurrency=6), seed, score(1)).experiment
    samples.lease(proxy.client, name, 6)
    with grpc.insecure_channel(proxy.endpoint.address) as channel:
        page = AlphaEvolveServiceStub(channel).ListAlphaEvolvePrograms(
            pb.ListAlphaEvolveProgramsRequest(parent=name), metadata=proxy.endpoint.metadata
        )
    assert (len(page.alpha_evolve_programs), bool(page.next_page_token)) == (3, True)


def test_a_watcher_that_stops_reading_holds_nothing_up_and_misses_nothing(client, google):
    name = launch(client, 121, 30)
    watch = client.watch_experiment(name)
    next(watch)
    bulky = score(1, [("log", "x" * 200_000)])  # Together far more than the stream's buffers.
    for _ in range(4):
        programs = samples.lease(client, name, 30)
        client.submit_evaluations(name, [samples.submission(each, bulky) for each in programs])
    assert len({event.completed.name for event in watch if event.HasField("completed")}) == 121


def test_a_watcher_sees_results_that_went_past_the_proxy(start_proxy, google):
    client = start_proxy(freshness=0).client
    name = launch(client, 2)
    watch = client.watch_experiment(name, client.get_summary(name).cursor)
    program = evaluate_elsewhere(google, name, [1])
    assert [e.completed.name for e in watch if e.HasField("completed")] == [program.name]


def test_a_slow_read_does_not_bring_a_deleted_experiment_back(start_proxy, google):
    client = start_proxy(freshness=0, options={"upstream_timeout": 20}).client
    name = launch(client, max_programs=2)
    evaluate_all(client, name, score(1))
    google.once("DeleteAlphaEvolveExperimentAndPrograms", delete := faults.Hold(after=False))
    with ThreadPoolExecutor() as pool:
        deleting = pool.submit(client.delete_experiment, name)
        delete.wait()
        google.once(GET_EXPERIMENT, read := faults.Hold(after=True))
        reading = pool.submit(client.get_experiment, name)
        read.wait()
        delete.release()
        deleting.result()
        read.release()
        assert isinstance(reading.exception(), errors.NotFoundError)
    assert not list(client.list_known_experiments())


def test_a_watch_honours_retry_after(start_proxy, google):
    client = start_proxy(freshness=0).client
    name = launch(client)
    slow_down = faults.refuse(429, "RESOURCE_EXHAUSTED", "No.", headers={"Retry-After": "300"})
    google.always(GET_EXPERIMENT, slow_down)
    google.calls.clear()
    with pytest.raises(errors.DeadlineExceededError):
        list(client.watch_experiment(name, timeout=1.5))
    assert google.calls[GET_EXPERIMENT] == 1
