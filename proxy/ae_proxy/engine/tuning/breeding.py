"""The tuner at work on a stored experiment."""

import functools
import json
import sqlite3
from collections.abc import Sequence

from ae_grpc import v1alpha as pb
from ae_proxy.engine import births, population
from ae_proxy.engine.context import Context
from ae_proxy.engine.experiments import Experiment
from ae_proxy.engine.tuning.drifting import Drifting
from ae_proxy.engine.tuning.nudging import Nudging
from ae_proxy.engine.tuning.striding import Striding
from ae_proxy.engine.tuning.template import Gene, Template
from ae_proxy.engine.tuning.tuner import Parent, Tuner
from ae_proxy.store.connection import Connection, Transaction

# After this many duplicates in a row, the program is taken to have no variants left.
_ATTEMPTS = 80
_CHANGES_TO_NAME = 4


def breed(tx: Transaction, experiment: Experiment, context: Context) -> int | None:
    """Stores a candidate that the experiment has not had yet, if one can be found."""
    template = _template(tx, experiment)
    tuner, birth = _load(tx, experiment, template), births.begin(tx, experiment, context)

    def parent(program: int) -> Parent:
        genes = tx.value("SELECT genes FROM births WHERE program = ?", program)
        return Parent(program, json.loads(genes) if genes else template.genes)

    for attempt in range(_ATTEMPTS if template.genes else 0):
        genes, parents, move = tuner.propose(
            template,
            birth.random,
            choose=lambda: parent(population.choose(tx, experiment, birth.island, birth.random)),
            leader=lambda: parent(population.best(tx, experiment, 1)[0]),
            place=(birth.number, experiment.run.max_programs),
            boldness=1.2 ** max(0, attempt - 2),
        )
        content = template.render(genes)
        if births.claim(tx, experiment.id, content):
            content.description = _describe(parents[0].genes, genes)
            lineage = [each.program for each in parents]
            program = births.record(tx, experiment, birth, lineage, content)
            note = "UPDATE births SET genes = ?, move = ? WHERE program = ?"
            tx.run(note, json.dumps(genes), json.dumps(move), program)
            _save(tx, experiment, tuner)
            return program
    return None


def learn(tx: Transaction, experiment: Experiment, birth: sqlite3.Row) -> None:
    template = _template(tx, experiment)
    tuner = _load(tx, experiment, template)
    scores = (population.fitness(tx, experiment, birth[each]) for each in ("program", "parent"))
    tuner.learn(template, json.loads(birth["move"]), *scores)
    _save(tx, experiment, tuner)


def _template(db: Connection, experiment: Experiment) -> Template:
    return _parsed(db.value("SELECT content FROM sources WHERE program = ?", experiment.seed))


@functools.lru_cache(maxsize=64)
def _parsed(seed: bytes) -> Template:
    return Template(pb.AlphaEvolveProgramContent.FromString(seed))


def _load(db: Connection, experiment: Experiment, template: Template) -> Tuner:
    if not (stored := db.value("SELECT state FROM tuners WHERE experiment = ?", experiment.id)):
        return Tuner.of(template)
    state = json.loads(stored)
    ways = {"nudging": Nudging, "striding": Striding, "drifting": Drifting}
    return Tuner(**state | {name: way(**state[name]) for name, way in ways.items()})


def _save(tx: Transaction, experiment: Experiment, tuner: Tuner) -> None:
    tx.run("REPLACE INTO tuners VALUES (?, ?)", experiment.id, json.dumps(tuner, default=vars))


def _describe(before: Sequence[Gene], after: Sequence[Gene]) -> str:
    changes = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    if len(changes) > _CHANGES_TO_NAME:
        return f"Changed {len(changes)} constants."
    return f"Changed {', '.join(f'{old} to {new}' for old, new in changes)}."
