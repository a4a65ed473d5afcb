"""Seeing a run through: serving it to its end or to a goal, and then checking its gain."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TypedDict, Unpack

from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.retrying import Notify
from ae_grpc.evaluation.evaluator import Evaluator
from ae_grpc.evaluation.protected import ProtectedEvaluator
from ae_grpc.results.verify import Effort
from ae_grpc.run.finish import Conclusion, Finisher
from ae_grpc.run.follow import Follower, Goals, OverdueWatch, Tally
from ae_grpc.run.setup import evaluator_changes
from ae_grpc.task.fingerprint import Fingerprint
from ae_grpc.task.folder import Task
from ae_grpc.worker.health import DEFAULT_OUTAGE_LIMIT


class Observer:
    """Hears how a run goes. A subclass overrides what it wants to show."""

    def joined(self, experiment: str) -> None:
        """The experiment is live, and stays so if the run is interrupted from now on."""

    def serving(self, tally: Tally) -> contextlib.AbstractContextManager[Callable[[], None]]:
        """Lasts while candidates are evaluated, and gives what to call when the tally changes."""
        return contextlib.nullcontext(lambda: None)

    def concluded(self, conclusion: Conclusion, tally: Tally, goal: str) -> None:
        """Comes even if checking the gain is interrupted. `goal` is the one reached, or ""."""


class AttendOptions(TypedDict, total=False):
    """The options of serving a run.

    Attributes:
        workers: Evaluations at once; by default, one for each core.
        goals: When this worker takes no more. The experiment stays live.
        stall_limit: Seconds without a candidate after which to raise `StalledError`.
        outage_limit: Seconds for which the seed may fail here before `OutageError` is raised.
        verify_seconds: The time for measuring a noisy gain again. 0 skips it.
        observer: Hears of the progress.
    """

    workers: int | None
    goals: Goals
    stall_limit: float | None
    outage_limit: float
    verify_seconds: float
    observer: Observer


async def attend(
    client: AsyncClient,
    experiment: str,
    task: Task,
    evaluator: Evaluator,
    fingerprint: Fingerprint,
    notify: Notify,
    **options: Unpack[AttendOptions],
) -> Conclusion:
    """`fingerprint` is the task's, from before any candidate has run."""
    observer, watched = options.get("observer", Observer()), evaluator
    observer.joined(experiment)
    if isinstance(evaluator, ProtectedEvaluator) and not evaluator.limits.chosen_timeout(task):
        watched = OverdueWatch(evaluator, evaluator.seed_seconds, notify)
    follower = await Follower.begin(client, experiment, options.get("goals", Goals()), notify)
    with observer.serving(follower.tally) as on_change:
        standing = await follower.serve(
            watched,
            on_change,
            workers=options.get("workers"),
            stall_limit=options.get("stall_limit"),
            outage_limit=options.get("outage_limit", DEFAULT_OUTAGE_LIMIT),
        )
    effort = Effort(seconds=options.get("verify_seconds", Effort.seconds))
    changes = evaluator_changes(standing.summary, task, fingerprint)
    finisher = Finisher(client, standing, effort, notify, changes)
    if effort.seconds and not standing.summary.experiment.stop.cancel_evaluations:
        notify("The results are kept. Checking the gain, which Ctrl-C skips.")
    try:
        await finisher.finish_run(task, evaluator)
    except asyncio.CancelledError:
        observer.concluded(finisher.conclusion, follower.tally, follower.reached)
        raise
    observer.concluded(finisher.conclusion, follower.tally, follower.reached)
    return finisher.conclusion
