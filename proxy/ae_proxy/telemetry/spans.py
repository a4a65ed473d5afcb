"""One OpenTelemetry trace for each candidate.

The IDs of the trace and of its root come from the candidate's name. So nothing is stored, and a
proxy that has restarted continues the trace. A span holds names and fixed words, and never a
message, since those can quote source code.
"""

import contextlib
import hashlib
import time
from collections.abc import Iterator, Sequence

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ae_grpc import __version__
from ae_grpc import v1alpha as pb
from ae_grpc.api.tracing import PROGRAM_ATTRIBUTE, SCOPE
from ae_grpc.errors import InvalidArgumentError
from ae_grpc.names import ExperimentName, ProgramName, id_of
from ae_proxy.base.database import Connection
from ae_proxy.store import candidates, submissions
from ae_proxy.telemetry.traces import Traces

_ROOT = "acquire"
_Attributes = dict[str, str | int]


def _root_ids(program: str) -> tuple[int, int]:
    """Returns the trace's and the span's."""
    digest = hashlib.sha256(program.encode()).digest()
    return int.from_bytes(digest[:16]), int.from_bytes(digest[16:24])


class _Ids(RandomIdGenerator):
    """The SDK takes a span's IDs only from its generator."""

    root: tuple[int, int] | None = None

    def generate_trace_id(self) -> int:
        return self.root[0] if self.root else super().generate_trace_id()

    def generate_span_id(self) -> int:
        return self.root[1] if self.root else super().generate_span_id()


class Spans(Traces):
    def __init__(self, provider: TracerProvider, db: Connection) -> None:
        provider.id_generator = self._ids = _Ids()
        self._sampler = provider.sampler
        self._tracer = provider.get_tracer(SCOPE, __version__)
        self._db = db

    def acquired(
        self, experiment: ExperimentName, programs: Sequence[pb.AlphaEvolveProgram], began: int
    ) -> None:
        for program in programs:
            with contextlib.suppress(InvalidArgumentError):  # The ledger reports a bad name.
                name = ProgramName.under(experiment, id_of(program.name))
                if candidates.was_acquired(self._db, name):  # Its lock upstream has run out.
                    self._start(_ROOT, name, {}, began).end()
                else:
                    self._start_root(name, began).end()

    def leased(self, programs: Sequence[pb.AlphaEvolveProgram], worker: str, began: int) -> None:
        for program in programs:
            span = self._start("lease", program.name, {"ae.worker": worker}, began)
            headers: dict[str, str] = {}
            TraceContextTextMapPropagator().inject(headers, trace.set_span_in_context(span))
            program.traceparent = headers.get("traceparent", "")
            span.end()

    def lease_expired(self, program: str, worker: str) -> None:
        span = self._start("expire lease", program, {"ae.worker": worker}, time.time_ns())
        _fail(span, "LEASE_LOST")
        span.end()

    def recorded(self, receipts: Sequence[pb.Receipt], began: int) -> None:
        for each in receipts:
            if each.outcome != pb.Receipt.OUTCOME_INVALID:  # Then its name may be anything.
                outcome = pb.Receipt.Outcome.Name(each.outcome).removeprefix("OUTCOME_")
                self._start("record", each.program, {"ae.outcome": outcome}, began).end()

    @contextlib.contextmanager
    def delivering(self, program: str) -> Iterator[None]:
        span = self._start("deliver", program, {}, time.time_ns())
        try:
            yield
            if result := submissions.by_name(self._db, program):
                state = pb.Submission.State.Name(result.state).removeprefix("STATE_")
                span.set_attribute("ae.outcome", state)
                if error := result.last_error:
                    reason = pb.ErrorReason.Name(error.reason).removeprefix("ERROR_REASON_")
                    _fail(span, reason if error.reason else error.code.name)
        except BaseException as error:
            _fail(span, type(error).__name__)
            raise
        finally:
            span.end()

    def _start_root(self, program: str, began: int) -> trace.Span:
        self._ids.root = _root_ids(program)
        try:
            attributes = {PROGRAM_ATTRIBUTE: str(program)}
            return self._tracer.start_span(
                _ROOT, Context(), attributes=attributes, start_time=began
            )
        finally:
            self._ids.root = None

    def _start(self, step: str, program: str, attributes: _Attributes, began: int) -> trace.Span:
        """Starts a child of the root. A standard sampler decides by the ID, so alike each time."""
        trace_id, span_id = _root_ids(program)
        decision = self._sampler.should_sample(Context(), trace_id, _ROOT).decision
        sampled = decision is Decision.RECORD_AND_SAMPLE
        root = trace.SpanContext(trace_id, span_id, False, trace.TraceFlags(sampled))
        return self._tracer.start_span(
            step,
            trace.set_span_in_context(trace.NonRecordingSpan(root)),
            attributes={PROGRAM_ATTRIBUTE: str(program), **attributes},
            start_time=began,
        )


def _fail(span: trace.Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(trace.StatusCode.ERROR)
