"""Waiting for upstream to accept a batch, as callers of Google's API expect."""

import time
from collections.abc import Sequence

from google.protobuf import any_pb2

from ae_grpc import v1alpha as pb
from ae_grpc.errors import ApiError, DeadlineExceededError, FailedPreconditionError
from ae_grpc.v1alpha import ErrorReason
from ae_proxy.outbox.submissions import DELIVERED, PENDING, REJECTED
from ae_proxy.runtime import Runtime

_Fate = tuple[pb.Submission.State.ValueType, ApiError | None]


async def confirm(
    runtime: Runtime, experiment: int, receipts: Sequence[pb.Receipt], patience: float
) -> None:
    """Returns if every entry is delivered in time, and else raises with each entry's fate."""
    deadline = time.monotonic() + patience
    fates: list[_Fate] = [(PENDING, None)] * len(receipts)
    while True:
        news = runtime.signals.next(experiment)
        fates = [
            _fate(runtime, receipt) if fate[0] == PENDING else fate
            for receipt, fate in zip(receipts, fates, strict=True)
        ]
        # A result that waits for a resume or a new lock needs its caller to act, not to wait.
        moving = any(state == PENDING and not error for state, error in fates)
        if not moving or time.monotonic() >= deadline:
            break
        await runtime.signals.wait(news, deadline - time.monotonic())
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


def _fate(runtime: Runtime, receipt: pb.Receipt) -> _Fate:
    """Returns an entry's state, and its error unless time alone will cure it."""
    if receipt.outcome == pb.Receipt.OUTCOME_INVALID:
        return REJECTED, FailedPreconditionError(receipt.message)
    if receipt.outcome == pb.Receipt.OUTCOME_SUPERSEDED:
        return REJECTED, FailedPreconditionError(
            receipt.message, ErrorReason.ERROR_REASON_SUPERSEDED
        )
    row = runtime.db.read.row(
        "SELECT s.state, error FROM submissions s JOIN programs p ON p.id = program WHERE name = ?",
        receipt.program,
    )
    if not row:
        deleted = "The experiment was deleted."
        return REJECTED, FailedPreconditionError(deleted, ErrorReason.ERROR_REASON_EXPERIMENT_ENDED)
    error = ApiError.from_bytes(row["error"]) if row["error"] else None
    return row["state"], error if error and not error.transient else None
