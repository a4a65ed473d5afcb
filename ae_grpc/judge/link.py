"""Requests and answers between the judge and one process of the candidate's."""

import _thread
import contextlib
import importlib
import io
import itertools
import os
import socket
import struct
from collections.abc import Callable, Iterator
from typing import Any

from ae_grpc.judge import plain

# What the forker says when a process has ended: its exit status, and its peak memory in KiB.
ENDING = struct.Struct("qq")
INTERRUPT = b"i"
_MAX_SOCKET_PATH = 100
# As `signal.signal`, whose enums would cost a new process a quarter of its page faults.
set_handler: Callable[[int, object], object] = importlib.import_module("_signal").signal


class Link:
    """One end. While it waits for an answer it serves the other end's requests, such as callbacks.

    A message is its serial number, a verb and the verb's arguments. An answer has its request's
    number, and the verb `value` or `error`.
    """

    def __init__(self, peer: socket.socket) -> None:
        self.peer = peer
        self.stream = io.BufferedReader(io.FileIO(peer.fileno(), closefd=False))
        self._serials = itertools.count(1)
        self.lock = _thread.RLock()

    def ask(self, verb: str, *arguments: object, serial: int = 0) -> Any:
        with self.lock:
            serial = serial or next(self._serials)
            self.send(serial, verb, *arguments)
            while True:
                number, answer, *rest = self.receive()
                if answer not in ("value", "error"):
                    self.answer(number, answer, rest)
                elif number == serial:  # Any other is late, and was given up on.
                    return self.outcome(verb, answer, *rest)

    def next_serial(self) -> int:
        return next(self._serials)

    def send(self, *message: object) -> None:
        plain.send(self.peer, list(message), self.refer)

    def receive(self) -> Any:
        return plain.receive(self.stream, self.resolve)

    def refer(self, value: object) -> object:
        """Returns what stands for an object that is not plain data."""
        raise NotImplementedError

    def resolve(self, reference: Any) -> object:
        raise NotImplementedError

    def answer(self, serial: int, verb: str, arguments: list[Any]) -> None:
        raise NotImplementedError

    def outcome(self, asked: str, verb: str, *parts: Any) -> Any:
        """Returns an answer's value, or raises its error."""
        raise NotImplementedError


@contextlib.contextmanager
def short_name(path: str) -> Iterator[str]:
    """Gives a name for a socket's path that fits an address, however long TMPDIR is."""
    if len(os.fsencode(path)) < _MAX_SOCKET_PATH:
        yield path
        return
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def builtin_base(error: BaseException) -> str:
    return next(each for each in type(error).__mro__ if each.__module__ == "builtins").__name__
