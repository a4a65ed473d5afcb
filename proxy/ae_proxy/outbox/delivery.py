"""Getting results upstream: which go now, and what each answer means."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ENDED, ExperimentState, ProgramState
from ae_grpc.api.scores import EXACT_LABEL, floats_of
from ae_grpc.errors import (
    AlreadyExistsError,
    ApiError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.base.database import Database
from ae_proxy.base.settings import Clock, Settings
from ae_proxy.base.tasks import Supervisor
from ae_proxy.cache.experiments import ExperimentCache
from ae_proxy.cache.programs import ProgramCache
from ae_proxy.store import experiments, submissions
from ae_proxy.store.experiments import Experiment
from ae_proxy.store.submissions import OUTBOX, Submission
from ae_proxy.telemetry.traces import Traces
from ae_proxy.upstream.gateway import Gateway

_log = logging.getLogger(__name__)

# Called once upstream has accepted a result, so that the next need not wait until that is noted.
# It says whether there is a next.
PassTurn = Callable[[], bool]

_LONGEST_SLEEP = 60.0  # Seconds. A new result wakes the courier sooner.
# Answers that can mean "stored already", since Google has not said how it answers a repeat.
_AMBIGUOUS = (FailedPreconditionError, InvalidArgumentError, NotFoundError, AlreadyExistsError)
# Answers that rule out its having been stored.
_TURNED_AWAY = (
    ErrorReason.ERROR_REASON_UPSTREAM_QUOTA,
    ErrorReason.ERROR_REASON_BAD_CREDENTIALS,
    ErrorReason.ERROR_REASON_MISSING_ROLE,
    ErrorReason.ERROR_REASON_QUOTA_PROJECT,
)


@dataclass
class Courier:
    """Starts each result that is due. Only those of the same experiment take turns."""

    _db: Database
    _delivery: "Delivery"
    _supervisor: Supervisor
    _settings: Settings
    _clock: Clock

    def __post_init__(self) -> None:
        self._in_flight: dict[int, asyncio.Task[None]] = {}  # By submission.
        self._held_until: dict[int, float] = {}  # By experiment, while upstream wants no calls.

    async def send_due(self) -> float:
        """One pass. Returns the seconds until more falls due."""
        now, soonest = self._clock(), _LONGEST_SLEEP
        for submission, experiment, due in submissions.schedule(self._db.read):
            if submission in self._in_flight:
                continue
            if (wait := max(due, self._held_until.get(experiment, 0)) - now) > 0:
                soonest = min(soonest, wait)
            else:
                self._start(submission, experiment)
        return soonest

    def end_holds(self) -> None:
        self._held_until.clear()
        self._db.signals.notify(OUTBOX)

    async def flush(self) -> None:
        """Returns once nothing is due or in flight."""
        await self.send_due()
        while self._in_flight:
            await asyncio.wait(self._in_flight.values(), return_when=asyncio.FIRST_COMPLETED)
            await self.send_due()

    def _start(self, submission: int, experiment: int) -> None:
        def ended(_: object) -> None:
            del self._in_flight[submission]
            self._db.signals.notify(OUTBOX)

        send = functools.partial(self._send, submission, experiment)
        self._in_flight[submission] = self._supervisor.start("delivery", send, key=submission)
        self._in_flight[submission].add_done_callback(ended)

    async def _send(self, submission: int, experiment: int) -> None:
        turn = self._supervisor.tasks.lock(
            ("submit", experiment), self._settings.submit_concurrency
        )
        await turn.acquire()
        with contextlib.ExitStack() as holding:
            holding.callback(turn.release)
            if self._held_until.get(experiment, 0) > self._clock():
                return

            def pass_turn() -> bool:
                holding.close()
                return turn.locked()

            try:
                hold = await self._delivery.attempt(submission, pass_turn)
            except ApiError:  # It could not even note its failure, as on a full disk.
                hold = self._settings.backoff.delay(4)
            if hold:
                self._held_until[experiment] = self._clock() + hold


@dataclass
class Delivery:
    _db: Database
    _upstream: Gateway
    _experiments: ExperimentCache
    _programs: ProgramCache
    _traces: Traces
    _settings: Settings
    _clock: Clock

    async def attempt(self, submission: int, pass_turn: PassTurn) -> float:
        """Moves a submission on by one step. Returns the seconds that upstream wants no calls."""
        if not (result := submissions.if_pending(self._db.read, submission)):
            return 0
        with self._traces.delivering(result.name):
            return await self._advance(result, pass_turn)

    async def _advance(self, result: Submission, pass_turn: PassTurn) -> float:
        experiment = experiments.by_id(self._db.read, result.experiment)
        in_doubt = result.in_doubt
        try:
            if in_doubt and await self._settle_if_stored(experiment, result):
                return 0
            in_doubt = False
            if pause := await self._lasting_pause(experiment, result):
                await self._postpone(result, pause)
            else:
                await self._submit(experiment, result, pass_turn)
        except ApiError as error:
            if error.reason == ErrorReason.ERROR_REASON_STORAGE_FAILED:
                raise
            in_doubt = in_doubt or error.reason not in _TURNED_AWAY
            await self._postpone(result, error, in_doubt=in_doubt)
            return error.retry_after
        return 0

    async def _lasting_pause(self, experiment: Experiment, result: Submission) -> ApiError | None:
        """Returns the last attempt's error, if that was a pause which has not ended."""
        error = result.last_error
        if not error or error.reason != ErrorReason.ERROR_REASON_EXPERIMENT_PAUSED:
            return None
        try:
            state = (await self._experiments.get(experiment.name)).state
        except NotFoundError:
            return None  # The submit will find that out.
        return error if state == ExperimentState.PAUSED else None

    async def _submit(
        self, experiment: Experiment, result: Submission, pass_turn: PassTurn
    ) -> None:
        evaluation = _to_send(result)
        request = pb.SubmitProgramsEvaluationsRequest(parent=experiment.name)
        request.evaluation_submissions.add(
            program=result.name, lock_token=result.upstream_token, evaluation=evaluation
        )
        try:
            await self._upstream.call(request, pb.SubmitProgramsEvaluationsResponse)
        except ApiError as error:
            if error.reason == ErrorReason.ERROR_REASON_SAFETY_POLICY:
                if evaluation.insights.insights:
                    await self._db.run(submissions.drop_insights, result)
                else:
                    await self._reject(result, error)
            elif isinstance(error, _AMBIGUOUS):
                await self._interpret(experiment, result, error)
            else:
                raise
        else:
            # Those that go in a row are noted in one commit, which wakes the watchers once.
            await self._mark_delivered(experiment, result, evaluation, hurry=not pass_turn())

    async def _interpret(self, experiment: Experiment, result: Submission, error: ApiError) -> None:
        """Finds out from upstream what a refusal meant."""
        try:
            # The state comes first: if it is over, no result can arrive after the look below.
            state = (await self._experiments.get(experiment.name, max_age=0)).state
        except NotFoundError as gone:
            await self._reject(result, _because(gone, ErrorReason.ERROR_REASON_EXPERIMENT_ENDED))
            return
        if await self._settle_if_stored(experiment, result):
            return
        if state in ENDED:
            await self._reject(result, _because(error, ErrorReason.ERROR_REASON_EXPERIMENT_ENDED))
        elif not isinstance(error, FailedPreconditionError):
            await self._reject(result, error)
        elif state == ExperimentState.PAUSED:
            await self._postpone(
                result, _because(error, ErrorReason.ERROR_REASON_EXPERIMENT_PAUSED)
            )
        else:
            await self._postpone(result, _because(error, ErrorReason.ERROR_REASON_LOCK_EXPIRED))

    async def _settle_if_stored(self, experiment: Experiment, result: Submission) -> bool:
        """Closes the submission if upstream says now that its program has a result."""
        try:
            program = (await self._programs.fetch(experiment, result.name)).get(result.name)
        except NotFoundError:
            return False  # The experiment is gone, as the submit will find.
        if not program or program.state != ProgramState.COMPLETED:
            return False
        theirs = program.evaluation
        if floats_of(theirs) == floats_of(type(theirs).FromString(result.evaluation)):
            await self._mark_delivered(experiment, result, theirs)
        else:
            message = "Upstream has another result for this candidate."
            await self._reject(
                result, AlreadyExistsError(message, ErrorReason.ERROR_REASON_SUPERSEDED)
            )
        return True

    async def _mark_delivered(
        self,
        experiment: Experiment,
        result: Submission,
        evaluation: pb.AlphaEvolveProgramEvaluation,
        *,
        hurry: bool = True,
    ) -> None:
        self._experiments.mark_changed(experiment.name)
        await self._db.write_until_stored(
            lambda tx: submissions.mark_delivered(tx, result, evaluation), sync=False, hurry=hurry
        )

    async def _postpone(
        self, result: Submission, error: ApiError, *, in_doubt: bool = False
    ) -> None:
        due = self._clock() + self._settings.backoff.delay(result.failures + 1, error.retry_after)
        await self._db.run(submissions.postpone, result, error, due, in_doubt)

    async def _reject(self, result: Submission, error: ApiError) -> None:
        await self._db.run(submissions.reject, result, error)
        _log.warning("A result was rejected: %s", error.message, extra={"resource": result.name})


def _to_send(result: Submission) -> pb.AlphaEvolveProgramEvaluation:
    """After one refusal by the safety policy it has only the exact scores' insight; then none."""
    evaluation = pb.AlphaEvolveProgramEvaluation.FromString(result.evaluation)
    if result.bare:
        exact = [each for each in evaluation.insights.insights if each.label == EXACT_LABEL]
        evaluation = pb.AlphaEvolveProgramEvaluation(scores=evaluation.scores)
        if exact and result.bare == 1:
            evaluation.insights.insights.extend(exact)
    return evaluation


def _because(error: ApiError, reason: ErrorReason.ValueType) -> ApiError:
    """Adds the reason that a look upstream has shown, unless upstream gave its own."""
    return ApiError.from_status(error.to_status(), reason)
