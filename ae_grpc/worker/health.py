"""Knowing whether this machine can score a program, and waiting out an outage if it cannot."""

import asyncio
import contextlib
import itertools
import math
import time
from typing import NamedTuple

from ae_grpc import v1alpha as pb
from ae_grpc.api.loops import is_cancelling
from ae_grpc.api.scores import flaw_in, insights_of
from ae_grpc.client.retrying import Notify
from ae_grpc.errors import ClosedError, OutageError, TaskError
from ae_grpc.evaluation.evaluator import SEED_NAME
from ae_grpc.evaluation.result_file import failure
from ae_grpc.worker.bench import Bench
from ae_grpc.worker.slots import Slots
from ae_grpc.worker.suspicion import Suspicion, suspicion_of

DEFAULT_OUTAGE_LIMIT = 30 * 60.0
_MAX_IN_DOUBT = 4  # Failures at which the seed is scored, and no more is leased until it has been.
# As multiples of a success's duration: how long a failure waits for another candidate to start,
# and for one that has started to succeed, before the seed is scored in its place.
_WAIT_FOR_START, _WAIT_FOR_SUCCESS = 0.25, 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0  # Seconds between tries of the seed in an outage.


class BrokenError(Exception):
    """The seed fails too, so a candidate must go back unscored."""


class Run(NamedTuple):
    """One evaluation.

    Attributes:
        flaw: Why it is a failure, or "".
        raised: What the evaluator raised. Its text is for the user, and never goes to a model.
    """

    evaluation: pb.AlphaEvolveProgramEvaluation
    flaw: str = ""
    suspicion: Suspicion = Suspicion.NONE
    raised: BaseException | None = None

    def describe(self) -> str:
        said = [str(self.raised)] if self.raised else [t for _, t in insights_of(self.evaluation)]
        last_lines = [line for text in said for line in text.strip().splitlines()[-1:]]
        return "; ".join([self.flaw, *last_lines[:3]])


class Health:
    """Runs every evaluation of a worker's, and so knows when the machine last worked.

    Attributes:
        broken: The seed has failed, and has not scored since.
    """

    def __init__(self, slots: Slots, notify: Notify, limit: float) -> None:
        self._slots, self._notify, self._limit = slots, notify, limit
        self.broken = False
        self._running: list[float] = []  # When each began. All times are on the monotonic clock.
        self._success_began = self._seed_began = -math.inf
        self._success_seconds = 0.0
        self._scored: tuple[Bench, pb.AlphaEvolveProgram] | None = None  # The latest success.
        self._in_doubt: list[Bench] = []  # That of each failure that waits to be vouched for.
        self._check_wanted = asyncio.Event()
        self._news = asyncio.Event()

    def wanted(self) -> int:
        """Returns how many to lease now. Each is paid for, so in doubt it is few, and then none."""
        if self.broken or len(self._in_doubt) >= _MAX_IN_DOUBT:
            return 0
        return self._slots.wanted(ahead=not self._in_doubt)

    async def run(
        self, bench: Bench, program: pb.AlphaEvolveProgram, *, alone: bool = False
    ) -> Run:
        """Evaluates in a slot. During an outage it raises `BrokenError`, but for the seed."""
        async with self._slots.turn(alone=alone):
            if self.broken and program.name != SEED_NAME:
                raise BrokenError
            self._running.append(began := time.monotonic())
            try:
                run = await self._evaluate(bench, program)
            finally:
                self._running.remove(began)
                self._announce()
        if not run.flaw:
            self._success_began = max(self._success_began, began)
            self._success_seconds = time.monotonic() - began
            if program.name == SEED_NAME:
                self._seed_began = began
            else:
                self._scored = bench, program
        return run

    async def vouch(self, bench: Bench, *, by_seed: bool) -> None:
        """Returns once an evaluation that began after this call has succeeded.

        One that began earlier may have been past the broken step. Any candidate's will do, which
        costs nothing, unless `by_seed`: a candidate need not use what has gone missing.
        """
        since = time.monotonic()
        self._in_doubt.append(bench)
        try:
            while not self.broken:
                if (self._seed_began if by_seed else self._success_began) >= since:
                    return
                started = any(began >= since for began in self._running)
                share = _WAIT_FOR_SUCCESS if started else _WAIT_FOR_START
                wait = since + share * self._success_seconds - time.monotonic()
                if due := by_seed or wait <= 0 or len(self._in_doubt) >= _MAX_IN_DOUBT:
                    self._check_wanted.set()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(None if due else wait):
                        await self._news.wait()
            raise BrokenError
        finally:
            self._in_doubt.remove(bench)
            self._slots.changed.set()

    async def keep_checking(self) -> None:
        """Scores the seed when a failure calls for it, once for all. Raises `OutageError`."""
        while True:
            await self._check_wanted.wait()
            if self._in_doubt and (run := await self._check(bench := self._in_doubt[0])).flaw:
                self.broken = True
                self._slots.changed.set()
                self._announce()
                await self._wait_for_repair(bench, run)
                self.broken = False
                self._slots.changed.set()
            self._check_wanted.clear()  # Those whom this check has not answered ask again.
            self._announce()

    async def _check(self, bench: Bench) -> Run:
        if not (seed := bench.seed):
            self._success_began = self._seed_began = time.monotonic()
            return Run(pb.AlphaEvolveProgramEvaluation())
        run = await self.run(bench, seed)
        if run.suspicion is Suspicion.NEIGHBOUR:
            return await self.run(bench, seed, alone=True)
        if run.flaw and run.suspicion is not Suspicion.MACHINE and self._scored:
            # The seed may be flaky, or may have been given its scores by hand.
            its_bench, scored = self._scored
            stand_in = pb.AlphaEvolveProgram(name=SEED_NAME, content=scored.content)
            if not (second := await self.run(its_bench, stand_in)).flaw:
                return second
        return run

    async def _wait_for_repair(self, bench: Bench, run: Run) -> None:
        limit = f"{self._limit / 60:g} minutes" if self._limit >= 120 else f"{self._limit:g} s"
        self._notify(
            f"The seed no longer scores here ({run.describe()}). No candidate is penalised for "
            f"that, and no more are taken. Waiting up to {limit} for it to be put right."
        )
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._limit):
                for tries in itertools.count():
                    await asyncio.sleep(min(_FIRST_PAUSE * 2 ** min(tries, 10), _LONGEST_PAUSE))
                    if not (run := await self._check(bench)).flaw:
                        return self._notify("The seed scores again. Going on.")
        raise OutageError(
            f"The seed has not scored here for {limit} ({run.describe()}).",
            remedy="Put that right, and run this again. The candidates have been kept unscored.",
        ) from run.raised

    async def _evaluate(self, bench: Bench, program: pb.AlphaEvolveProgram) -> Run:
        try:
            evaluation: object = await bench.evaluate(program)
            if not isinstance(evaluation, pb.AlphaEvolveProgramEvaluation):
                kind = type(evaluation).__name__
                raise TypeError(f"evaluate returned a {kind}, not what make_evaluation builds")
        except (TaskError, ClosedError):
            raise  # The user's mistake, which no waiting cures.
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if is_cancelling():  # Otherwise it was something within the evaluator that was.
                raise asyncio.CancelledError from error
            flaw = f"crash: the evaluator raised {type(error).__name__}"
            crowded = suspicion_of(f"{flaw}: {error}", failure(flaw)) is Suspicion.NEIGHBOUR
            suspicion = Suspicion.NEIGHBOUR if crowded else Suspicion.MACHINE
            return Run(failure(flaw), flaw, suspicion, error)
        if flaw := flaw_in(evaluation, bench.scoring):
            return Run(evaluation, flaw, suspicion_of(flaw, evaluation))
        return Run(evaluation)

    def _announce(self) -> None:
        self._news.set()  # It wakes those who wait now, even though it is cleared.
        self._news.clear()
