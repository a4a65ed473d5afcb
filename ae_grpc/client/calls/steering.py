"""Launching a run, and changing it."""

import functools
import uuid
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec

from google.longrunning import operations_proto_pb2 as lro

from ae_grpc import v1alpha as pb
from ae_grpc.api.labels import Labels
from ae_grpc.client.calls import Call, Seconds

P = ParamSpec("P")


def launch_experiment(
    config: pb.AlphaEvolveExperimentConfig | None = None,
    seed: pb.AlphaEvolveProgramContent | None = None,
    seed_evaluation: pb.AlphaEvolveProgramEvaluation | None = None,
    *,
    engine: str = "",
    experiment: str = "",
    request_id: str = "",
    main_metric: str = "",
    minimize: Iterable[str] = (),
    task_key: str = "",
    task_version: str = "",
    evaluation_setup: pb.EvaluationSetup | None = None,
    budget: pb.Budget | None = None,
    origin: pb.Origin | None = None,
    labels: Labels | None = None,
    timeout: Seconds = None,
) -> Call[pb.Launch]:
    """Creates, seeds and starts an experiment in `engine`, which by default is the client's.

    Repeating a `request_id` continues that launch, and needs no other argument. Given an
    `experiment` that was created already, it only seeds and starts that. Given an `origin`, it
    needs no seed.
    """
    request = pb.LaunchExperimentRequest(
        parent=engine,
        experiment=experiment,
        request_id=request_id or uuid.uuid4().hex,
        config=config,
        seed=seed,
        seed_evaluation=seed_evaluation,
        main_metric=main_metric,
        minimized_metrics=minimize,
        task_key=task_key,
        task_version=task_version,
        evaluation_setup=evaluation_setup,
        budget=budget,
        origin=origin,
        labels=labels,
    )
    return Call(request, timeout)


def _as_operation(launch: Callable[P, Call[pb.Launch]]) -> Callable[P, Call[lro.Operation]]:
    @functools.wraps(launch, assigned=())
    def begin_launch(*args: P.args, **kwargs: P.kwargs) -> Call[lro.Operation]:
        """Like `launch_experiment`, but returns at once with an operation, which `wait` takes."""
        call: Any = launch(*args, **kwargs)
        return Call(pb.BeginLaunchRequest(launch=call.request), call.timeout)

    return begin_launch


begin_launch = _as_operation(launch_experiment)


def find_launch(
    task_key: str = "", *, request_id: str = "", engine: str = "", timeout: Seconds = None
) -> Call[pb.Launch]:
    """Returns the latest launch with this `task_key`, or the one with this `request_id`.

    The latter is found even if another proxy made it, in `engine` or else the client's.
    """
    request = pb.FindLaunchRequest(task_key=task_key, request_id=request_id, parent=engine)
    return Call(request, timeout)


def choose_origin(name: str, count: int = 0, *, timeout: Seconds = None) -> Call[pb.Origin]:
    """Picks up to `count` of an experiment's best and most varied programs, for a launch."""
    return Call(pb.ChooseOriginRequest(name=name, max_programs=count), timeout)


def get_origin(name: str, *, timeout: Seconds = None) -> Call[pb.Origin]:
    """Returns the origin that an experiment was launched with."""
    return Call(pb.GetOriginRequest(name=name), timeout)


def stop_experiment(name: str, *, timeout: Seconds = None) -> Call[pb.AlphaEvolveExperiment]:
    """Hands out no more work, and has running evaluations cancelled, until it is resumed."""
    return Call(pb.StopExperimentRequest(name=name), timeout)


def set_budget(name: str, budget: pb.Budget, *, timeout: Seconds = None) -> Call[pb.Budget]:
    """Replaces an experiment's limits and prices."""
    return Call(pb.SetBudgetRequest(name=name, budget=budget), timeout)


def set_labels(
    name: str, labels: Labels, remove: Iterable[str] = (), *, timeout: Seconds = None
) -> Call[pb.AlphaEvolveExperiment]:
    """Adds or changes these labels of an experiment, and removes the keys in `remove`."""
    return Call(pb.SetLabelsRequest(name=name, labels=labels, remove=remove), timeout)


def record_verification(
    name: str, verification: pb.Verification, *, timeout: Seconds = None
) -> Call[pb.Verification]:
    """Notes whether an experiment's gain is real, for everyone who reads its summary."""
    return Call(pb.RecordVerificationRequest(name=name, verification=verification), timeout)
