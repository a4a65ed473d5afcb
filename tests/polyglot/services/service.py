"""Our own worker, driven as the Go and Node services are. Its argument is its options."""

import asyncio
import contextlib
import json
import os
import signal
import sys

import grpc

import ae_grpc
from ae_grpc import v1alpha as pb
from ae_grpc.v1alpha.evaluator_service_pb2_grpc import EvaluatorServiceStub


class Sidecar:
    async def evaluate(self, program):
        async with grpc.aio.insecure_channel(os.environ["AE_SIDECAR"]) as channel:
            request = pb.EvaluateProgramRequest(program=program)
            result = (await EvaluatorServiceStub(channel).EvaluateProgram(request)).result
        if result.failure:
            return ae_grpc.make_failure(result.failure)
        return ae_grpc.make_evaluation({each.metric: each.value for each in result.measurements})


async def main(experiment, slots=1):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    with contextlib.suppress(asyncio.CancelledError):
        async with ae_grpc.connect_async() as client:
            await ae_grpc.Worker(client, experiment, Sidecar(), workers=slots).run()


asyncio.run(main(**json.loads(sys.argv[1])))
