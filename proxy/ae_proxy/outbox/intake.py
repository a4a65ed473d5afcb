"""Taking results in. The first for a candidate wins, and is on disk before anyone is told so."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from google.protobuf import any_pb2

from ae_grpc import v1alpha as pb
from ae_grpc.api.scores import FAILURE_LABEL, add_measurements, flaw_in, for_upstream, minimized_in
from ae_grpc.errors import (
    ApiError,
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
)
from ae_grpc.names import id_of
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.base.database import Connection, Database, Transaction
from ae_proxy.base.settings import MAX_BATCH, MAX_RESULT_BYTES, Clock
from ae_proxy.store import candidates, submissions
from ae_proxy.store.experiments import Experiment
from ae_proxy.store.submissions import DELIVERED, PENDING, REJECTED
from ae_proxy.telemetry.traces import Traces


class Objection(NamedTuple):
    """Why a result is not stored, and its candidate goes back for another worker."""

    reason: ErrorReason.ValueType
    message: str


# Takes a result's experiment, program, token and evaluation.
Judge = Callable[
    [Transaction, Experiment, str, str, pb.AlphaEvolveProgramEvaluation], Objection | None
]
_RESULTS_AT_ONCE = 100  # In one commit, for which every other call waits.
_Fate = tuple[pb.Submission.State.ValueType, ApiError | None]


@dataclass
class Intake:
    _db: Database
    _traces: Traces
    _clock: Clock

    async def record(
        self,
        experiment: Experiment,
        results: Sequence[pb.Result],
        *,
        measured: bool,
        judge: Judge | None = None,
    ) -> list[pb.Receipt]:
        """Stores a batch. A bad entry does not cost the others their place."""
        if len(results) > MAX_BATCH:
            raise InvalidArgumentError(
                f"A batch holds up to {MAX_BATCH} results; got {len(results)}."
            )
        began = time.time_ns()

        def record(tx: Transaction, some: Sequence[pb.Result]) -> list[pb.Receipt]:
            return [self._record(tx, experiment, result, measured, judge) for result in some]

        receipts: list[pb.Receipt] = []
        for first in range(0, len(results) or 1, _RESULTS_AT_ONCE):
            receipts += await self._db.run(record, results[first : first + _RESULTS_AT_ONCE])
        self._traces.recorded(receipts, began)
        return receipts

    async def confirm(
        self, experiment: int, receipts: Sequence[pb.Receipt], patience: float
    ) -> None:
        """Waits until upstream has a batch, as callers of Google's API expect, or else raises."""
        deadline = time.monotonic() + patience
        fates: list[_Fate] = [(PENDING, None)] * len(receipts)
        while True:
            news = self._db.signals.next(experiment)
            fates = [
                _fate(self._db.read, receipt) if fate[0] == PENDING else fate
                for receipt, fate in zip(receipts, fates, strict=True)
            ]
            # A result that waits for a resume or a new lock needs its caller to act, not to wait.
            moving = any(state == PENDING and not error for state, error in fates)
            if not moving or time.monotonic() >= deadline:
                return _raise_unless_delivered(fates)
            await self._db.signals.wait(news, deadline - time.monotonic())

    async def retry(self, name: str) -> pb.Submission:
        """Makes a result that is not delivered due now."""

        def change(tx: Transaction) -> pb.Submission:
            if not (found := submissions.by_name(tx, name)):
                raise NotFoundError(f"The proxy has no result for {name}.")
            if found.state == DELIVERED:
                raise FailedPreconditionError(f"Upstream has the result for {name} already.")
            submissions.send_again(tx, found.program, found.upstream_token)
            return submissions.describe(tx, found.program)

        return await self._db.write(change)

    def _record(
        self,
        tx: Transaction,
        experiment: Experiment,
        result: pb.Result,
        measured: bool,
        judge: Judge | None,
    ) -> pb.Receipt:
        name = f"{experiment.name}/alphaEvolvePrograms/{id_of(result.program)}"
        receipt = pb.Receipt(program=name, outcome=pb.Receipt.OUTCOME_INVALID)
        if not (program := candidates.ever_leased(tx, name, result.lock_token)):
            receipt.message = "No lease on this program of this experiment ever had this token."
            return receipt
        try:
            given = _evaluation_in(result, experiment.scoring)
        except InvalidArgumentError as error:
            receipt.message = error.message
            return receipt
        if judge and (objection := judge(tx, experiment, name, result.lock_token, given)):
            candidates.release(tx, name, result.lock_token)
            receipt.outcome = pb.Receipt.OUTCOME_RETURNED
            receipt.reason, receipt.message = objection
            return receipt
        evaluation = for_upstream(given, experiment.scoring, measured=measured)
        if submissions.add(tx, experiment.id, program, evaluation, self._clock()):
            receipt.outcome = pb.Receipt.OUTCOME_STORED
            if given.scores.scores and (flaw := flaw_in(given, experiment.scoring)):
                receipt.message = f"It is stored as a failure ({flaw[:200]})."
        else:
            receipt.outcome = pb.Receipt.OUTCOME_SUPERSEDED
            receipt.message = "The candidate already has another result."
        return receipt


def _evaluation_in(result: pb.Result, scoring: pb.Scoring) -> pb.AlphaEvolveProgramEvaluation:
    """Returns all that a result says as one evaluation, or raises `InvalidArgumentError`."""
    if result.ByteSize() > MAX_RESULT_BYTES:
        raise InvalidArgumentError(
            f"The result is over {MAX_RESULT_BYTES} bytes. Shorten its insights."
        )
    if opposed := {m.metric for m in result.measurements if m.minimize} - minimized_in(scoring):
        raise InvalidArgumentError(
            f"The experiment maximises {min(opposed)!r}. Only its launch can set a direction."
        )
    evaluation = pb.AlphaEvolveProgramEvaluation()
    evaluation.CopyFrom(result.evaluation)
    add_measurements(evaluation, result.measurements)
    if result.failure:
        evaluation.insights.insights.add(label=FAILURE_LABEL, text=result.failure)
    return evaluation


def _raise_unless_delivered(fates: list[_Fate]) -> None:
    states = [state for state, _ in fates]
    if set(states) <= {DELIVERED}:
        return
    first = next((error for _, error in fates if error), None)
    status = (first or DeadlineExceededError("The deadline is near.")).to_status()
    status.message = (
        f"Of {len(states)} results, {states.count(DELIVERED)} are delivered, "
        f"{states.count(PENDING)} are stored and pending, and {states.count(REJECTED)} are "
        f"rejected. {status.message}"
    )
    error, outcome = ApiError.from_status(status), any_pb2.Any()
    outcome.Pack(pb.BatchOutcome(states=states))
    error.details.insert(0, outcome)
    raise error


def _fate(db: Connection, receipt: pb.Receipt) -> _Fate:
    """Returns an entry's state, and its error unless time alone will cure it."""
    if receipt.outcome == pb.Receipt.OUTCOME_INVALID:
        return REJECTED, FailedPreconditionError(receipt.message)
    if receipt.outcome == pb.Receipt.OUTCOME_SUPERSEDED:
        return REJECTED, FailedPreconditionError(
            receipt.message, ErrorReason.ERROR_REASON_SUPERSEDED
        )
    if not (found := submissions.by_name(db, receipt.program)):
        deleted = "The experiment was deleted."
        return REJECTED, FailedPreconditionError(deleted, ErrorReason.ERROR_REASON_EXPERIMENT_ENDED)
    error = found.last_error
    return found.state, error if error and not error.transient else None
