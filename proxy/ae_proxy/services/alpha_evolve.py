"""AlphaEvolveService."""

from google.longrunning.operations_proto_pb2 import Operation
from google.protobuf.empty_pb2 import Empty

from ae_grpc import v1alpha as pb
from ae_grpc.errors import PermissionDeniedError
from ae_grpc.names import ExperimentName, ProgramName, SessionName
from ae_grpc.v1alpha.alpha_evolve_service_pb2_grpc import AlphaEvolveServiceServicer
from ae_proxy.access.callers import own_token
from ae_proxy.base.settings import ACQUIRE_LEASE
from ae_proxy.leases.ledger import Terms
from ae_proxy.leases.roster import Caller
from ae_proxy.services.proxy import Proxy
from ae_proxy.services.requests import Context, RestContext, candidate_count, patience


class AlphaEvolveService(AlphaEvolveServiceServicer):
    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy

    async def CreateAlphaEvolveExperiment(
        self, request: pb.CreateAlphaEvolveExperimentRequest, context: Context
    ) -> pb.AlphaEvolveExperiment:
        config = request.alpha_evolve_experiment.config
        return await self._proxy.ownership.create(SessionName(request.parent), config)

    async def GetAlphaEvolveExperiment(
        self, request: pb.GetAlphaEvolveExperimentRequest, context: Context
    ) -> pb.AlphaEvolveExperiment:
        experiment = await self._proxy.experiments.get(
            request.name, allow_stale=request.allow_stale, paced=request.paced
        )
        return experiment.describe()

    async def ListAlphaEvolveExperiments(
        self, request: pb.ListAlphaEvolveExperimentsRequest, context: Context
    ) -> pb.ListAlphaEvolveExperimentsResponse:
        proxy, owner, labels = self._proxy, request.owner, dict(request.labels)
        request.ClearField("owner")  # Google has neither.
        request.ClearField("labels")
        page = await proxy.resources.list_experiments(request)
        listed = map(proxy.experiments.annotated, page.alpha_evolve_experiments)
        return pb.ListAlphaEvolveExperimentsResponse(
            alpha_evolve_experiments=proxy.ownership.select(listed, owner, labels),
            next_page_token=page.next_page_token,
            unreachable=page.unreachable,
        )

    async def DeleteAlphaEvolveExperimentAndPrograms(
        self, request: pb.DeleteAlphaEvolveExperimentAndProgramsRequest, context: Context
    ) -> Empty:
        return await self._proxy.deleting.delete(ExperimentName(request.name))

    async def StartExperiment(
        self, request: pb.StartExperimentRequest, context: Context
    ) -> Operation:
        request.ClearField("initial_program")
        await self._proxy.ownership.claim(request.name)
        return await self._proxy.budgets.start(request)

    async def ResumeExperiment(
        self, request: pb.ResumeExperimentRequest, context: Context
    ) -> Operation:
        await self._proxy.ownership.claim(request.name)
        return await self._proxy.budgets.resume(request)

    async def CreateAlphaEvolveProgram(
        self, request: pb.CreateAlphaEvolveProgramRequest, context: Context
    ) -> pb.AlphaEvolveProgram:
        return await self._proxy.resources.create_program(
            request.parent, request.alpha_evolve_program
        )

    async def GetAlphaEvolveProgram(
        self, request: pb.GetAlphaEvolveProgramRequest, context: Context
    ) -> pb.AlphaEvolveProgram:
        if (token := own_token()).role == pb.Role.ROLE_WORKER:
            name = ExperimentName.within(ProgramName(request.name))
            if request.name != (await self._proxy.experiments.find(name)).seed_name:
                raise PermissionDeniedError(
                    f"The token {token.id} is a worker's, and may read no program but the seed.",
                    pb.ErrorReason.ERROR_REASON_ROLE_TOO_LOW,
                )
        return await self._proxy.programs.get(request.name, allow_stale=request.allow_stale)

    async def ListAlphaEvolvePrograms(
        self, request: pb.ListAlphaEvolveProgramsRequest, context: Context
    ) -> pb.ListAlphaEvolveProgramsResponse:
        # Google's own examples ask for `score desc` whatever their metrics, and then sort.
        strict = not isinstance(context, RestContext)
        return await self._proxy.programs.list_page(request, strict=strict)

    async def AcquirePrograms(
        self, request: pb.AcquireProgramsRequest, context: Context
    ) -> pb.AcquireProgramsResponse:
        terms = Terms(candidate_count(request.desired_programs_count), ACQUIRE_LEASE)
        caller = Caller((await self._proxy.experiments.find(request.parent)).id, "", "")
        with self._proxy.waiting(), self._proxy.roster.attending(caller):
            programs = await self._proxy.queue.acquire(request.parent, terms)
        for each in programs:  # Google's own clients must get what Google would send.
            each.ClearField("task_version")
        return pb.AcquireProgramsResponse(programs=programs)

    async def SubmitProgramsEvaluations(
        self, request: pb.SubmitProgramsEvaluationsRequest, context: Context
    ) -> pb.SubmitProgramsEvaluationsResponse:
        proxy = self._proxy
        experiment = await proxy.experiments.find(request.parent)
        results = [
            pb.Result(program=each.program, lock_token=each.lock_token, evaluation=each.evaluation)
            for each in request.evaluation_submissions
        ]
        with proxy.waiting():
            receipts = await proxy.intake.record(experiment, results, measured=False)
            await proxy.intake.confirm(experiment.id, receipts, patience(context))
        return pb.SubmitProgramsEvaluationsResponse()
