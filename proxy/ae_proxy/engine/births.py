"""Adding a candidate to an experiment, whichever generator makes it."""

import hashlib
import random
from collections.abc import Sequence
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.names import ProgramName
from ae_grpc.states import ProgramState
from ae_grpc.times import timestamp
from ae_proxy.engine.context import Context, new_id
from ae_proxy.engine.experiments import Experiment
from ae_proxy.engine.population import ISLANDS
from ae_proxy.store import catalog
from ae_proxy.store.connection import Connection, Transaction


@dataclass(frozen=True)
class Birth:
    """A candidate's place in its experiment.

    Attributes:
        number: How many programs came before this one.
        random: Depends only on the engine's seed and that number, so a restart changes nothing.
    """

    number: int
    random: random.Random
    time: float

    @property
    def island(self) -> int:
        return self.number % ISLANDS


def begin(db: Connection, experiment: Experiment, context: Context) -> Birth:
    number = db.value("SELECT total FROM experiments WHERE id = ?", experiment.id)
    return Birth(number, context.random_for(number), context.now)


def record(
    tx: Transaction,
    experiment: Experiment,
    birth: Birth,
    parents: Sequence[int],
    content: pb.AlphaEvolveProgramContent | None,
) -> int:
    """Stores a candidate, which takes a slot. Without content, a model has yet to write it."""
    child = pb.AlphaEvolveProgram(
        name=ProgramName.under(experiment.resource.name, new_id()),
        create_time=timestamp(birth.time),
        state=ProgramState.EVALUATING if content else ProgramState.GENERATING,
        content=content,
        parent_programs=names_of(tx, parents),
    )
    program = catalog.put(tx, experiment.id, child)
    tx.run(
        "INSERT INTO births (program, experiment, island, parent) VALUES (?, ?, ?, ?)",
        program, experiment.id, birth.island, parents[0] if parents else None,
    )  # fmt: skip
    tx.run("INSERT INTO locks VALUES (?, ?, '', ?)", program, experiment.id, 0 if content else None)
    return program


def names_of(db: Connection, programs: Sequence[int]) -> list[str]:
    return [db.value("SELECT name FROM programs WHERE id = ?", each) for each in programs]


def claim(tx: Transaction, experiment: int, content: pb.AlphaEvolveProgramContent) -> bool:
    """Notes that the experiment has a program with these files, and says whether it is new."""
    text = "\0".join(f"{file.path}\0{file.content}" for file in content.files)
    digest = hashlib.blake2b(text.encode(), digest_size=16).digest()
    return bool(tx.run("INSERT OR IGNORE INTO digests VALUES (?, ?)", experiment, digest))
