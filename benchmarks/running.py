"""Whole runs against the scripted service: the rate, the wait for a candidate, and idle polling."""

import asyncio
import json
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from ae_grpc import AsyncClient, Endpoint, Task, make_evaluation
from ae_grpc.evaluation.limits import cores
from ae_grpc.state_folder import StateFolder
from benchmarks.bench import ENGINE_ID, PROJECT, Bench, bench, report, seconds
from benchmarks.service import ENGINE

_IDLE_SECONDS = 60
_SDK = """\
import asyncio, sys
import numpy as np
from alpha_evolve.client import AlphaEvolveClient
from alpha_evolve.controller import run_controller_loop
from alpha_evolve.experiment import AlphaEvolveExperiment
url, project, engine, count, concurrency, idle = sys.argv[1:]
def evaluate(program):
    names = {}
    exec(program["content"]["files"][0]["content"], names)
    return {"score": float(np.sin(names["x"]))}
client = AlphaEvolveClient(project_id=project, engine=engine, base_url=url)
experiment = AlphaEvolveExperiment(client, evaluate, int(count))
run = {"max_programs": int(count) + 1, "concurrency": int(concurrency)}
experiment.create_experiment(
    {"title": "t", "problem_description": "p", "program_language": "python", "run_settings": run})
files = [{"path": "initial_program.py", "content": open("task/initial_program.py").read()}]
scores = {"scores": {"scores": [{"metric": "score", "score": 0}]}}
experiment.create_initial_program({"content": {"files": files}, "evaluation": scores})
experiment.start_experiment()
asyncio.run(run_controller_loop(experiment, idle_timeout_s=int(idle)))
"""


def rate(google: Path | None) -> None:
    with bench() as here:
        _ours(here, 3000, 30)
        ours = here.stats()["rate"]
        command = (
            sys.executable,
            "task/evaluator.py",
            "--output-file=/dev/null",
            "--program-dir=task",
        )
        with ThreadPoolExecutor(cores()) as pool:
            taken = seconds(lambda: list(pool.map(lambda _: here.run(*command), range(40))))
    theirs = {name: stats["rate"] for name, stats in _googles(google, 100, 30).items()}
    report(
        "Candidates", ours, "a second", {"a fresh interpreter on each core": 40 / taken} | theirs
    )


def wait(google: Path | None) -> None:
    with bench(generation=2, round_trip=0.05) as here:
        _ours(here, 80, 4)
        ours = here.stats()
    theirs = _googles(google, 40, 4, generation=2, round_trip=0.05)
    measures: dict[str, tuple[str, Callable[[Any], float]]] = {
        "Mean wait of a ready candidate": ("s", lambda stats: stats["wait"]),
        "Acquire calls": ("a candidate", lambda stats: stats["acquires"] / stats["scored"]),
    }
    for what, (unit, of) in measures.items():
        report(what, of(ours), unit, {name: of(stats) for name, stats in theirs.items()})


def idle(google: Path | None) -> None:
    def ours(workers: int) -> float:
        with bench(generation=1e6) as here:
            asyncio.run(_wait_for_nothing(here, workers))
            return float(here.stats()["acquires"] / _IDLE_SECONDS)

    def sdk(virtualenv: Path) -> float:
        with bench(generation=1e6, tls=True) as here:
            taken = seconds(lambda: _sdk(here, virtualenv, 10, 4, _IDLE_SECONDS))
            return float(here.stats()["acquires"] / taken)

    with ThreadPoolExecutor() as pool:
        runs = {workers: pool.submit(ours, workers) for workers in (1, 200)}
        theirs = {"Google's SDK, one process": sdk(google)} if google else {}
        for workers, run in runs.items():
            report(f"Idle acquire calls, {workers} waiting", run.result(), "a second", theirs)


async def _wait_for_nothing(here: Bench, workers: int) -> None:
    async with AsyncClient(endpoint_of(here), ENGINE) as client:
        task = Task.load(here.task, concurrency=30)
        launch = await client.launch_experiment(task.config, task.seed, make_evaluation({"a": 0}))
        waits = (
            client.lease_programs(launch.experiment, max_wait=_IDLE_SECONDS) for _ in range(workers)
        )
        await asyncio.gather(*waits)


def endpoint_of(here: Bench) -> Endpoint:
    status = json.loads(here.ae("--json", "proxy", "status"))
    return Endpoint(
        status["address"], StateFolder(Path(status["proxy"]["stateFolder"])).read_token()
    )


def _ours(here: Bench, count: int, concurrency: int) -> None:
    here.ae("run", here.task, "--max-programs", count + 1, "--concurrency", concurrency)


def _googles(google: Path | None, count: int, concurrency: int, **service: Any) -> dict[str, Any]:
    if not google:
        return {}
    with bench(**service) as here:
        ae = here.googles_ae(google)
        sizes = "--max-programs", count + 1, "--concurrency", concurrency
        name = json.loads(here.run(ae, "--json", "experiment", "create", *sizes, "--problem", "p"))[
            "name"
        ]
        here.run(ae, "experiment", "start", name, "--program-dir", "task", "--score", 0)
        here.run(
            ae,
            "experiment",
            "run",
            name,
            "--evaluator",
            "task/evaluator.py",
            "--max-iterations",
            count,
        )
        cli = here.stats()
    with bench(**service, tls=True) as here:
        _sdk(here, google, count, concurrency, 30)
        return {"Google's CLI": cli, "Google's SDK": here.stats()}


def _sdk(here: Bench, virtualenv: Path, *numbers: int) -> None:
    here.run(virtualenv / "bin/python", "-c", _SDK, here.url, PROJECT, ENGINE_ID, *numbers)
