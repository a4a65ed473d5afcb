"""One candidate in, one evaluation out."""

from typing import Protocol

from ae_grpc import v1alpha as pb


class Evaluator(Protocol):
    """Whatever scores programs for a worker."""

    async def evaluate(
        self, program: pb.AlphaEvolveProgramContent
    ) -> pb.AlphaEvolveProgramEvaluation:
        """Scores a program, and stops all of its work if cancelled.

        A fault of the program's is returned, as `make_failure` builds it. An exception means a
        fault of this machine's: the worker stops, and the candidate's lease runs out.
        """
