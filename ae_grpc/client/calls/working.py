"""Leasing candidates, and recording and delivering their results."""

from collections.abc import Iterable

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import duration
from ae_grpc.api.labels import Labels
from ae_grpc.client.calls import Call, Seconds, nothing


def lease_programs(
    experiment: str = "",
    count: int = 1,
    *,
    lease_duration: Seconds = None,
    max_wait: Seconds = None,
    wait_while_paused: bool = False,
    excluded: Iterable[str] = (),
    labels: Labels | None = None,
    worker: str = "",
    timeout: Seconds = None,
) -> Call[pb.LeaseProgramsResponse]:
    """Waits for up to `count` candidates, or for the experiment to pause or end.

    With `labels` in place of an experiment, it takes in turn from all that have them but the
    `excluded`.
    """
    request = pb.LeaseProgramsRequest(
        parent=experiment,
        max_programs=count,
        lease_duration=duration(lease_duration),
        max_wait=duration(max_wait),
        wait_while_paused=wait_while_paused,
        worker=worker,
        excluded_experiments=excluded,
        labels=labels,
    )
    return Call(request, timeout)


def renew_lease(
    program: pb.AlphaEvolveProgram, lease_duration: Seconds = None, *, timeout: Seconds = None
) -> Call[pb.RenewLeaseResponse]:
    """Extends the lease on a leased program. `FailedPreconditionError` means that it is lost."""
    request = pb.RenewLeaseRequest(
        name=program.name, lock_token=program.lock_token, lease_duration=duration(lease_duration)
    )
    return Call(request, timeout)


def release_lease(program: pb.AlphaEvolveProgram, *, timeout: Seconds = None) -> Call[None]:
    """Gives a leased program back, for another worker to take."""
    request = pb.ReleaseLeaseRequest(name=program.name, lock_token=program.lock_token)
    return Call(request, timeout, nothing)


def list_leases(
    experiment: str = "", *, page_size: int = 0, timeout: Seconds = None
) -> Call[Iterable[pb.Lease]]:
    """Iterates over the leases of one experiment, or of all."""
    request = pb.ListLeasesRequest(parent=experiment, page_size=page_size)
    return Call(request, timeout, lambda page: page.leases)


def record_evaluations(
    experiment: str, results: Iterable[pb.Result], *, timeout: Seconds = None
) -> Call[list[pb.Receipt]]:
    """Returns a receipt for each result once it is on the proxy's disk."""
    request = pb.RecordEvaluationsRequest(parent=experiment, results=results)
    return Call(request, timeout, lambda response: list(response.receipts))


def list_submissions(
    experiment: str = "",
    *,
    state: pb.Submission.State.ValueType = pb.Submission.STATE_UNSPECIFIED,
    page_size: int = 0,
    timeout: Seconds = None,
) -> Call[Iterable[pb.Submission]]:
    """Iterates over the stored results of one experiment, or of all, with their fates."""
    request = pb.ListSubmissionsRequest(parent=experiment, state=state, page_size=page_size)
    return Call(request, timeout, lambda page: page.submissions)


def retry_submission(program: str, *, timeout: Seconds = None) -> Call[pb.Submission]:
    """Has the proxy send a rejected or waiting result again now."""
    return Call(pb.RetrySubmissionRequest(name=program), timeout)


def end_waits(*, timeout: Seconds = None) -> Call[int]:
    """Ends the waits that upstream asked for or caused. Returns the number of pending results."""
    return Call(pb.EndWaitsRequest(), timeout, lambda response: response.pending_count)
