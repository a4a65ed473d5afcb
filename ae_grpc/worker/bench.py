"""All that a worker keeps for one experiment: its evaluator, metrics, seed and records."""

from collections.abc import Iterable
from typing import Self

from ae_grpc import v1alpha as pb
from ae_grpc.api.scores import failure_of
from ae_grpc.evaluation.evaluator import SEED_NAME, Confirming, Evaluator
from ae_grpc.worker.records import RecordKeeper

# How many a long-lived worker keeps. One that has been dropped is made again when it is needed.
MAX_BENCHES = 256


class Bench:
    """`known` are programs as upstream holds them, whose scores a record has to beat.

    Attributes:
        seed: None for one that has never scored, whose failure would show nothing.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        scoring: pb.Scoring,
        seed: pb.AlphaEvolveProgramContent | None,
        known: Iterable[pb.AlphaEvolveProgram],
    ) -> None:
        self.scoring = scoring
        self.seed = seed and pb.AlphaEvolveProgram(name=SEED_NAME, content=seed)
        self._for_seed = self._for_candidates = evaluator
        if isinstance(evaluator, Confirming):
            self._for_candidates = RecordKeeper(evaluator, scoring, [*known])

    @classmethod
    def of(
        cls, evaluator: Evaluator, summary: pb.ExperimentSummary, seed: pb.AlphaEvolveProgram
    ) -> Self:
        content = None if failure_of(seed.evaluation) else seed.content
        return cls(evaluator, summary.scoring, content, [seed, summary.best.program])

    async def evaluate(self, program: pb.AlphaEvolveProgram) -> pb.AlphaEvolveProgramEvaluation:
        evaluator = self._for_seed if program.name == SEED_NAME else self._for_candidates
        return await evaluator.evaluate(program)
