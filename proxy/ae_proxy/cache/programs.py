"""The program cache. A completed program never changes, so it is fetched once."""

import asyncio
import contextlib
from collections.abc import Iterable

import cachetools

from ae_grpc import v1alpha as pb
from ae_grpc.errors import ApiError, NotFoundError
from ae_grpc.names import ExperimentName, ProgramName
from ae_grpc.states import ProgramState
from ae_proxy import scoring
from ae_proxy.cache.experiments import Experiment, Experiments, experiment_by_id
from ae_proxy.cache.joined import looks_joined, split_joined
from ae_proxy.cache.mirror import Mirror
from ae_proxy.runtime import Runtime
from ae_proxy.store import catalog, listing

_FETCHES_AT_ONCE = 16
_RECENT_BYTES = 32 << 20


class Programs:
    def __init__(self, runtime: Runtime, experiments: Experiments) -> None:
        self._runtime = runtime
        self._experiments = experiments
        self._fetching = asyncio.Semaphore(_FETCHES_AT_ONCE)
        # A query lets go of the GIL, which alone costs a busy server a quarter of its calls.
        self._recent = cachetools.FIFOCache[str, pb.AlphaEvolveProgram](_RECENT_BYTES, _footprint)
        experiments.on_forgetting.append(self._recent.clear)
        self.mirror = Mirror(runtime, experiments)

    async def get(self, name: str, *, allow_stale: bool = False) -> pb.AlphaEvolveProgram:
        """The caller must not change what this returns."""
        if program := self._recent.get(name):
            self._runtime.metrics.cache_read("program", hit=True)
            return program
        program = await self._get_as_stored(name, allow_stale=allow_stale)
        await self._split([program])
        if _is_final(program) and _footprint(program) <= _RECENT_BYTES:
            self._recent[name] = program
        return program

    async def list_page(
        self, request: pb.ListAlphaEvolveProgramsRequest
    ) -> pb.ListAlphaEvolveProgramsResponse:
        experiment = await self.mirror.catch_up(request.parent, allow_stale=request.allow_stale)
        page = listing.list_programs(self._runtime.db.read, experiment.id, request)
        if not request.omit_content:
            programs = page.alpha_evolve_programs
            with tolerating(request.allow_stale):
                await self._restore_sources(experiment, programs)
            await self._split(programs)
        return page

    async def fetch(self, experiment: Experiment, *names: str) -> dict[str, pb.AlphaEvolveProgram]:
        """Reads programs from upstream now, and caches them. Those it lacks are left out."""
        results = await asyncio.gather(*(self._get_upstream(experiment, name) for name in names))
        found = {program.name: program for program in results if program}
        # A program's GET may not be routed, which looks the same as its not existing.
        if missing := set(names) - found.keys():
            async for page in self.mirror.scan(experiment):
                found |= {program.name: program for program in page if program.name in missing}
                if missing <= found.keys():
                    break
        return found

    async def with_scoring(self, experiment: Experiment) -> Experiment:
        """Returns the experiment with its scoring, read off its seed if nobody launched it."""
        if experiment.scoring.metrics or not experiment.seed_name:
            return experiment
        seed = await self._get_as_stored(experiment.seed_name)
        inferred = scoring.infer(seed.evaluation)
        await self._runtime.db.write(
            lambda tx: scoring.save(tx, experiment.id, inferred, seed.content)
        )
        return experiment_by_id(self._runtime.db.read, experiment.id)

    async def _get_as_stored(
        self, name: str, *, allow_stale: bool = False
    ) -> pb.AlphaEvolveProgram:
        db = self._runtime.db.read
        stored = catalog.by_name(db, name)
        final = stored is not None and _is_final(stored)
        self._runtime.metrics.cache_read("program", hit=final)
        if stored and final:
            return stored
        experiment = await self._experiments.find(ExperimentName.within(name))
        name = ProgramName.under(experiment.name, ProgramName(name).id)
        with tolerating(allow_stale and stored is not None):
            if stored:
                await self.fetch(experiment, name)
            elif not await self._get_upstream(experiment, name):
                # The stats can rule a stranger out without a walk through every page.
                await self.mirror.catch_up(experiment.name)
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
                    program = await self._runtime.upstream.retry(request, pb.AlphaEvolveProgram)
            except ApiError as error:
                if error.transient:
                    raise
                return None  # If a list is refused too, its error is the one to give.
            await self.mirror.store(experiment, [program])
            return program

        return await self._runtime.tasks.share(("program", name), get)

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
        for program in programs:
            if looks_joined(program.content):
                found = await self._experiments.find(ExperimentName.within(program.name))
                experiment = await self.with_scoring(found)
                split_joined(program.content, experiment.seed_paths)


def _is_final(program: pb.AlphaEvolveProgram) -> bool:
    return program.state == ProgramState.COMPLETED and bool(program.content.files)


def _footprint(program: pb.AlphaEvolveProgram) -> int:
    return 2000 + program.ByteSize()  # A message has an arena of its own.


def tolerating(stale: bool) -> contextlib.AbstractContextManager[None]:
    """Swallows upstream's errors for a caller who will take stored data."""
    return contextlib.suppress(ApiError) if stale else contextlib.nullcontext()
