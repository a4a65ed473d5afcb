"""Checking a database file, and bringing it to this release's format."""

import contextlib
import importlib.resources
import logging
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

from ae_grpc.errors import Error

_log = logging.getLogger(__name__)

# A script, or one with a function that it calls by name, for what SQL cannot do.
Migration = str | tuple[str, Callable[[str], str]]

# Callers wait for the check at the start. In a larger file it leaves out the tables that are long,
# or that hold source code, which every backup checks.
_FULL_CHECK_BYTES = 64 << 20
_LONG_TABLE_ROWS = 2000
_WIDE_TABLES = ("sources", "transcripts", "launches", "origins")


def sql_in(*paths: str) -> str:
    """Joins files of this package into one migration."""
    package = importlib.resources.files("ae_proxy")
    return "".join((package / each).read_text("utf-8") for each in paths)


def migrate(db: sqlite3.Connection, path: Path, migrations: Sequence[Migration]) -> None:
    """Runs the scripts that the file has not had. The first makes format 1, and so on."""
    (found,) = db.execute("PRAGMA user_version").fetchone()
    if found > len(migrations):
        raise Error(
            f"{path} has format version {found}, and this release reads up to {len(migrations)}.",
            remedy="Upgrade ae-grpc, or use another state folder.",
        )
    _check(db, whole=found < len(migrations) or path.stat().st_size <= _FULL_CHECK_BYTES)
    if 0 < found < len(migrations):
        _keep_copy(db, path.with_name(f"{path.name}.format-{found}"))
    for version, migration in enumerate(migrations[found:], found + 1):
        script, function = (migration, None) if isinstance(migration, str) else migration
        if function:
            db.create_function(function.__name__, 1, function)
        try:
            db.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {version}; COMMIT")
        except sqlite3.Error as error:
            db.rollback()
            raise Error(
                f"Cannot bring {path} to format {version}: {error}. It is as it was before."
            ) from None


def _check(db: sqlite3.Connection, *, whole: bool) -> None:
    checks = ["quick_check"] if whole else [f"quick_check('{each}')" for each in _small_tables(db)]
    for check in checks:
        (verdict,) = db.execute(f"PRAGMA {check}").fetchone()
        if verdict != "ok":
            raise sqlite3.DatabaseError(f"it is damaged ({verdict.splitlines()[-1]})")


def _small_tables(db: sqlite3.Connection) -> list[str]:
    return [
        table
        for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        if table not in _WIDE_TABLES
        and not db.execute(f"SELECT 1 FROM {table} LIMIT 1 OFFSET {_LONG_TABLE_ROWS}").fetchall()
    ]


def _keep_copy(db: sqlite3.Connection, target: Path) -> None:
    """The copy gets its name only once it is whole."""
    draft = target.with_name(f"{target.name}.partial")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    with contextlib.closing(sqlite3.connect(draft)) as copy:
        db.backup(copy)
    draft.replace(target)
    _log.info("Kept a copy before migrating", extra={"copy": str(target)})
