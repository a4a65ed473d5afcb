"""What can fill a free slot, and the choice among them."""

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import timestamp
from ae_grpc.api.generation import BUILT_IN
from ae_proxy.base.database import Transaction
from ae_proxy.engine.context import Context
from ae_proxy.engine.search import payoff, population
from ae_proxy.engine.store import attempts, candidates
from ae_proxy.engine.store.experiments import Experiment
from ae_proxy.engine.tuning import generator as tuning

_MODEL = "model"
# Tuning takes no tokens, but each candidate takes an evaluation and one of `max_programs`.
_FIRST_WEIGHTS = {BUILT_IN: 1, _MODEL: 2}
_MOST_TUNING = 0.5


def fill_slots(
    tx: Transaction, experiment: Experiment, context: Context, slots: int, wanted: int
) -> list[int]:
    """Returns the candidates that are ready. Those without code are written in the background.

    Tuning takes no time, so it makes only the `wanted` ones that workers would take now, and has
    the newest results to go by.
    """
    tuner, first = (
        tuning.Tuning(tx, experiment, context),
        experiment.resource.stats.candidates_count,
    )
    ready: list[int] = []
    for number in range(first, first + slots):
        is_due = len(ready) < wanted and _tuning_is_due(tx, experiment, context, number)
        if is_due and (program := tuner.generate(number)):
            ready.append(program)
            if experiment.models:
                attempt = pb.Attempt(generator=BUILT_IN, create_time=timestamp(context.now))
                parent = candidates.origin_of(tx, program).parent
                attempts.add(tx, experiment.id, program, parent, attempt)
        elif experiment.models:
            draft = context.new_program(experiment.resource.name)
            candidates.add(tx, experiment.id, draft, number % population.ISLANDS)
        else:
            break
    tuner.save()
    return ready


def learn(tx: Transaction, experiment: Experiment, program: int) -> None:
    """Takes in a candidate that has its result."""
    origin, score = candidates.origin_of(tx, program), population.fitness(tx, experiment, program)
    if experiment.models:
        record = population.record(tx, experiment)
        gain = score - record if score is not None and record is not None else 0
        attempts.settle(tx, program, None if score is None else gain)
    population.admit(tx, experiment, program, origin.island)
    if origin.move:
        tuning.learn(tx, experiment, origin, score)


def _tuning_is_due(tx: Transaction, experiment: Experiment, context: Context, number: int) -> bool:
    if not experiment.models:
        return True
    if experiment.resource.config.evolution_settings.no_tuning:
        return False
    tries = (
        payoff.Try(BUILT_IN if each.generator == BUILT_IN else _MODEL, 1, each.gained)
        for each in attempts.recent(tx, experiment.id, payoff.MEMORY)
    )
    share = payoff.shares(_FIRST_WEIGHTS, tries)[BUILT_IN]
    return context.random_for(number + 0.5).random() < min(share, _MOST_TUNING)
