"""The steps of a candidate that a trace shows. Times are nanoseconds since 1970."""

import contextlib
from collections.abc import Sequence

from ae_grpc import v1alpha as pb
from ae_grpc.names import ExperimentName


class Traces:
    """Tells nobody, for when tracing is off. `spans.Spans` is the one that exports."""

    def acquired(
        self, experiment: ExperimentName, programs: Sequence[pb.AlphaEvolveProgram], began: int
    ) -> None:
        """Upstream has handed these out, and they are not stored yet."""

    def leased(self, programs: Sequence[pb.AlphaEvolveProgram], worker: str, began: int) -> None:
        """Also gives each its `traceparent`."""

    def lease_expired(self, program: str, worker: str) -> None:
        """The worker has fallen silent."""

    def recorded(self, receipts: Sequence[pb.Receipt], began: int) -> None:
        """A batch of results is on disk."""

    def delivering(self, program: str) -> contextlib.AbstractContextManager[None]:
        """Surrounds one attempt to get a result upstream."""
        return contextlib.nullcontext()
