"""What every measurement stands on: a clean home, the scripted service, and commands to time."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests

from ae_grpc import Client, make_evaluation
from ae_grpc import v1alpha as pb
from ae_grpc.api.state_folder import StateFolder
from ae_grpc.client.other_clients import write_credentials
from benchmarks.service import ENGINE

PROJECT, ENGINE_ID = ENGINE.split("/")[1], ENGINE.split("/")[-1]
AE = str(Path(sys.executable).with_name("ae"))
SEED = "# EVOLVE-BLOCK-START\nx = 1.5\n# EVOLVE-BLOCK-END\n"
EVALUATOR = """\
import argparse, json, runpy
import numpy as np
parser = argparse.ArgumentParser()
parser.add_argument("--output-file")
parser.add_argument("--program-dir")
given = parser.parse_args()
x = runpy.run_path(given.program_dir + "/initial_program.py")["x"]
with open(given.output_file, "w") as file:
    json.dump({"score": float(np.sin(x))}, file)
"""


@dataclass(frozen=True)
class Bench:
    """A scripted service, with an environment in which every client calls it and nothing else."""

    folder: Path
    url: str
    env: dict[str, str]

    @property
    def task(self) -> Path:
        return self.folder / "task"

    def stats(self) -> Any:
        return requests.get(
            f"{self.url}/stats", verify=self.env["REQUESTS_CA_BUNDLE"] or True
        ).json()

    def run(self, *command: object) -> str:
        words = [str(each) for each in command]
        ended = subprocess.run(
            words, env=self.env, cwd=self.folder, capture_output=True, check=False
        )
        if ended.returncode:
            raise RuntimeError(f"{words} failed: {ended.stderr.decode()[-2000:]}")
        return ended.stdout.decode()

    def ae(self, *arguments: object) -> str:
        return self.run(AE, "--project", PROJECT, "--engine", ENGINE_ID, *arguments)

    @contextlib.contextmanager
    def proxy(self, folder: StateFolder, *flags: str) -> Iterator[None]:
        """Runs a shared proxy with its REST API, in front of the service unless `flags` differ."""
        folder.address_file.unlink(missing_ok=True)
        command = [f"{AE}-proxy", f"--state={folder.path}", f"--upstream={self.url}"]
        command += ["--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--log-level=error", *flags]
        with subprocess.Popen(command, env=self.env) as process:
            try:
                while process.poll() is None and not folder.address_file.exists():
                    time.sleep(0.01)
                yield
            finally:
                process.kill()


@contextlib.contextmanager
def bench(
    *,
    generation: float = 0,
    round_trip: float = 0,
    programs: int = 0,
    size: int = 5000,
    tls: bool = False,
) -> Iterator[Bench]:
    with tempfile.TemporaryDirectory(prefix="ae-") as name:
        folder, pem = Path(name), f"{name}/server.pem" if tls else ""
        (folder / "task").mkdir()
        (folder / "task/initial_program.py").write_text(SEED)
        (folder / "task/evaluator.py").write_text(EVALUATOR)
        write_credentials(folder / "credentials.json", "unchecked")
        if tls:
            request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=bench -days 1 -addext"
            files = "subjectAltName=IP:127.0.0.1", "-keyout", pem, "-out", pem
            subprocess.run([*request.split(), *files], check=True, capture_output=True)
        settings = {"generation": generation, "round_trip": round_trip, "programs": programs}
        with service(settings | {"size": size, "pem": pem}) as port:
            url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
            env = {"PATH": os.environ["PATH"], "HOME": name, "REQUESTS_CA_BUNDLE": pem}
            env |= {"AE_GOOGLE_URL": url, "AE_STATE_HOME": f"{name}/state"}
            env |= {"GOOGLE_APPLICATION_CREDENTIALS": f"{name}/credentials.json"}
            # If a token were refused, google-auth would go to Google for another.
            env |= {"https_proxy": "http://127.0.0.1:9", "no_proxy": "127.0.0.1"}
            try:
                yield Bench(folder, url, env.copy())
            finally:
                Bench(folder, url, env).ae("proxy", "stop")


def launch(client: Client) -> str:
    """Starts an experiment on the local engine that will not run out."""
    config = pb.AlphaEvolveExperimentConfig(
        title="t", problem_description="p", program_language="python"
    )
    config.run_settings.max_programs, config.run_settings.concurrency = 100_000, 30
    seed = pb.AlphaEvolveProgramContent(files=[pb.AlphaEvolveSourceFile(path="a.py", content=SEED)])
    return client.launch_experiment(config, seed, make_evaluation({"score": -9})).experiment


def service(settings: dict[str, Any]) -> contextlib.AbstractContextManager[int]:
    return listening("benchmarks.service", json.dumps(settings))


@contextlib.contextmanager
def listening(module: str, *arguments: str) -> Iterator[int]:
    """Runs a server that prints its port."""
    with subprocess.Popen(
        [sys.executable, "-m", module, *arguments], stdout=subprocess.PIPE
    ) as process:
        try:
            yield int(next(iter(process.stdout or ())))
        finally:
            process.kill()


def seconds(work: Callable[[], object], times: int = 1) -> float:
    """Returns the median."""
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        work()
        taken.append(time.perf_counter() - began)
    return statistics.median(taken)


def report(what: str, ours: float, unit: str, baselines: dict[str, float] | None = None) -> None:
    """Prints a figure, and its ratio to each baseline."""
    ratios = "".join(
        f"\n      {name}: {value:.4g}, so ours is {_ratio(ours / value)}"
        for name, value in (baselines or {}).items()
    )
    print(f"  {what}: {ours:.4g} {unit}{ratios}", flush=True)


def _ratio(ratio: float) -> str:
    return f"{ratio:.1f} times that" if ratio >= 1 else f"{ratio:.1%} of that, or 1/{1 / ratio:.1f}"
