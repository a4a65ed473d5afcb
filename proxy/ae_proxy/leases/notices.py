"""What workers are told about why no candidate comes."""

from ae_grpc.api.generation import BUILT_IN
from ae_grpc.errors import ApiError
from ae_proxy.base.database import Connection
from ae_proxy.store import candidates, experiments, submissions
from ae_proxy.store.submissions import PENDING, REJECTED


def error_notice(error: ApiError) -> str:
    if error.needs_login:
        return f"Waiting for a login. The run then goes on by itself, and results are kept. {error}"
    if error.needs_someone:
        return f"{error} Results are kept, and the run goes on by itself."
    return f"Upstream is failing, and the proxy keeps trying: {error}"


def outbox_notice(db: Connection, experiment: int) -> str:
    error = submissions.oldest_error(db, experiment)
    return f"Results wait in the outbox, and are kept: {error}" if error else ""


def stall_notice(db: Connection, experiment: int) -> str:
    """Says what most likely keeps upstream from offering candidates."""
    if stuck := sum(submissions.count(db, state, experiment) for state in (PENDING, REJECTED)):
        return (
            f"The experiment offers no candidate, and {stuck} of its slots wait for results that "
            "upstream has not taken. `ae proxy status` shows why, and `ae proxy retry` sends them."
        )
    generator = experiments.by_id(db, experiment).resource.generator
    if generator not in ("", BUILT_IN):  # The local engine's models.
        return (
            f"No candidate has come from {generator} for a long time. It may be slow, or its "
            "replies may be of no use, which the proxy's log would show."
        )
    if locked := candidates.count_locked_elsewhere(db, experiment):
        which = "A candidate is" if locked == 1 else f"Each of {locked} candidates is"
        return (
            f"{which} locked until Google frees it: the reply that carried it was lost, or another "
            "client took it. Keep a worker running, which gets it if it is offered again."
        )
    return (
        "The experiment is running but has offered no candidate for a long time. Google's safety "
        "filter may be dropping what the models write (keep the problem text plain and the "
        "insights short), or the account may lack a Gemini Enterprise licence seat."
    )
