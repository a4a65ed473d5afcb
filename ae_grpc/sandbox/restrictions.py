"""The prepared rules, as a process takes them on. It imports little, so forks stay cheap."""

import abc
import functools
import os
import signal
from dataclasses import dataclass
from pathlib import Path

from ae_grpc.sandbox import landlock, linux
from ae_grpc.sandbox.seccomp import Filter


@dataclass(frozen=True)
class Access:
    """What a candidate may reach, beyond the system, the toolchain and its workspace.

    Attributes:
        folders: The task's and the evaluator's, to read.
        withheld: What stays closed, in those or anywhere, unless `read` or `write` covers it.
        home: The user's home, which stays closed but for a toolchain within it.
        programs: Programs outside `PATH` that it runs, such as another virtualenv's Python.
    """

    folders: list[Path]
    withheld: list[Path]
    read: list[Path]
    write: list[Path]
    network: bool
    gpu: bool
    home: Path
    programs: list[Path]


@dataclass(frozen=True)
class Restrictions(abc.ABC):
    filter: Filter

    @property
    def descriptors(self) -> list[int]:
        """Those that the warm parent has to inherit."""
        return []

    def bind_parent(self) -> list[int]:
        """Sets what every child inherits, and returns the broker's descriptor, if there is one."""
        linux.drop_privileges()
        return self.filter.enforce()

    @abc.abstractmethod
    def child_steps(self) -> list[linux.Step]:
        """They put the parent out of reach of a child, which has closed the parent's files."""


@dataclass(frozen=True)
class LandlockRestrictions(Restrictions):
    rules: landlock.Ruleset
    gpu: bool

    @property
    def descriptors(self) -> list[int]:
        return [self.rules.descriptor]

    def child_steps(self) -> list[linux.Step]:
        """The parent stays outside of the rules, which keeps a child from tracing it."""
        rules = self.rules
        # CUDA names its threads, and fails if it cannot.
        naming = functools.partial(rules.allow, Path("/proc/self/task"), landlock.USE_BY_NAME)
        closing = functools.partial(os.close, rules.descriptor)
        return [*[naming] * self.gpu, rules.enforcing(), closing]


class BubblewrapRestrictions(Restrictions):
    """The parent is in the sandbox too, so it is the one to shut its children out."""

    def bind_parent(self) -> list[int]:
        linux.being_traceable(False)()
        # As process 1, it gets from them only the signals that it has a handler for.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGCHLD})
        os.environ.pop("PWD", None)  # Bubblewrap has set it, and it is not the child's.
        return super().bind_parent()

    def child_steps(self) -> list[linux.Step]:
        return [
            linux.being_traceable(True),  # For the broker, and for a debugger of its own.
            linux.prepared(
                "sigprocmask", signal.SIG_SETMASK, bytes(128), None
            ),  # Python's is slow.
        ]
