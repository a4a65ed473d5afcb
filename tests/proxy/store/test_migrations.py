"""State that a release has written opens in this one, and a migration cannot harm it."""

import contextlib
import re
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ae_grpc import Error, failure_of, make_evaluation, scores_of
from ae_grpc import v1alpha as pb
from ae_proxy.base.database import Database
from ae_proxy.base.tasks import Signals
from tests.support import loop, proxies
from tests.support.manual import ROOT
from tests.support.samples import DELIVERED, fate, lease, record

FIRST = "CREATE TABLE notes (text TEXT); INSERT INTO notes VALUES ('kept')"
SECOND = "ALTER TABLE notes ADD COLUMN author TEXT"


def connect(path):
    return contextlib.closing(sqlite3.connect(path, isolation_level=None))


def contents(path):
    with connect(path) as db:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        return version, db.execute("SELECT * FROM notes").fetchall()


def open_with(path, *migrations):
    loop.run(Database(path, migrations, Signals()).close())


@pytest.fixture
def format_1(tmp_path):
    """The state of a proxy that was killed with a finished run and a live one."""
    (state := tmp_path / "state").mkdir()
    for dump in (Path(__file__).parent / "format_1").iterdir():
        with connect(state / f"{dump.stem}.db") as db:
            db.executescript(dump.read_text())
    with connect(state / "engine.db") as db:  # Or the live run's time would long be over.
        db.execute("UPDATE experiments SET started = ?1, active = ?1", [time.time()])
        db.execute("UPDATE locks SET expiry = ?", [time.time() + 1800])
    return state


def test_format_1_opens_whole_and_its_run_is_finished(format_1):
    with connect(format_1 / "proxy.db") as db:
        ((name, token),) = db.execute(
            "SELECT name, lease FROM candidates JOIN programs ON id = program"
        )
    with contextlib.closing(proxies.InProcess(format_1, "local", {})) as proxy:
        client = proxy.client
        finished, live = (client.find_launch(key).experiment for key in ("finished", "live"))
        programs = list(client.list_programs(finished, order_by="error desc"))
        assert [scores_of(each.evaluation)["error"] for each in programs[:3]] == [-1.5, -3, -5]
        assert failure_of(programs[3].evaluation).startswith("timeout")
        assert programs[1].evaluation.insights.insights[0].text == "Closer."
        assert all(each.content.files for each in programs)
        assert len(list(client.watch_experiment(finished))) == 7
        assert [each.done for each in client.list_operations()] == [True, True]

        undelivered = pb.AlphaEvolveProgram(name=list(client.list_submissions(live))[-1].program)
        assert scores_of(fate(client, undelivered, DELIVERED).evaluation) == {"error": -0.25}
        assert [(e.program, e.worker) for e in client.list_leases()] == [(name, "old worker")]
        client.renew_lease(held := pb.AlphaEvolveProgram(name=name, lock_token=token))
        for program in (held, *(None,) * 4):
            record(client, program or lease(client, live)[0], make_evaluation({"error": 2}))
        assert client.lease_programs(live).outcome == pb.LeaseProgramsResponse.OUTCOME_ENDED
        assert client.get_summary(live).evaluated_count == 7
        assert next(client.list_programs(live, order_by="error desc")).name == undelivered.name


def test_a_copy_is_kept_and_only_the_new_migrations_run(tmp_path):
    open_with(tmp_path / "a.db", FIRST)
    assert not list(tmp_path.glob("*format*"))
    open_with(tmp_path / "a.db", FIRST, SECOND)
    assert contents(tmp_path / "a.db") == (2, [("kept", None)])
    assert contents(tmp_path / "a.db.format-1") == (1, [("kept",)])
    assert (tmp_path / "a.db.format-1").stat().st_mode & 0o777 == 0o600


def test_a_migration_that_fails_changes_nothing(tmp_path):
    open_with(tmp_path / "a.db", FIRST)
    with pytest.raises(Error, match="to format 2: no such table"):
        open_with(tmp_path / "a.db", FIRST, f"DELETE FROM notes; {SECOND}; DROP TABLE missing")
    assert contents(tmp_path / "a.db") == (1, [("kept",)])


def test_the_write_probe_leaves_the_version_alone(tmp_path):
    db = Database(tmp_path / "a.db", [FIRST], Signals())
    with connect(tmp_path / "a.db") as other:
        other.execute("PRAGMA user_version = 7")
    db.failing = True
    loop.run(db.probe())
    loop.run(db.close())
    assert (db.failing, contents(tmp_path / "a.db")[0]) == (False, 7)


@pytest.mark.parametrize("file", ["proxy.db", "engine.db"])
@pytest.mark.parametrize("damage", [slice(0, 100), slice(4096, 40960), slice(-8192, None)])
def test_a_damaged_database_stops_the_start_and_is_left_as_it_is(format_1, file, damage):
    data = bytearray((format_1 / file).read_bytes())
    data[damage] = b"\xa5" * len(data[damage])
    (format_1 / file).write_bytes(data)
    command = [sys.executable, "-m", "ae_proxy", "--state", format_1, "--listen", "127.0.0.1:0"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    assert ended.returncode == 1
    assert ended.stderr.splitlines()[-1].startswith(f"ae-proxy: Cannot open {format_1 / file}")
    assert (format_1 / file).read_bytes() == data


@pytest.mark.parametrize("table", ["notes", "long"])
def test_in_a_large_file_only_a_migration_checks_the_long_tables(tmp_path, monkeypatch, table):
    monkeypatch.setattr("ae_proxy.base.migrations._FULL_CHECK_BYTES", 0)
    path = tmp_path / "a.db"
    rows = "WITH n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n LIMIT 9000) SELECT 'row ' || i FROM n"
    open_with(path, first := f"{FIRST}; CREATE TABLE long AS {rows}")
    data = bytearray(path.read_bytes())
    page = data.index(b"kept" if table == "notes" else b"row 9000") // 4096 * 4096
    data[page : page + 4096] = b"\xa5" * 4096
    path.write_bytes(data)
    with pytest.raises(Error, match="damaged") if table == "notes" else contextlib.nullcontext():
        open_with(path, first)
    with pytest.raises(Error, match="damaged"):
        open_with(path, first, SECOND)


def test_there_is_no_sql_outside_the_stores():
    sql = re.compile(r"\b(SELECT \S|INSERT (OR|INTO)|UPDATE \w+ SET|DELETE FROM)")
    with_sql = {each for each in (ROOT / "proxy").rglob("*.py") if sql.search(each.read_text())}
    assert {each.name for each in with_sql if each.parent.name != "store"} == {"migrations.py"}
