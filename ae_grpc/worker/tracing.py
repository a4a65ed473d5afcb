"""The worker's part in a candidate's trace."""

import functools
import sys
from collections.abc import Awaitable
from typing import TYPE_CHECKING

from ae_grpc import __version__
from ae_grpc import v1alpha as pb
from ae_grpc.api.scores import failure_of
from ae_grpc.api.tracing import PROGRAM_ATTRIBUTE, SCOPE, provider_from_environment

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer, TracerProvider


async def traced(
    program: pb.AlphaEvolveProgram, evaluating: Awaitable[pb.AlphaEvolveProgramEvaluation]
) -> pb.AlphaEvolveProgramEvaluation:
    """Awaits an evaluation, in a span if both the proxy and this process trace."""
    if not (program.traceparent and (tracer := _tracer())):
        return await evaluating
    from opentelemetry.trace import StatusCode
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    with tracer.start_as_current_span(
        "evaluate",
        TraceContextTextMapPropagator().extract({"traceparent": program.traceparent}),
        attributes={PROGRAM_ATTRIBUTE: program.name},
        record_exception=False,  # Its text, like a failure's, can quote source code.
        set_status_on_exception=False,
    ) as span:
        try:
            evaluation = await evaluating
        except BaseException as error:
            span.set_attribute("error.type", type(error).__name__)
            span.set_status(StatusCode.ERROR)
            raise
        span.set_attribute("ae.failed", bool(failure_of(evaluation)))
        return evaluation


@functools.cache
def _tracer() -> "Tracer | None":
    provider = _provider_of_application() or provider_from_environment("ae-worker")
    return provider.get_tracer(SCOPE, __version__) if provider else None


def _provider_of_application() -> "TracerProvider | None":
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider) else provider
