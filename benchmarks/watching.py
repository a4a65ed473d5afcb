"""Timing some work, while another process sees what it does to the proxy and its other callers."""

import contextlib
import multiprocessing
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

import psutil

from ae_grpc import Client, Endpoint
from benchmarks.bench import Bench, seconds

_QUICK = 0.05  # Seconds. What takes less is repeated, for the median.
_PAUSE = 0.01  # Seconds between two looks at a process, or two calls of the other caller.


class Footprint(NamedTuple):
    """When some work's first output came, in seconds, and the peak bytes of its process."""

    first_output: float | None = None
    memory: int | None = None


class Figures(NamedTuple):
    seconds: float
    footprint: Footprint
    proxy_memory: int
    longest_wait: float


@dataclass(frozen=True)
class Watcher:
    _pipe: Connection

    def measure(self, work: Callable[[], object], *, once: bool = False) -> Figures:
        self._report()
        began = time.perf_counter()
        outcome = work()
        if (taken := time.perf_counter() - began) < _QUICK and not once:
            taken = statistics.median([taken, *(seconds(work) for _ in range(8))])
        footprint = outcome if isinstance(outcome, Footprint) else Footprint()
        return Figures(taken, footprint, *self._report())

    def _report(self) -> tuple[int, float]:
        self._pipe.send(None)
        memory, wait = self._pipe.recv()
        return memory, wait


@contextlib.contextmanager
def watching(endpoint: Endpoint) -> Iterator[Watcher]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_watch, args=(endpoint.address, endpoint.token, theirs))
    process.start()
    theirs.close()
    try:
        yield Watcher(ours)
    finally:
        process.kill()
        process.join()


def _watch(address: str, token: str, pipe: Connection) -> None:
    """Makes a call that writes to disk, again and again, which waits for whatever holds any up."""
    with Client(Endpoint(address, token)) as client:
        proxy, memory, longest = psutil.Process(client.get_proxy_status().pid), 0, 0.0
        while True:
            asked = pipe.poll(_PAUSE)
            longest = max(longest, seconds(client.end_waits))
            memory = max(memory, proxy.memory_info().rss)
            if asked:
                pipe.recv()
                pipe.send((memory, longest))
                memory, longest = 0, 0.0


def run_command(here: Bench, words: list[str]) -> Footprint:
    """Output is what it prints, or writes to the draft of a file."""
    first: float | None = None
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        began, memory = time.perf_counter(), 0
        process = subprocess.Popen(words, env=here.env, cwd=here.folder, stdout=out, stderr=errors)
        watched = psutil.Process(process.pid)
        (waiting := threading.Thread(target=process.wait)).start()
        while waiting.is_alive():
            with contextlib.suppress(psutil.Error, FileNotFoundError):  # It has just ended.
                memory = max(memory, watched.memory_info().rss)
                if first is None and (out.tell() or _has_draft(here.folder)):
                    first = time.perf_counter() - began
            waiting.join(_PAUSE)
        if process.returncode:
            errors.seek(0)
            raise RuntimeError(f"{words} failed: {errors.read().decode()[-2000:]}")
    return Footprint(first or time.perf_counter() - began, memory)


def drain(items: Iterator[object]) -> Footprint:
    began = time.perf_counter()
    next(items, None)
    first = time.perf_counter() - began
    for _ in items:
        pass
    return Footprint(first)


def _has_draft(folder: Path) -> bool:
    drafts = *folder.glob(".ae-*"), *folder.glob(".ae-*/*")
    return any(each.is_file() and each.stat().st_size for each in drafts)
