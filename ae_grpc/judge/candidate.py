"""How an evaluator calls a candidate that runs in a confined process of its own."""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from ae_grpc.judge.process import CandidateError, Process, end_like
from ae_grpc.judge.setup import SETUP_VARIABLE, Setup

_TRANSFER_TRIES = 3


class Measurement(NamedTuple):
    """One call, by the evaluator's clock.

    Attributes:
        seconds: From sending the arguments until the whole value is here, less `transfer_seconds`.
            It is at least a tenth of those, since less than that cannot be told from their noise.
        transfer_seconds: What the same data takes with a process that holds no candidate.
    """

    value: Any
    seconds: float
    transfer_seconds: float


class Finished(NamedTuple):
    """A command that has ended. `status` is minus the signal's number if one ended it."""

    status: int
    stdout: bytes
    stderr: bytes
    seconds: float
    memory_mb: float


class Candidate:
    """One of the candidate's Python files, loaded in a process that lasts until it is closed.

    Whatever goes wrong there is raised as a `CandidateError`.

    Args:
        path: Within the task. By default, the seed's first file.
        timeout: Seconds for loading and for each call, after which the process is killed.
    """

    def __init__(self, path: str | os.PathLike[str] = "", *, timeout: float | None = None) -> None:
        setup = _setup()
        file = os.path.join(setup.program, path or setup.paths[0])
        self._process = Process(setup, timeout=timeout)
        self._echo: Process | None = None
        self._closed = False
        self._process.ask("load", os.path.relpath(file, setup.program), setup.mode.repeatable)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def get(self, name: str, /) -> Any:
        """Returns the value of one of the file's variables."""
        return self._ask("read", name)

    def call(self, function: str, /, *args: object, **kwargs: object) -> Any:
        """Calls one of the file's functions with copies of the arguments."""
        return self._ask("call_named", function, list(args), kwargs)

    def measure(self, function: str, /, *args: object, **kwargs: object) -> Measurement:
        """Like `call`, and times it. The whole trip counts, so no work can hide in it."""
        began = time.perf_counter()
        value = self.call(function, *args, **kwargs)
        total, transfers = time.perf_counter() - began, []
        self._echo = self._echo or Process(self._process.setup)
        self._echo.ask("keep", value)
        for _ in range(_TRANSFER_TRIES):
            began = time.perf_counter()
            self._echo.ask("kept", function, list(args), kwargs)
            transfers.append(time.perf_counter() - began)
        transfer = min(transfers)
        return Measurement(value, max(total - transfer, transfer / 10), transfer)

    def close(self) -> float:
        """Ends the process, and returns its peak memory in MiB, as the kernel counted it."""
        _, peak_kib = self._process.kill()
        for each in filter(None, (self._process, self._echo)):
            each.close()
        self._closed = True
        return peak_kib / 1024

    def _ask(self, verb: str, *arguments: object) -> Any:
        if self._closed:
            raise CandidateError("closed: the evaluator called a Candidate that it had closed")
        return self._process.ask(verb, *arguments)


def run_candidate(
    command: Sequence[str], stdin: bytes | str = b"", *, timeout: float | None = None
) -> Finished:
    """Runs a command in the candidate's folder, where its files last until the evaluation ends.

    Raises `CandidateError` if it takes more than `timeout` seconds.
    """
    with (
        tempfile.TemporaryFile() as given,
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as err,
    ):
        given.write(stdin.encode() if isinstance(stdin, str) else stdin)
        given.seek(0)
        status, seconds, memory = _run(
            command, [each.fileno() for each in (given, out, err)], timeout
        )
        out.seek(0)
        err.seek(0)
        return Finished(status, out.read(), err.read(), seconds, memory)


def _run(
    command: Sequence[str], streams: list[int], timeout: float | None
) -> tuple[int, float, float]:
    process = Process(_setup(), streams)
    try:
        process.ask("keep", None)  # Once it answers, the fork is over and need not be timed.
        began = time.perf_counter()
        process.send(0, "execute", [os.fspath(each) for each in command])
        status, peak_kib = process.wait(timeout)
        return status, time.perf_counter() - began, peak_kib / 1024
    finally:
        process.close()


def _setup() -> Setup:
    if SETUP_VARIABLE not in os.environ:
        raise RuntimeError(
            "A candidate can be called only by an evaluator that ae-grpc runs. "
            "Try it with `ae program evaluate`."
        )
    return Setup.load()


def main() -> None:
    """The `ae-candidate` command, for evaluators in other languages."""
    parser = argparse.ArgumentParser(
        prog="ae-candidate",
        description="Run a command as the candidate, with this stdin, stdout and exit status.",
    )
    parser.add_argument("--usage", metavar="FILE", help="write its seconds and memory_mb as JSON")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    if not (given := parser.parse_args()).command:
        parser.error("give a command")
    try:
        status, seconds, memory = _run(given.command, [0, 1, 2], None)
    except RuntimeError as error:
        sys.exit(f"ae-candidate: {error}")
    if given.usage:
        with open(given.usage, "w", encoding="utf-8") as file:
            json.dump({"seconds": seconds, "memory_mb": memory}, file)
    end_like(status)
