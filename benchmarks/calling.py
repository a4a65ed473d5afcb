"""The proxy under load, with the local engine, against a bare gRPC server."""

import asyncio
import functools
import operator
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
from benchmarks.bench import SEED, listening, report

_SECONDS, _ROUNDS = 1.5, 15
_MEASURED = "Cached GetAlphaEvolveProgram, 32 in flight", "Lease, record and deliver, 200 workers"
_GET = "/ae_grpc.v1alpha.AlphaEvolveService/GetAlphaEvolveProgram"


def calls(_: Path | None) -> None:
    with listening("benchmarks.echo") as port, throwaway_proxy() as proxy:
        asyncio.run(_compare(proxy.client.endpoint, port))


async def _compare(endpoint: Endpoint, port: int) -> None:
    async with (
        AsyncClient(endpoint) as client,
        # Plain channels to both, since our client's retry policy would apply to only one.
        grpc.aio.insecure_channel(endpoint.address) as ours,
        grpc.aio.insecure_channel(f"127.0.0.1:{port}") as bare,
    ):
        experiments = [await _launch(client) for _ in range(30)]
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

        await _rate(200, cycle, then=lambda: _delivered(client))
        requests = [
            pb.GetAlphaEvolveProgramRequest(name=each.name).SerializeToString()
            for name in experiments
            async for each in client.list_programs(name, state="COMPLETED")
        ]
        metadata = endpoint.metadata  # Both servers get the very same calls.
        rounds = [
            (
                await _rate(32, lambda _: repeat(random.choice(requests), metadata=metadata)),
                await _rate(32, lambda _: get(random.choice(requests), metadata=metadata)),
                await _rate(200, cycle, then=lambda: _delivered(client)),
            )
            for _ in range(_ROUNDS)
        ]
    echoes, *others = zip(*rounds, strict=True)
    for what, rates in zip(_MEASURED, others, strict=True):
        report(what, statistics.median(rates), "a second", {"echo": statistics.median(echoes)})
        low, median, high = statistics.quantiles(map(operator.truediv, rates, echoes))
        print(f"      within a round: {median:.1%}, with quartiles of {low:.1%} and {high:.1%}")


async def _launch(client: AsyncClient) -> str:
    config = pb.AlphaEvolveExperimentConfig(
        title="t", problem_description="p", program_language="python"
    )
    config.run_settings.max_programs, config.run_settings.concurrency = 100_000, 30
    seed = pb.AlphaEvolveProgramContent(files=[pb.AlphaEvolveSourceFile(path="a.py", content=SEED)])
    return (await client.launch_experiment(config, seed, make_evaluation({"score": -9}))).experiment


async def _delivered(client: AsyncClient) -> None:
    pending = functools.partial(client.list_submissions, state=pb.Submission.STATE_PENDING)
    while await anext(pending(page_size=1), None):  # noqa: ASYNC110
        await asyncio.sleep(0.01)


async def _rate(
    callers: int,
    call: Callable[[int], Awaitable[object]],
    then: Callable[[], Awaitable[None]] | None = None,
) -> float:
    began = time.perf_counter()

    async def caller(number: int) -> int:
        count = 0
        while time.perf_counter() < began + _SECONDS:
            await call(number)
            count += 1
        return count

    total = sum(await asyncio.gather(*map(caller, range(callers))))
    if then:
        await then()
    return total / (time.perf_counter() - began)
