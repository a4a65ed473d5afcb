"""Printing lists of any length as they arrive, a batch at a time."""

import math
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sequence
from typing import TypeVar

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState
from ae_grpc.api.scores import measured_scores
from ae_grpc.api.text import shortened
from ae_grpc.cli.output import Output, Table
from ae_grpc.names import id_of
from ae_grpc.results.lookup import nickname, program_as_json
from ae_grpc.results.ranking import metrics_of, why_failed

T = TypeVar("T")

_BATCH = 1000
_LONGEST_WAIT = 0.2  # Seconds for which a batch gathers, if its items are few and far between.


async def show_each(
    output: Output,
    items: Iterable[T] | AsyncIterable[T],
    as_json: Callable[[T], object],
    for_people: Callable[[Sequence[T]], object],
) -> int:
    """Prints one JSON array, or has `for_people` print each batch. Returns how many there were."""
    count = 0
    async for batch in _batches(items):
        count += len(batch)
        if output.json:
            output.extend_array([*map(as_json, batch)])
        else:
            for_people(batch)
    output.end_array()
    return count


async def show_programs(
    output: Output,
    programs: Iterable[pb.AlphaEvolveProgram] | AsyncIterable[pb.AlphaEvolveProgram],
    summary: pb.ExperimentSummary,
) -> None:
    scoring, seed = summary.scoring, summary.experiment.initial_alpha_evolve_program
    table, metrics = Table(), list[str]()

    def show(batch: Sequence[pb.AlphaEvolveProgram]) -> None:
        scores = [measured_scores(each, scoring) for each in batch]
        metrics[:] = metrics_of(scoring, [metrics, *scores])
        rows = (
            (
                nickname(each.name),
                id_of(each.name),
                ProgramState.Name(each.state),
                *map(score.get, metrics),
                "seed" if each.name == seed else "" if score else shortened(why_failed(each), 60),
            )
            for each, score in zip(batch, scores, strict=True)
        )
        output.say(table.add(("Nickname", "ID", "State", *metrics, "Note"), rows))

    if not await show_each(output, programs, lambda each: program_as_json(each, scoring), show):
        output.say("There are no such programs.")


async def _batches(items: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[list[T]]:
    """What is in memory already makes one batch, so that its columns fit all of it."""
    batch: list[T] = []
    if isinstance(items, Iterable):
        batch += items
    else:
        due = math.inf
        async for item in items:
            due = due if batch else time.monotonic() + _LONGEST_WAIT
            batch.append(item)
            if len(batch) == _BATCH or time.monotonic() > due:
                yield batch
                batch = []
    if batch:
        yield batch
