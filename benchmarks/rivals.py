"""Running Google's CLI and SDK, from a virtualenv of the user's, against the scripted service."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.bench import ENGINE_ID, PROJECT, Bench, bench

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


def googles_cli(here: Bench, virtualenv: Path) -> Callable[..., str]:
    """Returns what runs it, once it is set up to call the service."""
    ae = functools.partial(here.run, virtualenv / "bin/ae")
    ae("config", f"--project={PROJECT}", f"--engine={ENGINE_ID}", f"--base-url={here.url}")
    return ae


def run_both(google: Path | None, count: int, concurrency: int, **service: Any) -> dict[str, Any]:
    """Returns the service's stats after each client has evaluated `count` candidates."""
    if not google:
        return {}
    with bench(**service) as here:
        ae = googles_cli(here, google)
        sizes = "--max-programs", count + 1, "--concurrency", concurrency
        name = json.loads(ae("--json", "experiment", "create", *sizes, "--problem", "p"))["name"]
        ae("experiment", "start", name, "--program-dir", "task", "--score", 0)
        ae("experiment", "run", name, "--evaluator", "task/evaluator.py", "--max-iterations", count)
        cli = here.stats()
    with bench(**service, tls=True) as here:
        run_sdk(here, google, count, concurrency, 30)
        return {"Google's CLI": cli, "Google's SDK": here.stats()}


def run_sdk(here: Bench, virtualenv: Path, *numbers: int) -> None:
    here.run(virtualenv / "bin/python", "-c", _SDK, here.url, PROJECT, ENGINE_ID, *numbers)
