"""An experiment's results in the order of their programs, kept in memory and brought up to date."""

import re
import sqlite3
import sys
from collections.abc import AsyncIterator, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import cachetools

from ae_grpc import v1alpha as pb
from ae_grpc.api.scores import failure_of, insights_of
from ae_proxy.base.database import Connection
from ae_proxy.base.tasks import Tasks
from ae_proxy.store import results

_MAX_ENTRIES = 400_000  # Of about 150 bytes each.
_MAX_CAUSE = 200
_EXCEPTION = re.compile(r"[\w.]+(Error|Exception)\b")
_PARTICULARS = re.compile(
    r"""(?<!\w)(?:'[^']*'|"[^"]*")|\b0x[0-9a-f]+|(?<![\w.])-?\d[\d.,]*(?:e[-+]?\d+)?"""
)


@dataclass
class _Timeline:
    cursor: int = 0
    entries: list[tuple[int, int, Any]] = field(default_factory=list)


class Timelines:
    """An entry is a program's creation time, its row ID, and what was asked for."""

    def __init__(self, db: Connection, tasks: Tasks) -> None:
        self._db, self._tasks = db, tasks
        self._kept: cachetools.LRUCache[Hashable, _Timeline] = cachetools.LRUCache(
            _MAX_ENTRIES, lambda each: min(100 + len(each.entries), _MAX_ENTRIES)
        )

    async def scores(self, experiment: int, metric: str) -> list[tuple[int, int, float | None]]:
        """Has every result, with its score in upstream's form."""
        return await self._current(
            (experiment, metric),
            lambda cursor: results.scored_since(self._db, experiment, cursor, metric),
            lambda rows: [row[1:] for row in rows],
        )

    async def failures(self, experiment: int) -> list[tuple[int, int, str]]:
        """Has every failure, with its cause."""
        return await self._current(
            experiment,
            lambda cursor: results.failed_since(self._db, experiment, cursor),
            lambda rows: [(row[1], row[2], _cause_in(row[3])) for row in rows if row[3]],
        )

    async def _current(
        self,
        key: Hashable,
        read: Callable[[int], AsyncIterator[list[sqlite3.Row]]],
        convert: Callable[[list[sqlite3.Row]], list[Any]],
    ) -> list[Any]:
        """A list that has been returned never changes, so its reader may pause."""
        async with self._tasks.lock(("timeline", key)):
            known = self._kept.get(key, _Timeline())
            cursor, new = known.cursor, []
            async for rows in read(cursor):
                cursor = rows[-1][0]
                new += convert(rows)
            entries = sorted(known.entries + new) if new else known.entries
            self._kept[key] = _Timeline(cursor, entries)
            return entries


def _cause_in(head: bytes) -> str:
    """Every crash has the same reason, so the exception that ends its output tells them apart."""
    evaluation = pb.AlphaEvolveProgram.FromString(head).evaluation
    line = failure_of(evaluation)[: 2 * _MAX_CAUSE].strip().partition("\n")[0]
    last = dict(insights_of(evaluation)).get("output", "").rpartition("\n")[2][: 2 * _MAX_CAUSE]
    if line.startswith("crash:") and _EXCEPTION.match(last):
        line = f"crash: {last}"
    return sys.intern(_PARTICULARS.sub("…", line)[:_MAX_CAUSE] or "failed")
