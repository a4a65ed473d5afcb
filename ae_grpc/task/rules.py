"""What Google's reference demands of a config and a seed, in its words where it has them.

The local engine refuses what breaks a rule. On the way to Google a broken rule is only a warning,
since the live service is laxer than its reference and changes faster than we release.
"""

from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from ae_grpc import v1alpha as pb
from ae_grpc.errors import TaskError
from ae_grpc.task.blocks import END, START, MarkerError, find_blocks
from ae_grpc.task.languages import language_of

DEFAULT_MAX_PROGRAMS = 100
DEFAULT_CONCURRENCY = 1
MAX_PROGRAMS = 100_000
MAX_CONCURRENCY = 30
MAX_TITLE = 256
MAX_PROBLEM_DESCRIPTION = 5000
MAX_PATH = 256


def config_problems(config: pb.AlphaEvolveExperimentConfig) -> Iterator[str]:
    for field in ("title", "problem_description", "program_language"):
        if not getattr(config, field):
            yield f"config.{field} is required."
    for field, limit in (("title", MAX_TITLE), ("problem_description", MAX_PROBLEM_DESCRIPTION)):
        if (length := len(getattr(config, field))) > limit:
            yield f"config.{field} must be at most {limit} characters; got {length}."
    run = config.run_settings
    if run.max_programs < 2:
        yield "RunSettings.max_programs is required and must be greater than 1."
    if run.concurrency < 1:
        yield "RunSettings.concurrency is required and must be positive."
    for field, limit in (("max_programs", MAX_PROGRAMS), ("concurrency", MAX_CONCURRENCY)):
        if (value := getattr(run, field)) > limit:
            yield f"RunSettings.{field} must be at most {limit}; got {value}."


def seed_problems(seed: pb.AlphaEvolveProgramContent) -> Iterator[str]:
    if not seed.files:
        yield "Program content must contain at least one source file."
    evolvable = False
    for file in seed.files:
        if not file.path:
            yield "source_files entries must have a non-empty path."
        if not file.content:
            yield f"source_files entry has empty content; path: {file.path}"
        try:
            blocks = find_blocks(file.content)
        except MarkerError as error:
            yield f"{error.message} (in {file.path})"
            return
        code_only = language_of(file.path).code_only
        evolvable |= any(code_only(file.content[start:end]).strip() for start, end in blocks)
    if not evolvable:
        yield (
            f"Program content must contain at least one {START} / {END} region with editable code "
            "between the markers (whitespace and comment-only regions don't count -- AlphaEvolve "
            "has nothing to mutate)."
        )


def main_metric(metrics: Collection[str], chosen: str, minimized: Collection[str]) -> str:
    """Returns the metric to rank by, after checking that the seed has those that were named."""
    if unknown := sorted({chosen, *minimized} - {"", *metrics}):
        raise TaskError(
            f"The seed has no metric {unknown[0]!r}. Its metrics are: {', '.join(metrics)}."
        )
    return chosen or next(iter(metrics))


def layout_problem(content: pb.AlphaEvolveProgramContent) -> str:
    """Says why a program cannot safely be written into a folder, or returns "".

    This rule is ours: a model chooses a candidate's paths.
    """
    if not content.files:
        return "the program has no files"
    paths = [file.path for file in content.files]
    for path in paths:
        escapes = {"", ".", ".."} & set(path.split("/")) or "\\" in path or path[1:2] == ":"
        if escapes or not path.isprintable() or len(path) > MAX_PATH:
            return f"{path[:MAX_PATH]!r} is not a plain relative path"
    taken = {str(folder) for path in paths for folder in PurePosixPath(path).parents}
    for path in paths:
        if path in taken:
            return f"the path {path!r} is used twice"
        taken.add(path)
    return ""
