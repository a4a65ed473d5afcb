"""Google's own API: engines, sessions, experiments, programs and operations."""

from collections.abc import Callable, Iterable

from google.longrunning import operations_proto_pb2 as lro

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import duration
from ae_grpc.api.labels import Labels
from ae_grpc.client.calls import Call, Seconds, nothing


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
    return Call(pb.DeleteSessionRequest(name=name), timeout, nothing)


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
    return Call(pb.DeleteAlphaEvolveExperimentAndProgramsRequest(name=name), timeout, nothing)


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
    oldest_first: bool = False,
    nickname: str = "",
    omit_content: bool = False,
    allow_stale: bool = False,
    page_size: int = 0,
    timeout: Seconds = None,
) -> Call[Iterable[pb.AlphaEvolveProgram]]:
    """Iterates over programs: newest first, or in an order such as `"accuracy desc"`.

    With a `nickname`, or an ID, there are only those that have it.
    """
    request = pb.ListAlphaEvolveProgramsRequest(
        parent=experiment,
        state_filter=state,
        order_by=order_by,
        oldest_first=oldest_first,
        nickname=nickname,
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
    return Call(request, timeout, nothing)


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
    return Call(lro.DeleteOperationRequest(name=name), timeout, nothing)


def cancel_operation(name: str, *, timeout: Seconds = None) -> Call[None]:
    """Raises `UnimplementedError` with today's upstreams, which cannot take a start back."""
    return Call(lro.CancelOperationRequest(name=name), timeout, nothing)
