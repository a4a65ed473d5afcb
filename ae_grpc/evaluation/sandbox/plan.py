"""What the worker, a keeper and a forker say to each other."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ae_grpc.task.entry import Entry

MAX_REPORT_BYTES = 16 << 20


@dataclass
class Layout:
    """The task's files beside a candidate, by relative path.

    Attributes:
        copies: Each file's content and mode.
        links: Each link's target.
    """

    copies: dict[str, tuple[bytes, int]] = field(default_factory=dict)
    links: dict[str, str] = field(default_factory=dict)

    @cached_property
    def folders(self) -> set[str]:
        return {str(each) for path in (*self.copies, *self.links) for each in Path(path).parents}


@dataclass(frozen=True)
class Access:
    """What a candidate may reach, beyond the system, the toolchain and its workspace.

    Attributes:
        folders: The task's and the evaluator's, to read.
        withheld: What stays closed, in those or anywhere, unless `read` or `write` covers it.
    """

    folders: list[Path]
    withheld: list[Path]
    read: list[Path]
    write: list[Path]
    network: bool
    gpu: bool


@dataclass(frozen=True)
class Plan:
    """What holds for every candidate. With no `access`, nothing is confined."""

    task: Path
    home: Path
    entry: Entry
    seed: dict[str, str]
    layout: Layout
    environment: dict[str, str]
    timeout: float
    memory_mb: int
    file_mb: int
    access: Access | None


@dataclass(frozen=True)
class Places:
    """Where each of a keeper's candidates is laid out, and where its result goes."""

    program: str
    report: str


@dataclass(frozen=True)
class Job:
    """One candidate's files by path and, for a function, the whole program as JSON."""

    files: dict[str, str]
    document: str


@dataclass(frozen=True)
class Outcome:
    """How an evaluation ended.

    Attributes:
        status: The exit status, or minus the signal's number.
        exceeded: The limit that it was killed for, as the reason of a failure.
        output: The end of stdout and stderr together.
        report: The result file, cut one byte past the limit.
    """

    status: int
    exceeded: str
    output: str
    report: bytes | None


@dataclass(frozen=True)
class Fault:
    """This machine could not run a job, through no fault of the candidate's."""

    message: str
    remedy: str = ""


@dataclass(frozen=True)
class Lost:
    """The forker has ended, with this exit status or minus a signal's number."""

    status: int
