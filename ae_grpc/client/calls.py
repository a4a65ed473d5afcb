"""Every method of the clients, as a description of the call to make.

`Client` and `AsyncClient` differ only in how they carry these out. Names may be plain strings.
`timeout` is in seconds, for each page of a list; unset, it comes from the service config.
"""

import functools
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

from google.longrunning import operations_proto_pb2 as lro
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import duration, timestamp
from ae_grpc.api.labels import Labels

T = TypeVar("T")
P = ParamSpec("P")
Seconds = float | None


def _whole(response: Any) -> Any:
    return response


def _nothing(response: Any) -> None:
    return None


@dataclass(frozen=True)
class Call(Generic[T]):
    """A request, its deadline, and how to get a `T` from the response."""

    request: Message
    timeout: Seconds
    result: Callable[[Any], T] = _whole


def list_engines(collection: str, *, timeout: Seconds = None) -> Call[Iterable[pb.Engine]]:
    """Iterates over the engines of a collection."""
    return Call(pb.ListEnginesRequest(parent=collection), timeout, lambda page: page.engines)


def create_session(
    engine: str, session: pb.Session | None = None, *, session_id: str = "", timeout: Seconds = None
) -> Call[pb.Session]:
    """Creates a session to hold experiments."""
    request = pb.CreateSessionRequest(parent=engine, session=session, session_id=session_id)
    return Call(request, timeout)


def get_session(name: str, *, timeout: Seconds = None) -> Call[pb.Session]:
    """Returns a session."""
    return Call(pb.GetSessionRequest(name=name), timeout)


def list_sessions(
    engine: str,
    *,
    filter: str = "",  # noqa: A002 (the field's name)
    order_by: str = "",
    page_size: int = 0,
    timeout: Seconds = None,
) -> Call[Iterable[pb.Session]]:
    """Iterates over the sessions of an engine."""
    request = pb.ListSessionsRequest(
        parent=engine, filter=filter, order_by=order_by, page_size=page_size
    )
    return Call(request, timeout, lambda page: page.sessions)


def delete_session(name: str, *, timeout: Seconds = None) -> Call[None]:
    """Deletes a session with its experiments."""
    return Call(pb.DeleteSessionRequest(name=name), timeout, _nothing)


def create_experiment(
    session: str, config: pb.AlphaEvolveExperimentConfig, *, timeout: Seconds = None
) -> Call[pb.AlphaEvolveExperiment]:
    """Creates an experiment, which then needs a seed and a start."""
    request = pb.CreateAlphaEvolveExperimentRequest(
        parent=session, alpha_evolve_experiment=pb.AlphaEvolveExperiment(config=config)
    )
    return Call(request, timeout)


def get_experiment(
    name: str, *, allow_stale: bool = False, paced: bool = False, timeout: Seconds = None
) -> Call[pb.AlphaEvolveExperiment]:
    """Returns an experiment; with `allow_stale`, the stored one if upstream cannot answer.

    In a loop, give `paced`: the copy of a slow experiment may then be up to 30 seconds old.
    """
    request = pb.GetAlphaEvolveExperimentRequest(name=name, allow_stale=allow_stale, paced=paced)
    return Call(request, timeout)


def list_experiments(
    session: str,
    *,
    owner: str = "",
    labels: Labels | None = None,
    on_unreachable: Callable[[str], None] | None = None,
    page_size: int = 0,
    timeout: Seconds = None,
) -> Call[Iterable[pb.AlphaEvolveExperiment]]:
    """Iterates over the experiments of a session, or of all if the session's ID is `-`.

    One of all that cannot be read is an error, unless `on_unreachable` takes its name.
    """

    def entries(page: pb.ListAlphaEvolveExperimentsResponse) -> Iterable[pb.AlphaEvolveExperiment]:
        if on_unreachable:
            for name in page.unreachable:
                on_unreachable(name)
        return page.alpha_evolve_experiments

    request = pb.ListAlphaEvolveExperimentsRequest(
        parent=session,
        page_size=page_size,
        return_partial_success=bool(on_unreachable),
        owner=owner,
        labels=labels,
    )
    return Call(request, timeout, entries)


def delete_experiment(name: str, *, timeout: Seconds = None) -> Call[None]:
    """Deletes an experiment and all of its programs."""
    return Call(pb.DeleteAlphaEvolveExperimentAndProgramsRequest(name=name), timeout, _nothing)


def start_experiment(name: str, *, timeout: Seconds = None) -> Call[lro.Operation]:
    """Starts an experiment. `wait` takes the operation that this returns."""
    return Call(pb.StartExperimentRequest(name=name), timeout)


def resume_experiment(name: str, *, timeout: Seconds = None) -> Call[lro.Operation]:
    """Resumes a paused, stopped or completed experiment. `wait` takes the operation."""
    return Call(pb.ResumeExperimentRequest(name=name), timeout)


def create_program(
    experiment: str,
    content: pb.AlphaEvolveProgramContent,
    evaluation: pb.AlphaEvolveProgramEvaluation,
    *,
    timeout: Seconds = None,
) -> Call[pb.AlphaEvolveProgram]:
    """Uploads the seed with its scores."""
    seed = pb.AlphaEvolveProgram(content=content, evaluation=evaluation)
    request = pb.CreateAlphaEvolveProgramRequest(parent=experiment, alpha_evolve_program=seed)
    return Call(request, timeout)


def get_program(
    name: str, *, allow_stale: bool = False, timeout: Seconds = None
) -> Call[pb.AlphaEvolveProgram]:
    """Returns a program."""
    return Call(pb.GetAlphaEvolveProgramRequest(name=name, allow_stale=allow_stale), timeout)


def list_programs(
    experiment: str,
    *,
    state: str = "",
    order_by: str = "",
    omit_content: bool = False,
    allow_stale: bool = False,
    page_size: int = 0,
    timeout: Seconds = None,
) -> Call[Iterable[pb.AlphaEvolveProgram]]:
    """Iterates over programs: newest first, or in an order such as `"accuracy desc"`."""
    request = pb.ListAlphaEvolveProgramsRequest(
        parent=experiment,
        state_filter=state,
        order_by=order_by,
        omit_content=omit_content,
        allow_stale=allow_stale,
        page_size=page_size,
    )
    return Call(request, timeout, lambda page: page.alpha_evolve_programs)


def acquire_programs(
    experiment: str, count: int = 1, *, timeout: Seconds = None
) -> Call[list[pb.AlphaEvolveProgram]]:
    """Takes up to `count` candidates that are ready now, for 30 minutes."""
    request = pb.AcquireProgramsRequest(parent=experiment, desired_programs_count=count)
    return Call(request, timeout, lambda response: list(response.programs))


def submit_evaluations(
    experiment: str,
    submissions: Iterable[pb.AlphaEvolveProgramEvaluationSubmission],
    *,
    timeout: Seconds = None,
) -> Call[None]:
    """Returns once upstream has every result. An error's `detail(BatchOutcome)` has each fate."""
    request = pb.SubmitProgramsEvaluationsRequest(
        parent=experiment, evaluation_submissions=submissions
    )
    return Call(request, timeout, _nothing)


def get_operation(name: str, *, timeout: Seconds = None) -> Call[lro.Operation]:
    """Returns an operation as it stands."""
    return Call(lro.GetOperationRequest(name=name), timeout)


def wait_operation(
    name: str, max_wait: Seconds = None, *, timeout: Seconds = None
) -> Call[lro.Operation]:
    """Returns an operation once it is done, or as it stands after `max_wait` seconds."""
    return Call(lro.WaitOperationRequest(name=name, timeout=duration(max_wait)), timeout)


def list_operations(
    experiment: str = "", *, page_size: int = 0, timeout: Seconds = None
) -> Call[Iterable[lro.Operation]]:
    """Iterates over the starts and resumes of one experiment or of all, or an engine's launches."""
    request = lro.ListOperationsRequest(name=experiment, page_size=page_size)
    return Call(request, timeout, lambda page: page.operations)


def delete_operation(name: str, *, timeout: Seconds = None) -> Call[None]:
    """Forgets an operation that is done."""
    return Call(lro.DeleteOperationRequest(name=name), timeout, _nothing)


def cancel_operation(name: str, *, timeout: Seconds = None) -> Call[None]:
    """Raises `UnimplementedError` with today's upstreams, which cannot take a start back."""
    return Call(lro.CancelOperationRequest(name=name), timeout, _nothing)


def launch_experiment(
    config: pb.AlphaEvolveExperimentConfig | None = None,
    seed: pb.AlphaEvolveProgramContent | None = None,
    seed_evaluation: pb.AlphaEvolveProgramEvaluation | None = None,
    *,
    engine: str = "",
    experiment: str = "",
    request_id: str = "",
    main_metric: str = "",
    minimize: Iterable[str] = (),
    task_key: str = "",
    task_version: str = "",
    evaluation_setup: pb.EvaluationSetup | None = None,
    budget: pb.Budget | None = None,
    origin: pb.Origin | None = None,
    labels: Labels | None = None,
    timeout: Seconds = None,
) -> Call[pb.Launch]:
    """Creates, seeds and starts an experiment in `engine`, which by default is the client's.

    Repeating a `request_id` continues that launch, and needs no other argument. Given an
    `experiment` that was created already, it only seeds and starts that. Given an `origin`, it
    needs no seed.
    """
    request = pb.LaunchExperimentRequest(
        parent=engine,
        experiment=experiment,
        request_id=request_id or uuid.uuid4().hex,
        config=config,
        seed=seed,
        seed_evaluation=seed_evaluation,
        main_metric=main_metric,
        minimized_metrics=minimize,
        task_key=task_key,
        task_version=task_version,
        evaluation_setup=evaluation_setup,
        budget=budget,
        origin=origin,
        labels=labels,
    )
    return Call(request, timeout)


def _as_operation(launch: Callable[P, Call[pb.Launch]]) -> Callable[P, Call[lro.Operation]]:
    @functools.wraps(launch, assigned=())
    def begin_launch(*args: P.args, **kwargs: P.kwargs) -> Call[lro.Operation]:
        """Like `launch_experiment`, but returns at once with an operation, which `wait` takes."""
        call: Any = launch(*args, **kwargs)
        return Call(pb.BeginLaunchRequest(launch=call.request), call.timeout)

    return begin_launch


begin_launch = _as_operation(launch_experiment)


def find_launch(
    task_key: str = "", *, request_id: str = "", engine: str = "", timeout: Seconds = None
) -> Call[pb.Launch]:
    """Returns the latest launch with this `task_key`, or the one with this `request_id`.

    The latter is found even if another proxy made it, in `engine` or else the client's.
    """
    request = pb.FindLaunchRequest(task_key=task_key, request_id=request_id, parent=engine)
    return Call(request, timeout)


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
    return Call(request, timeout, _nothing)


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


def watch_experiment(
    name: str, cursor: str = "", *, timeout: Seconds = None
) -> Call[pb.ExperimentEvent]:
    """Iterates over the events after `cursor`, until the experiment has ended."""
    return Call(pb.WatchExperimentRequest(name=name, cursor=cursor), timeout)


def get_summary(
    name: str, *, allow_stale: bool = False, timeout: Seconds = None
) -> Call[pb.ExperimentSummary]:
    """Returns an experiment with how it is scored and how far it has come."""
    return Call(pb.GetExperimentSummaryRequest(name=name, allow_stale=allow_stale), timeout)


def list_best_programs(
    experiment: str,
    metric: str = "",
    *,
    omit_content: bool = False,
    allow_stale: bool = False,
    page_size: int = 0,
    timeout: Seconds = None,
) -> Call[Iterable[pb.MeasuredProgram]]:
    """Iterates over programs with their scores as measured, best on the (main) metric first."""
    request = pb.ListBestProgramsRequest(
        parent=experiment,
        metric=metric,
        omit_content=omit_content,
        allow_stale=allow_stale,
        page_size=page_size,
    )
    return Call(request, timeout, lambda page: page.programs)


def stop_experiment(name: str, *, timeout: Seconds = None) -> Call[pb.AlphaEvolveExperiment]:
    """Hands out no more work, and has running evaluations cancelled, until it is resumed."""
    return Call(pb.StopExperimentRequest(name=name), timeout)


def set_budget(name: str, budget: pb.Budget, *, timeout: Seconds = None) -> Call[pb.Budget]:
    """Replaces an experiment's limits and prices."""
    return Call(pb.SetBudgetRequest(name=name, budget=budget), timeout)


def set_labels(
    name: str, labels: Labels, remove: Iterable[str] = (), *, timeout: Seconds = None
) -> Call[pb.AlphaEvolveExperiment]:
    """Adds or changes these labels of an experiment, and removes the keys in `remove`."""
    return Call(pb.SetLabelsRequest(name=name, labels=labels, remove=remove), timeout)


def record_verification(
    name: str, verification: pb.Verification, *, timeout: Seconds = None
) -> Call[pb.Verification]:
    """Notes whether an experiment's gain is real, for everyone who reads its summary."""
    return Call(pb.RecordVerificationRequest(name=name, verification=verification), timeout)


def get_progress(
    name: str,
    metric: str = "",
    *,
    sample_size: int = 0,
    allow_stale: bool = False,
    timeout: Seconds = None,
) -> Call[pb.Progress]:
    """Returns how the best score has moved, and an even sample of all results."""
    request = pb.GetProgressRequest(
        name=name, metric=metric, sample_size=sample_size, allow_stale=allow_stale
    )
    return Call(request, timeout)


def list_pareto_front(
    experiment: str,
    metrics: Iterable[str] = (),
    *,
    allow_stale: bool = False,
    page_size: int = 1000,
    timeout: Seconds = None,
) -> Call[Iterable[pb.MeasuredProgram]]:
    """Iterates over the programs that no other beats on every metric, best on the first first."""
    request = pb.ListParetoFrontRequest(
        parent=experiment, metrics=metrics, allow_stale=allow_stale, page_size=page_size
    )
    return Call(request, timeout, lambda page: page.programs)


def summarize_failures(
    name: str, *, allow_stale: bool = False, timeout: Seconds = None
) -> Call[pb.SummarizeFailuresResponse]:
    """Counts an experiment's failures by their cause."""
    return Call(pb.SummarizeFailuresRequest(name=name, allow_stale=allow_stale), timeout)


def search_programs(
    experiment: str,
    text: str = "",
    *,
    failed: bool = False,
    cause: str = "",
    allow_stale: bool = False,
    page_size: int = 0,
    page_token: str = "",
    timeout: Seconds = None,
) -> Call[Iterable[pb.SearchProgramsResponse]]:
    """Iterates over pages of the programs that hold some text or have failed, newest first.

    A page may have no `matches` though others follow. Its `next_page_token` goes on from there.
    """
    request = pb.SearchProgramsRequest(
        parent=experiment,
        text=text,
        failed=failed,
        cause=cause,
        allow_stale=allow_stale,
        page_size=page_size,
        page_token=page_token,
    )
    return Call(request, timeout, lambda page: [page])


def choose_origin(name: str, count: int = 0, *, timeout: Seconds = None) -> Call[pb.Origin]:
    """Picks up to `count` of an experiment's best and most varied programs, for a launch."""
    return Call(pb.ChooseOriginRequest(name=name, max_programs=count), timeout)


def get_origin(name: str, *, timeout: Seconds = None) -> Call[pb.Origin]:
    """Returns the origin that an experiment was launched with."""
    return Call(pb.GetOriginRequest(name=name), timeout)


def list_ancestors(
    program: str, *, allow_stale: bool = False, page_size: int = 0, timeout: Seconds = None
) -> Call[Iterable[pb.MeasuredProgram]]:
    """Iterates over a program, its first parent and so on, back through earlier runs."""
    request = pb.ListAncestorsRequest(name=program, allow_stale=allow_stale, page_size=page_size)
    return Call(request, timeout, lambda page: page.programs)


def compare_experiments(
    names: Iterable[str], *, allow_stale: bool = False, timeout: Seconds = None
) -> Call[pb.CompareExperimentsResponse]:
    """Sets experiments side by side, with the settings in which they differ."""
    return Call(pb.CompareExperimentsRequest(names=names, allow_stale=allow_stale), timeout)


def list_attempts(
    experiment: str,
    program: str = "",
    *,
    omit_text: bool = False,
    page_size: int = 0,
    timeout: Seconds = None,
) -> Call[Iterable[pb.Attempt]]:
    """Iterates over the prompts and replies behind a local experiment's candidates, or one's."""
    request = pb.ListAttemptsRequest(
        parent=experiment, program=program, omit_text=omit_text, page_size=page_size
    )
    return Call(request, timeout, lambda page: page.attempts)


def summarize_attempts(name: str, *, timeout: Seconds = None) -> Call[list[pb.GeneratorRecord]]:
    """Returns the gains and the cost of each model of a local experiment, and of the tuner."""
    request = pb.SummarizeAttemptsRequest(name=name)
    return Call(request, timeout, lambda response: list(response.generators))


def list_known_experiments(
    engine: str = "",
    *,
    owner: str = "",
    labels: Labels | None = None,
    page_size: int = 0,
    timeout: Seconds = None,
) -> Call[Iterable[pb.AlphaEvolveExperiment]]:
    """Iterates over those that the proxy has seen, in one engine or all. Upstream is not asked."""
    request = pb.ListKnownExperimentsRequest(
        parent=engine, owner=owner, labels=labels, page_size=page_size
    )
    return Call(request, timeout, lambda page: page.alpha_evolve_experiments)


def get_proxy_status(*, timeout: Seconds = None) -> Call[pb.ProxyStatus]:
    """Describes the proxy."""
    return Call(pb.GetProxyStatusRequest(), timeout)


def download_backup(*, timeout: Seconds = None) -> Call[pb.BackupChunk]:
    """Iterates over the pieces of a backup of the proxy's state."""
    return Call(pb.DownloadBackupRequest(), timeout)


def stop_proxy(*, only_if_idle: bool = False, timeout: Seconds = None) -> Call[None]:
    """Stops a private proxy."""
    return Call(pb.StopProxyRequest(only_if_idle=only_if_idle), timeout, _nothing)


def create_token(token: pb.Token, *, timeout: Seconds = None) -> Call[pb.Token]:
    """Adds a named token. Only the one that this returns has its `secret`."""
    return Call(pb.CreateTokenRequest(token=token), timeout)


def list_tokens(*, page_size: int = 0, timeout: Seconds = None) -> Call[Iterable[pb.Token]]:
    """Iterates over the tokens, with what each has spent."""
    return Call(pb.ListTokensRequest(page_size=page_size), timeout, lambda page: page.tokens)


def update_token(
    token: pb.Token, fields: Iterable[str], *, timeout: Seconds = None
) -> Call[pb.Token]:
    """Replaces some fields, such as `role` or `budget.tokens`, of the token with this one's ID."""
    return Call(pb.UpdateTokenRequest(token=token, update_mask=FieldMask(paths=fields)), timeout)


def rotate_token(
    token_id: str, grace: Seconds = None, *, timeout: Seconds = None
) -> Call[pb.Token]:
    """Gives a token a new `secret`. The earlier ones work for `grace` seconds, or for an hour."""
    return Call(pb.RotateTokenRequest(id=token_id, grace=duration(grace)), timeout)


def revoke_token(token_id: str, *, timeout: Seconds = None) -> Call[None]:
    """Removes a token, and ends its open calls."""
    return Call(pb.RevokeTokenRequest(id=token_id), timeout, _nothing)


def get_own_token(*, timeout: Seconds = None) -> Call[pb.Token]:
    """Describes the token that this client uses."""
    return Call(pb.GetOwnTokenRequest(), timeout)


def list_audit_entries(
    *,
    caller: str = "",
    resource: str = "",
    since: float = 0,
    include_results: bool = False,
    page_size: int = 1000,
    timeout: Seconds = None,
) -> Call[Iterable[pb.AuditEntry]]:
    """Iterates over the audit log, oldest first. `since` is in seconds since 1970."""
    request = pb.ListAuditEntriesRequest(
        caller=caller,
        resource=resource,
        start_time=timestamp(since),
        include_results=include_results,
        page_size=page_size,
    )
    return Call(request, timeout, lambda page: page.entries)
