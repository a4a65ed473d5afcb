"""Servers on either side of a worker, with which a test sees and steers what it does."""

import asyncio
import contextlib
from collections import defaultdict

import grpc

from ae_grpc import v1alpha as pb
from ae_grpc.v1alpha.evaluator_service_pb2_grpc import add_EvaluatorServiceServicer_to_server
from tests.support import loop, samples


@contextlib.asynccontextmanager
async def _serving(server):
    await server.start()
    try:
        yield
    finally:
        await server.stop(None)


async def _abort(context, error):
    await context.abort(error.code, error.message, (("grpc-status-details-bin", error.to_bytes()),))


class Sidecar:
    """Scores a candidate's x.

    Attributes:
        begun: The candidate of each evaluation so far.
        cancelled: Those whose evaluations the worker ended.
        running: How many are under way.
        answers: Results to give or errors to raise, in place of the next scores.
    """

    def __init__(self, socket):
        self.address = f"unix:{socket}"
        self.begun, self.cancelled, self.running, self.answers = [], [], 0, []
        self._gate = asyncio.Event()
        self._gate.set()

    def hold(self):
        """Keeps evaluations from finishing until `let_go`."""
        loop.call(self._gate.clear)

    def let_go(self):
        loop.call(self._gate.set)

    @contextlib.asynccontextmanager
    async def serving(self):
        server = grpc.aio.server()
        add_EvaluatorServiceServicer_to_server(self, server)
        server.add_insecure_port(self.address)
        async with _serving(server):
            yield self

    async def EvaluateProgram(self, request, context):  # noqa: N802
        program = request.program
        self.running += 1
        self.begun.append(program.name)
        try:
            await self._gate.wait()
        except asyncio.CancelledError:
            self.cancelled.append(program.name)
            raise
        finally:
            self.running -= 1
        scores = [{"metric": "fitness", "value": samples.x_of(program.content)}]
        answer = self.answers.pop(0) if self.answers else pb.Result(measurements=scores)
        if isinstance(answer, Exception):
            await _abort(context, answer)
        return pb.EvaluateProgramResponse(result=answer)


class Relay(grpc.GenericRpcHandler):
    """Passes unary calls on to a proxy.

    Attributes:
        asked: The metadata of each call that has come, by method.
        answered: The status code of each call that has ended, by method.
        faults: Errors to answer the next calls with, by method.
        on_call: Runs as each call comes.
    """

    def __init__(self, proxy_address):
        self._proxy_address = proxy_address
        self.asked, self.answered = defaultdict(list), defaultdict(list)
        self.faults = defaultdict(list)
        self.on_call = lambda: None

    @contextlib.asynccontextmanager
    async def serving(self):
        server = grpc.aio.server(handlers=[self])
        self.address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        async with (
            grpc.aio.insecure_channel(self._proxy_address) as self._channel,
            _serving(server),
        ):
            yield self

    def service(self, details):
        method = details.method.rpartition("/")[2]

        async def relay(request, context):
            metadata = context.invocation_metadata()
            self.asked[method].append(dict(metadata))
            self.on_call()
            if self.faults[method]:
                await _abort(context, self.faults[method].pop(0))
            call = self._channel.unary_unary(details.method)(request, metadata=metadata)
            try:
                self.answered[method].append(await call.code())
                return await call
            except grpc.aio.AioRpcError as error:
                await context.abort(error.code(), error.details(), tuple(error.trailing_metadata()))
            finally:
                call.cancel()

        return grpc.unary_unary_rpc_method_handler(relay)
