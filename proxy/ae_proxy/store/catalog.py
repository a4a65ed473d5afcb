"""Storing and fetching programs, for the cache and the local engine alike."""

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState
from ae_grpc.api.scores import failure_of, upstream_scores
from ae_grpc.names import id_of
from ae_proxy.base.database import Connection, Transaction

_WITH_SOURCE = "SELECT head, content FROM programs LEFT JOIN sources ON program = id"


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
        values = program, metric, row["experiment"], score, id_of(head.name)
        tx.run("INSERT INTO scores VALUES (?, ?, ?, ?, ?)", *values)


def by_name(db: Connection, name: str) -> pb.AlphaEvolveProgram | None:
    """A deleted experiment's programs are not found, though they may not be purged yet."""
    query = f"{_WITH_SOURCE} WHERE name = ? AND +experiment NOT IN (SELECT experiment FROM remains)"
    row = db.row(query, name)
    return fill(pb.AlphaEvolveProgram(), *row) if row else None


def by_id(db: Connection, program: int) -> pb.AlphaEvolveProgram:
    (row,) = db.rows(f"{_WITH_SOURCE} WHERE id = ?", program)
    return fill(pb.AlphaEvolveProgram(), *row)


def stored_form(db: Connection, program: int) -> tuple[bytes, bytes | None]:
    """Returns a program's head and its source, or nothing of one that has been deleted."""
    row = db.row(f"{_WITH_SOURCE} WHERE id = ?", program)
    return (row[0], row[1]) if row else (b"", None)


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


def has_metric(db: Connection, experiment: int, metric: str) -> bool:
    query = "SELECT 1 FROM scores WHERE experiment = ? AND metric = ? LIMIT 1"
    return bool(db.value(query, experiment, metric))


def metrics(db: Connection, experiment: int) -> list[str]:
    """Returns every metric that a program has a score on."""
    query = "SELECT min(metric) FROM scores WHERE experiment = ? AND metric > ?"
    found = [""]  # DISTINCT would read every score.
    while metric := db.value(query, experiment, found[-1]):
        found.append(metric)
    return found[1:]
