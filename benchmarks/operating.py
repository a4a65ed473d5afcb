"""Backing up, restarting and deleting, on a proxy with 100,000 programs and 200 workers."""

import asyncio
import contextlib
import random
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path

from ae_grpc import AsyncClient, Endpoint, make_evaluation
from ae_grpc import v1alpha as pb
from ae_grpc.api.state_folder import StateFolder
from benchmarks.bench import AE, SEED, report
from benchmarks.filling import Filling

_PROGRAMS = 100_000
_WORKERS = 200
_EXPERIMENTS = 20
_EVALUATION_SECONDS = 2.0  # So the workers offer 100 results a second, ten times what Google takes.

_Results = dict[str, pb.AlphaEvolveProgramEvaluation]


def operations(_: Path | None) -> None:
    with tempfile.TemporaryDirectory(prefix="ae-") as name:
        asyncio.run(_measure(Path(name)))


class _Proxy:
    """`ae-proxy` on the local engine, which has two databases to keep in step."""

    def __init__(self, state: Path) -> None:
        self.folder = StateFolder(state)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"

    async def start(self) -> None:
        self.folder.address_file.unlink(missing_ok=True)
        flags = f"--state={self.folder.path}", f"--listen={self.address}", "--log-level=error"
        self._process = await asyncio.create_subprocess_exec(f"{AE}-proxy", *flags)
        while not self.folder.address_file.exists():
            if self._process.returncode is not None:
                raise RuntimeError("The proxy did not start.")
            await asyncio.sleep(0.01)

    async def stop(self, number: int = signal.SIGKILL) -> None:
        self._process.send_signal(number)
        await self._process.wait()

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[AsyncClient]:
        await self.start()
        try:
            async with AsyncClient(Endpoint(self.address, self.folder.read_token())) as client:
                yield client
        finally:
            await self.stop()


async def _measure(folder: Path) -> None:
    proxy, file = _Proxy(folder / "state"), folder / "backup.zip"
    async with proxy.serving() as client:
        large = await _launch(client)
        await client.stop_experiment(large)
        names = [await _launch(client) for _ in range(_EXPERIMENTS)]
    await asyncio.to_thread(Filling(proxy.folder.path, large, _PROGRAMS).write)
    report("The state", _megabytes(*proxy.folder.path.glob("*.db")), "MB")

    acknowledged: _Results = {}
    async with proxy.serving() as client, _working(client, names, acknowledged):
        async with _probing(client, "nothing else"):
            await asyncio.sleep(10)
        before = dict(acknowledged)
        async with _probing(client, "a backup"):
            await _ae("backup", file, to=client.endpoint)
        report("The backup", _megabytes(file), "MB")
        for number in (signal.SIGKILL,) * 3 + (signal.SIGTERM,) * 3:
            await asyncio.sleep(3)
            began = time.perf_counter()
            await proxy.stop(number)
            await proxy.start()
            await client.get_proxy_status()
            report(f"From {number.name} to an answer", time.perf_counter() - began, "s")
        await _require(client, names, dict(acknowledged), "the restarts")
        await _delete(client, large, proxy.folder.path)

    restored = _Proxy(folder / "elsewhere")
    await _ae("restore", file, "--state", restored.folder.path)
    async with restored.serving() as client:
        await _require(client, names, before, "the backup")
        if (await client.get_summary(large)).evaluated_count != _PROGRAMS:
            raise RuntimeError("The backup lacks programs.")
        later: _Results = {}
        async with _working(client, names, later):
            await asyncio.sleep(5)
        await _require(client, names, before | later, "going on from the backup")


async def _delete(client: AsyncClient, name: str, state: Path) -> None:
    async with _probing(client, "a deletion and its purge"):
        began = time.perf_counter()
        await client.delete_experiment(name)
        report("delete_experiment", time.perf_counter() - began, "s")
        for file in ("proxy.db", "engine.db"):
            with contextlib.closing(sqlite3.connect(state / file)) as db:
                while db.execute("SELECT * FROM remains").fetchall():  # noqa: ASYNC110
                    await asyncio.sleep(0.5)


@contextlib.asynccontextmanager
async def _working(client: AsyncClient, names: list[str], done: _Results) -> AsyncIterator[None]:
    """The workers repeat nothing themselves, so any error ends the measurement."""

    async def work(name: str) -> None:
        while True:
            for program in (await client.lease_programs(name)).programs:
                await asyncio.sleep(random.uniform(0, 2 * _EVALUATION_SECONDS))
                scores = make_evaluation({"score": random.randrange(1000)})
                result = pb.Result(
                    program=program.name, lock_token=program.lock_token, evaluation=scores
                )
                (receipt,) = await client.record_evaluations(name, [result])
                if receipt.outcome != receipt.OUTCOME_STORED:
                    raise RuntimeError(f"A result was not taken: {receipt}")
                done[program.name] = scores

    async with asyncio.TaskGroup() as group:
        workers = [group.create_task(work(names[n % len(names)])) for n in range(_WORKERS)]
        yield
        for each in workers:
            each.cancel()


@contextlib.asynccontextmanager
async def _probing(client: AsyncClient, during: str) -> AsyncIterator[None]:
    """Times a call that writes to disk, again and again, which waits for whatever holds any up."""
    taken = []

    async def probe() -> None:
        while True:
            sent = time.perf_counter()
            await client.end_waits()
            taken.append(time.perf_counter() - sent)
            await asyncio.sleep(0.02)

    began, probing = time.perf_counter(), asyncio.create_task(probe())
    yield
    probing.cancel()
    report(f"Time with {during}", time.perf_counter() - began, "s")
    for what, share in (("median", 0.5), ("99th percentile", 0.99), ("longest", 1)):
        report(f"  another call's {what}", sorted(taken)[int(share * (len(taken) - 1))] * 1e3, "ms")


async def _require(client: AsyncClient, names: list[str], results: _Results, after: str) -> None:
    await asyncio.sleep(1)  # For the last to be delivered.
    stored = {
        each.name: each.evaluation
        for name in names
        async for each in client.list_programs(name, omit_content=True)
    }
    if lost := sum(stored.get(name) != scores for name, scores in results.items()):
        raise RuntimeError(f"{lost} results are lost after {after}.")
    report(f"Acknowledged, and all there after {after}", len(results), "results")


async def _ae(*arguments: object, to: Endpoint | None = None) -> None:
    env = {"AE_PROXY": to.address, "AE_PROXY_TOKEN": to.token} if to else {}
    began, command = time.perf_counter(), [AE, "proxy", *map(str, arguments)]
    await asyncio.to_thread(subprocess.run, command, env=env, check=True, stdout=subprocess.DEVNULL)
    report(f"ae proxy {arguments[0]}", time.perf_counter() - began, "s")


async def _launch(client: AsyncClient) -> str:
    config = pb.AlphaEvolveExperimentConfig(
        title="t", problem_description="p", program_language="python"
    )
    config.run_settings.max_programs, config.run_settings.concurrency = 100_000, 30
    seed = pb.AlphaEvolveProgramContent(files=[pb.AlphaEvolveSourceFile(path="a.py", content=SEED)])
    return (await client.launch_experiment(config, seed, make_evaluation({"score": -9}))).experiment


def _megabytes(*files: Path) -> float:
    return sum(each.stat().st_size for each in files) / 1e6
