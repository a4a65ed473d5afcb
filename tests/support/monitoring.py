"""Looking at a proxy as its operator does: through metrics and traces."""

import contextlib
from typing import NamedTuple

import grpc
import requests
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.support import proxies


class Watched(proxies.Process):
    """`ae-proxy` with its HTTP listener."""

    def __init__(self, state, upstream, *flags):
        self.http = proxies.free_address()
        super().__init__(state, upstream, "--http", self.http, *flags)

    def get(self, path, **headers):
        return requests.get(f"http://{self.http}{path}", headers=headers)


def scrape(proxy):
    return metrics_at(f"http://{proxy.http}")


def metrics_at(url, token=proxies.TOKEN, **options):
    """Returns each value by its name, less the prefix, and its labels' values."""
    reply = requests.get(f"{url}/metrics", headers={"Authorization": f"Bearer {token}"}, **options)
    reply.raise_for_status()
    return {
        (sample.name.removeprefix("ae_proxy_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(reply.text)
        for sample in family.samples
    }


class Span(NamedTuple):
    service: str
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    """Receives OTLP traces. `urls` has its address for each protocol, and `raw` all that came."""

    def __init__(self):
        self.spans, self.raw, self.urls = [], b"", {}

    @contextlib.asynccontextmanager
    async def serving(self):
        server = grpc.aio.server()
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, server)
        self.urls["grpc"] = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        await server.start()
        application = web.Application()
        application.router.add_post("/v1/traces", self._post)
        runner = web.AppRunner(application, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.urls["http/protobuf"] = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            await runner.cleanup()
            await server.stop(0)

    def of(self, program):
        return [each for each in self.spans if each.attributes.get("ae.program") == program]

    async def Export(self, request, context):  # noqa: N802
        self.raw += request.SerializeToString()
        for group in request.resource_spans:
            service = _plain(group.resource.attributes)["service.name"]
            for span in (span for scope in group.scope_spans for span in scope.spans):
                ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
                self.spans.append(Span(service, span.name, *ids, _plain(span.attributes)))
        return trace_service_pb2.ExportTraceServiceResponse()

    async def _post(self, request):
        sent = trace_service_pb2.ExportTraceServiceRequest.FromString(await request.read())
        reply = await self.Export(sent, None)
        return web.Response(body=reply.SerializeToString(), content_type="application/x-protobuf")


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}
