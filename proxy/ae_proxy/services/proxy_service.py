"""ProxyService."""

import contextlib
import functools
import math
import os
from collections.abc import AsyncIterator

from google.longrunning.operations_proto_pb2 import Operation

from ae_grpc import __version__
from ae_grpc import v1alpha as pb
from ae_grpc.api.comparison import MAX_RUNS, compare
from ae_grpc.api.fields import timestamp
from ae_grpc.api.state_folder import StateFolder
from ae_grpc.errors import InvalidArgumentError
from ae_grpc.names import EngineName, ExperimentName, ProgramName
from ae_grpc.v1alpha.proxy_service_pb2_grpc import ProxyServiceServicer
from ae_proxy.base.settings import MAX_LABEL_LENGTH, MAX_LEASE
from ae_proxy.leases.ledger import Terms
from ae_proxy.services import backups
from ae_proxy.services.lifetime import Lifetime
from ae_proxy.services.proxy import Proxy
from ae_proxy.services.requests import Context, candidate_count, patience, seconds
from ae_proxy.store import candidates, experiments, submissions

# Time to hand over what is ready, even for a caller that will not wait.
_SHORTEST_WAIT = 0.1


class ProxyService(ProxyServiceServicer):
    def __init__(self, proxy: Proxy, lifetime: Lifetime) -> None:
        self._proxy = proxy
        self._lifetime = lifetime

    async def LaunchExperiment(
        self, request: pb.LaunchExperimentRequest, context: Context
    ) -> pb.Launch:
        return await self._proxy.launches.launch(request)

    async def BeginLaunch(self, request: pb.BeginLaunchRequest, context: Context) -> Operation:
        return await self._proxy.launch_operations.begin(request.launch)

    async def FindLaunch(self, request: pb.FindLaunchRequest, context: Context) -> pb.Launch:
        if request.request_id:
            return await self._proxy.launches.find(request.request_id, request.parent)
        return self._proxy.launches.latest_of_task(request.task_key)

    async def LeasePrograms(
        self, request: pb.LeaseProgramsRequest, context: Context
    ) -> pb.LeaseProgramsResponse:
        terms = Terms(
            candidate_count(request.max_programs),
            seconds(request, "lease_duration", MAX_LEASE) or self._proxy.settings.lease,
            request.worker[:MAX_LABEL_LENGTH],
        )
        wait = max(_SHORTEST_WAIT, patience(context, seconds(request, "max_wait", math.inf)))
        if bool(request.parent) == bool(request.labels):
            raise InvalidArgumentError("Give either an experiment as `parent`, or `labels`.")
        with self._proxy.waiting():
            if request.labels:
                excluded = frozenset(request.excluded_experiments)
                return await self._proxy.pool.lease(
                    request.labels, excluded, terms, wait, context.peer()
                )
            return await self._proxy.admission.lease(
                request.parent,
                terms,
                wait,
                context.peer(),
                wait_while_paused=request.wait_while_paused,
            )

    async def RenewLease(
        self, request: pb.RenewLeaseRequest, context: Context
    ) -> pb.RenewLeaseResponse:
        duration = seconds(request, "lease_duration", MAX_LEASE) or None
        expiry = await self._proxy.ledger.renew(
            ProgramName(request.name), request.lock_token, duration
        )
        stop = (await self._proxy.experiments.find(ExperimentName.within(request.name))).stop
        cancel = bool(stop and stop.cancel_evaluations)
        return pb.RenewLeaseResponse(expire_time=timestamp(expiry), cancel=cancel)

    async def ReleaseLease(
        self, request: pb.ReleaseLeaseRequest, context: Context
    ) -> pb.ReleaseLeaseResponse:
        await self._proxy.ledger.release(ProgramName(request.name), request.lock_token)
        return pb.ReleaseLeaseResponse()

    async def ListLeases(
        self, request: pb.ListLeasesRequest, context: Context
    ) -> pb.ListLeasesResponse:
        proxy = self._proxy
        found, token = candidates.page(proxy.db.read, request, await proxy.row_of(request.parent))
        allowed = (each for each in found if proxy.scope.sees(each.program))
        return pb.ListLeasesResponse(leases=allowed, next_page_token=token)

    async def RecordEvaluations(
        self, request: pb.RecordEvaluationsRequest, context: Context
    ) -> pb.RecordEvaluationsResponse:
        experiment = await self._proxy.experiments.find(request.parent)
        judge = functools.partial(self._proxy.roster.judge, address=context.peer())
        receipts = await self._proxy.intake.record(
            experiment, request.results, measured=True, judge=judge
        )
        return pb.RecordEvaluationsResponse(receipts=receipts)

    async def ListSubmissions(
        self, request: pb.ListSubmissionsRequest, context: Context
    ) -> pb.ListSubmissionsResponse:
        proxy, scope = self._proxy, await self._proxy.row_of(request.parent)
        found, token = submissions.page(proxy.db.read, request, scope, request.state)
        allowed = (each for each in found if proxy.scope.sees(each.program))
        return pb.ListSubmissionsResponse(submissions=allowed, next_page_token=token)

    async def RetrySubmission(
        self, request: pb.RetrySubmissionRequest, context: Context
    ) -> pb.Submission:
        submission = await self._proxy.intake.retry(ProgramName(request.name))
        self._proxy.end_waits()
        return submission

    async def EndWaits(self, request: pb.EndWaitsRequest, context: Context) -> pb.EndWaitsResponse:
        self._proxy.end_waits()
        return pb.EndWaitsResponse(pending_count=await self._proxy.db.run(submissions.hurry_all))

    async def WatchExperiment(
        self, request: pb.WatchExperimentRequest, context: Context
    ) -> AsyncIterator[pb.ExperimentEvent]:
        with self._proxy.waiting():
            async for event in self._proxy.progress.events(request.name, request.cursor):
                yield event

    async def GetExperimentSummary(
        self, request: pb.GetExperimentSummaryRequest, context: Context
    ) -> pb.ExperimentSummary:
        return await self._proxy.summary(request.name, allow_stale=request.allow_stale)

    async def ListBestPrograms(
        self, request: pb.ListBestProgramsRequest, context: Context
    ) -> pb.ListBestProgramsResponse:
        return await self._proxy.progress.best(request)

    async def StopExperiment(
        self, request: pb.StopExperimentRequest, context: Context
    ) -> pb.AlphaEvolveExperiment:
        return await self._proxy.budgets.stop(request.name)

    async def SetBudget(self, request: pb.SetBudgetRequest, context: Context) -> pb.Budget:
        return await self._proxy.budgets.set(request.name, request.budget)

    async def SetLabels(
        self, request: pb.SetLabelsRequest, context: Context
    ) -> pb.AlphaEvolveExperiment:
        return await self._proxy.ownership.set_labels(request)

    async def RecordVerification(
        self, request: pb.RecordVerificationRequest, context: Context
    ) -> pb.Verification:
        return await self._proxy.progress.verify(request.name, request.verification)

    async def ChooseOrigin(self, request: pb.ChooseOriginRequest, context: Context) -> pb.Origin:
        return await self._proxy.origins.choose(request.name, request.max_programs)

    async def GetOrigin(self, request: pb.GetOriginRequest, context: Context) -> pb.Origin:
        return await self._proxy.origins.get(request.name)

    async def ListAncestors(
        self, request: pb.ListAncestorsRequest, context: Context
    ) -> pb.ListAncestorsResponse:
        return await self._proxy.origins.ancestors(request)

    async def CompareExperiments(
        self, request: pb.CompareExperimentsRequest, context: Context
    ) -> pb.CompareExperimentsResponse:
        if not 0 < len(request.names) <= MAX_RUNS:
            raise InvalidArgumentError(f"Name 1 to {MAX_RUNS} experiments.")
        proxy, stale = self._proxy, request.allow_stale
        names = [proxy.scope.admit(ExperimentName(each)) for each in request.names]
        return compare([await proxy.summary(each, allow_stale=stale) for each in names])

    async def ListAttempts(
        self, request: pb.ListAttemptsRequest, context: Context
    ) -> pb.ListAttemptsResponse:
        return await self._proxy.ask_engine(request, pb.ListAttemptsResponse)

    async def SummarizeAttempts(
        self, request: pb.SummarizeAttemptsRequest, context: Context
    ) -> pb.SummarizeAttemptsResponse:
        return await self._proxy.ask_engine(request, pb.SummarizeAttemptsResponse)

    async def ListKnownExperiments(
        self, request: pb.ListKnownExperimentsRequest, context: Context
    ) -> pb.ListKnownExperimentsResponse:
        found, token = experiments.page(self._proxy.db.read, request)
        if request.parent:
            engine = EngineName(request.parent)
            found = [each for each in found if EngineName.within(each.name) == engine]
        found = self._proxy.ownership.select(found, request.owner, request.labels)
        return pb.ListKnownExperimentsResponse(
            alpha_evolve_experiments=found, next_page_token=token
        )

    async def GetProxyStatus(
        self, request: pb.GetProxyStatusRequest, context: Context
    ) -> pb.ProxyStatus:
        return pb.ProxyStatus(
            version=__version__,
            upstream=self._proxy.upstream.name,
            state_folder=str(self._proxy.path.parent),
            pid=os.getpid(),
            private_identity=self._lifetime.private_identity,
            cached_source_bytes=experiments.source_bytes(self._proxy.db.read),
            credentials_problem=self._proxy.upstream.credentials_problem,
        )

    async def DownloadBackup(
        self, request: pb.DownloadBackupRequest, context: Context
    ) -> AsyncIterator[pb.BackupChunk]:
        async with contextlib.aclosing(
            backups.stream(StateFolder(self._proxy.path.parent))
        ) as chunks:
            async for chunk in chunks:
                yield pb.BackupChunk(data=chunk)

    async def StopProxy(
        self, request: pb.StopProxyRequest, context: Context
    ) -> pb.StopProxyResponse:
        self._lifetime.stop_on_request(only_if_idle=request.only_if_idle)
        return pb.StopProxyResponse()
