"""The page's questions about one experiment. No answer grows with the number of its programs."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.api.text import printable
from ae_grpc.client.aio import AsyncClient
from ae_grpc.dashboard import views
from ae_grpc.dashboard.views import View
from ae_grpc.errors import InvalidArgumentError
from ae_grpc.names import ProgramName
from ae_grpc.results.attempts import HEADINGS, generator_rows
from ae_grpc.results.ranking import take

SAMPLE_SIZE = 2000  # More dots would only hide each other.
_LEADERS = 20
_LINE = 51  # Programs, with 50 steps between them.
_FRONT = 1000
_UNDER_WAY = 50


@dataclass(frozen=True)
class Reader:
    """Metrics are given by their places in the summary's scoring, and programs by their IDs."""

    client: AsyncClient
    summary: pb.ExperimentSummary
    allow_stale: bool = True

    @property
    def name(self) -> str:
        return self.summary.experiment.name

    async def progress(self, metric: int, sample_size: int) -> View:
        found = await self.client.get_progress(
            self.name, self._metric(metric), sample_size=sample_size, allow_stale=self.allow_stale
        )
        return {
            "records": [views.point(each, self.summary) for each in found.records],
            "sample": [views.point(each, self.summary) for each in found.sample],
            "last": views.point(found.last, self.summary) if found.HasField("last") else None,
        }

    async def leaders(self, metric: int) -> list[View]:
        ranked = self.client.list_best_programs(
            self.name,
            self._metric(metric),
            omit_content=True,
            allow_stale=self.allow_stale,
            page_size=_LEADERS,
        )
        return self._entries(await take(_LEADERS, ranked))

    async def front(self, metrics: Sequence[int]) -> list[View]:
        names = [*map(self._metric, metrics)]
        front = self.client.list_pareto_front(self.name, names, allow_stale=self.allow_stale)
        return self._entries(await take(_FRONT, front))

    async def failures(self) -> View:
        if not self.summary.failed_count:  # The proxy would look at every result to say so.
            return {"causes": [], "others": 0}
        found = await self.client.summarize_failures(self.name, allow_stale=self.allow_stale)
        causes = [
            {"cause": each.cause, "label": printable(each.cause), "count": each.count}
            for each in found.causes
        ]
        return {"causes": causes, "others": found.other_count}

    async def search(
        self, text: str = "", *, cause: str = "", failed: bool = False, page: str = "", size: int
    ) -> View:
        pages = self.client.search_programs(
            self.name,
            text,
            failed=failed,
            cause=cause,
            allow_stale=self.allow_stale,
            page_size=size,
            page_token=page,
        )
        found = await anext(pages)
        matches = [
            views.entry(each.program, self.summary.scoring)
            | {"place": printable(each.place), "excerpt": printable(each.excerpt)}
            for each in found.matches
        ]
        return {
            "matches": matches,
            "next": found.next_page_token,
            "unsearched": found.without_source_count,
        }

    async def program(self, program: str) -> pb.AlphaEvolveProgram:
        name = ProgramName.under(self.name, program)
        return await self.client.get_program(name, allow_stale=self.allow_stale)

    async def ancestry(self, program: str) -> View:
        """Returns the program and its nearest ancestors, the oldest first."""
        line = self.client.list_ancestors(
            ProgramName.under(self.name, program),
            allow_stale=self.allow_stale,
            page_size=_LINE + 1,
        )
        found = await take(_LINE + 1, line)
        return {"line": self._entries(found[:_LINE][::-1]), "cut": len(found) > _LINE}

    async def attempts(self, program: str) -> list[View]:
        if not self.summary.experiment.generator:  # Only the local engine has any.
            return []
        found = self.client.list_attempts(self.name, ProgramName.under(self.name, program))
        return [views.attempt(each) async for each in found]

    async def models(self) -> View:
        rows = generator_rows(await self.client.summarize_attempts(self.name))
        return {"headings": HEADINGS, "rows": [[*map(printable, row)] for row in rows]}

    async def activity(self) -> View:
        """Returns the first of the leases, and of the results that upstream lacks."""
        client, summary = self.client, self.summary
        counts = {
            pb.Submission.STATE_PENDING: summary.pending_count,
            pb.Submission.STATE_REJECTED: summary.rejected_count,
        }
        undelivered = await asyncio.gather(
            *(
                take(_UNDER_WAY, client.list_submissions(self.name, state=state))
                for state, count in counts.items()
                if count
            )
        )
        return {
            "leases": [*map(views.lease, await take(_UNDER_WAY, client.list_leases(self.name)))],
            "undelivered": [views.submission(each) for some in undelivered for each in some],
        }

    def _entries(self, programs: list[pb.MeasuredProgram]) -> list[View]:
        return [views.entry(each, self.summary.scoring) for each in programs]

    def _metric(self, place: int) -> str:
        metrics = self.summary.scoring.metrics
        if place and place >= len(metrics):
            raise InvalidArgumentError(f"The experiment has only {len(metrics)} metrics.")
        return metrics[place].name if metrics else ""
