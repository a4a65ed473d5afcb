"""The sidecar's server, and its order of starting and stopping."""

import asyncio
import logging
import os
from collections.abc import Callable

import grpc
from grpc_health.v1 import health as grpc_health
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ae_grpc.api.rpcs import MAX_MESSAGE_BYTES
from ae_grpc.client.retrying import Notify
from ae_grpc.evaluation.evaluator import cores, evaluate_seed
from ae_grpc.evaluation.protected import ProtectedEvaluator
from ae_grpc.sidecar import listening
from ae_grpc.sidecar.service import EvaluatorService
from ae_grpc.v1alpha import evaluator_service_pb2
from ae_grpc.v1alpha.evaluator_service_pb2_grpc import add_EvaluatorServiceServicer_to_server
from ae_grpc.worker.health import DEFAULT_OUTAGE_LIMIT, Health
from ae_grpc.worker.loop import DEFAULT_DRAIN_SECONDS
from ae_grpc.worker.slots import Slots

_log = logging.getLogger("ae_grpc")

_SERVICE = evaluator_service_pb2.DESCRIPTOR.services_by_name["EvaluatorService"].full_name
_SECONDS_TO_ANSWER = 0.5  # For the last answers to go out.
_GRPC_OPTIONS = [
    ("grpc.so_reuseport", 0),  # Or two sidecars would share a port without a word.
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),  # All that a proxy can hand out.
    # A caller may ping throughout a long evaluation.
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.keepalive_permit_without_calls", 1),
]


async def serve_evaluator(
    evaluator: ProtectedEvaluator,
    listen: str = "",
    *,
    token: str | None = None,
    workers: int | None = None,
    outage_limit: float = DEFAULT_OUTAGE_LIMIT,
    drain_seconds: float = DEFAULT_DRAIN_SECONDS,
    any_version: bool = False,
    on_ready: Callable[[str], None] = _log.info,
    notify: Notify = _log.warning,
) -> None:
    """Does what `ae sidecar` does, until it is cancelled or raises `OutageError`.

    Args:
        evaluator: A `LocalEvaluator` or a `RayEvaluator`.
        listen: `unix:PATH`, or `HOST:PORT` on loopback; by default a socket in the state folder.
        token: What callers must send; by default AE_SIDECAR_TOKEN.
        workers: Evaluations at once; by default, one for each core.
        outage_limit: Seconds for which the seed may fail.
        drain_seconds: How long calls get to finish after a cancellation. A second one ends them.
        any_version: Also evaluate candidates that were launched from another version of the task.
        on_ready: Takes the address, once the seed has scored and calls are taken.
        notify: Takes notices for people.
    """
    token = (os.environ.get(listening.TOKEN_VARIABLE, "") if token is None else token).strip()
    listening.check_address(listen := listen or listening.default_address(), token, evaluator)
    if not evaluator.limits.sandbox:
        notify("Without the sandbox, nothing keeps a candidate from calling the sidecar.")
    seed_scores = await evaluate_seed(evaluator.task.seed, evaluator)
    slots = Slots(workers or cores())
    health, status = Health(slots, notify, outage_limit), grpc_health.aio.HealthServicer()
    service = EvaluatorService(
        evaluator, seed_scores, health, slots.count, notify, any_version=any_version
    )

    checks = [listening.TokenCheck(token)] if token else []
    server = grpc.aio.server(interceptors=checks, options=_GRPC_OPTIONS)
    add_EvaluatorServiceServicer_to_server(service, server)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    names = [_SERVICE, grpc_health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)
    address = listening.bind(server, listen)

    # These outlive a cancellation, since a call that is draining may still need the seed scored.
    checking = asyncio.create_task(health.keep_checking())
    publishing = asyncio.create_task(_keep_publishing(health, slots, status))
    try:
        await server.start()
        on_ready(address)
        await asyncio.shield(checking)
    finally:
        try:
            await status.enter_graceful_shutdown()
            await _drain(server, service, 0 if checking.done() else drain_seconds)
        finally:
            checking.cancel()
            publishing.cancel()
            await server.stop(None)
            await asyncio.wait([checking, publishing])


async def _drain(server: grpc.aio.Server, service: EvaluatorService, seconds: float) -> None:
    """Takes no more calls. It waits for evaluations alone, since a watch of health never ends."""
    stopping = asyncio.create_task(server.stop(seconds))
    idle = asyncio.create_task(service.idle.wait())
    try:
        await asyncio.wait([stopping, idle], return_when=asyncio.FIRST_COMPLETED)
        await asyncio.wait([stopping], timeout=_SECONDS_TO_ANSWER)
    finally:
        idle.cancel()


async def _keep_publishing(
    health: Health, slots: Slots, status: "grpc_health.aio.HealthServicer"
) -> None:
    answers, was_broken = health_pb2.HealthCheckResponse, None
    while True:
        slots.changed.clear()
        if health.broken != was_broken:
            was_broken = health.broken
            for name in (grpc_health.OVERALL_HEALTH, _SERVICE):
                await status.set(name, answers.NOT_SERVING if was_broken else answers.SERVING)
        await slots.changed.wait()
