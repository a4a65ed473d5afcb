"""Holding the cached source code to its size limit."""

import contextlib

from ae_grpc.errors import ApiError
from ae_proxy.cache.experiments import Experiments
from ae_proxy.runtime import Runtime
from ae_proxy.store.connection import Connection

_BATCH = 200
# A program without a result is still needed here, for a worker or for an operator.
_EVICTABLE = """SELECT p.id, p.size FROM programs p JOIN sources s ON s.program = p.id
    WHERE p.experiment = ? AND p.state = 4 ORDER BY p.created LIMIT ?"""


def cached_bytes(db: Connection) -> int:
    return int(db.value("SELECT total(source_bytes) FROM experiments"))


async def evict(runtime: Runtime, experiments: Experiments) -> None:
    """Drops the oldest source text of completed programs. Scores and lineage always stay."""
    db = runtime.db

    def excess() -> int:
        return cached_bytes(db.read) - runtime.settings.cache_bytes

    if excess() <= 0:
        return
    for row in db.read.rows("SELECT id, name FROM experiments WHERE source_bytes AND NOT gone"):
        with contextlib.suppress(ApiError):
            while excess() > 0 and (oldest := db.read.rows(_EVICTABLE, row["id"], _BATCH)):
                await experiments.get(row["name"])  # Raises unless upstream still has it.
                remaining, doomed = excess(), []
                for program, size in oldest:
                    if remaining > 0:
                        remaining -= size
                        doomed.append(str(program))
                await db.run(f"DELETE FROM sources WHERE program IN ({', '.join(doomed)})")
