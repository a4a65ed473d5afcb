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
        seed = id_of(summary.seed.program.name)
        size = (await reader.program(seed)).ByteSize() if seed else 0
        count = bool(seed) + summary.evaluated_count + summary.continuation.inherited_count
        whole = count <= _MOST_PROGRAMS and count * size <= _MOST_SOURCE
        most = _METRICS_IF_WHOLE if whole else _METRICS_IF_NOT
        metrics = range(min(most, len(summary.scoring.metrics) or 1))
        # While the proxy goes through all results for the one, this process colours the other.
        survey, leading = await asyncio.gather(
            self._survey(metrics, whole=whole), self._leading(metrics)
        )
        await self._fetch(_examples(survey, reader.name))
        whole = whole and await self._keep_all()
        return {
            **survey,
            **leading,
            "status": status(summary),
            "programs": [*self._programs.values()],
            "lines": [*self._lines],
            "whole": whole,
            "total": count,
            "written": round(time.time() * 1000),
        }

    async def _leading(self, metrics: range) -> View:
        """Keeps the winner, the best, the seed and their kin. Those kept first get the colours."""
        reader, summary, gather = self._reader, self._reader.summary, asyncio.gather
        names = featured(summary), summary.best.program.name, summary.verification.program
        first = [
            *dict.fromkeys(id_of(each) for each in (*names, summary.seed.program.name) if each)
        ]
        ancestries, leaders, _ = await gather(
            gather(*map(reader.ancestry, first)),
            gather(*map(reader.leaders, metrics)),
            self._fetch(first),
        )
        line = _ids(reversed(ancestries[0]["line"]), reader.name) if first else []
        await self._fetch(_in_turn([line, *(_ids(each, reader.name) for each in leaders)]))
        prompts = await gather(*map(reader.attempts, line[:_KEPT]))
        return {
            "ancestries": dict(zip(first, ancestries, strict=True)),
            "leaders": leaders,
            "attempts": dict(zip(line, prompts, strict=False)),
        }

    async def _survey(self, metrics: range, *, whole: bool) -> View:
        """Returns what follows from all of the results."""
        reader, gather = self._reader, asyncio.gather
        pairs = [*itertools.combinations(metrics, 2)]
        progress, fronts, failures, models = await gather(
            gather(*(reader.progress(each, 0 if each else SAMPLE_SIZE) for each in metrics)),
            gather(*map(reader.front, pairs)),
            self._failures(whole=whole),
            reader.models(),
        )
        return {
            "progress": progress,
            "fronts": {f"{a} {b}": each for (a, b), each in zip(pairs, fronts, strict=True)},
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
        """Keeps the first few, and the rest while there is room."""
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


def _examples(survey: View, experiment: str) -> list[str]:
    fronts = [_ids(_spread(each), experiment) for each in survey["fronts"].values()]
    records = [[point["id"] for point in _spread(each["records"])] for each in survey["progress"]]
    failures = [each["programs"] for each in survey["failures"]["causes"]]
    return _in_turn([*fronts, *records, *failures])


def _in_turn(kinds: list[list[str]]) -> list[str]:
    """Takes one of each kind at a time, in case not all fit."""
    return [*filter(None, itertools.chain.from_iterable(itertools.zip_longest(*kinds)))]


def _spread(items: list[View]) -> list[View]:
    """Returns all, or an even sample with the first and the last."""
    if len(items) <= _KEPT:
        return items
    return [items[n * (len(items) - 1) // (_KEPT - 1)] for n in range(_KEPT)]


def _ids(entries: Iterable[View], experiment: str) -> list[str]:
    """Leaves out the programs of earlier runs."""
    return [each["id"] for each in entries if each["experiment"] == views.key_of(experiment)]
