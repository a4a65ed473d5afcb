"""Deleting leaves nothing on the disk, whatever interrupts it, and retention loses no result."""

import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from ae_grpc import errors
from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ENDED
from ae_grpc.names import SessionName
from tests.support import faults, proxies, samples
from tests.support.loop import eventually
from tests.support.samples import REJECTED, evaluate_all, fate, launch, lease, record, score

DELETE = "DeleteAlphaEvolveExperimentAndPrograms"
DAY = 24 * 3600
RETAINING = {"retention": DAY, "retention_interval": 0.02}


def launch_marked(client, marker, programs=4, **options):
    """Its source spills over a page, and has the marker at both ends. Its config has it too."""
    text = f"# {marker}\n{samples.SEED_TEXT}{'#' * 5000}\n# {marker}\n"
    seed = pb.AlphaEvolveProgramContent(files=[{"path": "a.py", "content": text}])
    config = samples.config(programs, 1)
    config.problem_description = marker
    return client.wait(client.begin_launch(config, seed, score(-5), **options)).name


def finish(client, *markers, programs=4):
    """Runs experiments in turns, so that their rows share pages."""
    names = [launch_marked(client, each, programs) for each in markers]
    for number in range(1, programs):
        for name, marker in zip(names, markers, strict=True):
            record(client, *lease(client, name), score(number, [("said", marker)]))
    for name in names:
        eventually(lambda name=name: client.get_experiment(name).state in ENDED)
    return names


def files_with(state, marker):
    return {each.name for each in state.glob("*.db*") if marker.encode() in each.read_bytes()}


def change(path, statement, *parameters):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        return db.execute(statement, parameters).fetchall()


def age(state, *names):
    for name in names:
        statement = "UPDATE experiments SET state_since = state_since - ? WHERE name = ?"
        change(state / "proxy.db", statement, DAY + 1, name)


def known(client):
    return {each.name for each in client.list_known_experiments()}


@pytest.fixture
def local(tmp_path, cleanup):
    """A process, since to read a database's file here would drop this process's locks on it."""
    return cleanup(proxies.Process(tmp_path / "state", "local"))


@pytest.mark.parametrize("session", [False, True], ids=["experiment", "session"])
def test_nothing_of_what_is_deleted_stays_in_the_files(local, session):
    client, state = local.client, local.folder.path
    name, other = finish(client, "TO-BE-DELETED", "TO-BE-KEPT", programs=40)
    assert {each[:5] for each in files_with(state, "TO-BE-DELETED")} == {"proxy", "engin"}
    kept = list(client.list_programs(other))
    if session:
        client.delete_session(SessionName.within(name))
    else:
        client.delete_experiment(name)
    eventually(lambda: not files_with(state, "TO-BE-DELETED"))
    assert list(client.list_programs(other)) == kept
    for file in ("proxy.db", "engine.db"):
        assert change(state / file, "PRAGMA foreign_key_check") == []


def test_a_later_run_keeps_its_origin_until_it_is_deleted_too(local):
    client, state = local.client, local.folder.path
    (first,) = finish(client, "IN-THE-SEED")
    origin = client.choose_origin(first)
    second = client.launch_experiment(samples.config(), origin=origin).experiment
    client.delete_experiment(first)
    assert client.get_origin(second).base == origin.base
    client.stop_experiment(second)
    client.delete_experiment(second)
    eventually(lambda: not files_with(state, "IN-THE-SEED"))


def test_a_deleted_launch_is_not_paid_for_again(start_proxy):
    client = start_proxy("local").client
    name = launch_marked(client, "once", request_id="r")
    client.stop_experiment(name)
    client.delete_experiment(name)
    assert client.find_launch(request_id="r").experiment == name
    with pytest.raises(errors.AlreadyExistsError, match="was deleted"):
        launch_marked(client, "once", request_id="r")


def test_no_read_finds_what_waits_to_be_purged_and_the_next_start_purges_it(
    start_proxy, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr("ae_proxy.store.remains.Purge.start", lambda _: None)
        proxy = start_proxy("local")
        client, state = proxy.client, proxy.options.state
        name = launch_marked(client, "HALF-DELETED")
        (done,) = evaluate_all(client, name, score(1))
        (held,) = lease(client, name)
        client.stop_experiment(name)
        client.delete_experiment(name)
        assert [*client.list_submissions(), *client.list_leases(), *client.list_operations()] == []
        assert known(client) == set()
        for call in (
            lambda: client.get_program(done.name),
            lambda: client.retry_submission(done.name),
            lambda: record(client, held, score(2)),
        ):
            with pytest.raises(errors.NotFoundError):
                call()
        proxy.stop()
    assert files_with(state, "HALF-DELETED") == {"proxy.db", "engine.db"}
    proxy.start()
    for file in ("proxy.db", "engine.db"):
        eventually(lambda file=file: not change(state / file, "SELECT * FROM remains"))
    proxy.stop()
    assert not files_with(state, "HALF-DELETED")


@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
def test_a_kill_around_upstreams_deletion_leaves_all_or_nothing(process, google, after):
    client, state = process.client, process.folder.path
    (name,) = finish(client, "IN-DOUBT")
    google.once(DELETE, hold := faults.Hold(after=after))
    with ThreadPoolExecutor(1) as pool:
        deleting = pool.submit(client.delete_experiment, name)
        hold.wait()
        process.kill()
        hold.drop()
        process.start()
    assert isinstance(deleting.exception(), errors.UnavailableError)
    eventually(lambda: not change(state / "proxy.db", "SELECT * FROM deletions"))
    assert (google.calls[DELETE], known(client)) == (1, set() if after else {name})
    eventually(lambda: bool(files_with(state, "IN-DOUBT")) != after)


def test_a_long_reader_delays_only_the_emptying_of_the_log(local):
    client, state = local.client, local.folder.path
    (name,) = finish(client, "STILL-READ")
    with contextlib.closing(sqlite3.connect(state / "proxy.db", isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT * FROM programs")
        client.delete_experiment(name)
        evaluate_all(client, launch(client), score(1))
        assert change(state / "proxy.db", "SELECT name FROM remains") == [(name,)]
    eventually(lambda: not files_with(state, "STILL-READ"))


def test_retention_is_off_by_default_and_then_deletes_only_what_finished_long_ago(start_proxy):
    proxy = start_proxy("local")
    client = proxy.client
    running, stopped, held = (launch(client) for _ in range(3))
    lease(client, held)
    for each in (stopped, held):
        client.stop_experiment(each)
    recent, old = finish(client, "recent", "old")
    age(proxy.options.state, running, stopped, held, old)
    proxy.restart()
    assert known(client) == {running, stopped, held, recent, old}
    proxy.restart(**RETAINING)
    eventually(lambda: known(client) == {running, held, recent})
    assert not list(client.list_experiments(SessionName.within(old)))


def test_retention_on_google_drops_only_programs_and_never_an_undelivered_result(
    start_proxy, google
):
    proxy = start_proxy(**RETAINING)
    client, state = proxy.client, proxy.options.state
    undelivered = launch(client, max_duration={"seconds": 600})
    (late,) = lease(client, undelivered)
    first, gone = finish(client, "first", "gone")
    own = {"labels": {"team": "a"}, "evaluation_setup": {"cores": 1}, "task_version": "1"}
    origin, budget = client.choose_origin(first), pb.Budget(max_tokens=10**9)
    old = client.launch_experiment(
        samples.config(2), origin=origin, budget=budget, **own
    ).experiment
    (winner,) = evaluate_all(client, old, score(9, [("said", "EXPIRED")]))
    eventually(lambda: client.get_experiment(old).state in ENDED)
    client.record_verification(old, pb.Verification(program=winner.name, confirmed=True))

    def all_of_it():
        summary = client.get_summary(old)
        for each in ("cursor", "spending", "worker_count", "best"):
            summary.ClearField(each)
        programs = [(e.name, e.content, e.evaluation) for e in client.list_programs(old)]
        return summary, client.get_origin(old), programs

    before = all_of_it()
    google.skew += 601
    record(client, late, score(1))
    fate(client, late, REJECTED)
    start_proxy().client.delete_experiment(gone)
    age(state, undelivered, old, gone)
    eventually(lambda: not files_with(state, "EXPIRED"))
    eventually(lambda: known(client) == {undelivered, first, old})
    assert fate(client, late, REJECTED).evaluation == score(1)
    assert google.calls[DELETE] == 1
    assert all_of_it() == before


def test_the_flag_gives_retention_in_days(local):
    (name,) = finish(local.client, "EXPIRED")
    local.kill()
    age(local.folder.path, name)
    local.command += ["--retention-days", "1"]
    local.start()
    eventually(lambda: not files_with(local.folder.path, "EXPIRED"))
    assert known(local.client) == set()
