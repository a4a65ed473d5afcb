"""Creating and listing upstream's resources, each change exactly once."""

import asyncio
import functools
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.errors import (
    ApiError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    UnimplementedError,
)
from ae_grpc.names import ANY, EngineName, ExperimentName, SessionName
from ae_proxy.base.tasks import Tasks
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.cache.programs import ProgramCache
from ae_proxy.upstream.gateway import Gateway

_LISTS_AT_ONCE = 16
_SESSIONS_A_PAGE = 1000  # The most that Google gives.
# Google may say any of these of an ID that it does not know. If it means more, a create will fail.
_NO_SUCH_SESSION = (
    NotFoundError,
    InvalidArgumentError,
    PermissionDeniedError,
    FailedPreconditionError,
)


def session_id_from(number: int) -> str:
    """Returns digits within 63 bits, which is how Google's own session IDs look."""
    return str(10**18 + number % (8 * 10**18))


def new_session_id() -> str:
    return session_id_from(secrets.randbits(128))


@dataclass
class Resources:
    """Its changes run as the proxy's own tasks, so the cache follows even if the caller leaves."""

    _upstream: Gateway
    _experiments: ExperimentCache
    _programs: ProgramCache
    _tasks: Tasks

    def __post_init__(self) -> None:
        self._listing = asyncio.Semaphore(_LISTS_AT_ONCE)

    async def find_session(self, name: str) -> pb.Session | None:
        try:
            return await self._upstream.retry(pb.GetSessionRequest(name=name), pb.Session)
        except _NO_SUCH_SESSION:
            return None

    async def search_sessions(
        self, engine: str, matches: Callable[[pb.Session], bool]
    ) -> pb.Session | None:
        """Returns the oldest that matches, so that all who search agree."""
        request = pb.ListSessionsRequest(parent=engine, page_size=_SESSIONS_A_PAGE)
        try:
            pages = self._upstream.pages(request, pb.ListSessionsResponse)
            found = [each async for page in pages for each in page.sessions if matches(each)]
        except (*_NO_SUCH_SESSION, UnimplementedError):
            return None
        return min(found, key=lambda e: (e.start_time.ToNanoseconds(), e.name), default=None)

    async def create_session(
        self,
        request: pb.CreateSessionRequest,
        look_up: Callable[[], Awaitable[pb.Session | None]] | None = None,
    ) -> pb.Session:
        """`look_up` finds the session after a lost reply. Without it, a known ID has to."""
        if not look_up:
            request.session_id = request.session_id or new_session_id()
            name = SessionName.under(EngineName(request.parent), request.session_id)
            look_up = functools.partial(self.find_session, name)
        return await self._upstream.retry(request, pb.Session, look_up)

    async def experiments_in(self, session: str) -> list[pb.AlphaEvolveExperiment]:
        request = pb.ListAlphaEvolveExperimentsRequest(parent=session)
        async with self._listing:
            pages = self._upstream.pages(request, pb.ListAlphaEvolveExperimentsResponse)
            found = [each async for page in pages for each in page.alpha_evolve_experiments]
        await self._experiments.remember(*found)
        return found

    async def list_experiments(
        self, request: pb.ListAlphaEvolveExperimentsRequest
    ) -> pb.ListAlphaEvolveExperimentsResponse:
        if SessionName(request.parent).id != ANY:
            request.ClearField("return_partial_success")  # Google does not have it.
            page = await self._upstream.retry(request, pb.ListAlphaEvolveExperimentsResponse)
            await self._experiments.remember(*page.alpha_evolve_experiments)
            return page
        sessions = await self._upstream.retry(
            pb.ListSessionsRequest(
                parent=EngineName.within(request.parent),
                page_size=request.page_size,
                page_token=request.page_token,
            ),
            pb.ListSessionsResponse,
        )
        page = pb.ListAlphaEvolveExperimentsResponse(next_page_token=sessions.next_page_token)
        names = [each.name for each in sessions.sessions]
        outcomes = await asyncio.gather(*map(self.experiments_in, names), return_exceptions=True)
        # An outage or an expired login that hides every session is no partial success.
        down = all(isinstance(each, ApiError) and each.recoverable for each in outcomes)
        for name, outcome in zip(names, outcomes, strict=True):
            if not isinstance(outcome, BaseException):
                page.alpha_evolve_experiments.extend(outcome)
            elif isinstance(outcome, NotFoundError):
                continue  # It was deleted just now.
            elif isinstance(outcome, ApiError) and request.return_partial_success and not down:
                page.unreachable.append(name)
            else:
                raise outcome
        return page

    async def create_experiment(
        self, session: str, config: pb.AlphaEvolveExperimentConfig
    ) -> pb.AlphaEvolveExperiment:
        request = pb.CreateAlphaEvolveExperimentRequest(parent=session)
        request.alpha_evolve_experiment.config.CopyFrom(config)

        async def create() -> pb.AlphaEvolveExperiment:
            async with self._tasks.lock(("create", session)):
                before = {each.name for each in await self.experiments_in(session)}

                async def look_up() -> pb.AlphaEvolveExperiment | None:
                    new = (e for e in await self.experiments_in(session) if e.name not in before)
                    return next((each for each in new if each.config.title == config.title), None)

                created = await self._upstream.retry(request, pb.AlphaEvolveExperiment, look_up)
            await self._experiments.remember(created)
            return created

        return await self._tasks.share(object(), create)

    async def create_program(
        self, parent: str, given: pb.AlphaEvolveProgram
    ) -> pb.AlphaEvolveProgram:
        experiment = await self._experiments.find(ExperimentName(parent))
        seed = pb.AlphaEvolveProgram(content=given.content, evaluation=given.evaluation)
        request = pb.CreateAlphaEvolveProgramRequest(
            parent=experiment.name, alpha_evolve_program=seed
        )

        async def look_up() -> pb.AlphaEvolveProgram | None:
            async for page in self._programs.scan(experiment):
                for program in page:
                    if not program.parent_programs and _texts(program) in (_texts(seed), []):
                        return program
            return None

        async def create() -> pb.AlphaEvolveProgram:
            try:
                program = await self._upstream.retry(request, pb.AlphaEvolveProgram, look_up)
            finally:
                self._experiments.mark_changed(experiment.name)
            program.ClearField("lock_token")
            await self._programs.store(experiment, [program])
            return program

        return await self._tasks.share(object(), create)


def _texts(program: pb.AlphaEvolveProgram) -> list[str]:
    return [file.content for file in program.content.files]
