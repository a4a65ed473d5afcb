"""What the search remembers: the islands, the Pareto front, and what the tuner has learnt."""

import json
from typing import NamedTuple

from ae_proxy.base.database import Connection, Transaction


class Member(NamedTuple):
    score: float
    program: int
    children: int


def leaders(db: Connection, experiment: int, island: int, most: int) -> list[Member]:
    """Of equals the newest leads, so that the search can cross a plateau."""
    query = """SELECT score, program, children FROM members WHERE experiment = ? AND island = ?
        ORDER BY score DESC, program DESC LIMIT ?"""
    return [Member(*row) for row in db.rows(query, experiment, island, most)]


def score_of(db: Connection, program: int, metric: str) -> float | None:
    query = "SELECT score FROM scores WHERE program = ? AND metric = ?"
    score: float | None = db.value(query, program, metric)
    return score


def add_member(tx: Transaction, experiment: int, island: int, program: int, score: float) -> None:
    insert = "INSERT OR IGNORE INTO members (program, island, experiment, score) VALUES (?,?,?,?)"
    tx.run(insert, program, island, experiment, score)


def count_child(tx: Transaction, parent: int, island: int | None = None) -> None:
    """Counts it on one island, or on all."""
    change = """UPDATE members SET children = children + 1
        WHERE program = ? AND island = coalesce(?, island)"""
    tx.run(change, parent, island)


def front(db: Connection, experiment: int) -> dict[int, dict[str, float]]:
    """Returns each program's scores, oldest first."""
    rows = db.rows("SELECT * FROM front WHERE experiment = ? ORDER BY program", experiment)
    return {row["program"]: json.loads(row["scores"]) for row in rows}


def join_front(
    tx: Transaction, experiment: int, program: int, scores: dict[str, float], leaving: list[int]
) -> None:
    for each in leaving:
        tx.run("DELETE FROM front WHERE program = ?", each)
    tx.run("INSERT INTO front VALUES (?, ?, ?)", program, experiment, json.dumps(scores))


def tuner_state(db: Connection, experiment: int, base: int | None) -> str | None:
    """Returns None unless it is about the constants of this program. None stands for the seed."""
    query = "SELECT state FROM tuners WHERE experiment = ? AND base IS ?"
    state: str | None = db.value(query, experiment, base)
    return state


def save_tuner_state(tx: Transaction, experiment: int, base: int | None, state: str) -> None:
    tx.run("REPLACE INTO tuners VALUES (?, ?, ?)", experiment, state, base)
