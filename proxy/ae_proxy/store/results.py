"""Reading all of an experiment's results, a step at a time, so that other calls go on."""

import math
import sqlite3
from collections.abc import AsyncIterator, Iterator

from ae_proxy.base.database import Connection
from ae_proxy.base.turns import in_turns

_STEP = 500  # Rows, which take about a millisecond.
_ARRIVED = """FROM events e CROSS JOIN programs p ON p.id = e.subject {join}
    WHERE e.experiment = ?1 AND e.id > ?2 AND e.kind = 'completed' ORDER BY e.id LIMIT ?3"""


def scored_since(
    db: Connection, experiment: int, cursor: int, metric: str
) -> AsyncIterator[list[sqlite3.Row]]:
    """Yields rows of a cursor, a creation time, a row ID, and the score or NULL."""
    join = "LEFT JOIN scores s ON s.program = p.id AND s.metric = ?4"
    query = f"SELECT e.id, p.created, p.id, s.score {_ARRIVED.format(join=join)}"
    return in_turns(_in_steps(db, query, experiment, cursor, metric))


def failed_since(db: Connection, experiment: int, cursor: int) -> AsyncIterator[list[sqlite3.Row]]:
    """Likewise, with the program's head if it has failed."""
    query = f"SELECT e.id, p.created, p.id, iif(p.failed, p.head, NULL) {_ARRIVED.format(join='')}"
    return in_turns(_in_steps(db, query, experiment, cursor))


async def scores_on(db: Connection, experiment: int, metric: str) -> dict[int, float]:
    """Returns them by row ID, in the order of their index: highest first, and equals by name."""
    query = """SELECT program, score, tie_break FROM scores WHERE experiment = ?1 AND metric = ?2
        AND {} ORDER BY score DESC, tie_break LIMIT ?5"""
    equal, lower = query.format("score = ?3 AND tie_break > ?4"), query.format("score < ?3")

    def batches() -> Iterator[list[sqlite3.Row]]:
        place = experiment, metric, math.inf, "", 4 * _STEP
        while rows := db.rows(equal, *place) or db.rows(lower, *place):
            yield rows
            place = experiment, metric, rows[-1]["score"], rows[-1]["tie_break"], 4 * _STEP

    return {row[0]: row[1] async for rows in in_turns(batches()) for row in rows}


def token_marks(db: Connection, experiment: int) -> list[tuple[int, int]]:
    """Returns pairs of a number of programs and the tokens used by then, in order."""
    query = "SELECT programs, tokens FROM token_marks WHERE experiment = ? ORDER BY step"
    return [(row["programs"], row["tokens"]) for row in db.rows(query, experiment)]


def _in_steps(
    db: Connection, query: str, experiment: int, cursor: int, *more: object
) -> Iterator[list[sqlite3.Row]]:
    while rows := db.rows(query, experiment, cursor, _STEP, *more):
        yield rows
        cursor = rows[-1][0]
