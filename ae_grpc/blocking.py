"""The functions of `ae_grpc.aio`, for plain code. They work within a running loop too."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from ae_grpc import aio
from ae_grpc.api.loops import run_blocking
from ae_grpc.client.aio import AsyncClient
from ae_grpc.client.blocking import Client

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class _TakesClient(Protocol[P, T_co]):
    def __call__(self, client: Client, *args: P.args, **kwargs: P.kwargs) -> T_co: ...


def _blocking(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(function(*args, **kwargs))

    return call


def _with_client(
    function: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> _TakesClient[P, T]:
    """An `AsyncClient` belongs to one loop, so each call has its own."""

    @functools.wraps(function)
    async def call(client: Client, *args: P.args, **kwargs: P.kwargs) -> T:
        async with AsyncClient.like(client) as twin:
            return await function(twin, *args, **kwargs)

    signature = inspect.signature(function)
    first, *rest = signature.parameters.values()
    parameters = [first.replace(annotation=Client), *rest]
    vars(call)["__signature__"] = signature.replace(parameters=parameters)
    return _blocking(call)


check_task = _blocking(aio.check_task)
evaluate_program = _blocking(aio.evaluate_program)
run_task = _blocking(aio.run_task)
score_seed = _blocking(aio.score_seed)

acquire_programs = _with_client(aio.acquire_programs)
apply_result = _with_client(aio.apply_result)
best_programs = _with_client(aio.best_programs)
change_budget = _with_client(aio.change_budget)
compare_runs = _with_client(aio.compare_runs)
create_run = _with_client(aio.create_run)
delete_run = _with_client(aio.delete_run)
describe_run = _with_client(aio.describe_run)
diff_program = _with_client(aio.diff_program)
evolve = _with_client(aio.evolve)
export_results = _with_client(aio.export_results)
get_program = _with_client(aio.get_program)
history = _with_client(aio.history)
join_run = _with_client(aio.join_run)
label_run = _with_client(aio.label_run)
lineage = _with_client(aio.lineage)
list_programs = _with_client(aio.list_programs)
list_runs = _with_client(aio.list_runs)
live_runs = _with_client(aio.live_runs)
load_task = _with_client(aio.load_task)
model_records = _with_client(aio.model_records)
pareto_front = _with_client(aio.pareto_front)
plot_results = _with_client(aio.plot_results)
resume_run = _with_client(aio.resume_run)
start_run = _with_client(aio.start_run)
start_scored_run = _with_client(aio.start_scored_run)
stop_runs = _with_client(aio.stop_runs)
submit_result = _with_client(aio.submit_result)
verify_run = _with_client(aio.verify_run)
write_report = _with_client(aio.write_report)
