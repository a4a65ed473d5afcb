"""Storing, fetching and listing programs, for the cache and the local engine alike."""

import re
import sqlite3

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState
from ae_grpc.api.ordering import SortKey, parse_order
from ae_grpc.api.scores import failure_of, upstream_scores
from ae_grpc.errors import InvalidArgumentError
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.store.paging import Pager

_WITH_SOURCE = "SELECT head, content FROM programs LEFT JOIN sources ON program = id"
_MAX_FILTER_LENGTH = 1000
_FILTER_TERM = re.compile(r"""(?:state(?:_?filter)?\s*=\s*)?(['"]?)(\w+)\1""", re.IGNORECASE)
_LAST = "9e999"  # SQLite's infinity, which is where a missing score sorts.


def put(tx: Transaction, experiment: int, program: pb.AlphaEvolveProgram) -> int:
    """Stores what is new about a program, and returns its row ID. A result is never replaced."""
    head = pb.AlphaEvolveProgram()
    head.CopyFrom(program)
    head.ClearField("content")
    head.ClearField("lock_token")
    completed = program.state == ProgramState.COMPLETED
    state = ProgramState.EVALUATING if completed else program.state
    content = program.content.SerializeToString() if program.content.files else b""
    values = state, program.create_time.ToMicroseconds(), head.SerializeToString()
    tx.announce(experiment)
    if not (row := tx.row("SELECT id, state FROM programs WHERE name = ?", program.name)):
        insert = """INSERT INTO programs (experiment, name, size, failed, state, created, head)
            VALUES (?, ?, ?, 0, ?, ?, ?)"""
        tx.run(insert, experiment, program.name, len(content), *values)
        row_id: int = tx.value("SELECT last_insert_rowid()")
    else:
        row_id = row["id"]
        if row["state"] != ProgramState.COMPLETED and row["state"] < program.state:
            change = "UPDATE programs SET state = ?, created = ?, head = ? WHERE id = ?"
            tx.run(change, *values, row_id)
            if content:  # What was listed while a model was still writing need not be final.
                tx.run("DELETE FROM sources WHERE program = ?", row_id)
    if content and tx.run("INSERT OR IGNORE INTO sources VALUES (?, ?)", row_id, content) and row:
        tx.run("UPDATE programs SET size = ? WHERE id = ?", len(content), row_id)
    if completed:
        complete(tx, row_id, program.evaluation)
    return row_id


def complete(tx: Transaction, program: int, evaluation: pb.AlphaEvolveProgramEvaluation) -> None:
    """Gives a program its result, unless it has one."""
    row = tx.row("SELECT experiment, state, head FROM programs WHERE id = ?", program)
    if not row or row["state"] == ProgramState.COMPLETED:
        return
    head = pb.AlphaEvolveProgram.FromString(row["head"])
    head.state = ProgramState.COMPLETED
    head.evaluation.CopyFrom(evaluation)
    failed = bool(failure_of(evaluation))
    tx.announce(row["experiment"])
    tx.run(
        "UPDATE programs SET state = ?, failed = ?, head = ? WHERE id = ?",
        head.state, failed, head.SerializeToString(), program,
    )  # fmt: skip
    for metric, score in upstream_scores(head).items():
        tx.run("INSERT INTO scores VALUES (?, ?, ?, ?)", program, metric, row["experiment"], score)


def by_name(db: Connection, name: str) -> pb.AlphaEvolveProgram | None:
    """A deleted experiment's programs are not found, though they may not be purged yet."""
    query = f"{_WITH_SOURCE} WHERE name = ? AND +experiment NOT IN (SELECT experiment FROM remains)"
    row = db.row(query, name)
    return fill(pb.AlphaEvolveProgram(), *row) if row else None


def by_id(db: Connection, program: int) -> pb.AlphaEvolveProgram:
    (row,) = db.rows(f"{_WITH_SOURCE} WHERE id = ?", program)
    return fill(pb.AlphaEvolveProgram(), *row)


def head_of(db: Connection, program: int) -> pb.AlphaEvolveProgram:
    """Returns a program without its source."""
    return pb.AlphaEvolveProgram.FromString(
        db.value("SELECT head FROM programs WHERE id = ?", program)
    )


def row_id_of(db: Connection, name: str) -> int | None:
    row_id: int | None = db.value("SELECT id FROM programs WHERE name = ?", name)
    return row_id


def name_of(db: Connection, program: int) -> str:
    return str(db.value("SELECT name FROM programs WHERE id = ?", program))


def newest_success(db: Connection, experiment: int) -> pb.AlphaEvolveProgram | None:
    query = """SELECT head FROM programs WHERE experiment = ? AND state = ? AND NOT failed
        ORDER BY created DESC LIMIT 1"""
    head = db.value(query, experiment, ProgramState.COMPLETED)
    return pb.AlphaEvolveProgram.FromString(head) if head else None


def head_by_name(db: Connection, name: str) -> pb.AlphaEvolveProgram | None:
    head = db.value("SELECT head FROM programs WHERE name = ?", name)
    return pb.AlphaEvolveProgram.FromString(head) if head else None


def time_span(db: Connection, experiment: int) -> tuple[float, float]:
    """Returns when the first program and the last were created, or zeros."""
    query = "SELECT {}(created) FROM programs WHERE experiment = ? AND created > 0"
    first, last = (db.value(query.format(end), experiment) or 0 for end in ("min", "max"))
    return first / 1e6, last / 1e6


def best_score(db: Connection, experiment: int, metric: str) -> float | None:
    query = "SELECT max(score) FROM scores WHERE experiment = ? AND metric = ?"
    score: float | None = db.value(query, experiment, metric)
    return score


def count_after_best(db: Connection, experiment: int, metric: str, most: int) -> int:
    """Counts, up to `most`, the results of programs that are newer than the first best."""
    first_best = """SELECT p.created, p.id FROM scores s CROSS JOIN programs p ON p.id = s.program
        WHERE s.experiment = ? AND s.metric = ? AND s.score = ? ORDER BY p.created, p.id LIMIT 1"""
    place = db.row(first_best, experiment, metric, best_score(db, experiment, metric)) or (0, 0)
    query = """SELECT count(*) FROM (SELECT 1 FROM programs WHERE experiment = ?1 AND state = ?2
        AND created >= ?3 AND (created, id) > (?3, ?4) LIMIT ?5)"""
    return int(db.value(query, experiment, ProgramState.COMPLETED, *place, most))


def source_of(db: Connection, program: int) -> bytes:
    return bytes(db.value("SELECT content FROM sources WHERE program = ?", program))


def sources_of(db: Connection, programs: list[int]) -> dict[int, bytes]:
    query = f"SELECT * FROM sources WHERE program IN ({', '.join(map(str, programs))})"
    return {row["program"]: row["content"] for row in db.rows(query)}


def fill(
    program: pb.AlphaEvolveProgram, head: bytes, content: bytes | None
) -> pb.AlphaEvolveProgram:
    program.MergeFromString(head)
    if content:
        program.content.MergeFromString(content)
    return program


def parse_filter(text: str) -> list[int]:
    """Returns the states that a `state_filter` asks for, or none if it asks for all."""
    if len(text) > _MAX_FILTER_LENGTH:
        raise InvalidArgumentError(f"state_filter exceeds {_MAX_FILTER_LENGTH} characters.")
    states: list[int] = []
    for term in re.split(r"\sOR\s", text, flags=re.IGNORECASE) if text.strip() else ():
        match = _FILTER_TERM.fullmatch(term.strip())
        if not match or (state := dict(ProgramState.items()).get(match[2].upper())) is None:
            raise InvalidArgumentError(
                f"{term.strip()!r} is not a state filter. Give one of "
                f"{', '.join(ProgramState.keys()[1:])}, or terms like state_filter = 'COMPLETED' "
                "joined by OR."
            )
        states += [state] if state else []
    return states


def list_programs(
    db: Connection, experiment: int, request: pb.ListAlphaEvolveProgramsRequest
) -> pb.ListAlphaEvolveProgramsResponse:
    """Returns one page. A program whose source is not stored comes without content."""
    states, keys = parse_filter(request.state_filter), parse_order(request.order_by)
    pager = Pager(request, (experiment, states, keys), len(keys) + 2)
    # Those that have the first metric come from its index, and then the rest from theirs.
    rows = _select(db, experiment, states, keys, pager, ranked=True) if keys else []
    if len(rows) < pager.limit:
        rows += _select(db, experiment, states, keys, pager, ranked=False)
    page, token = _cut(db, pager, rows, omit_content=request.omit_content)
    response = pb.ListAlphaEvolveProgramsResponse(next_page_token=token)
    for head, source in page:
        fill(response.alpha_evolve_programs.add(), head, source)
    return response


def has_metric(db: Connection, experiment: int, metric: str) -> bool:
    query = "SELECT 1 FROM scores WHERE experiment = ? AND metric = ? LIMIT 1"
    return bool(db.value(query, experiment, metric))


def metrics(db: Connection, experiment: int) -> list[str]:
    """Returns every metric that a program has a score on. It reads all of their scores."""
    query = "SELECT DISTINCT metric FROM scores WHERE experiment = ? ORDER BY metric"
    return [metric for (metric,) in db.rows(query, experiment)]


def list_best(
    db: Connection, experiment: int, seed: str, request: pb.ListBestProgramsRequest
) -> tuple[list[pb.AlphaEvolveProgram], str]:
    """Returns a page, by `request.metric` and then `ordering.tie_break`, and the next token."""
    pager = Pager(request, (experiment, request.metric), 2)
    score, last = pager.after or (float("inf"), 0)
    query = """SELECT s.score, p.id AS id, p.head AS head, p.size AS size
        FROM scores s CROSS JOIN programs p ON p.id = s.program
        WHERE s.experiment = ?1 AND s.metric = ?2 AND s.score <= ?3 AND (s.score < ?3
            OR (p.name != ?4, p.name) > (SELECT name != ?4, name FROM programs WHERE id = ?5))
        ORDER BY s.score DESC, p.name != ?4, p.name LIMIT ?6"""
    rows = db.rows(query, experiment, request.metric, score, str(seed), last, pager.limit)
    page, token = _cut(db, pager, rows, omit_content=request.omit_content)
    return [fill(pb.AlphaEvolveProgram(), *each) for each in page], token


def _cut(
    db: Connection, pager: Pager, rows: list[sqlite3.Row], *, omit_content: bool
) -> tuple[list[tuple[bytes, bytes | None]], str]:
    """Returns the head and the source of each program that fits the page, and the next token."""
    sizes = (len(row["head"]) + (0 if omit_content else row["size"]) for row in rows)
    page, token = pager.cut(rows, sizes)
    sources = {} if omit_content else sources_of(db, [row["id"] for row in page])
    return [(row["head"], sources.get(row["id"])) for row in page], token


def _select(
    db: Connection,
    experiment: int,
    states: list[int],
    keys: list[SortKey],
    pager: Pager,
    *,
    ranked: bool,
) -> list[sqlite3.Row]:
    # Each sort key is turned so that it ascends, and a page starts after the last row's keys.
    columns = [
        f"coalesce({'-' if key.descending else ''}s{i}.score, {_LAST})"
        for i, key in enumerate(keys)
    ] + ["-p.created", "-p.id"]
    joins = [
        f"LEFT JOIN scores s{i} ON s{i}.program = p.id AND s{i}.metric = :metric{i}"
        for i in range(len(keys))
    ]
    values: dict[str, object] = {"experiment": experiment, "limit": pager.limit}
    values |= {f"metric{i}": key.metric for i, key in enumerate(keys)}
    values |= {f"after{i}": value for i, value in enumerate(pager.after or ())}
    order = [*columns[1 : len(keys)], "p.created DESC", "p.id DESC"]
    if ranked:
        tables = ["scores s0 CROSS JOIN programs p ON p.id = s0.program", *joins[1:]]
        where = ["s0.experiment = :experiment", "s0.metric = :metric0"]
        order.insert(0, "s0.score DESC" if keys[0].descending else "s0.score")
        start = "s0.score <= -:after0" if keys[0].descending else "s0.score >= :after0"
    else:
        tables = ["programs p", *joins]
        where = ["p.experiment = :experiment", *(["s0.score IS NULL"] if keys else [])]
        start = "TRUE" if keys else "p.created <= -:after0"
    if pager.after:  # `start` adds nothing but a place to enter the index.
        after = ", ".join(f":after{i}" for i in range(len(columns)))
        where += [start, f"({', '.join(columns)}) > ({after})"]
    if states:
        where.append(f"p.state IN ({', '.join(map(str, states))})")
    return db.execute(
        f"""SELECT {", ".join(columns)}, p.id AS id, p.head AS head, p.size AS size
        FROM {" ".join(tables)} WHERE {" AND ".join(where)}
        ORDER BY {", ".join(order)} LIMIT :limit""",
        values,
    ).fetchall()
