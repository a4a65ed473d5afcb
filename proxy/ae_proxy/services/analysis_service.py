"""AnalysisService."""

from ae_grpc import v1alpha as pb
from ae_grpc.api.scores import main_metric, with_measurements
from ae_grpc.errors import InvalidArgumentError
from ae_grpc.v1alpha.analysis_service_pb2_grpc import AnalysisServiceServicer
from ae_proxy.analysis.curve import progress_of
from ae_proxy.analysis.pareto import Fronts
from ae_proxy.analysis.search import count_causes, search
from ae_proxy.analysis.timelines import Timelines
from ae_proxy.services.proxy import Proxy
from ae_proxy.services.requests import Context

_MAX_SAMPLE = 10_000
_MAX_METRICS = 8
_MAX_TEXT = 1000


class AnalysisService(AnalysisServiceServicer):
    def __init__(self, proxy: Proxy) -> None:
        self._db = proxy.db.read
        self._current = proxy.progress.current
        self._timelines = Timelines(self._db, proxy.tasks)
        self._fronts = Fronts(self._db)

    async def GetProgress(self, request: pb.GetProgressRequest, context: Context) -> pb.Progress:
        if not 0 <= request.sample_size <= _MAX_SAMPLE:
            raise InvalidArgumentError(f"sample_size must be from 0 to {_MAX_SAMPLE}.")
        experiment, scoring = await self._current(
            request.name, request.allow_stale, [request.metric]
        )
        timeline = await self._timelines.scores(
            experiment.id, request.metric or main_metric(scoring)
        )
        return await progress_of(self._db, experiment, scoring, timeline, request.sample_size)

    async def ListParetoFront(
        self, request: pb.ListParetoFrontRequest, context: Context
    ) -> pb.ListParetoFrontResponse:
        if len(request.metrics) > _MAX_METRICS:
            raise InvalidArgumentError(f"Name up to {_MAX_METRICS} metrics.")
        experiment, scoring = await self._current(
            request.parent, request.allow_stale, request.metrics
        )
        metrics = tuple(request.metrics) or tuple(each.name for each in scoring.metrics)
        programs, token = await self._fronts.page(experiment, metrics, request)
        return pb.ListParetoFrontResponse(
            programs=[with_measurements(each, scoring) for each in programs], next_page_token=token
        )

    async def SummarizeFailures(
        self, request: pb.SummarizeFailuresRequest, context: Context
    ) -> pb.SummarizeFailuresResponse:
        experiment, _ = await self._current(request.name, request.allow_stale)
        return count_causes(self._db, await self._timelines.failures(experiment.id))

    async def SearchPrograms(
        self, request: pb.SearchProgramsRequest, context: Context
    ) -> pb.SearchProgramsResponse:
        if len(request.text) > _MAX_TEXT:
            raise InvalidArgumentError(f"The text is over {_MAX_TEXT} characters.")
        experiment, scoring = await self._current(request.parent, request.allow_stale)
        if request.failed or request.cause:
            failures = await self._timelines.failures(experiment.id)
            chosen = [each for each in failures if request.cause in ("", each[2])]
            return await search(self._db, chosen, scoring, request)
        everything = await self._timelines.scores(experiment.id, main_metric(scoring))
        return await search(self._db, everything, scoring, request)
