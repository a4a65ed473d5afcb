"""The page as a file, with every program's diff in it."""

import asyncio
from pathlib import Path

from markdown_it import MarkdownIt

from ae_grpc import v1alpha as pb
from ae_grpc.client.aio import AsyncClient
from ae_grpc.dashboard import page, views
from ae_grpc.results.history import history
from ae_grpc.results.ranking import best_programs, main_metric
from ae_grpc.states import ProgramState
from ae_grpc.task.folder import read_text

_WITH_SOURCE = 20  # The best, besides the seed. The source of all would make the file too large.


async def write_report(
    client: AsyncClient,
    summary: pb.ExperimentSummary,
    target: Path,
    markdown: Path | None,
    *,
    allow_stale: bool,
) -> None:
    # This preset shows HTML as text, and refuses links that would run a script.
    notes = MarkdownIt("js-default").render(read_text(markdown)) if markdown else ""
    name, metric = summary.experiment.name, main_metric(summary.scoring)
    leaders = await best_programs(client, name, metric, _WITH_SOURCE, allow_stale=allow_stale)
    whole = {summary.experiment.initial_alpha_evolve_program, *(each.name for each in leaders)}
    programs = {
        p.name: p for p in await history(client, name, sources=True, allow_stale=allow_stale)
    }
    scored = [each for each in programs.values() if each.state == ProgramState.COMPLETED]
    points = [
        views.point(each, summary.scoring)
        | views.detail(
            each, programs.get(next(iter(each.parent_programs), "")), source=each.name in whole
        )
        for each in scored
    ]
    saved = {"status": views.status(summary, [], []), "points": points, "notes": notes}
    await asyncio.to_thread(target.write_text, page.render(saved), encoding="utf-8")
