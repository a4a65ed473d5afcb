"""Properties of the generator, the splitter of joined files, and the listing."""

import ast
import random
import sqlite3
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ae_grpc import errors, make_evaluation
from ae_grpc import v1alpha as pb
from ae_grpc.states import ProgramState
from ae_proxy.cache.joined import split_joined
from ae_proxy.engine.mutation import mutate
from ae_proxy.proxy import FORMAT_VERSION
from ae_proxy.store import catalog, listing
from ae_proxy.store.database import Database
from tests.support import live, loop

BEFORE = "limit = 1.5 + 2\n# EVOLVE-BLOCK-START\n"
BLOCK = """\
def f(x2, *a):  # 3.5 + 1
    s = "4.5 - 1"
    return min(x2 -0.001, 1e-3, 0x10) * -.5 < 7
"""
AFTER = "# EVOLVE-BLOCK-END\nprint(2.5 * 3)\n"


@given(st.integers(), st.integers(1, 30))
def test_mutation_changes_only_code_within_blocks_and_keeps_it_valid(seed, generations):
    rng = random.Random(seed)
    program = pb.AlphaEvolveProgramContent(
        files=[{"path": "a.py", "content": BEFORE + BLOCK + AFTER}]
    )
    for _ in range(generations):
        program = mutate(program, rng, boldness=rng.choice([1, 100]))
    text = program.files[0].content
    ast.parse(text)
    assert text.startswith(BEFORE + 'def f(x2, *a):  # 3.5 + 1\n    s = "4.5 - 1"\n')
    assert text.endswith(AFTER)
    assert text != BEFORE + BLOCK + AFTER or generations > 1
    assert "0x10" in text


texts = st.lists(st.sampled_from(["x", "", "---", "File: other.py", "Language: c"])).map("\n".join)


@given(
    st.dictionaries(st.sampled_from(["a.py", "b c.h", "src/a.py"]), texts, min_size=1),
    st.booleans(),
)
def test_joined_files_split_back_into_what_they_were(contents, described):
    extra = {"description": "Two\nlines"} if described else {}
    files = [{"path": path, "content": text, **extra} for path, text in contents.items()]
    program = pb.AlphaEvolveProgramContent(files=[{"path": "x", "content": live.joined(files)}])
    split_joined(program, sorted(contents))
    assert program == pb.AlphaEvolveProgramContent(files=files)


scores = st.dictionaries(st.sampled_from("ab"), st.sampled_from([-1.0, 0.0, 2.5]))
orders = st.lists(st.tuples(st.sampled_from("ab"), st.booleans()), max_size=2)


@settings(max_examples=60)
@given(st.lists(st.tuples(scores, st.integers(0, 2)), max_size=12), orders, st.integers(1, 5))
def test_pages_join_up_to_a_plain_sort(programs, order, page_size):
    def fill(tx):
        tx.run("INSERT INTO experiments (name, state, resource) VALUES ('e', 0, '')")
        for n, (values, created) in enumerate(programs):
            state = ProgramState.COMPLETED if values else ProgramState.EVALUATING
            program = pb.AlphaEvolveProgram(
                name=str(n), state=state, evaluation=make_evaluation(values)
            )
            program.create_time.seconds = created
            catalog.put(tx, 1, program)

    def key(n):
        values, created = programs[n]
        ranks = [(-values[m] if down else values[m]) if m in values else 99 for m, down in order]
        return *ranks, -created, -n

    order_by = ", ".join(f"{metric} desc" if down else metric for metric, down in order)
    request = pb.ListAlphaEvolveProgramsRequest(order_by=order_by, page_size=page_size)
    listed = []
    with tempfile.TemporaryDirectory() as folder:
        db = Database(Path(folder, "db"), FORMAT_VERSION, catalog.SCHEMA, "store/proxy.sql")
        loop.run(loop.call(db.write, fill))
        while not listed or request.page_token:
            page = listing.list_programs(db.read, 1, request)
            listed.append([int(each.name) for each in page.alpha_evolve_programs])
            request.page_token = page.next_page_token
        with pytest.raises(errors.InvalidArgumentError, match="page_token"):
            listing.list_programs(
                db.read, 1, pb.ListAlphaEvolveProgramsRequest(page_token=order_by + "é")
            )
        loop.run(db.close())
    assert [n for page in listed for n in page] == sorted(range(len(programs)), key=key)


def test_a_failed_change_undoes_itself_and_not_its_neighbours_in_the_commit(tmp_path):
    db = Database(tmp_path / "db", FORMAT_VERSION, catalog.SCHEMA, "store/proxy.sql")

    def insert(name, then="SELECT 1"):
        return db.write(lambda tx: (tx.run("INSERT INTO owner VALUES (?)", name), tx.run(then)))

    first, second, third = loop.call(lambda: [insert("a"), insert("b", "NONSENSE"), insert("c")])
    loop.run(third), loop.run(first)
    assert isinstance(second.exception(), sqlite3.OperationalError)
    assert [row[0] for row in db.read.rows("SELECT * FROM owner")] == ["a", "c"]
    loop.run(db.close())
