"""Evaluating on a Ray cluster, where each node runs the same sandbox."""

import asyncio
import contextlib
import dataclasses
import logging
import math
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

from ae_grpc import v1alpha as pb
from ae_grpc.errors import Error
from ae_grpc.evaluation.evaluator import Limits, cores
from ae_grpc.evaluation.local import LocalEvaluator
from ae_grpc.evaluation.planning import passed_on
from ae_grpc.evaluation.protected import ProtectedEvaluator
from ae_grpc.evaluation.trial import Attempt
from ae_grpc.judge.setup import Mode
from ae_grpc.task.access import Request
from ae_grpc.task.folder import Task

# Ray puts its working folder on its workers' import path, so the task goes one level down.
_SHIPPED = "task"
# For lost nodes. It has an end, in case it is the candidate that brings them down.
_RETRIES = 10
_evaluators: dict[object, LocalEvaluator] = {}  # In a Ray worker, which serves one job.
_restarts: dict[object, int] = {}  # The latest restart that each has followed.


@dataclasses.dataclass(frozen=True)
class _Order:
    """What a node needs besides the files, which Ray ships."""

    task: Task
    limits: Limits
    cpus: float
    executables: list[Path]


class RayEvaluator(ProtectedEvaluator):
    """Runs each evaluation as a Ray task. Every node needs this release of ae-grpc.

    It connects this process to the cluster until it is closed. Paths in `limits` are the nodes'.
    """

    def __init__(
        self,
        task: Task,
        limits: Limits | None = None,
        *,
        address: str = "auto",
        cpus: float = 1,
        gpus: float = 0,
    ) -> None:
        try:
            import ray
        except ImportError:
            raise Error("Ray is not installed.", remedy="Install ae-grpc's extra `ray`.") from None
        if outside := [each for each in task.evaluator.files if _is_users_own(each)]:
            raise Error(f"Only the task is sent to the nodes, and {outside[0]} is outside it.")
        super().__init__(task, limits or Limits())
        # A node has no approval, and needs none: the limits now hold all that was asked for.
        limits, settings = self.limits, dataclasses.replace(task.settings, access=Request())
        task = dataclasses.replace(task, settings=settings)
        limits = dataclasses.replace(
            limits,
            allow_gpu=limits.allow_gpu or gpus > 0,
            threads=limits.threads or math.ceil(cpus),
            pass_env=[f"{name}={value}" for name, value in passed_on(limits).items()],
        )
        self._ray: Any = ray
        self._restarts = 0
        with contextlib.ExitStack() as stack:
            staged = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ae-")))
            order = _Order(task, limits, cpus, _stage(task, staged / _SHIPPED))
            for path, content in task.redacted.items():
                if (file := staged / _SHIPPED / path).exists():
                    file.write_bytes(content)
            stack.callback(ray.shutdown)
            try:
                ray.init(
                    address,
                    runtime_env={"working_dir": str(staged)},
                    log_to_driver=False,
                    logging_level=logging.ERROR,
                )
            except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
                raise Error(f"Cannot use the Ray cluster at {address}: {error}") from None
            self._closing = stack.pop_all()
        self._order = ray.put(order)
        options = {"num_cpus": cpus, "num_gpus": gpus, "max_retries": _RETRIES}
        self._remote = self._ray.remote(**options)(_evaluate_here)

    def close(self) -> None:
        super().close()
        self._closing.close()

    def restart(self) -> None:
        self._restarts = time.monotonic_ns()  # Not a count, of which each copy has its own.

    async def attempt(
        self, program: pb.AlphaEvolveProgram, mode: Mode, timeout: float | None = None
    ) -> Attempt:
        self._require_open()
        pending = self._remote.remote(self._order, self._restarts, program, mode, timeout)
        try:
            answer: Attempt | Error = await pending
        except asyncio.CancelledError:
            self._ray.cancel(pending, force=True)
            raise
        except self._ray.exceptions.RayError as error:
            raise Error(f"Ray could not run an evaluation: {error}") from None
        if isinstance(answer, Error):
            raise answer
        return answer


def _is_users_own(file: Path) -> bool:
    return file.is_absolute() and file.parent.name != "bin"


def _stage(task: Task, staged: Path) -> list[Path]:
    """Copies what a candidate could read here, and returns the files whose mode must follow."""
    folder, inventory = task.folder, task.inventory()
    files = list(inventory.files)
    for link in inventory.links:
        target = Path(os.path.realpath(folder / link))
        if target.is_relative_to(folder):
            inner = target.relative_to(folder)
            files += [
                link / f.relative_to(inner) for f in inventory.files if f.is_relative_to(inner)
            ]
    for path in files:
        (staged / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / path, staged / path)
    return [path for path in files if os.access(folder / path, os.X_OK)]


def _evaluate_here(
    order: _Order, restarts: int, program: pb.AlphaEvolveProgram, mode: Mode, timeout: float | None
) -> Attempt | Error:
    key = os.environ.get("CUDA_VISIBLE_DEVICES")
    try:
        if key not in _evaluators:
            task = dataclasses.replace(order.task, folder=Path(_SHIPPED).resolve())
            for path in order.executables:
                (task.folder / path).chmod(0o755)
            workers = max(1, int(cores() / order.cpus))
            _evaluators[key] = LocalEvaluator(task, order.limits, workers=workers, snapshot=False)
        if _restarts.setdefault(key, restarts) < restarts:
            _restarts[key] = restarts
            _evaluators[key].restart()
        return asyncio.run(_evaluators[key].attempt(program, mode, timeout))
    except Error as error:
        return error
