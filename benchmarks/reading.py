"""Commands that read: how soon they start, and how they grow with an experiment."""

import functools
import json
import statistics
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from benchmarks.bench import AE, Bench, bench, report, seconds
from benchmarks.rivals import googles_cli
from benchmarks.service import PRELOADED

_ROUNDS = 5


def start(google: Path | None) -> None:
    with bench() as here:

        def times(*command: str) -> list[float]:
            return [seconds(lambda: here.run(*command), 3) for _ in range(_ROUNDS)]

        bare = {"an empty interpreter": times(sys.executable, "-c", "")}
        for argument in ("version", "--help"):
            theirs = {"Google's CLI": times(str(google / "bin/ae"), argument)} if google else {}
            _report(f"ae {argument}", times(AE, argument), bare | theirs)


def best(google: Path | None) -> None:
    """Each round has a new service and a new state folder, and runs both clients."""
    rounds, rivals = [], []
    for _ in range(_ROUNDS):
        with bench(programs=10_000, round_trip=0.05) as here:
            rounds.append(_best_twice(here))
            if google:
                ae = googles_cli(here, google)
                rivals.append(seconds(functools.partial(ae, "results", "best", PRELOADED)))
    first, again = zip(*rounds, strict=True)
    theirs = {"Google's CLI": rivals} if google else {}
    _report("results best of 10,000, the first time", first, theirs)
    _report("results best of 10,000, again", again, theirs)
    with bench(programs=100_000) as here:
        larger = [_best_twice(here)[1] for _ in range(_ROUNDS)]
        _report("results best of 100,000, again", larger, {"of 10,000": again})
        pid = json.loads(here.ae("--json", "proxy", "status"))["proxy"]["pid"]
        report("The proxy's memory", psutil.Process(pid).memory_info().rss / 1e6, "MB")


def _report(what: str, ours: Sequence[float], baselines: Mapping[str, Sequence[float]]) -> None:
    """Prints the medians with their ratios, and the range of each."""

    def named(name: str, runs: Sequence[float]) -> str:
        return f"{name} ({min(runs):.3g} to {max(runs):.3g} in {len(runs)} runs)"

    medians = {named(name, runs): statistics.median(runs) for name, runs in baselines.items()}
    report(named(what, ours), statistics.median(ours), "s", medians)


def _best_twice(here: Bench) -> tuple[float, float]:
    """The first time includes starting the proxy."""
    command = functools.partial(here.ae, "results", "best", PRELOADED)
    first, lists = seconds(command), here.stats()["lists"]
    again = seconds(command, 9)
    if here.stats()["lists"] != lists:
        raise RuntimeError("A later read listed programs upstream.")
    return first, again
