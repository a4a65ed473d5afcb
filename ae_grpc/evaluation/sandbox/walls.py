"""The confinement that a keeper has prepared, as the forker and its children take it on."""

from dataclasses import dataclass
from pathlib import Path

from ae_grpc.evaluation.sandbox import landlock, linux
from ae_grpc.evaluation.sandbox.seccomp import Filter


@dataclass(frozen=True)
class Walls:
    rules: landlock.Ruleset
    filter: Filter
    gpu: bool

    def bind_forker(self) -> int:
        """Sets what every child inherits, and returns the broker's descriptor."""
        linux.drop_privileges()
        return self.filter.enforce()

    def bind_child(self) -> None:
        """The forker stays outside of this, which keeps a child from tracing or signalling it."""
        if self.gpu:  # CUDA names its threads, and fails if it cannot.
            self.rules.allow(Path("/proc/self/task"), landlock.USE_BY_NAME)
        self.rules.enforce()
