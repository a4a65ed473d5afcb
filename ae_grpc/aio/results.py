"""Reading and saving what experiments have found.

With `allow_stale`, each uses what the proxy has stored if upstream is down.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.api import comparison
from ae_grpc.api.scores import main_metric, measured_scores
from ae_grpc.client.aio import AsyncClient
from ae_grpc.errors import Error
from ae_grpc.results import ranking
from ae_grpc.results.export import export_programs
from ae_grpc.results.lookup import find_experiment, find_program, find_summary
from ae_grpc.results.plot import MAX_DOTS, draw
from ae_grpc.results.winner import leader_of


@dataclass(frozen=True)
class Listing:
    """Some of an experiment's programs. It can be iterated over and indexed."""

    summary: pb.ExperimentSummary
    programs: list[pb.AlphaEvolveProgram]

    def __iter__(self) -> Iterator[pb.AlphaEvolveProgram]:
        return iter(self.programs)

    def __len__(self) -> int:
        return len(self.programs)

    def __getitem__(self, index: int) -> pb.AlphaEvolveProgram:
        return self.programs[index]

    def scores_of(self, program: pb.AlphaEvolveProgram) -> dict[str, float]:
        """Returns them as measured, where the program itself has a minimised one negated."""
        return measured_scores(program, self.summary.scoring)


async def best_programs(
    client: AsyncClient,
    experiment: str = "",
    *,
    top: int = 5,
    metric: str = "",
    allow_stale: bool = False,
) -> Listing:
    """Returns them with their source, best on the (main) metric first."""
    if top < 1:
        raise Error(f"`top` must be at least 1; got {top}.")
    summary = await find_summary(client, experiment, allow_stale=allow_stale)
    name, ranked_by = summary.experiment.name, metric or main_metric(summary.scoring)
    programs = await ranking.best_programs(client, name, ranked_by, top, allow_stale=allow_stale)
    if metric and not programs:
        ranking.require_metrics(summary.scoring, [metric])
    return Listing(summary, programs)


async def history(
    client: AsyncClient, experiment: str = "", *, allow_stale: bool = False
) -> Listing:
    """Returns every program, oldest first and without its source."""
    summary = await find_summary(client, experiment, allow_stale=allow_stale)
    programs = ranking.chronicle(client, summary.experiment.name, allow_stale=allow_stale)
    return Listing(summary, [each async for each in programs])


async def list_programs(
    client: AsyncClient,
    experiment: str = "",
    *,
    state: str = "",
    order_by: str = "",
    page_size: int = 1000,
    allow_stale: bool = False,
) -> Listing:
    """Returns them without their source, newest first or by measured scores: "a, b desc"."""
    summary = await find_summary(client, experiment, allow_stale=allow_stale)
    programs = ranking.in_order(
        client,
        summary,
        state=state,
        order_by=order_by,
        page_size=page_size,
        allow_stale=allow_stale,
    )
    return Listing(summary, [each async for each in programs])


async def pareto_front(
    client: AsyncClient,
    experiment: str = "",
    *,
    metrics: Sequence[str] = (),
    allow_stale: bool = False,
) -> Listing:
    """Returns the programs that no other beats on every one of these metrics, or of all."""
    summary = await find_summary(client, experiment, allow_stale=allow_stale)
    front = client.list_pareto_front(summary.experiment.name, metrics, allow_stale=allow_stale)
    return Listing(summary, [each.program async for each in front])


async def lineage(
    client: AsyncClient, experiment: str = "", *, program: str = "", allow_stale: bool = False
) -> list[pb.MeasuredProgram]:
    """Returns the line from the first seed, through earlier runs, to a program or the winner."""
    summary = await find_summary(client, experiment, allow_stale=allow_stale)
    last = leader_of(summary)
    if program:
        last = await find_program(client, program, summary.experiment.name)
    return await ranking.descent(client, last, allow_stale=allow_stale)


async def model_records(client: AsyncClient, experiment: str = "") -> list[pb.GeneratorRecord]:
    """Returns what each model of a local run, and the tuner, has gained and cost."""
    return await client.summarize_attempts(await find_experiment(client, experiment))


async def compare_runs(
    client: AsyncClient,
    experiments: Iterable[str | pb.ExperimentSummary],
    *,
    allow_stale: bool = False,
) -> pb.CompareExperimentsResponse:
    """Sets runs side by side. For one that is on another proxy, give its `describe_run`."""
    summaries = [
        await find_summary(client, each, allow_stale=allow_stale) if isinstance(each, str) else each
        for each in experiments
    ]
    return comparison.compare(summaries)


async def export_results(
    client: AsyncClient,
    experiment: str,
    output: str | os.PathLike[str],
    *,
    allow_stale: bool = False,
) -> int:
    """Saves every program to a new `.jsonl`, `.csv` or folder, and returns how many there are."""
    summary = await find_summary(client, experiment, allow_stale=allow_stale)
    return await export_programs(client, summary, Path(output), allow_stale=allow_stale)


async def plot_results(
    client: AsyncClient,
    experiment: str,
    output: str | os.PathLike[str],
    *,
    title: str = "",
    allow_stale: bool = False,
) -> None:
    """Draws the score over time, to an `.svg` or, with the extra `plot`, a `.png` or `.pdf`."""
    summary = await find_summary(client, experiment, allow_stale=allow_stale)
    name, title = summary.experiment.name, title or summary.experiment.config.title
    progress = await client.get_progress(name, sample_size=MAX_DOTS, allow_stale=allow_stale)
    draw(progress, summary.scoring, title, Path(output))


async def write_report(
    client: AsyncClient,
    experiment: str,
    output: str | os.PathLike[str],
    *,
    markdown: str | os.PathLike[str] | None = None,
    allow_stale: bool = False,
) -> None:
    """Writes the dashboard as one file that works offline, with the notes in a Markdown file."""
    from ae_grpc.dashboard import report  # Nothing else here needs it.

    summary = await find_summary(client, experiment, allow_stale=allow_stale)
    notes = Path(markdown) if markdown else None
    await report.write_report(client, summary, Path(output), notes, allow_stale=allow_stale)
