"""Reading and filling the messages' fields: states, times, and a program's files."""

from pathlib import PurePosixPath

from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp

from ae_grpc import v1alpha as pb

ExperimentState = pb.AlphaEvolveExperiment.State
ProgramState = pb.AlphaEvolveProgram.ProgramState
for _enum in (ExperimentState, ProgramState):  # Or protobuf searches for the name at each use.
    for _name, _number in _enum.items():
        setattr(_enum, _name, _number)

# The states in which an experiment has no more work to give.
ENDED = frozenset({ExperimentState.COMPLETED, ExperimentState.FAILED})
MAX_PATH = 256


def state_name(experiment: pb.AlphaEvolveExperiment) -> str:
    """For people. Upstream has no state for a stop."""
    return "STOPPED" if experiment.HasField("stop") else ExperimentState.Name(experiment.state)


def timestamp(seconds: float) -> Timestamp:
    stamp = Timestamp()
    stamp.FromMicroseconds(round(seconds * 1e6))
    return stamp


def duration(seconds: float | None) -> Duration | None:
    if seconds is None:
        return None
    span = Duration()
    span.FromMicroseconds(round(seconds * 1e6))
    return span


def seconds_in(span: Duration) -> float:
    return span.seconds + span.nanos / 1e9


def first_parent(program: pb.AlphaEvolveProgram) -> str:
    return next(iter(program.parent_programs), "")


def texts_of(content: pb.AlphaEvolveProgramContent) -> dict[str, str]:
    return {file.path: file.content for file in content.files}


def layout_problem(content: pb.AlphaEvolveProgramContent) -> str:
    """Says why a program cannot safely be written into a folder, or returns "".

    Google has no such rule, but it is a model that chooses a candidate's paths.
    """
    if not content.files:
        return "the program has no files"
    paths = [file.path for file in content.files]
    for path in paths:
        escapes = {"", ".", ".."} & set(path.split("/")) or "\\" in path or path[1:2] == ":"
        if escapes or not path.isprintable() or len(path) > MAX_PATH:
            return f"{path[:MAX_PATH]!r} is not a plain relative path"
    taken = {str(folder) for p in paths if "/" in p for folder in PurePosixPath(p).parents}
    for path in paths:
        if path in taken:
            return f"the path {path!r} is used twice"
        taken.add(path)
    return ""
