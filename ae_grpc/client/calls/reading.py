"""What runs have found, and how far they have come."""

from collections.abc import Iterable

from ae_grpc import v1alpha as pb
from ae_grpc.api.labels import Labels
from ae_grpc.client.calls import Call, Seconds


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
