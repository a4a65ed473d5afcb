"""Every try at writing a candidate, and what came of it."""

import sqlite3
import zlib
from typing import NamedTuple

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import duration, seconds_in, timestamp
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.store.paging import page_by_id

Outcome = pb.Attempt.Outcome

_ALL = """SELECT a.*, p.name AS name, (SELECT name FROM programs WHERE id = parent) AS parent_name
    FROM attempts a JOIN programs p ON p.id = a.program"""
_AS_STORED = ("generator", "kind", "input_tokens", "output_tokens", "outcome", "problem")


class Result(NamedTuple):
    """What the search learns from an attempt whose outcome is known."""

    generator: str
    kind: str
    tokens: int
    gained: bool


def add(tx: Transaction, experiment: int, program: int, parent: int, attempt: pb.Attempt) -> None:
    """It is unusable if it has a `problem`, and otherwise pending."""
    outcome = Outcome.OUTCOME_UNUSABLE if attempt.problem else Outcome.OUTCOME_PENDING
    tx.run(
        """INSERT INTO attempts (experiment, program, parent, generator, kind, input_tokens,
        output_tokens, seconds, created, outcome, problem) VALUES (?,?,?,?,?,?,?,?,?,?,?)""",
        experiment, program, parent, attempt.generator, attempt.kind, attempt.input_tokens,
        attempt.output_tokens, seconds_in(attempt.duration),
        attempt.create_time.ToMicroseconds() / 1e6, outcome, attempt.problem,
    )  # fmt: skip
    if attempt.prompt:
        text = pb.Attempt(prompt=attempt.prompt, reply=attempt.reply).SerializeToString()
        tx.run("INSERT INTO transcripts VALUES (last_insert_rowid(), ?)", zlib.compress(text, 1))


def settle(tx: Transaction, program: int, gain: float | None) -> None:
    """`gain` is over the record, and None for a failure."""
    outcome = Outcome.OUTCOME_GAIN if gain and gain > 0 else Outcome.OUTCOME_NO_GAIN
    outcome = Outcome.OUTCOME_FAILED if gain is None else outcome
    change = "UPDATE attempts SET outcome = ?, gain = ? WHERE program = ? AND outcome = ?"
    tx.run(change, outcome, max(0, gain or 0), program, Outcome.OUTCOME_PENDING)


def recent(db: Connection, experiment: int, most: int) -> list[Result]:
    query = f"""SELECT generator, kind, input_tokens + output_tokens,
        outcome = {Outcome.OUTCOME_GAIN} FROM attempts
        WHERE experiment = ? AND outcome != {Outcome.OUTCOME_PENDING} ORDER BY id DESC LIMIT ?"""
    return [Result(*row) for row in db.rows(query, experiment, most)]


def page(
    db: Connection, request: pb.ListAttemptsRequest, experiment: int
) -> tuple[list[pb.Attempt], str]:
    texts: dict[int, bytes] = {}

    def size_of(row: sqlite3.Row) -> int:
        """A transcript is read only once the page has come to it."""
        query = "SELECT text FROM transcripts WHERE attempt = ?"
        stored = None if request.omit_text else db.value(query, row["id"])
        texts[row["id"]] = zlib.decompress(stored) if stored else b""
        return len(texts[row["id"]]) + len(row["problem"]) + 500

    # Given the experiment too, SQLite would look for one program's among all of its attempts.
    scope = 0 if request.program.startswith(f"{request.parent}/") else experiment
    rows, token = page_by_id(
        db, request, _ALL, size_of=size_of, experiment=scope, name=request.program
    )
    found = []
    for row in rows:
        attempt = pb.Attempt(
            program=row["name"],
            parent_program=row["parent_name"],
            duration=duration(row["seconds"]),
            create_time=timestamp(row["created"]),
            **{name: row[name] for name in _AS_STORED},
        )
        attempt.MergeFromString(texts[row["id"]])
        found.append(attempt)
    return found, token


def by_generator(db: Connection, experiment: int) -> list[pb.GeneratorRecord]:
    query = f"""SELECT generator, count(*) AS attempt_count,
        sum(outcome = {Outcome.OUTCOME_UNUSABLE}) AS unusable_count,
        sum(outcome = {Outcome.OUTCOME_FAILED}) AS failed_count,
        sum(outcome = {Outcome.OUTCOME_GAIN}) AS gain_count, total(gain) AS gain,
        sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
        total(seconds) AS seconds FROM attempts WHERE experiment = ? GROUP BY generator"""
    rows = map(dict, db.rows(query, experiment))
    return [pb.GeneratorRecord(duration=duration(row.pop("seconds")), **row) for row in rows]
