"""Who may be a parent: islands that trade their best now and then, and the Pareto front."""

import json
import random
import sqlite3

from ae_grpc.scores import covers
from ae_proxy.engine.experiments import Experiment
from ae_proxy.store import catalog
from ae_proxy.store.connection import Connection, Transaction

ISLANDS = 3
# After this many results, each island's best is copied to the next.
_MIGRATION_INTERVAL = 24
# Parents come from an island's leaders, which its index yields at once however large it is. Only
# rank counts, so the scale of the scores does not.
_LEADERS = 10
_WEIGHT_OF_NEXT_RANK = 0.4
# A parent's weight has halved after this many children.
_CHILDREN_TO_TIRE = 20
_MAX_FRONT = 100


def admit(tx: Transaction, experiment: Experiment, program: int, island: int | None) -> None:
    """Takes in a scored program: on its island or, for the seed, on all. A failure stays out."""
    if (score := fitness(tx, experiment, program)) is not None:
        for each in range(ISLANDS) if island is None else [island]:
            _settle(tx, experiment, each, program, score)
        if experiment.pareto_probability:
            _join_front(tx, experiment, program)
    if experiment.resource.stats.evaluated_candidates_count % _MIGRATION_INTERVAL == 0:
        bests = [_leaders(tx, experiment, each, 1) for each in range(ISLANDS)]
        for each, rows in enumerate(bests):
            for row in rows:
                _settle(tx, experiment, (each + 1) % ISLANDS, row["program"], row["score"])


def fitness(db: Connection, experiment: Experiment, program: int) -> float | None:
    """Returns the main metric's score, or None for a failure.

    Google's CLI calls the seed's metric `score` whatever the evaluator calls it, so a program that
    lacks the main metric is ranked by its first.
    """
    query = "SELECT score FROM scores WHERE program = ? AND metric = ?"
    score: float | None = db.value(query, program, experiment.main_metric)
    if score is None and db.row("SELECT 1 FROM scores WHERE program = ?", program):
        return catalog.head_of(db, program).evaluation.scores.scores[0].score
    return score


def choose(tx: Transaction, experiment: Experiment, island: int, rng: random.Random) -> int:
    """Returns a parent. It is the seed, even if that failed, while there is no other."""
    if rng.random() < experiment.pareto_probability and (
        front := tx.rows("SELECT program FROM front WHERE experiment = ?", experiment.id)
    ):
        return int(rng.choice(front)["program"])
    if not (leaders := _leaders(tx, experiment, island, _LEADERS)):
        return best(tx, experiment, 1)[0]
    weights = [
        _WEIGHT_OF_NEXT_RANK**rank / (1 + row["children"] / _CHILDREN_TO_TIRE)
        for rank, row in enumerate(leaders)
    ]
    program: int = rng.choices(leaders, weights)[0]["program"]
    tired = "UPDATE members SET children = children + 1 WHERE program = ? AND island = ?"
    tx.run(tired, program, island)
    return program


def best(db: Connection, experiment: Experiment, count: int) -> list[int]:
    """Returns the best programs of all islands, or else the seed."""
    rows = [row for each in range(ISLANDS) for row in _leaders(db, experiment, each, count)]
    rows.sort(key=lambda row: (row["score"], row["program"]), reverse=True)
    return list(dict.fromkeys(row["program"] for row in rows))[:count] or [experiment.seed]


def _leaders(db: Connection, experiment: Experiment, island: int, count: int) -> list[sqlite3.Row]:
    # Of equals the newest leads, so that the search can cross a plateau.
    return db.rows(
        """SELECT program, score, children FROM members WHERE experiment = ? AND island = ?
        ORDER BY score DESC, program DESC LIMIT ?""",
        experiment.id, island, count,
    )  # fmt: skip


def _settle(
    tx: Transaction, experiment: Experiment, island: int, program: int, score: float
) -> None:
    insert = "INSERT OR IGNORE INTO members (program, island, experiment, score) VALUES (?,?,?,?)"
    tx.run(insert, program, island, experiment.id, score)


def _join_front(tx: Transaction, experiment: Experiment, program: int) -> None:
    scores = {
        row["metric"]: row["score"]
        for row in tx.rows("SELECT * FROM scores WHERE program = ?", program)
    }
    rows = tx.rows("SELECT * FROM front WHERE experiment = ? ORDER BY program", experiment.id)
    front = {row["program"]: json.loads(row["scores"]) for row in rows}
    if any(covers(other, scores) for other in front.values()):
        return
    beaten = [each for each, other in front.items() if covers(scores, other)]
    for each in beaten or list(front)[: max(0, len(front) + 1 - _MAX_FRONT)]:
        tx.run("DELETE FROM front WHERE program = ?", each)
    tx.run("INSERT INTO front VALUES (?, ?, ?)", program, experiment.id, json.dumps(scores))
