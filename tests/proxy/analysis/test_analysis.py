"""Progress, the Pareto front, failures and search, and what a summary says is wrong."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ae_grpc import errors, make_evaluation, make_failure
from ae_grpc.names import id_of
from ae_proxy.analysis.pareto import unbeaten
from tests.support import faults, loop
from tests.support.loop import eventually
from tests.support.samples import (
    SEED,
    config,
    evaluate_all,
    launch,
    lease,
    record,
    score,
)


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    """So that a few programs already cross from one step to the next."""
    monkeypatch.setattr("ae_proxy.store.results._STEP", 1)
    monkeypatch.setattr("ae_proxy.analysis.pareto._STEP", 2)


def values(points):
    return [(each.number, *(m.value for m in each.measurements)) for each in points]


def matches(pages):
    return [each for page in pages for each in page.matches]


@given(st.integers(1, 4).flatmap(lambda n: st.sets(st.tuples(*[st.integers(0, 3)] * n))))
def test_the_front_is_what_nothing_else_beats(points):
    front = {p for p in points if not any(q != p and all(map(int.__ge__, q, p)) for q in points)}
    assert loop.run(unbeaten(points)) == sorted(front, reverse=True)


def test_the_front_follows_each_metrics_direction_and_keeps_the_first_of_equals(client):
    def measured(speed, size, age=0):
        return make_evaluation({"speed": speed, "size": size, "age": age})

    seed = measured(1, 1)
    name = client.launch_experiment(
        config(), SEED, seed, main_metric="speed", minimize=["size"]
    ).experiment
    points = [measured(3, 5)] * 5 + [seed, measured(2, 6, 9), measured(2, 2), make_failure("no")]
    programs = evaluate_all(client, name, *points)
    front = [
        each.program.name for each in client.list_pareto_front(name, ["speed", "size"], page_size=1)
    ]
    summary = client.get_summary(name)
    assert front == [summary.best.program.name, programs[7].name, summary.seed.program.name]
    assert len([*client.list_pareto_front(name)]) == 4
    (better,) = evaluate_all(client, name, measured(9, 0, 9))
    assert [each.program.name for each in client.list_pareto_front(name)] == [better.name]
    with pytest.raises(errors.InvalidArgumentError, match="There are: speed"):
        next(client.list_pareto_front(name, ["sped"]))


def test_progress_is_in_the_order_of_the_programs_whenever_their_results_came(client, start_proxy):
    name = client.launch_experiment(config(), SEED, score(9), minimize=["fitness"]).experiment
    (slow,) = lease(client, name)
    evaluate_all(client, name, score(7), make_failure("no"), score(7), score(3))
    assert values(client.get_progress(name).records) == [(0, 9), (1, 7), (4, 3)]
    record(client, slow, score(5))
    eventually(lambda: client.get_progress(name).last.number == 5)
    for reader in (client, start_proxy().client):  # The second lists them newest first.
        progress = reader.get_progress(name, sample_size=6)
        assert values(progress.records) == [(0, 9), (1, 5), (5, 3)]
        assert values(progress.sample) == [(0, 9), (1, 5), (2, 7), (3,), (4, 7), (5, 3)]
        assert progress.sample[1].program_id == id_of(slow.name)
        assert progress.sample[1].parent_id == progress.sample[0].program_id
    assert [each.number for each in client.get_progress(name, sample_size=3).sample] == [0, 2, 5]


def test_tokens_follow_the_totals_that_upstream_gave_on_the_way(start_proxy, google):
    def bill(body):
        written = body["stats"]["candidatesCount"] - 1
        body["stats"]["inputTokenCount"] = 100 * written**2

    client = start_proxy(freshness=0).client
    name = launch(client, 5, 1)
    google.always("GetAlphaEvolveExperiment", faults.edit(bill))
    for value in range(4):
        (program,) = lease(client, name)
        client.get_experiment(name)
        record(client, program, score(value))
    eventually(lambda: client.get_progress(name).last.number == 4)
    assert [e.tokens for e in client.get_progress(name).records] == [0, 100, 400, 900, 1600]


def test_failures_are_counted_by_cause_and_all_can_be_reached(client):
    name = launch(client)
    reasons = [f"error: KeyError: 'key {n}' at line {n}\nmore {n}" for n in range(3)]
    reasons += ["timeout: no result after 1.5 s", "timeout: no result after 20 s"]
    programs = evaluate_all(client, name, *map(make_failure, reasons), score(1))
    first, second = client.summarize_failures(name).causes
    assert (first.cause, first.count, first.example) == (
        "error: KeyError: … at line …",
        3,
        reasons[2],
    )
    assert (second.cause, second.count) == ("timeout: no result after … s", 2)
    found = matches(client.search_programs(name, cause=first.cause, page_size=2))
    assert [each.program.program.name for each in found] == [e.name for e in programs[2::-1]]
    assert len(matches(client.search_programs(name, failed=True))) == 5
    assert len(matches(client.search_programs(name, "KEY 1", failed=True))) == 1


def test_crashes_are_told_apart_by_their_exception(client):
    name, reason = launch(client), "crash: the evaluator exited with status 1"
    ends = ["NameError: name 'a' is not defined", "NameError: name 'b' is not defined", "bye"]
    evaluate_all(
        client, name, *(make_failure(reason, [("output", f"Traceback\n{e}")]) for e in ends)
    )
    assert {each.cause: each.count for each in client.summarize_failures(name).causes} == {
        "crash: NameError: name … is not defined": 2,
        "crash: the evaluator exited with status …": 1,
    }


def test_search_finds_code_and_insights_and_nothing_else(client, monkeypatch):
    monkeypatch.setattr("ae_proxy.analysis.search._PAGE_SECONDS", -1)
    name = launch(client)
    note = [("log", f"first\n{'é' * 500} Cache miss 100%_\nlast")]
    (program, _) = evaluate_all(client, name, score(1, note), score(2))
    pages = [*client.search_programs(name, "cache MISS 100%_")]
    (found,) = matches(pages)
    assert (len(pages), found.program.program.name, found.place) == (3, program.name, "log")
    assert found.excerpt == f"{'é' * 99} Cache miss 100%_"
    assert not found.program.program.HasField("content")
    assert matches(client.search_programs(name, "x = 1.5\n"))[-1].place == "initial_program.py"
    assert not matches(client.search_programs(name, "alphaEvolvePrograms"))
    with pytest.raises(errors.InvalidArgumentError, match="page_token"):
        next(client.search_programs(name, "other", page_token=pages[0].next_page_token))


def test_a_summary_counts_the_workers(client, monkeypatch):
    monkeypatch.setattr("ae_proxy.leases.roster._PRESENT", 0)
    name = launch(client, concurrency=1)
    assert client.get_summary(name).worker_count == 0
    (program,) = lease(client, name, worker="busy")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(lease, client, name, worker="idle")
        eventually(lambda: client.get_summary(name).worker_count == 2)
        client.release_lease(program)
    client.release_lease(*waiting.result())
    assert client.get_summary(name).worker_count == 0


@pytest.mark.parametrize("method", ["GetAlphaEvolveExperiment", "SubmitProgramsEvaluations"])
def test_a_summary_says_that_upstream_is_failing_with_no_worker_there(start_proxy, google, method):
    client = start_proxy(freshness=0).client
    (program,) = lease(client, name := launch(client))
    assert not client.get_summary(name).notice
    google.always(method, faults.refuse(503, "UNAVAILABLE", "out of order"))
    record(client, program, score(1))
    eventually(lambda: "out of order" in client.get_summary(name, allow_stale=True).notice)
    google.heal()
    eventually(lambda: not client.get_summary(name).notice)
