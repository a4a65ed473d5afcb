"""How an experiment's best score has moved."""

import bisect
import math
from collections.abc import Sequence

from ae_grpc import v1alpha as pb
from ae_grpc.api.budget import tokens_of
from ae_grpc.api.fields import first_parent
from ae_grpc.api.scores import measurements_of
from ae_grpc.names import id_of
from ae_proxy.base.database import Connection
from ae_proxy.base.turns import in_turns
from ae_proxy.store import catalog, experiments, results
from ae_proxy.store.experiments import Experiment

_MAX_RECORDS = 1000


async def progress_of(
    db: Connection,
    experiment: Experiment,
    scoring: pb.Scoring,
    timeline: Sequence[tuple[int, int, float | None]],
    sample_size: int,
) -> pb.Progress:
    progress = pb.Progress()
    if not timeline:
        return progress
    timeline = _seed_first(db, experiment, timeline)
    records, best = [], -math.inf
    for number, (_, _, score) in enumerate(timeline):
        if score is not None and score > best:
            records.append(number)
            best = score
    marks = _token_marks(db, experiment)

    def fill(point: pb.Progress.Point, number: int) -> None:
        created, row_id, _ = timeline[number]
        program = catalog.head_of(db, row_id)
        point.program_id, point.number = id_of(program.name), number
        point.parent_id = id_of(first_parent(program))
        point.seconds = max(0, created - timeline[0][0]) / 1e6 if timeline[0][0] else 0
        point.tokens = _between(marks, number + 1)
        point.measurements.extend(measurements_of(program, scoring))

    fill(progress.last, len(timeline) - 1)
    chosen = _evenly(records, _MAX_RECORDS), _evenly(range(len(timeline)), sample_size)
    for points, numbers in zip((progress.records, progress.sample), chosen, strict=True):
        async for number in in_turns(numbers):
            experiments.by_id(db, experiment.id)  # It raises if that was deleted meanwhile.
            fill(points.add(), number)
    return progress


def _seed_first(
    db: Connection, experiment: Experiment, timeline: Sequence[tuple[int, int, float | None]]
) -> Sequence[tuple[int, int, float | None]]:
    """Upstream's times may tie, or be missing."""
    seed = catalog.row_id_of(db, experiment.seed_name or "")
    if timeline[0][1] == seed:
        return timeline
    return sorted(timeline, key=lambda entry: entry[1] != seed)


def _evenly(numbers: Sequence[int], most: int) -> Sequence[int]:
    if len(numbers) <= most:
        return numbers
    return [numbers[n * (len(numbers) - 1) // max(1, most - 1)] for n in range(most)]


def _token_marks(db: Connection, experiment: Experiment) -> list[tuple[int, int]]:
    programs = max(experiment.resource.stats.candidates_count, experiment.completed)
    seen = (each for each in results.token_marks(db, experiment.id) if 1 < each[0] < programs)
    return [(1, 0), *seen, (max(2, programs), tokens_of(experiment.resource))]


def _between(marks: list[tuple[int, int]], programs: int) -> int:
    """Reads the tokens off the straight line between the two nearest marks."""
    place = bisect.bisect_left(marks, (programs, 0), 1, len(marks) - 1)
    (left, low), (right, high) = marks[place - 1 : place + 1]
    return low + (high - low) * (min(programs, right) - left) // (right - left)
