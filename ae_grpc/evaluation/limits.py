"""What a candidate may use."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from ae_grpc.task.folder import Task

# Google's reference allows no more, since its lock on a candidate may not last longer.
DEFAULT_TIMEOUT = 30 * 60.0


@dataclass(frozen=True)
class Limits:
    """One that is None comes from `experiment.toml`, or else is as described here.

    Attributes:
        timeout: Seconds for one evaluation: 30 minutes.
        memory_mb: For all of its processes together: an equal share of most of the machine's.
        file_mb: The largest file that it may write.
        threads: For numeric libraries: an equal share of the cores.
        allow_read: Further files and folders that it may read.
        allow_write: Files, folders and devices that it may read and write.
        allow_network: Lets it open connections.
        allow_gpu: Lets it use the GPU devices, and passes on the variables that choose among them.
        pass_env: Further environment variables, as NAME or NAME=VALUE.
        screen: Fails a Python candidate that adds `eval` or its kin, without running it.
        sandbox: Confines files and the network. The other limits hold without it too.
    """

    timeout: float | None = None
    memory_mb: int | None = None
    file_mb: int = 1024
    threads: int | None = None
    allow_read: Sequence[str | os.PathLike[str]] = ()
    allow_write: Sequence[str | os.PathLike[str]] = ()
    allow_network: bool = False
    allow_gpu: bool = False
    pass_env: Sequence[str] = ()
    screen: bool = True
    sandbox: bool = True

    def chosen_timeout(self, task: Task) -> float | None:
        """Returns None if neither these limits nor the task's settings have one."""
        return self.timeout or task.settings.timeout


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
