"""The tuner at work on a stored experiment."""

import functools
import json
from collections.abc import Sequence

import cachetools

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import texts_of
from ae_proxy.base.database import Connection, Transaction
from ae_proxy.engine.context import Context
from ae_proxy.engine.search import population
from ae_proxy.engine.store import candidates, search
from ae_proxy.engine.store.experiments import Experiment
from ae_proxy.engine.tuning.template import Gene, Template
from ae_proxy.engine.tuning.tuner import Parent, Tuner
from ae_proxy.store import catalog

# After this many duplicates in a row, the program is taken to have no variants left.
_ATTEMPTS = 80
_CHANGES_TO_NAME = 4
_CANDIDATES_FOR_A_REWRITE = 40
_EXPERIMENTS_IN_MEMORY = 64

# By database and experiment, the last state that was saved and the tuner that it came from.
_saved: cachetools.LRUCache[object, tuple[str, Tuner]] = cachetools.LRUCache(_EXPERIMENTS_IN_MEMORY)


class Tuning:
    """Makes the candidates of one acquire. No result comes between them, so it reads little anew.

    Alone, it works on the seed. Beside a model, it works on the rewrite that leads.
    """

    def __init__(self, tx: Transaction, experiment: Experiment, context: Context) -> None:
        self._tx, self._experiment, self._context = tx, experiment, context
        self._parents: dict[int, Parent] = {}
        self._has_made = False

    def generate(self, number: int) -> int | None:
        """Stores a candidate that the experiment has not had yet, if one can be found.

        `number` is how many programs the experiment has.
        """
        tx, experiment, base = self._tx, self._experiment, self._base
        if experiment.models and not base:
            return None
        rng, island = self._context.random_for(number), number % population.ISLANDS
        template = _template(tx, experiment, base)
        # A rewrite's turn may end with any reply, so it must not plan for a long one.
        place = (0, _CANDIDATES_FOR_A_REWRITE) if base else (number, experiment.run.max_programs)
        chance = 0 if base else experiment.pareto_probability
        pareto = float(rng.random() < chance) if chance else 0  # It decides the way too, so once.

        def leader() -> Parent:
            return self._parent(self._best)

        def choose() -> Parent:
            return self._parent(population.choose(tx, experiment, island, rng, pareto))

        for attempt in range(_ATTEMPTS if template.genes else 0):
            genes, parents, move = self._tuner.propose(
                template,
                rng,
                choose=leader if base else choose,
                leader=leader,
                place=place,
                boldness=1.2 ** max(0, attempt - 2),
                climb=not pareto,
            )
            if candidates.claim(tx, experiment.id, content := template.render(genes)):
                content.description = _describe(parents[0].genes, genes)
                child = self._context.new_program(experiment.resource.name)
                child.content.CopyFrom(content)
                lineage, self._has_made = [each.program for each in parents], True
                origin = candidates.Origin(island, lineage[0], genes, move, base)
                return candidates.offer(tx, experiment.id, child, lineage, origin)
        return None

    def save(self) -> None:
        """Must follow the last `generate`."""
        if self._has_made:
            _save(self._tx, self._experiment, self._base, self._tuner)

    @functools.cached_property
    def _best(self) -> int:
        return population.best(self._tx, self._experiment, 1)[0]

    @functools.cached_property
    def _base(self) -> int | None:
        """The model's program of which the best is a tuned form, or the best. None is the seed."""
        if not self._experiment.models or self._best == self._experiment.seed:
            return None
        return candidates.origin_of(self._tx, self._best).base or self._best

    @functools.cached_property
    def _tuner(self) -> Tuner:
        place = self._tx, self._experiment, self._base
        return _load(*place) or Tuner.of(_template(*place))

    def _parent(self, program: int) -> Parent:
        if program not in self._parents:
            if program == (self._base or self._experiment.seed):
                genes = _template(self._tx, self._experiment, self._base).genes
            else:
                genes = candidates.genes_of(self._tx, program)
            self._parents[program] = Parent(program, genes)
        return self._parents[program]


def genes_of(
    db: Connection, experiment: Experiment, content: pb.AlphaEvolveProgramContent
) -> list[Gene] | None:
    """Returns None for a program that differs from the seed in more than can be tuned."""
    template, genes = _template(db, experiment, None), list(Template(content).genes)
    kinds = [[type(each) for each in these] for these in (genes, template.genes)]
    fits = kinds[0] == kinds[1] and texts_of(template.render(genes)) == texts_of(content)
    return genes if fits else None


def learn(
    tx: Transaction, experiment: Experiment, origin: candidates.Origin, score: float | None
) -> None:
    """A result for a rewrite that it has since left is of no more use."""
    if tuner := _load(tx, experiment, origin.base):
        before = population.fitness(tx, experiment, origin.parent)
        tuner.learn(_template(tx, experiment, origin.base), origin.move, score, before)
        _save(tx, experiment, origin.base, tuner)


def _load(db: Connection, experiment: Experiment, base: int | None) -> Tuner | None:
    """The tuner in memory is used once, and only if its state was not rolled back."""
    if not (state := search.tuner_state(db, experiment.id, base)):
        return None
    saved = _saved.pop((db, experiment.id), None)
    return saved[1] if saved and saved[0] == state else Tuner.restore(json.loads(state))


def _save(tx: Transaction, experiment: Experiment, base: int | None, tuner: Tuner) -> None:
    state = json.dumps(tuner, default=vars)
    search.save_tuner_state(tx, experiment.id, base, state)
    _saved[tx, experiment.id] = state, tuner


@cachetools.cached(
    cachetools.LRUCache(_EXPERIMENTS_IN_MEMORY),
    key=lambda _, experiment, base: (experiment.resource.name, base),
)
def _template(db: Connection, experiment: Experiment, base: int | None) -> Template:
    source = catalog.source_of(db, base or experiment.seed)
    return Template(pb.AlphaEvolveProgramContent.FromString(source))


def _describe(before: Sequence[Gene], after: Sequence[Gene]) -> str:
    changes = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    if len(changes) > _CHANGES_TO_NAME:
        return f"Changed {len(changes)} constants."
    return f"Changed {', '.join(f'{old} to {new}' for old, new in changes)}."
