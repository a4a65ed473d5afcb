"""Commands that read: how soon they start, and how they grow with an experiment."""

import functools
import json
import statistics
import sys
from pathlib import Path

import psutil

from benchmarks.bench import AE, Bench, bench, report, seconds
from benchmarks.rivals import googles_cli
from benchmarks.service import PRELOADED


def start(google: Path | None) -> None:
    with bench() as here:
        bare = {"an empty interpreter": seconds(lambda: here.run(sys.executable, "-c", ""), 9)}
        for argument in ("version", "--help"):
            clients = {"ours": AE} | ({"Google's CLI": str(google / "bin/ae")} if google else {})
            taken = {
                n: seconds(functools.partial(here.run, ae, argument), 9)
                for n, ae in clients.items()
            }
            report(f"ae {argument}", taken.pop("ours"), "s", bare | taken)


def best(google: Path | None) -> None:
    rounds, rivals = [], []
    for _ in range(3):
        with bench(programs=10_000, round_trip=0.05) as here:
            rounds.append(_best_twice(here))
            if google:
                ae = googles_cli(here, google)
                rivals.append(seconds(functools.partial(ae, "results", "best", PRELOADED)))
    first, again = map(statistics.median, zip(*rounds, strict=True))
    theirs = {"Google's CLI": statistics.median(rivals)} if google else {}
    report("results best of 10,000, the first time", first, "s", theirs)
    report("results best of 10,000, again", again, "s", theirs)
    with bench(programs=100_000) as here:
        report("results best of 100,000, again", _best_twice(here)[1], "s", {"of 10,000": again})
        pid = json.loads(here.ae("--json", "proxy", "status"))["proxy"]["pid"]
        report("The proxy's memory", psutil.Process(pid).memory_info().rss / 1e6, "MB")


def _best_twice(here: Bench) -> tuple[float, float]:
    """The first time includes starting the proxy."""
    command = functools.partial(here.ae, "results", "best", PRELOADED)
    first, lists = seconds(command), here.stats()["lists"]
    again = seconds(command, 9)
    if here.stats()["lists"] != lists:
        raise RuntimeError("A later read listed programs upstream.")
    return first, again
