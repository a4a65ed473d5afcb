"""The programs that no other beats on every one of some metrics."""

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import cachetools

from ae_grpc import v1alpha as pb
from ae_proxy.base.database import Connection
from ae_proxy.base.turns import in_turns
from ae_proxy.store import catalog, experiments, results
from ae_proxy.store.experiments import Experiment
from ae_proxy.store.paging import Pager, PageRequest

Point = tuple[float, ...]  # Scores on which higher is better.

_STEP = 2000  # Programs that are dealt with at once.


class Fronts:
    """The latest few are kept, since a page or a dashboard asks for the same again."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self._kept: cachetools.LRUCache[object, list[tuple[Point, int]]] = cachetools.LRUCache(4)

    async def page(
        self, experiment: Experiment, metrics: tuple[str, ...], request: PageRequest
    ) -> tuple[list[pb.AlphaEvolveProgram], str]:
        """Returns programs without their source, and the next page's token."""
        pager = Pager(request, (experiment.id, metrics), len(metrics))
        if (front := self._kept.get(key := (experiment.id, metrics, experiment.completed))) is None:
            front = await _front_of(self._db, experiment.id, experiment.seed_name or "", metrics)
            self._kept[key] = front
        experiments.by_id(self._db, experiment.id)  # It raises if that was deleted meanwhile.
        after = tuple(pager.after or [math.inf])
        rest = [each for each in front if each[0] < after]
        programs, size = [], 0
        for count, (point, row_id) in enumerate(rest, 1):
            programs.append(catalog.head_of(self._db, row_id))
            size += programs[-1].ByteSize()
            if count < len(rest) and pager.is_full(count, size):
                return programs, pager.token_after(point)
        return programs, ""


async def _front_of(
    db: Connection, experiment: int, seed: str, metrics: Sequence[str]
) -> list[tuple[Point, int]]:
    """Returns each point with its program's row ID, best on the first metric first."""
    columns = [await results.scores_on(db, experiment, each) for each in metrics]
    programs = [*columns[0]] if columns else []
    holders: dict[Point, int] = {}
    seed_row = catalog.row_id_of(db, seed)
    strong: Point = ()  # The highest so far on the last metric. It rules most others out at once.
    async for start in in_turns(range(0, len(programs), _STEP)):
        some = programs[start : start + _STEP]
        points: Iterable[Any] = zip(*(map(each.get, some) for each in columns), strict=True)
        for program, point in zip(some, points, strict=True):
            if None in point or (strong > point and all(map(operator.ge, strong, point))):
                continue
            if point not in holders or program == seed_row:  # Equals come in their tie's order.
                holders[point] = program
            if not strong or point[-1] > strong[-1]:
                strong = point
    return [(each, holders[each]) for each in await unbeaten(holders)]


async def unbeaten(points: Iterable[Point]) -> list[Point]:
    """Takes points that all differ. In falling order, only an earlier one can beat a later one."""
    front: list[Point] = []
    stronger: Point | None = None  # The last to have beaten one, which mostly beats the next too.
    async for point in in_turns(sorted(points, reverse=True)):
        if stronger and all(map(operator.ge, stronger, point)):
            continue
        # On two metrics, the front's last point is its highest on the second.
        for rival in front[-1:] if len(point) <= 2 else reversed(front):
            if all(map(operator.ge, rival, point)):
                stronger = rival
                break
        else:
            front.append(point)
    return front
