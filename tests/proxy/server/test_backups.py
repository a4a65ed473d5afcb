"""A backup holds all that was acknowledged, and a restore is whole or has not happened."""

import asyncio
import contextlib
import json
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
import zipfile

import pytest
import requests

from ae_grpc import AsyncClient, Client, Endpoint, Error, Worker, errors
from ae_grpc import v1alpha as pb
from ae_grpc.api import backup
from ae_grpc.api.state_folder import StateFolder
from ae_grpc.dashboard.server import serving
from ae_proxy import store
from ae_proxy.engine import store as engine_store
from tests.support import loop, proxies, samples
from tests.support.loop import eventually
from tests.support.samples import DELIVERED, evaluate_all, launch, lease, record, score


def download(client, file):
    file.write_bytes(b"".join(each.data for each in client.download_backup()))
    return file


def set_back(proxy, file):
    proxy.stop()
    shutil.rmtree(proxy.options.state)
    backup.restore(file, StateFolder(proxy.options.state))
    proxy.start()


def rewritten(file, name, change):
    with zipfile.ZipFile(file) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(file, "w") as archive:
        for each, data in members.items():
            archive.writestr(each, change(data) if each == name else data)


async def work(endpoint, name, acknowledged):
    async with AsyncClient(endpoint) as client:
        while programs := (await client.lease_programs(name)).programs:
            result = samples.result(programs[0], score(random.randrange(1000)))
            (receipt,) = await client.record_evaluations(name, [result])
            assert receipt.outcome == receipt.OUTCOME_STORED
            acknowledged[result.program] = result.evaluation


async def crowd(endpoint, names, acknowledged):
    await asyncio.gather(*(work(endpoint, name, acknowledged) for name in names * 10))


@pytest.fixture
def local(start_proxy):
    return start_proxy("local", options={"token": ""})


@pytest.fixture
def file(local, tmp_path):
    evaluate_all(local.client, launch(local.client), score(1))
    return download(local.client, tmp_path / "backup.zip")


def test_the_formats_that_a_restore_takes_are_the_proxys():
    newest = {"proxy.db": len(store.MIGRATIONS), "engine.db": len(engine_store.MIGRATIONS)}
    assert newest == backup.DATABASES


def test_a_backup_under_load_holds_what_was_acknowledged_and_its_runs_finish(
    local, tmp_path, cleanup
):
    names, acknowledged = [launch(local.client, 100, 10) for _ in range(4)], {}
    working = loop.spawn(crowd(local.endpoint, names, acknowledged))
    eventually(lambda: len(acknowledged) > 100)
    before = dict(acknowledged)
    file = download(local.client, tmp_path / "backup.zip")
    working.result()

    backup.restore(file, StateFolder(tmp_path / "elsewhere"))
    there = cleanup(proxies.InProcess(tmp_path / "elsewhere", "local", {}, token=""))
    assert there.endpoint.token == local.endpoint.token
    with contextlib.closing(sqlite3.connect(tmp_path / "elsewhere/proxy.db")) as db, db:
        db.execute("UPDATE candidates SET expiry = 0")  # Their workers stayed behind.
    loop.run(crowd(there.endpoint, names, later := {}))
    assert not before.keys() & later.keys()
    stored = {p.name: p.evaluation for name in names for p in there.client.list_programs(name)}
    assert all(stored[name] == evaluation for name, evaluation in (before | later).items())
    assert [each.state for each in there.client.list_submissions()] == [DELIVERED] * 4 * 99


def test_a_result_that_is_delivered_during_the_copying_is_in_neither_database(
    local, tmp_path, monkeypatch, cleanup
):
    name, reached, go_on = launch(local.client, 2, 1), threading.Event(), threading.Event()
    (program,) = lease(local.client, name)
    disk_usage = shutil.disk_usage

    def slowly(path):
        reached.set()
        go_on.wait(20)
        return disk_usage(path)

    monkeypatch.setattr(shutil, "disk_usage", slowly)
    copying = loop.spawn(asyncio.to_thread(download, local.client, tmp_path / "backup.zip"))
    assert reached.wait(20)
    record(local.client, program, score(1))
    samples.fate(local.client, program, DELIVERED)
    go_on.set()
    set_back(local, copying.result())
    record(local.client, program, score(2))
    assert samples.fate(local.client, program, DELIVERED).evaluation == score(2)


def test_the_commands_back_up_a_running_and_a_killed_proxy(ae, process, use_proxy, tmp_path):
    use_proxy(process)
    (program,) = evaluate_all(process.client, launch(process.client), score(1))
    file, state = tmp_path / "backup.zip", process.folder.path
    assert ae.json("proxy", "backup", file)["bytes"] == file.stat().st_size
    assert file.stat().st_mode & 0o777 == 0o600
    with pytest.raises(Error, match="Leave out --state"):
        backup.back_up_stopped(process.folder, file)
    evaluate_all(process.client, program.name.rsplit("/", 2)[0], score(2))
    process.kill()
    ae("proxy", "backup", file, "--state", state)
    shutil.rmtree(state)
    ae("proxy", "restore", file, "--state", state)
    assert {each.stat().st_mode & 0o077 for each in (state, *state.iterdir())} == {0}
    process.start()
    assert [each.evaluation for each in process.client.list_submissions()] == [score(1), score(2)]


def test_named_tokens_are_restored_and_a_backup_is_audited(local, tmp_path):
    made = local.client.create_token(pb.Token(id="team", role=pb.Role.ROLE_VIEWER))
    set_back(local, download(local.client, tmp_path / "backup.zip"))
    with Client(Endpoint(local.endpoint.address, made.secret)) as member:
        assert member.get_own_token().id == "team"
    assert "DownloadBackup" in {each.method for each in local.client.list_audit_entries()}


def test_a_backup_replaces_only_a_backup_and_only_once_it_is_whole(file, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("Mine.")
    for target in (notes, tmp_path):
        with pytest.raises(Error, match="is not a backup"), backup.writing(target):
            pass
    before, files = file.read_bytes(), set(tmp_path.iterdir())
    with contextlib.suppress(ConnectionError), backup.writing(file) as write:
        write(b"Half of it")
        raise ConnectionError
    assert (file.read_bytes(), set(tmp_path.iterdir())) == (before, files)
    with pytest.raises(Error, match="holds no proxy's state"):
        backup.back_up_stopped(StateFolder(tmp_path / "missing"), file)


def test_a_backup_does_not_fill_the_proxys_disk_or_leave_its_copies(local, monkeypatch):
    next(stream := local.client.download_backup())
    stream.close()
    monkeypatch.setattr(backup, "_SPARE_BYTES", 1 << 60)
    with pytest.raises(errors.FailedPreconditionError, match="A backup needs"):
        list(local.client.download_backup())
    eventually(lambda: not any(StateFolder(local.options.state).scratch_folder.iterdir()))


def test_a_backup_that_is_cut_short_or_damaged_anywhere_is_refused(file, tmp_path):
    whole, folder, rng = file.read_bytes(), StateFolder(tmp_path / "new"), random.Random(0)
    backup.restore(file, StateFolder(sound := tmp_path / "sound"))
    for length in (0, 100, len(whole) // 2, len(whole) - 1):
        file.write_bytes(whole[:length])
        with pytest.raises(Error, match="damaged, cut short or not a backup"):
            backup.restore(file, folder)
        assert not folder.path.exists()
    for place in (*rng.sample(range(len(whole)), 20), *range(len(whole) - 260, len(whole), 7)):
        file.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        try:
            backup.restore(file, folder)
        except Error:
            assert not folder.path.exists()
        else:  # The byte meant nothing, as in a file's date.
            assert all(
                (folder.path / e.name).read_bytes() == e.read_bytes() for e in sound.iterdir()
            )
            shutil.rmtree(folder.path)


@pytest.mark.parametrize(
    ("member", "change", "said"),
    [
        ("ae-backup.json", {"format": 2}, "The backup has format version 2"),
        ("ae-backup.json", {"files": ["proxy.db", "../x"]}, "other files"),
        ("engine.db", lambda data: data[:63] + b"\x63" + data[64:], "format version 99"),
        ("proxy.db", lambda data: data[:4096] + b"\xa5" * 8192 + data[12288:], "damaged"),
    ],
)
def test_a_backup_that_this_release_cannot_use_is_refused(file, tmp_path, member, change, said):
    def merged(data):
        return json.dumps(json.loads(data) | change)

    rewritten(file, member, change if callable(change) else merged)
    (mount := tmp_path / "mount").mkdir()
    with pytest.raises(Error, match=said):
        backup.restore(file, StateFolder(mount))
    assert {each.name for each in mount.iterdir()} <= {"proxy.lock"}


def test_a_restore_refuses_a_folder_that_is_in_use_or_holds_state(local, file):
    folder, name = StateFolder(local.options.state), launch(local.client)
    with pytest.raises(Error, match="Another proxy is using"):
        backup.restore(file, folder)
    local.stop()
    with pytest.raises(Error, match="holds state already"):
        backup.restore(file, folder)
    local.start()
    assert local.client.get_experiment(name).name == name


def test_no_proxy_starts_on_a_restore_that_was_killed_and_a_repeat_mends_it(
    file, tmp_path, cleanup
):
    code = """if True:
        import os, pathlib, sys
        from ae_grpc.api import backup, state_folder
        pathlib.Path.replace = lambda old, new: (os.replace(old, new), os._exit(9))
        file, state = map(pathlib.Path, sys.argv[1:])
        backup.restore(file, state_folder.StateFolder(state))"""
    state = tmp_path / "new"
    assert subprocess.call([sys.executable, "-c", code, file, state]) == 9
    with pytest.raises(Error, match="was cut short"):
        proxies.InProcess(state, "local", {})
    backup.restore(file, StateFolder(state))
    assert len(list(cleanup(proxies.InProcess(state, "local", {})).client.list_submissions())) == 1


def test_a_cursor_that_a_restore_has_lost_is_out_of_range_even_once_passed(local, tmp_path):
    client, name = local.client, launch(local.client)
    kept, file = client.get_summary(name).cursor, download(client, tmp_path / "backup.zip")
    with pytest.raises(errors.OutOfRangeError):
        next(client.watch_experiment(name, str(int(kept) + 1)))
    evaluate_all(client, name, score(1))
    lost = client.get_summary(name).cursor
    set_back(local, file)
    first, *_ = evaluate_all(client, name, score(2), score(3), score(4))
    with pytest.raises(errors.OutOfRangeError, match="restore"):
        next(client.watch_experiment(name, lost))
    assert next(client.watch_experiment(name, kept)).completed.name == first.name


def test_a_worker_whose_cursor_is_lost_watches_on(local):
    name, events, notices = launch(local.client, 3, 1), [], []

    class Evaluator:
        async def evaluate(self, _):
            await asyncio.to_thread(eventually, lambda: notices)
            return score(1)

    async def serve():
        async with AsyncClient(local.endpoint) as client:
            options = {"on_event": events.append, "notify": notices.append, "cursor": "7"}
            await Worker(client, name, Evaluator(), **options).run()

    local.restart(freshness=0)
    loop.run(serve())
    assert "set back" in notices[0]
    assert sum(each.HasField("completed") for each in events) == 2


def test_the_dashboard_has_its_page_start_over_after_a_restore(local, tmp_path):
    name = launch(local.client)
    file = download(local.client, tmp_path / "backup.zip")
    evaluate_all(local.client, name, score(1))

    with (
        loop.entered(loop.call(AsyncClient, local.endpoint)) as client,
        loop.entered(serving(client, name, 0)) as url,
    ):
        assert len(requests.get(f"{url}api/progress").json()["sample"]) == 2
        set_back(local, file)
        assert len(requests.get(f"{url}api/progress").json()["sample"]) == 1
