"""Turning a task and its limits into a plan: the files, access and environment of a job."""

import codecs
import contextlib
import os
import shutil
import site
import sys
import tempfile
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import layout_problem, texts_of
from ae_grpc.api.state_folder import private_home
from ae_grpc.errors import Error
from ae_grpc.evaluation.evaluator import DEFAULT_TIMEOUT, Limits, cores
from ae_grpc.evaluation.runner.messages import Layout, Plan
from ae_grpc.evaluation.seed_code import imported_by, package_roots, parts_of
from ae_grpc.evaluation.snapshot import Snapshot
from ae_grpc.evaluation.toolchains import Loan, loan_for, reinstalls_packages
from ae_grpc.sandbox.cores import physical_cores
from ae_grpc.sandbox.restrictions import Access
from ae_grpc.task.entry import Entry, Form
from ae_grpc.task.evaluators import command_path
from ae_grpc.task.files import (
    MAX_SOURCE_BYTES,
    Inventory,
    entries_of,
    is_code,
    is_for_judge,
    take_inventory,
)
from ae_grpc.task.folder import Task

# All that a candidate sees of the environment, which is where tokens and keys are kept.
_PASSED_ON = (
    *("LANG", "LC_ALL", "TZ", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONHASHSEED"),
    *("CC", "CXX", "JAVA_HOME", "GOROOT", "RUSTUP_HOME", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"),
    "RUSTUP_TOOLCHAIN",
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
_USUAL_PROCESSES = 1000
_MEMORY_SHARE = 0.75  # The rest is for the worker, the proxy and the user.
# A folder past either limit is linked, so that a data set costs a candidate nothing.
_MAX_FOLDER_FILES = 200
_MAX_FOLDER_BYTES = 4 << 20
_MAX_COPIED_BYTES = 32 << 20
# Each copy is checked after each candidate. Code has no such limit, since tools follow a link and
# then look for its neighbours.
_MAX_COPIED_DATA_FILES = 1000


def plan_for(task: Task, limits: Limits, workers: int, snapshot: Snapshot | None) -> Plan:
    """`workers` is how many evaluations share this machine."""
    read, write = (
        [_existing(each) for each in paths] for paths in (limits.allow_read, limits.allow_write)
    )
    if limits.allow_gpu:
        write += [device for name in _GPU_DEVICES for device in Path("/dev").glob(name)]
    inventory = task.inventory()
    stand_ins = _set_keys_aside(task, inventory)
    withheld = [task.folder / each for each in (*inventory.private, *inventory.excluded)]
    # Reading the seed by mistake would give every candidate the seed's score.
    withheld += [task.folder / file.path for file in task.seed.files]
    own = _evaluator_folders(task)
    for folder in filter(Path.is_dir, own):
        withheld += [folder / each for each in take_inventory(folder).private]
    withheld += [private_home(), *map(Path, _given("GOOGLE_APPLICATION_CREDENTIALS").values())]
    seed, layout = texts_of(task.seed), layout_of(task, inventory, read + write)
    for path in stand_ins:  # Unless the user has opened the original, or its folder is linked.
        if layout.links.keys().isdisjoint(map(str, (path, *path.parents))):
            layout.copies[str(path)] = task.redacted[str(path)], 0o600
    if snapshot and not any(map(task.folder.is_relative_to, write)):  # Or its writes must last.
        live = [each.relative_to(task.folder) for each in write if task.folder in each.parents]
        layout.links |= snapshot.take(task.folder, inventory, [*map(Path, layout.links)], live)
    kept = snapshot.folder if snapshot else None
    folders = [task.folder, *filter(None, [kept])]
    sources = [(task.folder / each).read_bytes() for each in task.evaluator.files]
    files = [task.folder / each for each in inventory.files]
    # With a network, the tools fetch what they need, into a cache that they can write.
    is_offline = limits.sandbox and not limits.allow_network
    loan = loan_for(files, b"\n".join(sources)) if is_offline else Loan()
    layout.home = loan.home
    if reinstalls_packages(b"\n".join(sources)):
        layout.links = {p: to for p, to in layout.links.items() if Path(p).name != "node_modules"}
    access = Access(
        [*folders, *own, *loan.folders],
        withheld + loan.withheld,
        read,
        write,
        network=limits.allow_network,
        gpu=limits.allow_gpu,
        home=Path.home().resolve(),
        programs=[each for each in task.evaluator.files if each.is_absolute()],
    )
    memory_mb = limits.memory_mb or task.settings.memory_mb
    own_cores = _own_cores(limits.cores or task.settings.cores or 0)
    threads = limits.threads or own_cores or max(1, cores() // workers)
    sources += [text for path, (text, _) in layout.copies.items() if path.endswith(".py")]
    plan = Plan(
        task=task.folder,
        entry=task.evaluator,
        seed=seed,
        layout=layout,
        environment=loan.environment | _environment(limits, threads),
        timeout=limits.chosen_timeout(task) or DEFAULT_TIMEOUT,
        memory_mb=memory_mb or int(_MEMORY_SHARE * _memory_bytes() / workers) >> 20,
        file_mb=limits.chosen_file_mb,
        disk_mb=limits.disk_mb or max(limits.chosen_file_mb, _spare_disk_mb() // workers),
        processes=limits.processes or _USUAL_PROCESSES,
        cores=own_cores,
        access=access if limits.sandbox else None,
        roots=package_roots(seed, layout.copies),
        libraries=imported_by([*sources, *(text.encode() for text in seed.values())]),
    )
    return replace(
        plan,
        parts=parts_of(seed),
        own=own,
        snapshot=kept,
        twin=_without_secrets(plan, task, folders, loan.folders),
    )


def _set_keys_aside(task: Task, inventory: Inventory) -> list[Path]:
    """Makes credentials of the configs that hold a model's key, and returns those."""
    paths = [p for p in map(Path, task.redacted) if p in inventory.files or p in inventory.links]
    for path in paths:
        if inventory.files.pop(path, None) is None:
            inventory.links.remove(path)
    inventory.private += paths
    return paths


def _without_secrets(plan: Plan, task: Task, folders: list[Path], caches: list[Path]) -> Plan:
    """Returns the plan for the candidate's own processes. `folders` are the task and its copy."""
    entries = filter(None, (task.evaluator, task.holdout()))
    files = (task.folder / each for entry in entries for each in entry.files)
    secrets = [each for each in files if each.parent.name != "bin" or each.suffix]
    secrets += [each for each in entries_of(task.folder) if is_for_judge(each.name)]
    places = {*secrets, *(each.resolve() for each in secrets)}
    closed = tuple(f"{os.path.relpath(each, task.folder)}/" for each in places)
    layout = Layout(
        {p: each for p, each in plan.layout.copies.items() if not f"{p}/".startswith(closed)},
        {p: each for p, each in plan.layout.links.items() if not f"{p}/".startswith(closed)},
        plan.layout.home,
    )
    inside = [each.relative_to(task.folder) for each in places if task.folder in each.parents]
    # A link there is closed with its target, and to name it would cost a rule for each neighbour.
    mirrored = (folder / each for folder in folders[1:] for each in inside)
    secrets += [each for each in mirrored if not each.is_symlink()]
    access = plan.access and replace(
        plan.access,
        folders=folders + caches,
        withheld=[*plan.access.withheld, *secrets],
        programs=[],
    )
    return replace(plan, entry=Entry(Form.FUNCTION), layout=layout, access=access)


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
    # Or the order of a set, and so a score, would depend on which process has evaluated.
    environment["PYTHONHASHSEED"] = "0"
    environment["GIT_CONFIG_NOSYSTEM"] = "1"  # It is closed if it holds a login.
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


def _own_cores(count: int) -> int:
    if count and count > (most := len(physical_cores()) if sys.platform == "linux" else 0):
        raise Error(
            f"An evaluation cannot have {count} cores of its own: this machine can reserve {most}.",
            remedy="Lower --cores, or `cores` in experiment.toml.",
        )
    return count


def _spare_disk_mb() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free // 2 >> 20


def _memory_bytes() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # A container's limit, if it has one.
        return min(physical, int(Path("/sys/fs/cgroup/memory.max").read_bytes()))
    return physical


def layout_of(task: Task, inventory: Inventory, granted: Collection[Path]) -> Layout:
    """Copies are taken now, so an edit during a run does not change how candidates are scored.

    `granted` are paths that the user has opened. Within the task they are linked, so that a
    dotfile shows and a write lasts.
    """
    root, seed = task.folder, {Path(file.path) for file in task.seed.files}
    own = {each for each in task.evaluator.files if not each.is_absolute()}
    opened = {each.relative_to(root) for each in granted if root in each.parents}
    needed = {*seed, *own, *(folder for each in (*seed, *own) for folder in each.parents)}
    counts: Counter[Path] = Counter()
    sizes: Counter[Path] = Counter()
    for path, size in inventory.files.items():
        counts.update(path.parents)
        sizes.update(dict.fromkeys(path.parents, size))
    large = {f for f in counts if counts[f] > _MAX_FOLDER_FILES or sizes[f] > _MAX_FOLDER_BYTES}
    whole = (large | opened) - needed

    layout, room, spare = Layout(), _MAX_COPIED_BYTES, _MAX_COPIED_DATA_FILES
    # Settings, which are near the top and few of a kind, come before data.
    kinds = Counter(each.suffix for each in inventory.files)
    files = sorted(inventory.files, key=lambda each: (len(each.parts), kinds[each.suffix]))
    for path in dict.fromkeys([*own, *files, *inventory.links, *opened - needed]):
        size = inventory.files.get(path, room + 1)
        if path in seed:
            continue
        if top := next((each for each in (*reversed(path.parents), path) if each in whole), None):
            layout.links[str(top)] = str(root / top)
        elif path in own or (size <= min(room, MAX_SOURCE_BYTES) and (spare or is_code(path.name))):
            content, mode = (root / path).read_bytes(), (root / path).stat().st_mode
            if (script := content.removeprefix(codecs.BOM_UTF8)).startswith(b"#!"):
                content, mode = script.replace(b"\r\n", b"\n"), 0o700  # Or it would not start.
            layout.copies[str(path)] = content, mode
            room, spare = room - len(content), max(0, spare - (not is_code(path.name)))
        else:
            is_file = path in inventory.files
            layout.links[str(path)] = str(root / path) if is_file else _target(root, path)
    return layout


def _target(root: Path, path: Path) -> str:
    """A link within the task stays one within the copy, where it may lead to the candidate."""
    target = Path(os.path.realpath(root / path))
    if (root / path).is_symlink() and target.is_relative_to(root):
        return os.path.relpath(target, (root / path).parent)
    return str(target)


def misfit(program: pb.AlphaEvolveProgramContent, plan: Plan) -> str:
    """Says why a candidate's files cannot be laid out among the task's, or returns ""."""
    if problem := layout_problem(program):
        return problem
    layout = plan.layout
    for file in (each for each in program.files if each.path not in plan.seed):
        parts = file.path.split("/")
        on_the_way = ["/".join(parts[: n + 1]) for n in range(len(parts))]
        # A package would hide the module of the same name.
        hides = any(
            f"{each}.py" in layout.copies for each in on_the_way[:-1] if each not in layout.folders
        )
        if (
            hides
            or is_for_judge(file.path)
            or file.path in layout.folders
            or any(each in layout.copies or each in layout.links for each in on_the_way)
        ):
            return f"{file.path!r} would replace one of the task's own files"
        if any(len(part.encode()) > 255 for part in parts):
            return f"{file.path!r} has a name too long for a file system"
    return ""
