"""Writes that are in no hurry, and reads that are remembered."""

import pytest

from ae_proxy.base.database import Database
from ae_proxy.base.tasks import Signals
from ae_proxy.store import MIGRATIONS
from tests.support import loop


@pytest.fixture
def open_db(tmp_path):
    return lambda: Database(tmp_path / "db", MIGRATIONS, Signals())


def insert(db, name, **how):
    return db.write(lambda tx: tx.run("INSERT INTO owner VALUES (?)", name), **how)


def names(db):
    return db.read.small_row("SELECT group_concat(upstream, '') FROM owner")[0]


def test_a_write_in_no_hurry_is_stored_alone_or_in_order_and_before_a_close(open_db):
    db = open_db()
    loop.run(loop.call(lambda: insert(db, "a", hurry=False)))
    assert names(db) == "a"
    loop.run(loop.call(lambda: [insert(db, "b", hurry=False), insert(db, "c")])[1])
    assert names(db) == "abc"

    async def write_and_close():
        insert(db, "d", hurry=False)
        await db.close()

    loop.run(write_and_close())
    reopened = open_db()
    assert names(reopened) == "abcd"
    loop.run(reopened.close())
