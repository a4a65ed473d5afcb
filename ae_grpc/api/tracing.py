"""OpenTelemetry's SDK, set up from its standard variables. Nothing is imported unless they ask."""

import logging
import os
from typing import TYPE_CHECKING

from ae_grpc import __version__

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter

SCOPE = "ae_grpc"
PROGRAM_ATTRIBUTE = "ae.program"

_log = logging.getLogger("ae_grpc")
_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def provider_from_environment(service: str) -> "TracerProvider | None":
    """Returns a provider that exports in the background and at exit, or None if tracing is off.

    A wrong setting only warns, since the variables may be meant for another program.
    """
    if not (names := _exporter_names()):
        return None
    try:
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        ours = Resource.create({"service.name": service, "service.version": __version__})
        provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
        for exporter in [_exporter(name) for name in names]:
            provider.add_span_processor(BatchSpanProcessor(exporter))
    except ImportError:
        _log.warning("The OTEL_ variables ask for traces, which need the extra `otel` of ae-grpc.")
    except (OSError, ValueError) as error:
        _log.warning("Tracing is off: %s", error)
    else:
        return provider
    return None


def _exporter_names() -> list[str]:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    named = os.environ.get("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp_setting("ENDPOINT") else "")
    return [name for each in named.lower().split(",") if (name := each.strip()) not in ("", "none")]


def _otlp_setting(name: str) -> str:
    for_traces = os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}")
    return (for_traces or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")).strip()


def _exporter(name: str) -> "SpanExporter":
    from importlib.metadata import entry_points

    installed = entry_points(group="opentelemetry_traces_exporter")
    if name == "otlp":
        protocol = _otlp_setting("PROTOCOL") or "http/protobuf"
        if not (name := _OTLP_EXPORTERS.get(protocol, "")):
            raise ValueError(f"The OTLP protocol {protocol!r} is not `http/protobuf` or `grpc`.")
        if name not in installed.names:
            raise ImportError(name)
    elif name not in installed.names:
        raise ValueError(f"OTEL_TRACES_EXPORTER names {name!r}, which is not installed.")
    exporter: SpanExporter = installed[name].load()()
    return exporter
