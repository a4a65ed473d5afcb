"""ProxyService."""

import math
import os
from collections.abc import AsyncIterator

from ae_grpc import v1alpha as pb
from ae_grpc.errors import InvalidArgumentError
from ae_grpc.names import LOCAL_PROJECT, EngineName, ProgramName
from ae_grpc.times import timestamp
from ae_grpc.v1alpha.proxy_service_pb2_grpc import ProxyServiceServicer
from ae_grpc.version import __version__
from ae_proxy.cache.eviction import cached_bytes
from ae_proxy.cache.experiments import Experiment
from ae_proxy.leases.ledger import LEASES, Terms, lease_from
from ae_proxy.lifetime import Lifetime
from ae_proxy.outbox.submissions import SUBMISSIONS, submission_from
from ae_proxy.proxy import Proxy
from ae_proxy.services.requests import Context, candidate_count, patience, seconds
from ae_proxy.services.scope import page_in_scope
from ae_proxy.settings import MAX_LABEL_LENGTH, MAX_LEASE
from ae_proxy.summary import summarise

# Time to hand over what is ready, even for a caller that will not wait.
_SHORTEST_WAIT = 0.1


class ProxyService(ProxyServiceServicer):
    def __init__(self, proxy: Proxy, lifetime: Lifetime) -> None:
        self._proxy = proxy
        self._lifetime = lifetime

    async def LaunchExperiment(
        self, request: pb.LaunchExperimentRequest, context: Context
    ) -> pb.Launch:
        if not (request.parent or request.experiment) and request.HasField("config"):
            if self._proxy.upstream_name != "local":
                raise InvalidArgumentError(
                    "A launch on Google needs an engine.",
                    remedy="Give --project, or set AE_PROJECT.",
                )
            request.parent = self._proxy.projects.admit(EngineName.of(LOCAL_PROJECT))
        return await self._proxy.launches.launch(request)

    async def FindLaunch(self, request: pb.FindLaunchRequest, context: Context) -> pb.Launch:
        return self._proxy.launches.find(request.task_key)

    async def LeasePrograms(
        self, request: pb.LeaseProgramsRequest, context: Context
    ) -> pb.LeaseProgramsResponse:
        terms = Terms(
            candidate_count(request.max_programs),
            seconds(request, "lease_duration", MAX_LEASE) or self._proxy.runtime.settings.lease,
            request.worker[:MAX_LABEL_LENGTH],
        )
        wait = max(_SHORTEST_WAIT, patience(context, seconds(request, "max_wait", math.inf)))
        return await self._proxy.desk.lease(
            request.parent, terms, wait, wait_while_paused=request.wait_while_paused
        )

    async def RenewLease(
        self, request: pb.RenewLeaseRequest, context: Context
    ) -> pb.RenewLeaseResponse:
        duration = seconds(request, "lease_duration", MAX_LEASE) or None
        expiry = await self._proxy.ledger.renew(
            ProgramName(request.name), request.lock_token, duration
        )
        return pb.RenewLeaseResponse(expire_time=timestamp(expiry))

    async def ReleaseLease(
        self, request: pb.ReleaseLeaseRequest, context: Context
    ) -> pb.ReleaseLeaseResponse:
        await self._proxy.ledger.release(ProgramName(request.name), request.lock_token)
        return pb.ReleaseLeaseResponse()

    async def ListLeases(
        self, request: pb.ListLeasesRequest, context: Context
    ) -> pb.ListLeasesResponse:
        rows, token = await page_in_scope(self._proxy, request, request.parent, LEASES)
        return pb.ListLeasesResponse(leases=map(lease_from, rows), next_page_token=token)

    async def RecordEvaluations(
        self, request: pb.RecordEvaluationsRequest, context: Context
    ) -> pb.RecordEvaluationsResponse:
        experiment = await self._proxy.experiments.find(request.parent)
        receipts = await self._proxy.intake.record(experiment, request.results, measured=True)
        return pb.RecordEvaluationsResponse(receipts=receipts)

    async def ListSubmissions(
        self, request: pb.ListSubmissionsRequest, context: Context
    ) -> pb.ListSubmissionsResponse:
        query = f"{SUBMISSIONS} WHERE s.state = {request.state:d}" if request.state else SUBMISSIONS
        rows, token = await page_in_scope(self._proxy, request, request.parent, query)
        return pb.ListSubmissionsResponse(
            submissions=map(submission_from, rows), next_page_token=token
        )

    async def RetrySubmission(
        self, request: pb.RetrySubmissionRequest, context: Context
    ) -> pb.Submission:
        return await self._proxy.intake.retry(ProgramName(request.name))

    def WatchExperiment(
        self, request: pb.WatchExperimentRequest, context: Context
    ) -> AsyncIterator[pb.ExperimentEvent]:
        return self._proxy.watch.events(request.name, request.cursor)

    async def GetExperimentSummary(
        self, request: pb.GetExperimentSummaryRequest, context: Context
    ) -> pb.ExperimentSummary:
        db, programs = self._proxy.runtime.db.read, self._proxy.programs
        return await summarise(db, programs, request.name, allow_stale=request.allow_stale)

    async def ListKnownExperiments(
        self, request: pb.ListKnownExperimentsRequest, context: Context
    ) -> pb.ListKnownExperimentsResponse:
        rows, token = await page_in_scope(self._proxy, request, "", "SELECT * FROM experiments")
        return pb.ListKnownExperimentsResponse(
            alpha_evolve_experiments=[Experiment(row).resource for row in rows],
            next_page_token=token,
        )

    async def GetProxyStatus(
        self, request: pb.GetProxyStatusRequest, context: Context
    ) -> pb.ProxyStatus:
        return pb.ProxyStatus(
            version=__version__,
            upstream=self._proxy.upstream_name,
            state_folder=str(self._proxy.path.parent),
            pid=os.getpid(),
            private_identity=self._lifetime.private_identity,
            cached_source_bytes=cached_bytes(self._proxy.runtime.db.read),
        )

    async def StopProxy(
        self, request: pb.StopProxyRequest, context: Context
    ) -> pb.StopProxyResponse:
        self._lifetime.stop_on_request(only_if_idle=request.only_if_idle)
        return pb.StopProxyResponse()
