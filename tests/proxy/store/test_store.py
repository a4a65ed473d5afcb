"""Listing programs, and grouped commits."""

import sqlite3
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from ae_grpc import make_evaluation
from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState
from ae_grpc.api.ordering import tie_break
from ae_proxy.base.database import Database
from ae_proxy.base.tasks import Signals
from ae_proxy.store import MIGRATIONS, catalog, listing
from tests.support import loop

scores = st.dictionaries(st.sampled_from("ab"), st.sampled_from([-1.0, 0.0, 2.5]))
orders = st.lists(st.tuples(st.sampled_from("ab"), st.booleans()), max_size=2)


stored = st.lists(st.tuples(scores, st.integers(0, 2)), max_size=12)


def read_pages(programs, request, read):
    """Stores programs named by their place, and returns those places as `read` pages them."""

    def fill(tx):
        tx.run("INSERT INTO experiments (name, state, resource) VALUES ('e', 0, '')")
        for n, (values, created) in enumerate(programs):
            state = ProgramState.COMPLETED if values else ProgramState.EVALUATING
            program = pb.AlphaEvolveProgram(
                name=str(n), state=state, evaluation=make_evaluation(values)
            )
            program.create_time.seconds = created
            catalog.put(tx, 1, program)

    pages = []
    with tempfile.TemporaryDirectory() as folder:
        db = Database(Path(folder, "db"), MIGRATIONS, Signals())
        loop.run(loop.call(db.write, fill))
        while not pages or request.page_token:
            page, request.page_token = read(db.read)
            pages.append([int(each.name) for each in page])
        loop.run(db.close())
    assert all(len(page) == request.page_size for page in pages[:-1])
    assert pages[-1] or len(pages) == 1
    return [n for page in pages for n in page]


@settings(max_examples=80)
@given(stored, orders, st.booleans(), st.integers(1, 5))
def test_pages_join_up_to_a_plain_sort(programs, order, oldest_first, page_size):
    def key(n):
        values, created = programs[n]
        ranks = [(-values[m] if down else values[m]) if m in values else 99 for m, down in order]
        return *ranks, *((created, n) if oldest_first else (-created, -n))

    def read(db):
        page = listing.list_programs(db, 1, request)
        return page.alpha_evolve_programs, page.next_page_token

    order_by = ", ".join(f"{metric} desc" if down else metric for metric, down in order)
    request = pb.ListAlphaEvolveProgramsRequest(
        order_by=order_by, oldest_first=oldest_first, page_size=page_size
    )
    assert read_pages(programs, request, read) == sorted(range(len(programs)), key=key)


@settings(max_examples=60)
@given(stored, st.integers(0, 12).map(str), st.integers(1, 5))
def test_pages_of_the_best_break_ties_as_clients_do(programs, seed, page_size):
    request = pb.ListBestProgramsRequest(metric="a", page_size=page_size)
    scored = {n: values["a"] for n, (values, _) in enumerate(programs) if "a" in values}
    ranked = sorted(scored, key=lambda n: (-scored[n], tie_break(str(n), seed)))
    assert (
        read_pages(programs, request, lambda db: listing.list_best(db, 1, seed, request)) == ranked
    )


def test_a_failed_change_undoes_itself_and_not_its_neighbours_in_the_commit(tmp_path):
    db = Database(tmp_path / "db", MIGRATIONS, Signals())

    def insert(name, then="SELECT 1"):
        return db.write(lambda tx: (tx.run("INSERT INTO owner VALUES (?)", name), tx.run(then)))

    first, second, third = loop.call(lambda: [insert("a"), insert("b", "NONSENSE"), insert("c")])
    loop.run(third), loop.run(first)
    assert isinstance(second.exception(), sqlite3.OperationalError)
    assert [row[0] for row in db.read.rows("SELECT * FROM owner")] == ["a", "c"]
    loop.run(db.close())
