"""What the worker, a keeper and its warm parents say to each other. They trust each other."""

import enum
import pickle
import socket
import struct
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ae_grpc.judge.setup import Mode, SeedPart
from ae_grpc.sandbox.restrictions import Access
from ae_grpc.task.entry import Entry

MAX_REPORT_BYTES = 16 << 20
SHINKAS_FILES = ("metrics.json", "correct.json")  # Its result is a folder with these.
# In a trial's program, the keeper puts the path of its pipe for notes, in hex, in place of this.
NOTES_PLACEHOLDER = "@AE-NOTES@"
# Ends the reason for a timeout that was not spent waiting, as for a server that has gone.
COMPUTING = ", most of it spent computing"
HEADER = struct.Struct("Q")
_RIGHTS = int(socket.SOL_SOCKET), int(getattr(socket, "SCM_RIGHTS", 0))  # Windows has none.
_DESCRIPTOR = struct.Struct("i")


@dataclass
class Layout:
    """The task's files beside a candidate, by relative path.

    Attributes:
        copies: Each file's content and mode.
        links: Each link's target.
        home: Within the workspace's home instead, a file's content or a link's target.
    """

    copies: dict[str, tuple[bytes, int]] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)
    home: dict[str, bytes | str] = field(default_factory=dict)

    @cached_property
    def folders(self) -> set[str]:
        return {str(each) for path in (*self.copies, *self.links) for each in Path(path).parents}


@dataclass(frozen=True)
class Plan:
    """What holds for every candidate.

    Attributes:
        cores: How many it has to itself, or 0.
        access: With none, nothing is confined.
        roots: The folders within the task from which the seed's packages are imported.
        libraries: Every module that the evaluator, its helpers or the seed import.
        parts: The seed's Python files, taken apart at their markers.
        own: The evaluator's folders outside the task.
        snapshot: The folder with copies of the task's large files, if there is one.
        twin: The same for the candidate's own processes, without what only the judge may know.
    """

    task: Path
    entry: Entry
    seed: dict[str, str]
    layout: Layout
    environment: dict[str, str]
    timeout: float
    memory_mb: int
    file_mb: int
    disk_mb: int
    processes: int
    cores: int
    access: Access | None
    roots: list[str]
    libraries: list[str]
    parts: dict[str, SeedPart] = field(default_factory=dict)
    own: list[Path] = field(default_factory=list)
    snapshot: Path | None = None
    twin: "Plan | None" = None


class Build(enum.Enum):
    """What a job has to do with the seed's build."""

    COLD = enum.auto()
    KEEP = enum.auto()  # It is the seed, and what it builds is kept.
    WARM = enum.auto()  # It starts from that.


@dataclass(frozen=True)
class Job:
    """One candidate's files by path and, for a function, the whole program as JSON."""

    files: dict[str, str]
    document: str
    mode: Mode
    timeout: float
    build: Build = Build.COLD


@dataclass(frozen=True)
class Outcome:
    """How an evaluation ended.

    Attributes:
        sandbox: The back end, and what it enforces.
        status: The exit status, or minus the signal's number.
        exceeded: The limit that it was killed for, as the reason of a failure.
        output: The end of stdout and stderr together.
        report: The result file, cut one byte past the limit.
        notes: The reasons that the judge's processes have given to fail the candidate.
        started: How many processes of its own the candidate was given.
        disk_full: The temporary folder had no room left when it ended.
        built: It has left a build, which was kept.
    """

    sandbox: str
    status: int
    exceeded: str
    output: str
    report: bytes | None
    notes: list[str]
    started: int
    disk_full: bool
    built: bool = False


@dataclass(frozen=True)
class Fault:
    """This machine could not run a job, through no fault of the candidate's."""

    message: str
    remedy: str = ""


@dataclass(frozen=True)
class Lost:
    """A warm parent has ended, with this exit status or minus a signal's number."""

    status: int


def framed(message: object) -> bytes:
    body = pickle.dumps(message)
    return HEADER.pack(len(body)) + body


def send(peer: socket.socket, message: object, descriptor: int | None = None) -> None:
    data = framed(message)
    rights = [] if descriptor is None else [(*_RIGHTS, _DESCRIPTOR.pack(descriptor))]
    if rest := data[peer.sendmsg([data], rights) :]:
        peer.sendall(rest)


def receive(peer: socket.socket) -> tuple[Any, list[int]]:
    """Returns a message and the descriptor that came with it, if any."""
    data, descriptors = receive_with_descriptors(peer, HEADER.size, 1)
    (size,) = HEADER.unpack(_completed(peer, data, HEADER.size))
    return pickle.loads(_completed(peer, b"", size)), descriptors


def receive_with_descriptors(peer: socket.socket, size: int, most: int) -> tuple[bytes, list[int]]:
    """As `socket.recv_fds`, which runs an import statement at each call."""
    data, rights, _, _ = peer.recvmsg(size, socket.CMSG_LEN(most * _DESCRIPTOR.size))
    return data, memoryview(rights[0][2]).cast("i").tolist() if rights else []


def _completed(peer: socket.socket, data: bytes, size: int) -> bytes:
    while len(data) < size:
        if not (chunk := peer.recv(size - len(data), socket.MSG_WAITALL)):
            raise ConnectionResetError
        data += chunk
    return data
