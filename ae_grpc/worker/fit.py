"""Whether a worker by labels, or a sidecar, can score an experiment that has come its way."""

import itertools
import math
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.api.blocks import MarkerError, replace_blocks
from ae_grpc.api.fields import seconds_in, texts_of
from ae_grpc.api.scores import main_metric, measured_scores, scores_of
from ae_grpc.evaluation.evaluator import DEFAULT_TIMEOUT
from ae_grpc.evaluation.protected import ProtectedEvaluator
from ae_grpc.task.fingerprint import OF_THE_EVALUATOR, Fingerprint, is_fingerprint

# The parts of a fingerprint that an evaluator is built from. The others are each run's own.
_OF_THE_TASK = ("seed", *OF_THE_EVALUATOR)


class OwnTask:
    """The task of a worker's evaluator, as it is when the worker starts."""

    def __init__(self, evaluator: ProtectedEvaluator) -> None:
        self._task, self._limits = evaluator.task, evaluator.limits
        outputs = [*map(Path, self._limits.allow_write)]
        self._fingerprint = Fingerprint.take(self._task, "", pb.EvaluationSetup(), outputs)

    def differences(self, summary: pb.ExperimentSummary, seed: pb.AlphaEvolveProgram) -> list[str]:
        """Names what the experiment has otherwise. Without a fingerprint, only its seed tells."""
        if is_fingerprint(summary.task_version):
            return self._differences_from(summary.task_version)
        return [] if _fixed_text(seed.content) == _fixed_text(self._task.seed) else ["seed"]

    def differences_of_candidate(self, leased: pb.AlphaEvolveProgram) -> list[str]:
        """Without a fingerprint it is lenient, since a model may stray outside the blocks."""
        if is_fingerprint(leased.task_version):
            return self._differences_from(leased.task_version)
        ours = {word for words in (_fixed_text(self._task.seed) or {}).values() for word in words}
        theirs = {word for text in texts_of(leased.content).values() for word in text.split()}
        own = {word for word in ours if "EVOLVE-BLOCK" not in word and any(map(str.isalnum, word))}
        return ["seed"] if len(own - theirs) > len(own) / 2 else []

    def _differences_from(self, stored: str) -> list[str]:
        return [each for each in self._fingerprint.differences(stored) if each in _OF_THE_TASK]

    def limit_doubt(self, setup: pb.EvaluationSetup) -> str:
        here = self._limits.chosen_timeout(self._task) or DEFAULT_TIMEOUT
        if not (there := seconds_in(setup.timeout)) or math.isclose(here, there):
            return ""
        return f"Its launch allows an evaluation {there:g} s, and this worker {here:g} s."


def score_doubt(
    found: pb.AlphaEvolveProgramEvaluation, seed: pb.AlphaEvolveProgram, scoring: pb.Scoring
) -> str:
    """Compares what the seed scores here with what it has in the experiment."""
    metric = main_metric(scoring)
    here, there = scores_of(found).get(metric), measured_scores(seed, scoring).get(metric)
    if here is None or there is None or math.isclose(here, there, rel_tol=0.01):
        return ""
    return (
        f"The seed's {metric} is {here} here, but {there} in the experiment. Unless "
        "that is noise, this worker's scores cannot be compared with the others'."
    )


def _fixed_text(content: pb.AlphaEvolveProgramContent) -> dict[str, list[str]] | None:
    """Returns the words outside the evolve blocks, which all programs of a task share."""
    try:
        return {
            path: replace_blocks(text, itertools.repeat("")).split()
            for path, text in texts_of(content).items()
        }
    except MarkerError:
        return None
