"""Who may be a parent: the leaders, on islands that trade their best, and the Pareto front."""

import random

from ae_grpc.api.scores import covers, upstream_scores
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.engine.store import search
from ae_proxy.engine.store.experiments import Experiment
from ae_proxy.store import catalog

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
            search.add_member(tx, experiment.id, each, program, score)
        if experiment.pareto_probability:
            _join_front(tx, experiment, program)
    if experiment.resource.stats.evaluated_candidates_count % _MIGRATION_INTERVAL == 0:
        bests = [search.leaders(tx, experiment.id, each, 1) for each in range(ISLANDS)]
        for each, members in enumerate(bests):
            for member in members:
                search.add_member(
                    tx, experiment.id, (each + 1) % ISLANDS, member.program, member.score
                )


def fitness(db: Connection, experiment: Experiment, program: int) -> float | None:
    """Returns the main metric's score, or None for a failure.

    Google's CLI calls the seed's metric `score` whatever the evaluator calls it, so a program that
    lacks the main metric is ranked by its first.
    """
    if (score := search.score_of(db, program, experiment.main_metric)) is not None:
        return score
    return next(iter(upstream_scores(catalog.head_of(db, program)).values()), None)


def choose(
    tx: Transaction, experiment: Experiment, island: int, rng: random.Random, pareto: float
) -> int:
    """Returns a parent: from the front with the chance `pareto`, and otherwise from the island.

    It is the seed, even if that failed, while there is no other.
    """
    if parent := _from_the_front(tx, experiment, rng, pareto):
        return parent
    if not (leaders := search.leaders(tx, experiment.id, island, _LEADERS)):
        return best(tx, experiment, 1)[0]
    weights = [
        _WEIGHT_OF_NEXT_RANK**rank / (1 + member.children / _CHILDREN_TO_TIRE)
        for rank, member in enumerate(leaders)
    ]
    parent = rng.choices(leaders, weights)[0].program
    search.count_child(tx, parent, island)
    return parent


def climb(tx: Transaction, experiment: Experiment, rng: random.Random) -> int:
    """Returns a parent for a model, whose calls are too dear to spread over islands.

    It is the best program while that has had few children. Then the runners-up get their turns,
    which finds a way off a plateau, and past a best that was only lucky.
    """
    if parent := _from_the_front(tx, experiment, rng, experiment.pareto_probability):
        return parent
    if not (leaders := _leaders_of_all(tx, experiment, _LEADERS)):
        return experiment.seed
    claims = [
        _WEIGHT_OF_NEXT_RANK**rank / (1 + member.children / _CHILDREN_TO_TIRE) ** 2
        for rank, member in enumerate(leaders)
    ]
    parent = leaders[claims.index(max(claims))].program
    search.count_child(tx, parent)
    return parent


def record(db: Connection, experiment: Experiment) -> float | None:
    return next((each.score for each in _leaders_of_all(db, experiment, 1)), None)


def best(db: Connection, experiment: Experiment, count: int) -> list[int]:
    """Returns the best programs of all islands, or else the seed."""
    return [each.program for each in _leaders_of_all(db, experiment, count)] or [experiment.seed]


def _leaders_of_all(db: Connection, experiment: Experiment, count: int) -> list[search.Member]:
    members = [m for each in range(ISLANDS) for m in search.leaders(db, experiment.id, each, count)]
    ranked = {member.program: member for member in sorted(members, reverse=True)}
    return [*ranked.values()][:count]


def _from_the_front(
    db: Connection, experiment: Experiment, rng: random.Random, chance: float
) -> int | None:
    if rng.random() < chance and (front := search.front(db, experiment.id)):
        return rng.choice(list(front))
    return None


def _join_front(tx: Transaction, experiment: Experiment, program: int) -> None:
    scores, front = upstream_scores(catalog.head_of(tx, program)), search.front(tx, experiment.id)
    if not any(covers(other, scores) for other in front.values()):
        beaten = [each for each, other in front.items() if covers(scores, other)]
        oldest = list(front)[: max(0, len(front) + 1 - _MAX_FRONT)]
        search.join_front(tx, experiment.id, program, scores, beaten or oldest)
