"""One token's workers beside another token's flood of reads.

One worker leases and records without a pause, in turns of a few seconds with and without the flood.
The flood is a process of its own with 64 calls in flight, and its token has no rate.
"""

import asyncio
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

import aiohttp

from ae_grpc import AsyncClient, Client, Endpoint, make_evaluation
from ae_grpc import v1alpha as pb
from ae_grpc.testing import throwaway_proxy
from benchmarks.bench import launch, report

_ROUNDS, _TURN, _IN_FLIGHT, _STORED = 5, 3, 64, 1000
_FLOODS = ("GetExperimentSummary", "pages of 1,000 programs", "pages of 100 programs over REST")


def teams(_: Path | None) -> None:
    with throwaway_proxy() as proxy:
        admin, address = proxy.client, proxy.client.endpoint.address
        read, served = launch(admin), launch(admin)
        for _turn in range(_STORED):
            _cycle(admin, read)
        viewer = admin.create_token(pb.Token(id="flood", role=pb.Role.ROLE_VIEWER)).secret
        secret = admin.create_token(pb.Token(id="pool", role=pb.Role.ROLE_WORKER)).secret
        with Client(Endpoint(address, secret)) as worker:
            for flood in _FLOODS:
                calm, flooded = [], []
                for _round in range(_ROUNDS):
                    calm += _latencies(worker, served)
                    with _flooding(flood, address, proxy.url, viewer, read):
                        flooded += _latencies(worker, served)
                for name, figure in (("median", statistics.median), ("mean", statistics.fmean)):
                    what = f"Lease to record beside {flood}, {name}"
                    report(what, figure(flooded), "ms", {"alone": figure(calm)})


def _cycle(client: Client, name: str) -> float:
    began = time.perf_counter()
    (program,) = client.lease_programs(name).programs
    scores = make_evaluation({"score": -10})
    result = pb.Result(program=program.name, lock_token=program.lock_token, evaluation=scores)
    client.record_evaluations(name, [result])
    return (time.perf_counter() - began) * 1000


def _latencies(client: Client, name: str) -> list[float]:
    end = time.monotonic() + _TURN
    return [_cycle(client, name) for _ in iter(lambda: time.monotonic() < end, False)]


@contextlib.contextmanager
def _flooding(*arguments: str) -> Iterator[None]:
    command = [sys.executable, "-m", "benchmarks.teams", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            next(iter(process.stdout or ()))
            yield
            if process.poll() is not None:
                raise RuntimeError("The flood ended early.")
        finally:
            process.kill()


async def _flood(kind: str, address: str, url: str, token: str, name: str) -> None:
    endpoint = Endpoint(address, token)
    async with AsyncClient(endpoint) as client, aiohttp.ClientSession() as session:

        async def over_rest() -> None:
            page = f"{url}/v1alpha/{name}/alphaEvolvePrograms?pageSize=100"
            async with session.get(page, headers=dict(endpoint.metadata)) as reply:
                reply.raise_for_status()
                await reply.read()

        calls: list[Callable[[], Awaitable[object]]] = [
            lambda: client.get_summary(name),
            lambda: anext(client.list_programs(name, page_size=1000)),
            over_rest,
        ]
        call = calls[_FLOODS.index(kind)]

        async def repeat() -> None:
            while True:
                await call()

        await call()
        print("flooding", flush=True)
        await asyncio.wait_for(asyncio.gather(*(repeat() for _ in range(_IN_FLIGHT))), 60)


if __name__ == "__main__":
    asyncio.run(_flood(*sys.argv[1:]))
