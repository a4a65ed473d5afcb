"""Finding programs by nickname, which can only be worked out from each one's name."""

from dataclasses import dataclass

from ae_grpc.api.nicknames import nickname
from ae_proxy.base.database import Database
from ae_proxy.base.turns import in_turns
from ae_proxy.store import catalog, nicknames
from ae_proxy.store.experiments import Experiment

_BATCH = 500
_SECONDS_BETWEEN_LOOKS = 2.0


@dataclass
class Nicknames:
    """The index trails the cache by up to a batch, so that no candidate's commit writes to it."""

    _db: Database

    async def index(self) -> float:
        """One pass. It takes only a whole batch, so a small proxy never loads the words."""
        db = self._db.read
        batch = nicknames.names_after(db, nicknames.last_indexed(db), _BATCH)
        if len(batch) < _BATCH:
            return _SECONDS_BETWEEN_LOOKS
        entries = [(program, nickname(name)) async for program, name in in_turns(batch)]
        await self._db.write(lambda tx: nicknames.add(tx, entries), sync=False)
        return 0

    async def find(self, experiment: Experiment, wanted: str) -> list[int]:
        """Returns the row IDs of those with this ID or nickname. Some may be other experiments'."""
        db, prefix = self._db.read, f"{experiment.name}/alphaEvolvePrograms/"
        if program := catalog.row_id_of(db, prefix + wanted):
            return [program]
        spellings = wanted.lower(), f"prog-{wanted.lower()}"
        with db.snapshot():
            found, last = nicknames.programs_called(db, spellings), nicknames.last_indexed(db)
        while batch := nicknames.names_after(db, last, _BATCH):
            found += [
                program
                async for program, name in in_turns(batch)
                if name.startswith(prefix) and nickname(name) in spellings
            ]
            last = batch[-1][0]
        return found
