"""The proxy under load, with the local engine, against a bare gRPC server."""

import asyncio
import functools
import itertools
import random
import statistics
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import grpc

from ae_grpc import AsyncClient, Endpoint, make_evaluation
from ae_grpc import v1alpha as pb
from ae_grpc.testing import throwaway_proxy
from benchmarks import echo
from benchmarks.bench import launch, listening, report

_Rate = Callable[[float], Awaitable[float]]

_SECONDS = 24  # For each side of a comparison.
_ROUNDS = 5
_GET = "/ae_grpc.v1alpha.AlphaEvolveService/GetAlphaEvolveProgram"


def calls(_: Path | None) -> None:
    with listening("benchmarks.echo") as port, throwaway_proxy() as proxy:
        experiments = [launch(proxy.client) for _ in range(30)]
        asyncio.run(_compare(proxy.client.endpoint, port, experiments))


async def _compare(endpoint: Endpoint, port: int, experiments: list[str]) -> None:
    async with (
        AsyncClient(endpoint) as client,
        # Plain channels to both, since our client's retry policy would apply to only one.
        grpc.aio.insecure_channel(endpoint.address) as ours,
        grpc.aio.insecure_channel(f"127.0.0.1:{port}") as bare,
    ):
        get: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = ours.unary_unary(_GET)
        repeat: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = bare.unary_unary(echo.METHOD)

        async def cycle(worker: int) -> None:
            name = experiments[worker % len(experiments)]
            (program,) = (await client.lease_programs(name)).programs
            scores = make_evaluation({"score": -abs(random.gauss(0, 1))})
            result = pb.Result(
                program=program.name, lock_token=program.lock_token, evaluation=scores
            )
            await client.record_evaluations(name, [result])

        cycles = functools.partial(_rate, 200, cycle, then=lambda: _delivered(client))
        await cycles(2)
        requests = [
            pb.GetAlphaEvolveProgramRequest(name=each.name).SerializeToString()
            for name in experiments
            async for each in client.list_programs(name, state="COMPLETED")
        ]
        metadata = endpoint.metadata  # Both servers get the very same calls.
        echoes = functools.partial(
            _rate, 32, lambda _: repeat(random.choice(requests), metadata=metadata)
        )
        gets = functools.partial(
            _rate, 32, lambda _: get(random.choice(requests), metadata=metadata)
        )
        await _against(echoes, "Cached GetAlphaEvolveProgram, 32 in flight", gets, 0.3)
        await _against(echoes, "Lease, record and deliver, 200 workers", cycles, 2)


async def _against(echoes: _Rate, what: str, ours: _Rate, turn: float) -> None:
    """The two take turns, as short as the work allows, since the machine's speed drifts."""
    turns = [(await echoes(turn), await ours(turn)) for _ in range(round(_SECONDS / turn))]
    bare, rate = map(statistics.fmean, zip(*turns, strict=True))
    report(what, rate, "a second", {"echo": bare})
    ends = [round(len(turns) * each / _ROUNDS) for each in range(_ROUNDS + 1)]
    rounds = [zip(*turns[start:end], strict=True) for start, end in itertools.pairwise(ends)]
    print("      each round's share:", *(f"{sum(own) / sum(echo):.1%}" for echo, own in rounds))


async def _delivered(client: AsyncClient) -> None:
    pending = functools.partial(client.list_submissions, state=pb.Submission.STATE_PENDING)
    while await anext(pending(page_size=1), None):  # noqa: ASYNC110
        await asyncio.sleep(0.01)


async def _rate(
    callers: int,
    call: Callable[[int], Awaitable[object]],
    seconds: float,
    then: Callable[[], Awaitable[None]] | None = None,
) -> float:
    began = time.perf_counter()

    async def caller(number: int) -> int:
        count = 0
        while time.perf_counter() < began + seconds:
            await call(number)
            count += 1
        return count

    total = sum(await asyncio.gather(*map(caller, range(callers))))
    if then:
        await then()
    return total / (time.perf_counter() - began)
