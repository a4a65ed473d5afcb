"""The blocking client."""

import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import grpc
from google.longrunning import operations_proto_pb2 as lro

from ae_grpc import v1alpha as pb
from ae_grpc.api.rpcs import result_of
from ae_grpc.client.base import BaseClient, named_after, turn_page, waits_for
from ae_grpc.client.calls import Call, admin, google, reading, steering, working
from ae_grpc.client.endpoint import Endpoint
from ae_grpc.client.restarts import Attempts

P = ParamSpec("P")
T = TypeVar("T")


def _unary(describe: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        call = describe(*args, **kwargs)
        return call.result(self._send(call))

    return named_after(describe, method)


def _paged(
    describe: Callable[P, Call[Iterable[T]]],
) -> Callable[Concatenate["Client", P], Iterator[T]]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        call, more = describe(*args, **kwargs), True
        while more:
            page = self._send(call)
            yield from call.result(page)
            more = turn_page(call, page)

    return named_after(describe, method)


def _stream(describe: Callable[P, Call[T]]) -> Callable[Concatenate["Client", P], Iterator[T]]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        attempts = self._attempts(describe(*args, **kwargs))
        while True:
            stream = self._invoke(attempts.next())
            try:
                for item in stream:
                    attempts.received(item)
                    yield item
                return
            except grpc.RpcError as failure:
                attempts.failed(self._error_from(failure))
            finally:
                stream.cancel()
            self._wait_for_proxy(attempts)

    return named_after(describe, method)


class Client(BaseClient):
    """A connection to a proxy, which threads may share. `ae_grpc.connect()` makes one.

    A call that fails raises a subclass of `ApiError`.
    """

    def __init__(self, endpoint: Endpoint, engine: str = "") -> None:
        self._channel = endpoint.open()
        super().__init__(endpoint, engine, self._channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        self._channel.close()

    def wait(
        self, operation: lro.Operation, timeout: float | None = None
    ) -> pb.AlphaEvolveExperiment:
        """Waits for a launch, start or resume, and returns the experiment or raises the error."""
        waits = waits_for(operation.name, timeout)
        while not operation.done:
            operation = self._send(next(waits))
        return result_of(operation)

    list_engines = _paged(google.list_engines)
    create_session = _unary(google.create_session)
    get_session = _unary(google.get_session)
    list_sessions = _paged(google.list_sessions)
    delete_session = _unary(google.delete_session)
    create_experiment = _unary(google.create_experiment)
    get_experiment = _unary(google.get_experiment)
    list_experiments = _paged(google.list_experiments)
    delete_experiment = _unary(google.delete_experiment)
    start_experiment = _unary(google.start_experiment)
    resume_experiment = _unary(google.resume_experiment)
    create_program = _unary(google.create_program)
    get_program = _unary(google.get_program)
    list_programs = _paged(google.list_programs)
    acquire_programs = _unary(google.acquire_programs)
    submit_evaluations = _unary(google.submit_evaluations)
    get_operation = _unary(google.get_operation)
    wait_operation = _unary(google.wait_operation)
    list_operations = _paged(google.list_operations)
    delete_operation = _unary(google.delete_operation)
    cancel_operation = _unary(google.cancel_operation)

    launch_experiment = _unary(steering.launch_experiment)
    begin_launch = _unary(steering.begin_launch)
    find_launch = _unary(steering.find_launch)
    stop_experiment = _unary(steering.stop_experiment)
    set_budget = _unary(steering.set_budget)
    set_labels = _unary(steering.set_labels)
    record_verification = _unary(steering.record_verification)
    choose_origin = _unary(steering.choose_origin)
    get_origin = _unary(steering.get_origin)

    lease_programs = _unary(working.lease_programs)
    renew_lease = _unary(working.renew_lease)
    release_lease = _unary(working.release_lease)
    list_leases = _paged(working.list_leases)
    record_evaluations = _unary(working.record_evaluations)
    list_submissions = _paged(working.list_submissions)
    retry_submission = _unary(working.retry_submission)
    end_waits = _unary(working.end_waits)

    watch_experiment = _stream(reading.watch_experiment)
    get_summary = _unary(reading.get_summary)
    list_best_programs = _paged(reading.list_best_programs)
    get_progress = _unary(reading.get_progress)
    list_pareto_front = _paged(reading.list_pareto_front)
    summarize_failures = _unary(reading.summarize_failures)
    search_programs = _paged(reading.search_programs)
    list_ancestors = _paged(reading.list_ancestors)
    compare_experiments = _unary(reading.compare_experiments)
    list_attempts = _paged(reading.list_attempts)
    summarize_attempts = _unary(reading.summarize_attempts)
    list_known_experiments = _paged(reading.list_known_experiments)

    create_token = _unary(admin.create_token)
    list_tokens = _paged(admin.list_tokens)
    update_token = _unary(admin.update_token)
    rotate_token = _unary(admin.rotate_token)
    revoke_token = _unary(admin.revoke_token)
    get_own_token = _unary(admin.get_own_token)
    list_audit_entries = _paged(admin.list_audit_entries)
    get_proxy_status = _unary(admin.get_proxy_status)
    download_backup = _stream(admin.download_backup)
    stop_proxy = _unary(admin.stop_proxy)

    def _send(self, call: Call[Any]) -> Any:
        if not (attempts := self._attempts(call)).repeatable:
            self._wait_for_proxy(attempts)
        while True:
            try:
                return attempts.answered(self._invoke(attempts.next()))
            except grpc.RpcError as failure:
                attempts.failed(self._error_from(failure))
            self._wait_for_proxy(attempts)

    def _wait_for_proxy(self, attempts: Attempts) -> None:
        while True:
            try:
                attempts.answered(self._look(attempts.look_timeout()))
                return
            except grpc.RpcError as failure:
                if not (pause := attempts.pause_after(self._error_from(failure))):
                    return
            if self.endpoint.revive:
                self.endpoint.revive()
            time.sleep(pause)
