"""A large local experiment, written straight into both databases in far less time than a run."""

import asyncio
import itertools
import multiprocessing
import random
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ae_grpc import make_evaluation, make_failure
from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import timestamp
from ae_grpc.api.scores import upstream_scores
from ae_grpc.names import ExperimentName, ProgramName, id_of
from ae_proxy import store
from ae_proxy.base.database import Database, Transaction
from ae_proxy.base.tasks import Signals
from ae_proxy.engine import store as engine_store
from ae_proxy.engine.store import attempts, search
from ae_proxy.engine.store import candidates as births
from ae_proxy.store import audit, candidates, catalog, submissions
from benchmarks.bench import SEED
from benchmarks.service import filler

_Candidate = tuple[pb.AlphaEvolveProgram, pb.AlphaEvolveProgramEvaluation]
_ROW = 1  # Of the experiment, and of its seed, in both databases.


@dataclass(frozen=True)
class Filling:
    """The rows that a run with a model leaves, for the first experiment of a stopped proxy.

    Each candidate's parent is one of the 50 before it, so the lines of descent are long. One in 20
    fails. `score` rises, and reaches its ceiling halfway, after which nearly all tie on it.
    """

    state: Path
    experiment: str
    count: int
    size: int = 5000

    def write(self) -> None:
        began = time.time()
        with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
            list(pool.map(self._write_file, ("proxy.db", "engine.db"), (began, began)))

    def _write_file(self, file: str, began: float) -> None:
        is_proxy = file == "proxy.db"
        migrations = store.MIGRATIONS if is_proxy else engine_store.MIGRATIONS
        write = _in_proxy if is_proxy else _in_engine

        async def fill() -> None:
            db = Database(self.state / file, migrations, Signals())
            made = self._candidates(catalog.name_of(db.read, _ROW), began)
            while batch := [*itertools.islice(made, 1000)]:  # Each batch is one commit.
                await asyncio.gather(*(db.run(write, *each) for each in batch))
            await db.close()

        asyncio.run(fill())

    def _candidates(self, seed: str, began: float) -> Iterator[_Candidate]:
        body, chance, names = filler(self.size), random.Random(1), [seed]
        for number in range(self.count):
            name = ProgramName.under(self.experiment, str(chance.getrandbits(60)))
            made = pb.AlphaEvolveProgram(
                name=name,
                state=pb.AlphaEvolveProgram.EVALUATING,
                create_time=timestamp(began + number / 1e5),
                parent_programs=[chance.choice(names)],
            )
            text = SEED.replace("1.5\n", f"{number}.5\n{body}")
            made.content.files.add(path="initial_program.py", content=text)
            names = [*names[-49:], name]
            score = min(1, chance.gauss(2 * number / self.count, 0.1))
            scores = {"score": score, "speed": chance.random() - score}
            if chance.random() < 0.05:
                failure = make_failure(f"exception: ValueError in line {number}")
                failure.scores.scores.add(metric="score", score=-1e12)
                yield made, failure
            else:
                yield made, make_evaluation(scores, [("note", f"It took {number} steps.")])


def _in_proxy(
    tx: Transaction, made: pb.AlphaEvolveProgram, result: pb.AlphaEvolveProgramEvaluation
) -> None:
    now, experiment = time.time(), ExperimentName.within(made.name)
    candidates.add(tx, _ROW, row := catalog.put(tx, _ROW, made), "upstream's token")
    candidates.lease(tx, row, "the lease's token", "worker", 30, now)
    call = {"caller": "admin", "method": "RecordEvaluations", "detail": id_of(made.name)}
    audit.add(tx, now, of_results=True, resource=experiment, **call)
    submissions.add(tx, _ROW, row, result, now)
    if sent := submissions.by_name(tx, made.name):
        submissions.mark_delivered(tx, sent, result)


def _in_engine(
    tx: Transaction, made: pb.AlphaEvolveProgram, result: pb.AlphaEvolveProgramEvaluation
) -> None:
    births.claim(tx, _ROW, made.content)
    catalog.complete(tx, row := births.add_inherited(tx, _ROW, made, [1.5]), result)
    attempt = pb.Attempt(generator=f"model-{row % 3}", kind="diff", reply=SEED, input_tokens=2000)
    attempt.prompt.add(role="user", content=made.content.files[0].content)
    attempts.add(tx, _ROW, row, _ROW, attempt)
    score = upstream_scores(pb.AlphaEvolveProgram(evaluation=result)).get("score")
    attempts.settle(tx, row, None if score is None else 0)
    if score is not None:
        search.add_member(tx, _ROW, 0, row, score)
