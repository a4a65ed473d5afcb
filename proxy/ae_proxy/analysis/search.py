"""Finding text in programs, and counting their failures by cause."""

import bisect
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from ae_grpc import v1alpha as pb
from ae_grpc.api.scores import failure_of, insights_of, with_measurements
from ae_proxy.base.database import Connection
from ae_proxy.base.turns import in_turns
from ae_proxy.store import catalog
from ae_proxy.store.paging import Pager

_MAX_CAUSES = 200
_MAX_EXAMPLE = 2000
_EXCERPT = 300
_PAGE_SECONDS = 0.5  # After this a page ends, however little it has.


def count_causes(
    db: Connection, failures: Sequence[tuple[int, int, str]]
) -> pb.SummarizeFailuresResponse:
    newest = {cause: program for _, program, cause in failures}
    summary = pb.SummarizeFailuresResponse(other_count=len(failures))
    for cause, count in Counter(cause for _, _, cause in failures).most_common(_MAX_CAUSES):
        example = failure_of(catalog.head_of(db, newest[cause]).evaluation)
        summary.causes.add(cause=cause, count=count, example=example[:_MAX_EXAMPLE])
        summary.other_count -= count
    return summary


async def search(
    db: Connection,
    timeline: Sequence[tuple[int, int, object]],
    scoring: pb.Scoring,
    request: pb.SearchProgramsRequest,
) -> pb.SearchProgramsResponse:
    """Goes back through a timeline, from where the last page ended."""
    pager = Pager(request, (request.parent, request.text, request.failed, request.cause), 2)
    end = bisect.bisect_left(timeline, tuple(pager.after)) if pager.after else len(timeline)
    page, size, wanted = pb.SearchProgramsResponse(), 0, request.text.encode().lower()
    began = time.monotonic()
    async for place in in_turns(reversed(range(end))):
        head, source = catalog.stored_form(db, timeline[place][1])
        page.without_source_count += bool(wanted and not source)
        # The stored bytes hold all of the text, so most programs need no parsing.
        if head and (wanted in head.lower() or wanted in (source or b"").lower()):
            program = catalog.fill(pb.AlphaEvolveProgram(), head, source if wanted else None)
            if match := _match(program, wanted):
                program.ClearField("content")
                match.program.CopyFrom(with_measurements(program, scoring))
                page.matches.append(match)
                size += match.ByteSize()
        late = time.monotonic() - began > _PAGE_SECONDS
        if place and (late or pager.is_full(len(page.matches), size)):
            page.next_page_token = pager.token_after(timeline[place][:2])
            break
    return page


def _match(program: pb.AlphaEvolveProgram, wanted: bytes) -> pb.SearchProgramsResponse.Match | None:
    if not wanted:
        return pb.SearchProgramsResponse.Match()
    for place, text in _texts_of(program):
        data = text.encode()
        if (at := data.lower().find(wanted)) >= 0:
            before = data[:at].decode().rpartition("\n")[2][-_EXCERPT // 3 :]
            excerpt = before + data[at:].decode().partition("\n")[0]
            return pb.SearchProgramsResponse.Match(place=place, excerpt=excerpt.strip()[:_EXCERPT])
    return None


def _texts_of(program: pb.AlphaEvolveProgram) -> Iterator[tuple[str, str]]:
    yield from ((file.path, file.content) for file in program.content.files)
    yield "description", program.content.description
    yield "failure", failure_of(program.evaluation)
    yield from insights_of(program.evaluation)
