"""The program cache. A completed program never changes, so it is fetched once."""

import asyncio
import collections
import contextlib
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass

import cachetools

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ProgramState
from ae_grpc.api.ordering import parse_order
from ae_grpc.api.scores import read_scoring
from ae_grpc.errors import ApiError, NotFoundError
from ae_grpc.names import ExperimentName, ProgramName, id_of
from ae_proxy.base.database import Connection, Database, Transaction
from ae_proxy.base.tasks import Tasks
from ae_proxy.base.turns import in_turns
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.cache.joined_files import looks_joined, split_joined
from ae_proxy.cache.nicknames import Nicknames
from ae_proxy.store import catalog, experiments, listing, submissions
from ae_proxy.store.experiments import Experiment
from ae_proxy.store.submissions import PENDING
from ae_proxy.telemetry.metrics import Metrics
from ae_proxy.upstream.gateway import Gateway

_FETCHES_AT_ONCE = 16
_RECENT_BYTES = 32 << 20
_BYTES_AT_ONCE = 1 << 17  # Of programs in one commit, for which every other call waits.
_PAGE_SIZE = 100  # Google has not published its largest page. Its own clients use this.


@dataclass
class ProgramCache:
    _db: Database
    _upstream: Gateway
    _experiments: ExperimentCache
    _tasks: Tasks
    _metrics: Metrics

    def __post_init__(self) -> None:
        self.nicknames = Nicknames(self._db)
        self._fetching = asyncio.Semaphore(_FETCHES_AT_ONCE)
        # In memory, since a query releases the GIL, which slows a busy server by a quarter.
        self._recent = cachetools.FIFOCache[str, pb.AlphaEvolveProgram](_RECENT_BYTES, _footprint)
        self._experiments.on_forgetting.append(self._recent.clear)

    async def get(self, name: str, *, allow_stale: bool = False) -> pb.AlphaEvolveProgram:
        """The caller must not change what this returns."""
        if program := self._recent.get(name):
            self._metrics.cache_read("program", hit=True)
            return program
        program = await self._get_as_stored(name, allow_stale=allow_stale)
        await self._split([program])
        if _is_final(program) and _footprint(program) <= _RECENT_BYTES:
            self._recent[name] = program
        return program

    async def list_page(
        self, request: pb.ListAlphaEvolveProgramsRequest, *, strict: bool
    ) -> pb.ListAlphaEvolveProgramsResponse:
        """With `strict`, it refuses to sort by a metric that the experiment does not have."""
        experiment = await self.catch_up(request.parent, allow_stale=request.allow_stale)
        if strict:
            wanted = [key.metric for key in parse_order(request.order_by)]
            experiments.require_metrics(self._db.read, experiment, wanted)
        among = None
        if request.nickname:
            among = await self.nicknames.find(experiment, request.nickname)

        def read(db: Connection) -> pb.ListAlphaEvolveProgramsResponse:
            return listing.list_programs(db, experiment.id, request, among)

        may_be_long = request.order_by or request.state_filter
        page = await self._db.read_in_thread(read) if may_be_long else read(self._db.read)
        if not request.omit_content:
            await self.add_sources(
                experiment, page.alpha_evolve_programs, allow_stale=request.allow_stale
            )
        return page

    async def add_sources(
        self,
        experiment: Experiment,
        programs: Sequence[pb.AlphaEvolveProgram],
        *,
        allow_stale: bool,
    ) -> None:
        """Gives stored programs their files as callers expect them."""
        with tolerating(allow_stale):
            await self._restore_sources(experiment, programs)
        await self._split(programs)

    async def fetch(self, experiment: Experiment, *names: str) -> dict[str, pb.AlphaEvolveProgram]:
        """Reads programs from upstream now, and caches them. Those it lacks are left out."""
        results = await asyncio.gather(*(self._get_upstream(experiment, name) for name in names))
        found = {program.name: program for program in results if program}
        # A program's GET may not be routed, which looks the same as its not existing.
        if missing := set(names) - found.keys():
            async for page in self.scan(experiment):
                found |= {program.name: program for program in page if program.name in missing}
                if missing <= found.keys():
                    break
        return found

    async def with_scoring(self, experiment: Experiment) -> Experiment:
        """Returns the experiment with its scoring, read off its seed if not launched here."""
        if experiment.scoring.metrics or not experiment.seed_name:
            return experiment
        seed = await self._get_as_stored(experiment.seed_name)
        scoring = read_scoring(seed.evaluation)
        await self._db.run(experiments.save_scoring, experiment.id, scoring, seed.content)
        return experiments.by_id(self._db.read, experiment.id)

    async def catch_up(
        self, name: str, *, allow_stale: bool = False, following: bool = False
    ) -> Experiment:
        """Lists programs if upstream's stats show that the cache lacks some.

        A caller who is `following` asks again and again, so its reads are paced. Candidates that
        nobody has scored are then no reason to list, and neither are the proxy's own results that
        may be arriving upstream at this moment.
        """
        try:
            experiment = await self._experiments.get(name, paced=following)
            stats = experiment.resource.stats if experiment.resource.HasField("stats") else None
            lacking = self._lacks(experiment.id, stats, following)
            self._metrics.cache_read("list", hit=not lacking)
            if lacking:
                key = ("list", experiment.id, str(stats), following)
                await self._tasks.share(key, lambda: self._list(experiment, stats, following))
        except ApiError:
            if not (allow_stale and (stored := self._experiments.stored(name))):
                raise
            return stored
        return experiments.by_id(self._db.read, experiment.id)

    async def scan(
        self, experiment: Experiment, *, read_ahead: bool = False
    ) -> AsyncIterator[Sequence[pb.AlphaEvolveProgram]]:
        """Yields upstream's programs page by page, caching them on the way."""
        request = pb.ListAlphaEvolveProgramsRequest(parent=experiment.name, page_size=_PAGE_SIZE)
        async for page in self._upstream.pages(
            request, pb.ListAlphaEvolveProgramsResponse, read_ahead=read_ahead
        ):
            await self.store(experiment, page.alpha_evolve_programs)
            yield page.alpha_evolve_programs

    async def store(
        self, experiment: Experiment, programs: Sequence[pb.AlphaEvolveProgram]
    ) -> None:
        def put_some(tx: Transaction) -> None:
            room = _BYTES_AT_ONCE
            while waiting and room > 0:
                put(tx, experiment, program := waiting.popleft())
                room -= program.ByteSize()

        waiting = collections.deque(programs)
        while waiting:
            await self._db.write(put_some, sync=False)

    def _lacks(
        self, experiment: int, stats: pb.AlphaEvolveExperimentStats | None, results_only: bool
    ) -> bool:
        if stats is None:
            return not results_only
        stored = experiments.by_id(self._db.read, experiment)
        on_the_way = submissions.count(self._db.read, PENDING, experiment) if results_only else 0
        if stats.evaluated_candidates_count > stored.accounts_for("completed", on_the_way):
            return True
        return not results_only and stats.candidates_count > stored.accounts_for("total")

    async def _list(
        self,
        experiment: Experiment,
        stats: pb.AlphaEvolveExperimentStats | None,
        results_only: bool,
    ) -> None:
        async with self._tasks.lock(("list", experiment.id)):
            if not self._lacks(experiment.id, stats, results_only):
                return
            first = not experiments.by_id(self._db.read, experiment.id).was_listed
            async for _ in self.scan(experiment, read_ahead=first):
                # Upstream lists the newest first, so later on a page or two will do.
                if not (first or self._lacks(experiment.id, stats, results_only)):
                    return
            if stats is not None:
                await self._db.run(experiments.note_listed, experiment.id, stats)

    async def _get_as_stored(
        self, name: str, *, allow_stale: bool = False
    ) -> pb.AlphaEvolveProgram:
        db = self._db.read
        stored = catalog.by_name(db, name)
        final = stored is not None and _is_final(stored)
        self._metrics.cache_read("program", hit=final)
        if stored and final:
            return stored
        experiment = await self._experiments.find(ExperimentName.within(name))
        name = ProgramName.under(experiment.name, ProgramName(name).id)
        with tolerating(allow_stale and stored is not None):
            if stored:
                await self.fetch(experiment, name)
            elif not await self._get_upstream(experiment, name):
                # The stats can show that it does not exist, without a walk through every page.
                await self.catch_up(experiment.name)
        if not (program := catalog.by_name(db, name)):
            raise NotFoundError(f"There is no program {name}.")
        return program

    async def _get_upstream(
        self, experiment: Experiment, name: str
    ) -> pb.AlphaEvolveProgram | None:
        async def get() -> pb.AlphaEvolveProgram | None:
            request = pb.GetAlphaEvolveProgramRequest(name=name)
            try:
                async with self._fetching:
                    program = await self._upstream.retry(request, pb.AlphaEvolveProgram)
            except ApiError as error:
                if error.transient:
                    raise
                return None  # If a list is refused too, its error is the one to give.
            await self.store(experiment, [program])
            return program

        return await self._tasks.share(("program", name), get)

    async def _restore_sources(
        self, experiment: Experiment, programs: Iterable[pb.AlphaEvolveProgram]
    ) -> None:
        """Fills in the source that was evicted, or that upstream's list left out."""
        bare = {
            program.name: program
            for program in programs
            if program.state == ProgramState.COMPLETED and not program.HasField("content")
        }
        for name, fetched in (await self.fetch(experiment, *bare)).items():
            bare[name].content.CopyFrom(fetched.content)

    async def _split(self, programs: Iterable[pb.AlphaEvolveProgram]) -> None:
        async for program in in_turns(programs):
            if looks_joined(program.content):
                found = await self._experiments.find(ExperimentName.within(program.name))
                experiment = await self.with_scoring(found)
                split_joined(program.content, experiment.seed_paths)


def put(tx: Transaction, experiment: Experiment, program: pb.AlphaEvolveProgram) -> int:
    """Caches a program from upstream, under the experiment's own spelling of its name."""
    program.name = ProgramName.under(experiment.name, id_of(program.name))
    return catalog.put(tx, experiment.id, program)


def _is_final(program: pb.AlphaEvolveProgram) -> bool:
    return program.state == ProgramState.COMPLETED and bool(program.content.files)


def _footprint(program: pb.AlphaEvolveProgram) -> int:
    return 2000 + program.ByteSize()  # A message has an arena of its own.


def tolerating(stale: bool) -> contextlib.AbstractContextManager[None]:
    """Swallows upstream's errors for a caller who will take stored data."""
    return contextlib.suppress(ApiError) if stale else contextlib.nullcontext()
