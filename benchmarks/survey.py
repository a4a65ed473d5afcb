"""The time of each way to read, on a small experiment, a long one, and one with large programs."""

import functools
import json
from collections.abc import Callable
from pathlib import Path

from ae_grpc import Client
from benchmarks.bench import Bench, bench, seconds
from benchmarks.running import endpoint_of
from benchmarks.service import PRELOADED

_SIZES = {
    "100 of 5 KB": (100, 5000),
    "100,000 of 5 KB": (100_000, 5000),
    "300 of 200 KB": (300, 200_000),
}


def survey(_: Path | None) -> None:
    columns = []
    for count, size in _SIZES.values():
        with bench(programs=count, size=size) as here, Client(endpoint_of(here)) as client:
            columns.append({what: seconds(work) for what, work in _ways(here, client).items()})
    print(f"  {'Seconds':32}" + "".join(f"{name:>18}" for name in _SIZES))
    for what in columns[0]:
        print(f"  {what:32}" + "".join(f"{column[what]:18.3f}" for column in columns))


def _ways(here: Bench, client: Client) -> dict[str, Callable[[], object]]:
    (best,) = json.loads(here.ae("--json", "results", "best", PRELOADED, "--top", 1))
    commands = {
        "experiment describe": (),
        "program list": (),
        "results pareto": (),
        "results failed": (),
        "results export": ("-o", "all.jsonl"),
        "results report": (),
        "program show": (best["nickname"],),
        "program diff": (best["name"],),
    }
    ways: dict[str, Callable[[], object]] = {
        f"ae {words}": functools.partial(here.ae, *words.split(), *rest)
        for words, rest in commands.items()
    }
    return ways | {
        "get_program": lambda: client.get_program(best["name"]),
        "get_summary": lambda: client.get_summary(PRELOADED),
        "list_programs, a ranked page": lambda: next(
            client.list_programs(PRELOADED, order_by="score desc")
        ),
        "list_programs, all": lambda: sum(
            1 for _ in client.list_programs(PRELOADED, page_size=1000)
        ),
    }
