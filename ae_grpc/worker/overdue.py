"""Telling a person of an evaluation that may never end, since its time limit is far off."""

import asyncio
import time

from ae_grpc import v1alpha as pb
from ae_grpc.evaluation.evaluator import Evaluator
from ae_grpc.evaluation.limits import DEFAULT_TIMEOUT
from ae_grpc.results.naming import nickname
from ae_grpc.worker.persistence import Notify

_TIMES_THE_SEED = 20


class OverdueWatch:
    """An evaluator around another. The first program that it is given must be the seed."""

    def __init__(self, evaluator: Evaluator, notify: Notify, least_seconds: float = 10) -> None:
        self._evaluator = evaluator
        self._notify = notify
        self._least_seconds = least_seconds
        self._seed_seconds = 0.0

    async def evaluate(self, program: pb.AlphaEvolveProgram) -> pb.AlphaEvolveProgramEvaluation:
        if not self._seed_seconds:
            began = time.perf_counter()
            evaluation = await self._evaluator.evaluate(program)
            self._seed_seconds = time.perf_counter() - began
            return evaluation
        seconds = max(self._least_seconds, _TIMES_THE_SEED * self._seed_seconds)
        alarm = asyncio.get_running_loop().call_later(seconds, self._tell, program.name, seconds)
        try:
            return await self._evaluator.evaluate(program)
        finally:
            alarm.cancel()

    def _tell(self, program: str, seconds: float) -> None:
        self._notify(
            f"{nickname(program)} has run for {seconds:.0f} s, and the seed took "
            f"{self._seed_seconds:.1f} s. It may have {DEFAULT_TIMEOUT / 60:.0f} minutes. To allow "
            "less, press Ctrl-C and run again with --timeout SECONDS."
        )
