"""A worker process for the chaos test. It prints each result that the proxy acknowledges."""

import asyncio
import json
import os
import random
import sys
import zlib

import ae_grpc
from ae_grpc import v1alpha as pb


def true_score(content):
    return float(zlib.crc32(content.files[0].content.encode()) % 1000)


class Evaluator:
    async def evaluate(self, program):
        await asyncio.sleep(random.uniform(0, 0.05))
        # The second metric tells this evaluation from any other of the same candidate.
        scores = {"fitness": true_score(program.content), "attempt": random.randrange(2**24)}
        return ae_grpc.make_evaluation(scores, [("log", "all is well")])


class Witness(ae_grpc.AsyncClient):
    async def record_evaluations(self, experiment, results):
        receipts = await super().record_evaluations(experiment, results)
        for receipt, result in zip(receipts, results, strict=True):
            if receipt.outcome == pb.Receipt.OUTCOME_STORED:
                line = json.dumps([receipt.program, ae_grpc.scores_of(result.evaluation)])
                os.write(1, f"{line}\n".encode())
        return receipts


async def main(address, token, experiment):
    async with Witness(ae_grpc.Endpoint(address, token)) as client:
        await ae_grpc.Worker(
            client, experiment, Evaluator(), workers=2, resume=True, lease_duration=2
        ).run()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
