"""The proxy's messages as the JSON that the page reads."""

import functools
import hashlib
from collections.abc import Iterable
from typing import Any

from ae_grpc import v1alpha as pb
from ae_grpc.api.scores import insights_of, measured_scores
from ae_grpc.api.text import printable
from ae_grpc.dashboard.colours import Painter
from ae_grpc.errors import ApiError
from ae_grpc.names import ProgramName, experiment_of, id_of
from ae_grpc.results.attempts import headline, transcript
from ae_grpc.results.lookup import nickname
from ae_grpc.results.ranking import why_failed

View = dict[str, Any]


@functools.lru_cache(maxsize=4096)
def key_of(experiment: str) -> str:
    """Returns what stands for an experiment in addresses. Two can share a nickname or an ID."""
    return f"{nickname(experiment)}-{hashlib.sha256(experiment.encode()).hexdigest()[-4:]}"


def reference(program: str) -> View:
    """Returns what a link to a program needs."""
    return {
        "experiment": key_of(experiment_of(program)),
        "id": id_of(program),
        "nickname": nickname(program),
    }


def scores(measurements: Iterable[pb.Measurement], scoring: pb.Scoring) -> list[float | None]:
    """Returns one for each of the experiment's metrics, which the page knows by their places."""
    values = {each.metric: each.value for each in measurements}
    return [values.get(each.name) for each in scoring.metrics]


def entry(measured: pb.MeasuredProgram, scoring: pb.Scoring) -> View:
    """Returns a program as a list shows it."""
    program = measured.program
    return reference(program.name) | {
        "scores": scores(measured.measurements, scoring),
        "failure": printable(why_failed(program)) if program.HasField("evaluation") else "",
    }


def point(found: pb.Progress.Point, summary: pb.ExperimentSummary) -> View:
    return {
        "id": found.program_id,
        "nickname": nickname(ProgramName.under(summary.experiment.name, found.program_id)),
        "parent": found.parent_id,
        "candidates": found.number,
        "seconds": round(found.seconds, 3),
        "tokens": found.tokens,
        "scores": scores(found.measurements, summary.scoring),
    }


def program(found: pb.AlphaEvolveProgram, scoring: pb.Scoring, painter: Painter) -> View:
    measured = dict(measured_scores(found, scoring))
    return reference(found.name) | {
        "scores": [measured.pop(each.name, None) for each in scoring.metrics],
        "otherScores": [[printable(name), value] for name, value in measured.items()],
        "failure": printable(why_failed(found)),
        "parents": [*map(reference, found.parent_programs)],
        "description": printable(found.content.description),
        "insights": [[*map(printable, pair)] for pair in insights_of(found.evaluation)],
        "files": [
            {"path": printable(each.path), "lines": painter.paint(each.path, each.content)}
            for each in found.content.files
        ],
    }


def attempt(found: pb.Attempt) -> View:
    return {
        "headline": printable(headline(found)),
        "transcript": [[printable(role), printable(said)] for role, said in transcript(found)],
    }


def lease(found: pb.Lease) -> View:
    return reference(found.program) | {
        "worker": printable(found.worker),
        "until": found.expire_time.ToMilliseconds(),
    }


def submission(found: pb.Submission) -> View:
    return reference(found.program) | {
        "state": "pending" if found.state == found.STATE_PENDING else "rejected",
        "error": printable(str(ApiError.from_status(found.error))) if found.error.code else "",
    }
