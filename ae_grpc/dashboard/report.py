"""The report: the page, with the answers to its questions about one experiment, in one file."""

import asyncio
import itertools
import time
from collections.abc import Iterable
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState
from ae_grpc.client.aio import AsyncClient
from ae_grpc.dashboard import document, views
from ae_grpc.dashboard.colours import Painter
from ae_grpc.dashboard.reader import SAMPLE_SIZE, Reader
from ae_grpc.dashboard.status import featured, status
from ae_grpc.dashboard.views import View
from ae_grpc.errors import Error
from ae_grpc.names import id_of
from ae_grpc.task.settings import read_text

# A run is saved whole if its programs and, going by the seed, its source are within these.
_MOST_PROGRAMS = SAMPLE_SIZE
_MOST_SOURCE = 32_000_000
# A larger one keeps its leaders and ancestry, and these many of each other kind, while they fit.
_KEPT = 20
_KEPT_OF_A_CAUSE = 3
_KEPT_SOURCE = 8_000_000
# Every two metrics have a front, which takes a look at all programs.
_METRICS_IF_WHOLE, _METRICS_IF_NOT = 8, 3
_COLOURED = 100_000  # The characters of distinct lines, which take about 0.4 s.


async def write_report(
    client: AsyncClient,
    summary: pb.ExperimentSummary,
    target: Path,
    markdown: Path | None,
    *,
    allow_stale: bool,
) -> None:
    _require_replaceable(target)
    notes = _as_html(read_text(markdown)) if markdown else ""
    saved = await _Gatherer(Reader(client, summary, allow_stale)).gather()
    await asyncio.to_thread(target.write_text, document.report_page(saved, notes), encoding="utf-8")


def _require_replaceable(target: Path) -> None:
    if not target.is_file():
        return
    with target.open("rb") as file:
        start = file.read(2000)
    # A script may have made an empty file to reserve the name.
    if not (document.is_report(start) if start else target.suffix == ".html"):
        raise Error(
            f"{target} exists, and is not an earlier report.",
            remedy="Give another path, or remove that file.",
        )


def _as_html(markdown: str) -> str:
    from markdown_it import MarkdownIt  # Most reports have no notes.

    # This preset shows HTML as text, and refuses links that would run a script.
    html: str = MarkdownIt("js-default").render(markdown)
    return html.replace(' style="text-align:', ' class="')  # The page allows no inline style.


class _Gatherer:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._painter = Painter(_COLOURED)
        self._programs: dict[str, View] = {}
        self._size = 0  # Of those programs, in bytes.
        self._lines: dict[str, int] = {}  # Programs share most lines, so each is saved once.

    async def gather(self) -> View:
        reader, summary = self._reader, self._reader.summary
        if not (seed_id := id_of(summary.seed.program.name)):
            raise Error(f"The experiment {reader.name} has no seed, so there is nothing to report.")
        seed = await reader.program(seed_id)
        count = 1 + summary.evaluated_count + summary.continuation.inherited_count
        whole = count <= _MOST_PROGRAMS and count * seed.ByteSize() <= _MOST_SOURCE
        first = [id_of(featured(summary)), id_of(summary.best.program.name) or seed_id]
        first += [id_of(summary.verification.program) or seed_id]
        saved = await self._answers([seed_id, *first], whole=whole)
        line = _ids(reversed(saved["ancestries"][first[0]]["line"]), reader.name)
        # The colours go to those that matter most.
        self._keep(seed)
        await self._fetch(first)
        await self._fetch(_notable(saved, line, reader.name))
        whole = whole and await self._keep_all()
        prompts = await asyncio.gather(*map(reader.attempts, line[:_KEPT]))
        return saved | {
            "attempts": dict(zip(line, prompts, strict=False)),
            "programs": [*self._programs.values()],
            "lines": [*self._lines],
            "total": count,
            "whole": whole,
            "written": round(time.time() * 1000),
        }

    async def _answers(self, ancestries: list[str], *, whole: bool) -> View:
        reader, gather = self._reader, asyncio.gather
        most = _METRICS_IF_WHOLE if whole else _METRICS_IF_NOT
        metrics = range(min(most, len(reader.summary.scoring.metrics)))
        pairs, ancestries = [*itertools.combinations(metrics, 2)], [*dict.fromkeys(ancestries)]
        progress, leaders, fronts, lines, failures, models = await gather(
            gather(*(reader.progress(each, 0 if each else SAMPLE_SIZE) for each in metrics)),
            gather(*map(reader.leaders, metrics)),
            gather(*map(reader.front, pairs)),
            gather(*map(reader.ancestry, ancestries)),
            self._failures(whole=whole),
            reader.models(),
        )
        return {
            "status": status(reader.summary),
            "progress": progress,
            "leaders": leaders,
            "fronts": {f"{a} {b}": each for (a, b), each in zip(pairs, fronts, strict=True)},
            "ancestries": dict(zip(ancestries, lines, strict=True)),
            "failures": failures,
            "models": models,
        }

    async def _failures(self, *, whole: bool) -> View:
        """Gives each cause the IDs of its programs, or the frequent ones those of their newest."""
        failures = await self._reader.failures()
        for rank, cause in enumerate(failures["causes"]):
            examples = _KEPT_OF_A_CAUSE if rank < _KEPT else 0
            wanted = cause["count"] if whole else min(cause["count"], examples)
            cause["programs"], page = [], ""
            while (missing := wanted - len(cause["programs"])) > 0:
                found = await self._reader.search(cause=cause["cause"], page=page, size=missing)
                cause["programs"] += [each["id"] for each in found["matches"]]
                if not (page := found["next"]):
                    break
        return failures

    async def _fetch(self, wanted: list[str]) -> None:
        wanted = [each for each in dict.fromkeys(wanted) if each not in self._programs]
        for start in range(0, len(wanted), _KEPT):
            if start and self._size > _KEPT_SOURCE:
                return
            some = map(self._reader.program, wanted[start : start + _KEPT])
            for each in await asyncio.gather(*some):
                self._keep(each)

    async def _keep_all(self) -> bool:
        """Says whether all did fit, since candidates may be far larger than their seed."""
        reader = self._reader
        results = reader.client.list_programs(
            reader.name,
            state=ProgramState.Name(ProgramState.COMPLETED),
            allow_stale=reader.allow_stale,
            page_size=250,
        )
        async for each in results:
            if self._size > 2 * _MOST_SOURCE:
                return False
            self._keep(each)
        return True

    def _keep(self, program: pb.AlphaEvolveProgram) -> None:
        if (key := id_of(program.name)) not in self._programs:
            self._size += program.ByteSize()
            view = views.program(program, self._reader.summary.scoring, self._painter)
            for file in view["files"]:
                file["spans"] = self._spans(file.pop("lines"))
            self._programs[key] = view | {"created": program.create_time.ToMicroseconds()}

    def _spans(self, lines: list[str]) -> list[list[int]]:
        """Returns a file as ranges of the saved lines."""
        spans: list[list[int]] = []
        for line in lines:
            place = self._lines.setdefault(line, len(self._lines))
            if spans and spans[-1][1] == place:
                spans[-1][1] += 1
            else:
                spans.append([place, place + 1])
        return spans


def _notable(saved: View, line: list[str], experiment: str) -> list[str]:
    """Returns the programs to keep, taking from each kind in turn in case not all fit."""
    kinds = [
        line,
        *(_ids(each, experiment) for each in saved["leaders"]),
        *(_ids(_spread(each), experiment) for each in saved["fronts"].values()),
        *([point["id"] for point in _spread(each["records"])] for each in saved["progress"]),
        *(each["programs"] for each in saved["failures"]["causes"]),
    ]
    turns = itertools.chain.from_iterable(itertools.zip_longest(*kinds))
    return [*dict.fromkeys(filter(None, turns))]


def _spread(items: list[View]) -> list[View]:
    """Returns all, or an even sample with the first and the last."""
    if len(items) <= _KEPT:
        return items
    return [items[n * (len(items) - 1) // (_KEPT - 1)] for n in range(_KEPT)]


def _ids(entries: Iterable[View], experiment: str) -> list[str]:
    """Leaves out the programs of earlier runs."""
    return [each["id"] for each in entries if each["experiment"] == views.key_of(experiment)]
