"""An experiment's programs in order: the best, the history, and a line of descent."""

import itertools
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState, first_parent
from ae_grpc.api.ordering import SortKey, parse_order, require_known, spell_order, tie_break
from ae_grpc.api.scores import (
    failure_of,
    main_metric,
    measured_scores,
    minimized_in,
    upstream_scores,
)
from ae_grpc.client.aio import AsyncClient
from ae_grpc.errors import ApiError, Error

T = TypeVar("T")


def metrics_of(scoring: pb.Scoring, scores: Iterable[Iterable[str]]) -> list[str]:
    """Returns the experiment's metrics, and then any others that its programs have."""
    return list(
        dict.fromkeys([*(m.name for m in scoring.metrics), *(m for s in scores for m in s)])
    )


def require_metrics(scoring: pb.Scoring, names: Sequence[str]) -> None:
    """Raises for a name that is not one of the seed's metrics."""
    require_known(names, [each.name for each in scoring.metrics])


def why_failed(program: pb.AlphaEvolveProgram) -> str:
    return failure_of(program.evaluation) if program.state == ProgramState.COMPLETED else ""


def fitness(program: pb.AlphaEvolveProgram, metric: str) -> float | None:
    """Returns a score on which higher is better, or None if the program failed or lacks it."""
    return upstream_scores(program).get(metric)


def upstream_order(keys: Iterable[SortKey], scoring: pb.Scoring) -> str:
    """Returns the `order_by` that sorts scores as measured in this way."""
    minimized = minimized_in(scoring)
    return spell_order(*(SortKey(name, down != (name in minimized)) for name, down in keys))


async def best_programs(
    client: AsyncClient, experiment: str, metric: str, top: int, *, allow_stale: bool = False
) -> list[pb.AlphaEvolveProgram]:
    """Returns up to `top` programs, best first. Failures are never among them."""
    ranked = client.list_best_programs(experiment, metric, page_size=top, allow_stale=allow_stale)
    return [each.program for each in await take(top, ranked)]


async def take(count: int, items: AsyncIterator[T]) -> list[T]:
    """Returns the first so many, and asks for no further page."""
    found = []
    async for each in items:
        found.append(each)
        if len(found) == count:
            break
    return found


@dataclass(frozen=True)
class Standing:
    """An experiment's summary, with its seed and the best program so far."""

    summary: pb.ExperimentSummary
    seed: pb.AlphaEvolveProgram
    best: pb.AlphaEvolveProgram

    @property
    def metric(self) -> str:
        return main_metric(self.summary.scoring)

    def score_of(self, program: pb.AlphaEvolveProgram) -> float | None:
        return measured_scores(program, self.summary.scoring).get(self.metric)

    def after(self, program: pb.AlphaEvolveProgram) -> Self:
        """Returns the standing once this result is in, as the proxy would give it."""
        new, old = fitness(program, self.metric), fitness(self.best, self.metric)
        if new is None or new != old:
            leads = _is_gain(new, old)
        else:
            leads = tie_break(program.name, self.seed.name) < tie_break(
                self.best.name, self.seed.name
            )
        return replace(self, best=program) if leads else self


def beats(challenger: pb.AlphaEvolveProgram, holder: pb.AlphaEvolveProgram, metric: str) -> bool:
    """Whether it scores better. A tie is no gain."""
    return _is_gain(fitness(challenger, metric), fitness(holder, metric))


def _is_gain(new: float | None, old: float | None) -> bool:
    return new is not None and (old is None or new > old)


async def get_seed(
    client: AsyncClient, summary: pb.ExperimentSummary, *, allow_stale: bool = False
) -> pb.AlphaEvolveProgram:
    if not (name := summary.experiment.initial_alpha_evolve_program):
        raise Error(f"The experiment {summary.experiment.name} has no seed.")
    return await client.get_program(name, allow_stale=allow_stale)


async def get_standing(client: AsyncClient, experiment: str) -> Standing:
    """The seed is the best program until another beats it. A tie is no gain.

    With a worker's token, any other than the seed comes without its source.
    """
    summary = await client.get_summary(experiment)
    seed, best = await get_seed(client, summary), summary.best.program
    if not beats(best, seed, main_metric(summary.scoring)):
        return Standing(summary, seed, seed)
    try:
        best = await client.get_program(best.name)
    except ApiError as error:
        if not error.beyond_role:
            raise
    return Standing(summary, seed, best)


def in_order(
    client: AsyncClient,
    summary: pb.ExperimentSummary,
    *,
    state: str,
    order_by: str,
    page_size: int,
    allow_stale: bool,
) -> AsyncIterator[pb.AlphaEvolveProgram]:
    """Yields them without their source, newest first or by measured scores."""
    return client.list_programs(
        summary.experiment.name,
        state=state,
        order_by=upstream_order(parse_order(order_by), summary.scoring),
        omit_content=True,
        allow_stale=allow_stale,
        page_size=page_size,
    )


async def chronicle(
    client: AsyncClient, experiment: str, *, allow_stale: bool = False
) -> AsyncIterator[pb.AlphaEvolveProgram]:
    """Yields them oldest first, without their source. It holds back those of one time together."""
    tied: list[pb.AlphaEvolveProgram] = []
    async for program in client.list_programs(
        experiment, oldest_first=True, omit_content=True, allow_stale=allow_stale, page_size=1000
    ):
        if tied and tied[0].create_time != program.create_time:
            for each in _parents_first(tied):
                yield each
            tied = []
        tied.append(program)
    for each in _parents_first(tied):
        yield each


def _parents_first(tied: list[pb.AlphaEvolveProgram]) -> list[pb.AlphaEvolveProgram]:
    if len(tied) < 2:
        return tied
    parents = {each.name: first_parent(each) for each in tied}
    generations: dict[str, int] = {}
    for name in list(parents):
        line = []
        while name in parents:  # Each is taken out once it is met, so even a cycle ends.
            line.append(name)
            name = parents.pop(name)
        generations.update(zip(reversed(line), itertools.count(generations.get(name, -1) + 1)))
    return sorted(tied, key=lambda each: generations[each.name])


async def descent(
    client: AsyncClient, program: str, *, allow_stale: bool = False
) -> list[pb.MeasuredProgram]:
    """Returns a program's first parents from the first seed on, and then the program."""
    if not program:
        return []
    line = client.list_ancestors(program, allow_stale=allow_stale, page_size=1000)
    return [each async for each in line][::-1]
