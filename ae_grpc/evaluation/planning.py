"""Turning a task and its limits into the plan that the sandbox carries out."""

import contextlib
import os
import site
from pathlib import Path

from ae_grpc.content import texts_of
from ae_grpc.errors import Error
from ae_grpc.evaluation.layout import layout_of
from ae_grpc.evaluation.limits import DEFAULT_TIMEOUT, Limits, cores
from ae_grpc.evaluation.sandbox.plan import Access, Plan
from ae_grpc.state_folder import private_home
from ae_grpc.task.evaluators import command_path
from ae_grpc.task.files import take_inventory
from ae_grpc.task.folder import Task

# All that a candidate sees of the environment, which is where tokens and keys are kept.
_PASSED_ON = (
    *("LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHASHSEED"),
    *("CC", "CXX", "JAVA_HOME", "GOROOT", "RUSTUP_HOME", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"),
)
_THREAD_COUNTS = (
    *("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"),
    *("NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS"),
)
_GPU_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_HOME",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
)
_GPU_DEVICES = ("nvidia*", "kfd", "dri", "dxg")
_MEMORY_SHARE = 0.75  # The rest is for the worker, the proxy and the user.


def plan_for(task: Task, limits: Limits, workers: int) -> Plan:
    """`workers` is how many evaluations share this machine."""
    read, write = (
        [_existing(each) for each in paths] for paths in (limits.allow_read, limits.allow_write)
    )
    if limits.allow_gpu:
        write += [device for name in _GPU_DEVICES for device in Path("/dev").glob(name)]
    inventory = take_inventory(task.folder)
    folders, withheld = [task.folder], [task.folder / each for each in inventory.private]
    # Reading the seed by mistake would give every candidate the seed's score.
    withheld += [task.folder / file.path for file in task.seed.files]
    for folder in _evaluator_folders(task):
        folders.append(folder)
        if folder.is_dir():
            withheld += [folder / each for each in take_inventory(folder).private]
    withheld += [private_home(), *map(Path, _given("GOOGLE_APPLICATION_CREDENTIALS").values())]
    access = Access(folders, withheld, read, write, limits.allow_network, limits.allow_gpu)
    memory_mb = limits.memory_mb or task.settings.memory_mb
    return Plan(
        task=task.folder,
        home=Path.home().resolve(),
        entry=task.evaluator,
        seed=texts_of(task.seed),
        layout=layout_of(task, inventory, read + write),
        environment=_environment(limits, limits.threads or max(1, cores() // workers)),
        timeout=limits.chosen_timeout(task) or DEFAULT_TIMEOUT,
        memory_mb=memory_mb or int(_MEMORY_SHARE * _memory_bytes() / workers) >> 20,
        file_mb=limits.file_mb,
        access=access if limits.sandbox else None,
    )


def _existing(path: str | os.PathLike[str]) -> Path:
    try:
        return Path(path).expanduser().resolve(strict=True)
    except OSError as error:
        raise Error(f"Cannot open {os.fspath(path)} to candidates: {error.strerror}.") from None


def _evaluator_folders(task: Task) -> list[Path]:
    """An evaluator outside the task has its folder, unless that is a catch-all such as /tmp."""
    entry, folders = task.evaluator, []
    for file in (each.resolve() for each in entry.files if each.is_absolute()):
        depth = entry.module.count(".") + (file.name == "__init__.py")
        folder = file.parents[max(depth - 1, 0)]  # A module's whole package.
        shared = len(folder.parts) <= 2 or folder.name == "bin"
        folders.append(file if shared or Path.home().resolve().is_relative_to(folder) else folder)
    return folders


def _given(*names: str) -> dict[str, str]:
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def _environment(limits: Limits, threads: int) -> dict[str, str]:
    environment = dict.fromkeys(_THREAD_COUNTS, str(threads))
    # A candidate has a HOME of its own, so what is found through the user's needs naming.
    environment |= {"PYTHONUSERBASE": site.getuserbase(), "RUSTUP_HOME": f"{Path.home()}/.rustup"}
    environment |= {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1"}
    environment |= _given(*_PASSED_ON, *(_GPU_VARIABLES if limits.allow_gpu else ()))
    return environment | {"PATH": command_path()} | passed_on(limits)


def passed_on(limits: Limits) -> dict[str, str]:
    environment = {}
    for each in limits.pass_env:
        name, equals, value = each.partition("=")
        if not (equals or name in os.environ):
            raise Error(f"The variable {name} is not set, so it cannot be passed on.")
        environment[name] = value if equals else os.environ[name]
    return environment


def _memory_bytes() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # A container's limit, if it has one.
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return physical
