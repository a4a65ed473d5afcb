"""Writing programs out, since deleting an experiment removes them."""

import csv
import functools
import json
import os
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState, layout_problem
from ae_grpc.api.scores import insights_of, measured_scores
from ae_grpc.api.text import printable
from ae_grpc.client.aio import AsyncClient
from ae_grpc.errors import Error
from ae_grpc.names import ProgramName
from ae_grpc.results.lookup import as_json, nickname, program_as_json
from ae_grpc.results.ranking import chronicle, why_failed
from ae_grpc.task.files import SAVED_MARK

_MOST_UNSYNCED = 4 << 20  # Bytes. The commits of a proxy on the same disk may wait for them all.
_TEXT_COLUMNS = ("failure", "insights", "name", "parents")
_FORMULA_STARTS = ("=", "+", "-", "@")


async def export_programs(
    client: AsyncClient, summary: pb.ExperimentSummary, target: Path, *, allow_stale: bool
) -> int:
    """Goes by the suffix: `.jsonl`, `.csv`, or none for a folder. Returns how many it wrote."""
    suffix = target.suffix.lower()
    if suffix not in (".jsonl", ".csv", "") and not target.is_dir():
        raise Error(f"There is no format {suffix}.", remedy="Give a .jsonl, a .csv or a folder.")
    if target.is_file() or (target.is_dir() and any(target.iterdir())):
        raise Error(f"{target} is a file or is not empty.", remedy="Give a new path.")
    experiment, target = summary.experiment.name, target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # Half an export must not pass for a whole one.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".ae-") as scratch:
        draft = Path(scratch, "draft")
        if suffix == ".csv":
            read = functools.partial(chronicle, client, experiment, allow_stale=allow_stale)
            count = await _write_csv(draft, read, summary.scoring)
        else:
            write = _write_lines if suffix == ".jsonl" else _write_folder
            stream = client.list_programs(experiment, allow_stale=allow_stale, page_size=1000)
            count = await write(draft, stream, summary)
        draft.replace(target)
    return count


def write_files(folder: Path, content: pb.AlphaEvolveProgramContent) -> None:
    if problem := layout_problem(content):
        raise Error(f"The program's files cannot be written: {problem}.")
    _mark(folder)
    for file in content.files:
        (folder / file.path).parent.mkdir(parents=True, exist_ok=True)
        (folder / file.path).write_bytes(file.content.encode())


def _mark(folder: Path) -> None:
    """Keeps what is saved within a task's folder from becoming part of its seed."""
    if not folder.exists():
        folder.mkdir(parents=True)
        (folder / SAVED_MARK).touch()


async def _write_lines(
    target: Path, programs: AsyncIterator[pb.AlphaEvolveProgram], summary: pb.ExperimentSummary
) -> int:
    count = unsynced = 0
    with target.open("w", encoding="utf-8") as file:
        async for each in programs:
            unsynced += file.write(json.dumps(program_as_json(each, summary.scoring)) + "\n")
            count += 1
            if unsynced > _MOST_UNSYNCED:
                os.fsync(file.fileno())
                unsynced = 0
    return count


async def _write_folder(
    target: Path, programs: AsyncIterator[pb.AlphaEvolveProgram], summary: pb.ExperimentSummary
) -> int:
    count = 0
    _mark(target)
    (target / "experiment.json").write_text(json.dumps(as_json(summary), indent=2), "utf-8")
    async for each in programs:
        folder = target / ProgramName(each.name).id
        folder.with_name(f"{folder.name}.json").write_text(
            json.dumps(program_as_json(each, summary.scoring), indent=2), "utf-8"
        )
        if not layout_problem(each.content):  # Files with unsafe paths are still in the JSON.
            write_files(folder, each.content)
        count += 1
    return count


async def _write_csv(
    target: Path, read: Callable[[], AsyncIterator[pb.AlphaEvolveProgram]], scoring: pb.Scoring
) -> int:
    """If programs turn out to have metrics that the seed lacks, it starts again with those too."""
    metrics = dict.fromkeys(each.name for each in scoring.metrics)
    while True:
        count, columns = 0, list(metrics)
        # The BOM is how a spreadsheet knows UTF-8.
        with target.open("w", encoding="utf-8-sig", newline="") as file:
            rows = csv.writer(file)
            rows.writerow(map(_cell, ("nickname", "state", "created", *columns, *_TEXT_COLUMNS)))
            async for each in read():
                scores = measured_scores(each, scoring)
                metrics |= dict.fromkeys(scores)
                rows.writerow(_row(each, [*map(scores.get, columns)]))
                count += 1
        if len(metrics) == len(columns):
            return count


def _row(program: pb.AlphaEvolveProgram, scores: list[float | None]) -> list[object]:
    insights = "\n".join(": ".join(filter(None, pair)) for pair in insights_of(program.evaluation))
    # Full names, since a spreadsheet would round a bare ID.
    texts = why_failed(program), insights, program.name, " ".join(program.parent_programs)
    state, created = ProgramState.Name(program.state), program.create_time.ToJsonString()
    return [nickname(program.name), state, created, *scores, *map(_cell, texts)]


def _cell(text: str) -> str:
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
