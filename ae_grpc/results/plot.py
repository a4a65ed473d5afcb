"""The score over time, as an image."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from ae_grpc import v1alpha as pb
from ae_grpc.errors import Error
from ae_grpc.results.ranking import measured_scores


def plot(
    programs: Sequence[pb.AlphaEvolveProgram], scoring: pb.Scoring, title: str, target: Path
) -> None:
    if target.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise Error(f"{target} does not end in .png, .svg or .pdf.")
    metric = next(iter(scoring.metrics), pb.Scoring.Metric())
    measured = (measured_scores(each, scoring).get(metric.name) for each in programs)
    if not (points := [(n, score) for n, score in enumerate(measured) if score is not None]):
        raise Error("There are no scores to plot.")
    numbers, scores = zip(*points, strict=True)
    best = list(itertools.accumulate(scores, min if metric.minimize else max))
    figure = Figure(figsize=(9, 5), dpi=150, layout="constrained")
    axes = figure.subplots()
    axes.scatter(numbers, scores, s=8, color="#94a3b8", label="Program")
    axes.step(numbers, best, where="post", color="#2563eb", label="Best so far")
    axes.set_title(title, parse_math=False)
    axes.set_ylabel(metric.name, parse_math=False)
    axes.set_xlabel("Program")
    axes.legend(loc="upper right" if metric.minimize else "lower right")
    figure.savefig(target)
