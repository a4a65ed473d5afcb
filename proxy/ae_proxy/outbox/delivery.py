"""One attempt to get one result upstream, and what each answer means."""

import logging
import sqlite3
from collections.abc import Callable

from ae_grpc import v1alpha as pb
from ae_grpc.errors import (
    AlreadyExistsError,
    ApiError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from ae_grpc.scores import scores_of
from ae_grpc.states import ENDED, ExperimentState, ProgramState
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.cache.experiments import Experiment, Experiments, experiment_by_id
from ae_proxy.cache.programs import Programs
from ae_proxy.outbox.submissions import DELIVERED, PENDING, REJECTED, SUBMISSIONS
from ae_proxy.runtime import Runtime
from ae_proxy.store import catalog
from ae_proxy.store.connection import Transaction

_log = logging.getLogger(__name__)

# Answers that can mean "stored already", since Google has not said how it answers a repeat.
_AMBIGUOUS = (FailedPreconditionError, InvalidArgumentError, NotFoundError, AlreadyExistsError)
# Answers that rule out its having been stored.
_TURNED_AWAY = (
    ErrorReason.ERROR_REASON_UPSTREAM_QUOTA,
    ErrorReason.ERROR_REASON_BAD_CREDENTIALS,
    ErrorReason.ERROR_REASON_MISSING_ROLE,
)


class Delivery:
    def __init__(self, runtime: Runtime, experiments: Experiments, programs: Programs) -> None:
        self._runtime = runtime
        self._experiments = experiments
        self._programs = programs

    async def recover(self) -> None:
        """At start-up: any pending result may have been in flight when the last proxy died."""
        await self._runtime.db.run(
            f"UPDATE submissions SET due = 0, in_doubt = TRUE WHERE state = {PENDING}"
        )

    async def attempt(self, submission: int, on_accepted: Callable[[], None]) -> float:
        """Moves a submission on by one step. Returns the seconds that upstream wants no calls."""
        if not (row := self._load(submission)):
            return 0
        experiment = experiment_by_id(self._runtime.db.read, row["experiment"])
        in_doubt = row["in_doubt"]
        try:
            if in_doubt and await self._settle_if_stored(experiment, row):
                return 0
            in_doubt = False
            if pause := await self._lasting_pause(experiment, row):
                await self._postpone(row, pause)
            else:
                await self._submit(experiment, row, on_accepted)
        except ApiError as error:
            if error.reason == ErrorReason.ERROR_REASON_STORAGE_FAILED:
                raise
            in_doubt = in_doubt or error.reason not in _TURNED_AWAY
            await self._postpone(row, error, in_doubt=in_doubt)
            return error.retry_after
        return 0

    async def _lasting_pause(self, experiment: Experiment, row: sqlite3.Row) -> ApiError | None:
        """Returns the last attempt's error, if that was a pause which has not ended."""
        error = ApiError.from_bytes(row["error"]) if row["error"] else None
        if not error or error.reason != ErrorReason.ERROR_REASON_EXPERIMENT_PAUSED:
            return None
        try:
            state = (await self._experiments.get(experiment.name)).state
        except NotFoundError:
            return None  # The submit will find that out.
        return error if state == ExperimentState.PAUSED else None

    async def _submit(
        self, experiment: Experiment, row: sqlite3.Row, on_accepted: Callable[[], None]
    ) -> None:
        evaluation = pb.AlphaEvolveProgramEvaluation.FromString(row["evaluation"])
        if row["bare"]:
            evaluation.ClearField("insights")
        request = pb.SubmitProgramsEvaluationsRequest(parent=experiment.name)
        request.evaluation_submissions.add(
            program=row["name"], lock_token=row["upstream_token"], evaluation=evaluation
        )
        try:
            await self._runtime.upstream.call(request, pb.SubmitProgramsEvaluationsResponse)
        except ApiError as error:
            if error.reason == ErrorReason.ERROR_REASON_SAFETY_POLICY:
                if evaluation.insights.insights:
                    await self._update(row, "bare = TRUE, in_doubt = FALSE")
                else:
                    await self._reject(row, error)
            elif isinstance(error, _AMBIGUOUS):
                await self._interpret(experiment, row, error)
            else:
                raise
        else:
            on_accepted()
            await self._mark_delivered(experiment, row, evaluation)

    async def _interpret(self, experiment: Experiment, row: sqlite3.Row, error: ApiError) -> None:
        """Finds out from upstream what a refusal meant."""
        try:
            # The state comes first: if it is over, no result can arrive after the look below.
            state = (await self._experiments.get(experiment.name, max_age=0)).state
        except NotFoundError as gone:
            await self._reject(row, _because(gone, ErrorReason.ERROR_REASON_EXPERIMENT_ENDED))
            return
        if await self._settle_if_stored(experiment, row):
            return
        if state in ENDED:
            await self._reject(row, _because(error, ErrorReason.ERROR_REASON_EXPERIMENT_ENDED))
        elif not isinstance(error, FailedPreconditionError):
            await self._reject(row, error)
        elif state == ExperimentState.PAUSED:
            await self._postpone(row, _because(error, ErrorReason.ERROR_REASON_EXPERIMENT_PAUSED))
        else:
            await self._postpone(row, _because(error, ErrorReason.ERROR_REASON_LOCK_EXPIRED))

    async def _settle_if_stored(self, experiment: Experiment, row: sqlite3.Row) -> bool:
        """Closes the submission if upstream says now that its program has a result."""
        try:
            program = (await self._programs.fetch(experiment, row["name"])).get(row["name"])
        except NotFoundError:
            return False  # The experiment is gone, as the submit will find.
        if not program or program.state != ProgramState.COMPLETED:
            return False
        theirs = program.evaluation
        if scores_of(theirs) == scores_of(type(theirs).FromString(row["evaluation"])):
            await self._mark_delivered(experiment, row, theirs)
        else:
            message = "Upstream has another result for this candidate."
            await self._reject(
                row, AlreadyExistsError(message, ErrorReason.ERROR_REASON_SUPERSEDED)
            )
        return True

    async def _mark_delivered(
        self, experiment: Experiment, row: sqlite3.Row, evaluation: pb.AlphaEvolveProgramEvaluation
    ) -> None:
        def change(tx: Transaction) -> None:
            catalog.complete(tx, row["program"], evaluation)
            tx.run(
                f"""UPDATE submissions SET state = {DELIVERED}, error = NULL
                WHERE id = ? AND evaluation = ?""",  # A result may have replaced this penalty.
                row["id"], row["evaluation"],
            )  # fmt: skip
            self._runtime.signals.notify_on_commit(tx, experiment.id)

        self._experiments.mark_changed(experiment.name)
        await self._runtime.write_patiently(change, sync=False)

    async def _postpone(self, row: sqlite3.Row, error: ApiError, *, in_doubt: bool = False) -> None:
        delay = self._runtime.settings.backoff.delay(row["failures"] + 1, error.retry_after)
        await self._update(
            row, "failures = failures + 1, error = ?, in_doubt = ?, due = ?",
            error.to_bytes(), in_doubt, self._runtime.clock() + delay,
        )  # fmt: skip

    async def _reject(self, row: sqlite3.Row, error: ApiError) -> None:
        changes = f"failures = failures + 1, error = ?, in_doubt = FALSE, state = {REJECTED}"
        await self._update(row, changes, error.to_bytes())
        _log.warning("A result was rejected: %s", error.message, extra={"resource": row["name"]})

    async def _update(self, row: sqlite3.Row, changes: str, *values: object) -> None:
        """Changes the row, unless a new token or result has made the attempt beside the point."""
        await self._runtime.db.run(
            f"""UPDATE submissions SET {changes}
            WHERE id = ? AND upstream_token = ? AND evaluation = ?""",
            *values, row["id"], row["upstream_token"], row["evaluation"],
        )  # fmt: skip
        self._runtime.signals.notify(row["experiment"])

    def _load(self, submission: int) -> sqlite3.Row | None:
        query = f"{SUBMISSIONS} WHERE s.id = ? AND s.state = {PENDING}"
        return self._runtime.db.read.row(query, submission)


def _because(error: ApiError, reason: ErrorReason.ValueType) -> ApiError:
    """Adds the reason that a look upstream has shown, unless upstream gave its own."""
    return ApiError.from_status(error.to_status(), reason)
