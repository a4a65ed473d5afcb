"""The worker: it serves one experiment until that ends, or all that have some labels."""

import asyncio
import contextlib
import functools
import logging
import os
import socket
import sys
from collections.abc import Callable
from typing import TypedDict, Unpack

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ENDED, seconds_in
from ae_grpc.api.labels import Labels, check_labels
from ae_grpc.api.loops import run_blocking
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.blocking import Client
from ae_grpc.client.retrying import Notify, Retrier
from ae_grpc.errors import (
    ApiError,
    ClosedError,
    Error,
    FailedPreconditionError,
    OutOfRangeError,
    PermissionDeniedError,
    StalledError,
    TaskError,
)
from ae_grpc.evaluation.evaluator import Evaluator, cores, require_evaluator
from ae_grpc.names import ExperimentName
from ae_grpc.results.lookup import nickname
from ae_grpc.worker.assignment import PARTING_SECONDS, Assignment, Recorder
from ae_grpc.worker.benches import Benches, CheckedBenches, RefusedError
from ae_grpc.worker.blame import Blame
from ae_grpc.worker.health import DEFAULT_OUTAGE_LIMIT, BrokenError, Health
from ae_grpc.worker.slots import Slots

_Lease = pb.LeaseProgramsResponse
_log = logging.getLogger("ae_grpc")

# For a service. With the time to hand candidates back, it fits the 30 s that Kubernetes allows.
DEFAULT_DRAIN_SECONDS = 20.0
# How often a waiting worker hears from the proxy what is holding the experiment up.
_MAX_WAIT_SECONDS = 15.0
_SECONDS_BETWEEN_LOOKS = 3.0  # At the experiment's state, during an outage.
_ONLY_BY_NAME = ("resume", "stall_limit", "on_event", "cursor")


class WorkerOptions(TypedDict, total=False):
    """The options of a `Worker`.

    Attributes:
        workers: Evaluations at once; by default, one for each core.
        resume: Resume the experiment when it pauses, instead of waiting for someone else to.
        stall_limit: Seconds without a candidate after which to raise `StalledError`.
        outage_limit: Seconds for which the seed may fail here before `OutageError` is raised;
            by default, 30 minutes. Meanwhile no candidate is taken or penalised.
        max_candidates: How many to take before it returns.
        lease_duration: Seconds until the proxy gives up on this worker if it falls silent.
        notify: Takes notices for people; by default they are logged as warnings.
        on_event: Takes the experiment's events, which include other workers' results.
        cursor: Where those events begin; by default, at the experiment's creation.
        drain_seconds: How long evaluations get to finish after a cancellation; by default, 0.
        any_version: By labels, also serve experiments whose task's files differ from the
            evaluator's, if their seeds score here.
    """

    workers: int | None
    resume: bool
    stall_limit: float | None
    outage_limit: float
    max_candidates: int | None
    lease_duration: float | None
    notify: Notify
    on_event: Callable[[pb.ExperimentEvent], None]
    cursor: str
    drain_seconds: float
    any_version: bool


class Worker:
    """Evaluates candidates, beside any number of other workers.

    `experiment` is a full name, or else labels. It then serves every experiment that has all of
    them and suits the evaluator, those that are launched later too, until `finish`.
    """

    def __init__(
        self,
        client: AsyncClient,
        experiment: str | Labels,
        evaluator: Evaluator,
        **options: Unpack[WorkerOptions],
    ) -> None:
        require_evaluator(evaluator)
        self._client = client
        self._experiment = experiment if isinstance(experiment, str) else ""
        self._labels = {} if isinstance(experiment, str) else dict(experiment)
        if not experiment:
            raise Error("A worker needs an experiment's name, or at least one label.")
        check_labels(self._labels)
        if self._labels and (unfit := [each for each in _ONLY_BY_NAME if options.get(each)]):
            raise Error(f"The option {unfit[0]} is for one experiment, and not for labels.")
        self._options = options
        self._slots = Slots(options.get("workers") or cores())
        self._notify = options.get("notify", _log.warning)
        self._retry = Retrier(self._notify)
        self._recorder = Recorder(client, self._retry, self._notify)
        limit = options.get("outage_limit", DEFAULT_OUTAGE_LIMIT)
        self._health = Health(self._slots, self._notify, limit)
        self._blame = Blame(self._health, self._notify)
        self._benches = Benches(client, self._retry, evaluator)
        if self._labels:
            self._benches = CheckedBenches(
                client,
                self._retry,
                evaluator,
                self._health,
                self._notify,
                any_version=options.get("any_version", False),
            )
        self._resumes = options.get("resume", False)
        self._failure: Exception | None = None
        self._cursor = options.get("cursor", "")
        self._notice = ""
        self._left = options.get("max_candidates") or sys.maxsize
        self._finishing = self._abandoned = False
        self._in_hand: dict[asyncio.Task[None], str] = {}  # Each with its experiment.
        self._asking: asyncio.Task[pb.LeaseProgramsResponse] | None = None

    async def run(self) -> None:
        """Returns when the experiment has completed, failed or been stopped, or after `finish`.

        If it is cancelled, running evaluations are killed and their candidates released, and
        results that are ready are still recorded. After an error, evaluations in hand finish first.
        """
        if not (patience := self._options.get("drain_seconds")):
            return await self._run()
        running = asyncio.create_task(self._run())
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            self.finish()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(running, patience)
            raise

    async def _run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                watching = group.create_task(self._keep_watching())
                checking = group.create_task(self._health.keep_checking())
                ended = await self._serve(group)
                checking.cancel()
                if ended:
                    await asyncio.wait([watching], timeout=_MAX_WAIT_SECONDS)
                watching.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            await self._recorder.close(PARTING_SECONDS)
        if self._failure:
            raise self._failure

    def finish(self) -> None:
        """Takes no more work. Evaluations in hand are finished and recorded."""
        self._finishing = True
        self._slots.changed.set()
        if self._asking:
            self._asking.cancel()

    def _fail(self, error: Exception) -> None:
        """What is being evaluated is paid for, so `run` raises only once that is recorded."""
        self._failure = self._failure or error
        self.finish()

    def _abandon(self, experiment: str) -> None:
        """Cancels an experiment's evaluations, since it has ended or been stopped."""
        if not self._labels:
            self._abandoned = True
            self.finish()
        for task, its_experiment in self._in_hand.items():
            # A second cancellation would cut the release of a lease short.
            if its_experiment == experiment and not task.cancelling():
                task.cancel()

    async def _serve(self, group: asyncio.TaskGroup) -> bool:
        """Says whether the experiment has ended."""
        ended = False
        while not (self._finishing or ended) and (self._left or self._in_hand):
            if not (wanted := min(self._health.wanted(), self._left)):
                ended = await self._wait_for_room()
                continue
            self._asking = asyncio.create_task(self._ask(wanted))
            try:
                await asyncio.wait([self._asking])
            finally:
                self._asking.cancel()
            if self._asking.cancelled():
                continue
            try:
                lease = self._asking.result()
            except Exception as error:
                self._fail(error)
            else:
                ended = lease.outcome == _Lease.OUTCOME_ENDED
                await self._take(lease, group)
        if ended:
            self._abandon(self._experiment)
        elif self._in_hand:  # What is being evaluated is paid for, and can still be recorded.
            await asyncio.wait(self._in_hand)
        return self._abandoned

    async def _take(self, lease: pb.LeaseProgramsResponse, group: asyncio.TaskGroup) -> None:
        if not lease.programs:
            return
        experiment = self._experiment or ExperimentName.within(lease.programs[0].name)
        seconds = seconds_in(lease.lease_duration)
        on_stop = functools.partial(self._abandon, experiment)
        self._left -= len(lease.programs)
        for program in lease.programs:
            work = Assignment(self._client, self._retry, experiment, program, seconds, on_stop)
            task = group.create_task(self._carry_out(work, experiment))
            self._in_hand[task] = experiment
            task.add_done_callback(self._on_done)
        await asyncio.sleep(0)  # They count as held once they have asked for a slot.

    async def _carry_out(self, assignment: Assignment, experiment: str) -> None:
        try:
            await assignment.carry_out(self._evaluate, self._slots, self._recorder)
        except (BrokenError, RefusedError):
            self._left += 1  # It went back unscored.
        except Error as error:
            if self._labels and not isinstance(error, TaskError | ClosedError):
                self._notify(f"A result for {nickname(experiment)} was not recorded. {error}")
            else:
                self._fail(error)
        except Exception as error:
            self._fail(error)

    async def _evaluate(
        self, experiment: str, program: pb.AlphaEvolveProgram
    ) -> pb.AlphaEvolveProgramEvaluation:
        with self._slots.expecting():
            bench = await self._benches.get(experiment)
        return await self._blame.evaluate(bench, program)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        del self._in_hand[task]
        self._slots.changed.set()

    async def _wait_for_room(self) -> bool:
        """Says whether others have ended the experiment, which in an outage no lease would tell."""
        self._slots.changed.clear()
        looks = self._health.broken and not self._labels
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_BETWEEN_LOOKS if looks else None):
                await self._slots.changed.wait()
                return False
        with contextlib.suppress(ApiError):
            experiment = await self._client.get_experiment(self._experiment, paced=True)
            return experiment.state in ENDED or experiment.HasField("stop")
        return False

    async def _ask(self, count: int) -> pb.LeaseProgramsResponse:
        lease = await self._retry(
            lambda: self._client.lease_programs(
                self._experiment,
                count,
                labels=self._labels,
                excluded=self._benches.refused(),
                lease_duration=self._options.get("lease_duration"),
                max_wait=min(_MAX_WAIT_SECONDS, (self._options.get("stall_limit") or 1e9) / 4),
                wait_while_paused=not self._resumes,
                worker=f"{socket.gethostname()}:{os.getpid()}",
            )
        )
        if lease.outcome == _Lease.OUTCOME_PAUSED:
            await self._resume()
        self._check_progress(lease)
        return lease

    async def _resume(self) -> None:
        async def resume() -> None:
            await self._client.wait(await self._client.resume_experiment(self._experiment))

        self._notify("The experiment is paused. Resuming it.")
        try:
            await self._retry(resume)
        except PermissionDeniedError as error:
            if not error.beyond_role:
                raise
            self._resumes = False
            self._notify(f"Waiting for someone else to resume it. {error}")
        except FailedPreconditionError as error:
            if error.reason:
                raise
            await asyncio.sleep(1)  # Someone else has resumed it, which takes a moment to show.

    def _check_progress(self, lease: pb.LeaseProgramsResponse) -> None:
        limit, idle = self._options.get("stall_limit"), seconds_in(lease.idle_time)
        if limit and idle >= limit:
            raise StalledError(f"No candidate has come for {idle:.0f} s. {lease.notice}".strip())
        told = lease.HasField("stop") and self._options.get("on_event")  # By the stop's event.
        if lease.notice and lease.notice != self._notice and not told:
            self._notify(lease.notice)
        self._notice = lease.notice

    async def _keep_watching(self) -> None:
        """An error that lasts reaches the leases too, and is for them to raise."""
        while True:
            try:
                return await self._retry(self._watch)
            except OutOfRangeError:
                with contextlib.suppress(ApiError):  # The next watch leads here again.
                    self._cursor = (await self._client.get_summary(self._experiment)).cursor
                    self._notify("The proxy's state was set back. Its latest results may be gone.")
                    continue
                await asyncio.sleep(1)
            except ApiError:
                await asyncio.sleep(1)
            except Exception as error:  # From `on_event`.
                return self._fail(error)

    async def _watch(self) -> None:
        if on_event := self._options.get("on_event"):
            events = self._client.watch_experiment(self._experiment, self._cursor)
            async with contextlib.aclosing(events):
                async for event in events:
                    self._cursor = event.cursor
                    on_event(event)
                    if event.stop.cancel_evaluations:
                        self._abandon(self._experiment)


def serve(
    client: Client,
    experiment: str | Labels,
    evaluator: Evaluator,
    **options: Unpack[WorkerOptions],
) -> None:
    """Runs a `Worker` until the experiment ends or, by labels, until it is interrupted."""

    async def run() -> None:
        async with AsyncClient.like(client) as twin:
            await Worker(twin, experiment, evaluator, **options).run()

    run_blocking(run())
