"""Keeping the cached programs of an experiment complete, with as few lists as possible."""

from collections.abc import AsyncIterator, Sequence

from ae_grpc import v1alpha as pb
from ae_grpc.errors import ApiError
from ae_grpc.names import ProgramName, id_of
from ae_proxy.cache.experiments import Experiment, Experiments, experiment_by_id
from ae_proxy.outbox.submissions import PENDING, count_submissions
from ae_proxy.runtime import Runtime
from ae_proxy.store import catalog
from ae_proxy.store.connection import Transaction

_PAGE_SIZE = 100  # Google has not published its largest page. Its own clients use this.


class Mirror:
    def __init__(self, runtime: Runtime, experiments: Experiments) -> None:
        self._runtime = runtime
        self._experiments = experiments

    async def catch_up(
        self, name: str, *, allow_stale: bool = False, results_only: bool = False
    ) -> Experiment:
        """Lists programs if upstream's stats show that the cache lacks some.

        With `results_only`, candidates that nobody has scored are no reason to list, and neither
        are the proxy's own results that may be arriving upstream at this moment.
        """
        try:
            experiment = await self._experiments.get(name)
            stats = experiment.resource.stats if experiment.resource.HasField("stats") else None
            lacking = self._lacks(experiment.id, stats, results_only)
            self._runtime.metrics.cache_read("list", hit=not lacking)
            if lacking:
                key = ("list", experiment.id, str(stats), results_only)
                await self._runtime.tasks.share(
                    key, lambda: self._list(experiment, stats, results_only)
                )
        except ApiError:
            if not (allow_stale and (stored := self._experiments.stored(name))):
                raise
            return stored
        return experiment_by_id(self._runtime.db.read, experiment.id)

    async def scan(
        self, experiment: Experiment, *, read_ahead: bool = False
    ) -> AsyncIterator[Sequence[pb.AlphaEvolveProgram]]:
        """Yields upstream's programs page by page, caching them on the way."""
        request = pb.ListAlphaEvolveProgramsRequest(parent=experiment.name, page_size=_PAGE_SIZE)
        async for page in self._runtime.upstream.pages(
            request, pb.ListAlphaEvolveProgramsResponse, read_ahead=read_ahead
        ):
            await self.store(experiment, page.alpha_evolve_programs)
            yield page.alpha_evolve_programs

    async def store(
        self, experiment: Experiment, programs: Sequence[pb.AlphaEvolveProgram]
    ) -> None:
        await self._runtime.db.write(
            lambda tx: [self.put(tx, experiment, each) for each in programs], sync=False
        )

    def put(self, tx: Transaction, experiment: Experiment, program: pb.AlphaEvolveProgram) -> int:
        """Caches a program from upstream, under the experiment's own spelling of its name."""
        program.name = ProgramName.under(experiment.name, id_of(program.name))
        self._runtime.signals.notify_on_commit(tx, experiment.id)
        return catalog.put(tx, experiment.id, program)

    def _lacks(
        self, experiment: int, stats: pb.AlphaEvolveExperimentStats | None, results_only: bool
    ) -> bool:
        if stats is None:
            return not results_only
        db = self._runtime.db.read
        row = experiment_by_id(db, experiment).row

        def behind(tally: str, upstream: int, on_the_way: int = 0) -> bool:
            # Stats can count what no list shows, so the same stats never cause a second list.
            cached = row[tally] - row[f"uncounted_{tally}"] + on_the_way
            return bool(upstream > max(cached, row[f"listed_{tally}"]))

        if results_only:
            on_the_way = count_submissions(db, experiment, PENDING)
            return behind("completed", stats.evaluated_candidates_count, on_the_way)
        return behind("completed", stats.evaluated_candidates_count) or behind(
            "total", stats.candidates_count
        )

    async def _list(
        self,
        experiment: Experiment,
        stats: pb.AlphaEvolveExperimentStats | None,
        results_only: bool,
    ) -> None:
        async with self._runtime.tasks.lock(("list", experiment.id)):
            if not self._lacks(experiment.id, stats, results_only):
                return
            first = experiment_by_id(self._runtime.db.read, experiment.id).row["listed_total"] < 0
            async for _ in self.scan(experiment, read_ahead=first):
                # Upstream lists the newest first, so later on a page or two will do.
                if not (first or self._lacks(experiment.id, stats, results_only)):
                    return
            if stats is not None:
                # The stats are older than the list, so if they cover it they must count the seed.
                await self._runtime.db.run(
                    """UPDATE experiments SET listed_total = ?1, listed_completed = ?2,
                    uncounted_total = uncounted_total AND total > ?1,
                    uncounted_completed = uncounted_completed AND completed > ?2 WHERE id = ?3""",
                    stats.candidates_count, stats.evaluated_candidates_count, experiment.id,
                )  # fmt: skip
