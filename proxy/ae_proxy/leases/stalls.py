"""Explaining an experiment that runs and offers nothing."""

from ae_proxy.outbox.submissions import PENDING, REJECTED, count_submissions
from ae_proxy.store.connection import Connection

_STALL_NOTICE = (
    "The experiment is running but has offered no candidate for a long time. Google's safety "
    "filter may be dropping what the models write (keep the problem text plain and the insights "
    "short), or the account may lack a Gemini Enterprise licence seat."
)


def stall_notice(db: Connection, experiment: int) -> str:
    """Says what most likely keeps upstream from offering candidates."""
    if stuck := sum(count_submissions(db, experiment, state) for state in (PENDING, REJECTED)):
        return (
            f"The experiment offers no candidate, and {stuck} of its slots wait for results that "
            "upstream has not taken. `ae proxy status` shows why, and `ae proxy retry` sends them."
        )
    return _STALL_NOTICE
