"""Each command and call, through each interface, on small, long and large experiments.

Both benchmarks print Markdown tables. docs/benchmarks.md explains the columns.
"""

import contextlib
import functools
import itertools
import json
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import requests
from google.protobuf.json_format import MessageToDict

import ae_grpc
from ae_grpc import Client, Endpoint, Task, make_evaluation
from ae_grpc import v1alpha as pb
from ae_grpc.api.nicknames import nickname
from ae_grpc.api.rules import MAX_PROGRAMS
from ae_grpc.api.state_folder import StateFolder
from ae_grpc.names import EngineName, ExperimentName, SessionName, id_of
from ae_grpc.testing import throwaway_proxy
from ae_grpc.v1alpha.alpha_evolve_service_pb2_grpc import AlphaEvolveServiceStub
from ae_proxy.base.settings import MAX_BATCH
from benchmarks.bench import AE, EVALUATOR, SEED, Bench, bench
from benchmarks.filling import Filling
from benchmarks.service import PRELOADED, filler
from benchmarks.watching import Figures, Watcher, drain, run_command, watching

Ways = dict[str, Callable[[], object]]
Column = dict[str, Figures]

_FEWEST, _MOST = "1,000", "100,000"
_EXPERIMENTS = {
    _FEWEST: (1000, 5000),
    "10,000": (10_000, 5000),
    _MOST: (100_000, 5000),
    "300 of 200 KB": (300, 200_000),
}
_ROOM = 100  # Of the most programs that an experiment may have, for the survey's own candidates.
_BRIEFLY = "--max-iterations=1", "--verify-seconds=0"
_SEEDS = {"A seed of 5 KB": 5000, "A seed of 200 KB": 200_000}
_SCORES = make_evaluation({"score": 0.5, "speed": 0.5})


class _Shared(NamedTuple):
    """A shared proxy. `rest` calls its REST API."""

    client: Client
    rest: Callable[..., Any]
    watcher: Watcher


def survey(_: Path | None) -> None:
    columns = {}
    for title, (count, size) in _EXPERIMENTS.items():
        with bench() as here:
            columns[title] = _on_the_engine(here, _prepare(here, count, size))
        with bench(programs=count, size=size) as here:
            columns[title] |= _before_google(here)
    _print_row("Milliseconds", *columns, "First output", "Its MB", "The proxy's MB", "Longest wait")
    print("|---" * (len(columns) + 5) + "|")
    for what, most in columns[_MOST].items():
        fewest = columns[_FEWEST][what]
        _print_row(
            what,
            *(_milliseconds(each[what].seconds) for each in columns.values()),
            _milliseconds(most.footprint.first_output),
            _growth(fewest.footprint.memory, most.footprint.memory),
            _growth(fewest.proxy_memory, most.proxy_memory),
            _milliseconds(max(each[what].longest_wait for each in columns.values())),
        )


def lifecycle(_: Path | None) -> None:
    """From a task's folder to its result, on the local engine."""
    columns = {}
    for title, size in _SEEDS.items():
        with bench() as here, throwaway_proxy() as proxy:
            here.env.update(proxy.environment)
            (here.task / "initial_program.py").write_text(SEED + filler(size))
            ways = _task_commands(here) | _launching(proxy.client, here.task)
            with watching(proxy.client.endpoint) as watcher:
                columns[title] = _measured(watcher, ways)
    _print_row("Milliseconds", *columns, "Longest wait")
    print("|---" * (len(columns) + 2) + "|")
    for what in next(iter(columns.values())):
        row = [each[what] for each in columns.values()]
        times = *(each.seconds for each in row), max(each.longest_wait for each in row)
        _print_row(what, *map(_milliseconds, times))


def _prepare(here: Bench, count: int, size: int) -> str:
    """Launches the task on the local engine, fills the experiment, and returns its name."""
    (here.task / "evaluator.py").write_text(EVALUATOR.replace('{"score"', '{"speed": 0, "score"'))
    with _shared(here, "--upstream=local") as proxy:
        budget = f"--max-programs={MAX_PROGRAMS}"
        here.run(AE, "run", "task", budget, "--metric=score", "--concurrency=1", *_BRIEFLY)
        (experiment,) = proxy.client.list_known_experiments()
    Filling(here.folder / "shared", experiment.name, min(count, MAX_PROGRAMS - _ROOM), size).write()
    return experiment.name


def _on_the_engine(here: Bench, name: str) -> Column:
    with _shared(here, "--upstream=local") as (client, rest, watcher):
        state = here.folder / "shared"
        indexed = "SELECT coalesce(max(program), 0) FROM nicknames"  # A run keeps up with this.
        _wait_until_none(state, f"SELECT 1 FROM programs WHERE id > ({indexed}) + 500")
        best = client.get_summary(name).best.program.name
        column = _measured(
            watcher,
            {"Nothing, for 3 s": lambda: time.sleep(3)}
            | _reading_commands(here, best)
            | _library(client, name, best)
            | _analysis(client, name)
            | _records(client, name)
            | _stubs(client.endpoint, name, best)
            | _rest(rest, name, best)
            | _work(here, client, rest, name)
            | _steering(client, name)
            | _changing_commands(here, name),
        )
        client.stop_experiment(name)
        delete = functools.partial(client.delete_experiment, name)
        purge = functools.partial(_wait_until_none, state, "SELECT 1 FROM remains", "engine.db")
        column["`delete_experiment`"] = watcher.measure(delete, once=True)
        column["Its purge, in the background"] = watcher.measure(purge, once=True)
    return column


def _before_google(here: Bench) -> Column:
    """What only a cache in front of another service does."""
    with _shared(here, "--cache-mb=100") as (client, _, watcher):
        first = watcher.measure(lambda: client.get_summary(PRELOADED), once=True)
    return {"The first read of Google's, evicting source beyond 100 MB": first}


def _wait_until_none(state: Path, query: str, *other_files: str) -> None:
    for file in ("proxy.db", *other_files):
        with contextlib.closing(sqlite3.connect(state / file)) as db:
            while db.execute(f"{query} LIMIT 1").fetchall():
                time.sleep(0.05)


def _measured(watcher: Watcher, ways: Ways) -> Column:
    return {what: watcher.measure(work) for what, work in ways.items()}


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def _milliseconds(seconds: float | None) -> str:
    return "" if seconds is None else f"{float(f'{1000 * seconds:.2g}'):,g}"


def _growth(fewest: int | None, most: int | None) -> str:
    return f"{fewest / 1e6:.0f} to {most / 1e6:.0f}" if fewest and most else ""


@contextlib.contextmanager
def _shared(here: Bench, *flags: str) -> Iterator[_Shared]:
    folder = StateFolder(here.folder / "shared")
    with here.proxy(folder, *flags), requests.Session() as session:
        (address, http), token = folder.address_file.read_text().split(), folder.read_token()
        here.env.update(AE_PROXY=address, AE_PROXY_TOKEN=token)
        session.trust_env, session.headers["Authorization"] = False, f"Bearer {token}"

        def rest(path: str, body: Any = None) -> Any:
            url = f"http://{http}/v1alpha/{path}"
            response = session.request("GET" if body is None else "POST", url, json=body)
            response.raise_for_status()
            return response.json()

        with Client(Endpoint(address, token)) as client, watching(client.endpoint) as watcher:
            yield _Shared(client, rest, watcher)


def _commands(here: Bench, *lines: str, **given: list[str]) -> Ways:
    """Each word of a line that is a keyword stands for the words that it is given."""

    def run(line: str) -> object:
        try:
            return run_command(
                here, [AE, *(w for word in line.split() for w in given.get(word, [word]))]
            )
        finally:
            for saved in here.folder.glob("all.*"):
                saved.unlink()

    return {f"`ae {line}`": functools.partial(run, line) for line in lines}


def _reading_commands(here: Bench, best: str) -> Ways:
    return _commands(
        here,
        *("proxy status", "experiment describe", "experiment list", "results best"),
        *("program show ID", "program show NICKNAME", "program show ID --prompts"),
        *("program diff ID", "program list", "--json program list"),
        *("program list --order-by score,speed", "results history", "results failed"),
        *("results pareto", "results lineage", "results models", "results compare RUN RUN"),
        *("results plot -o all.svg", "results report -o all.html"),
        *("results export -o all.csv", "results export -o all.jsonl"),
        *("proxy audit --results", "proxy audit --results --caller nobody"),
        ID=[id_of(best)],
        NICKNAME=[nickname(best)],
        RUN=[ExperimentName.within(best)],
    )


def _changing_commands(here: Bench, name: str) -> Ways:
    return _commands(
        here,
        *("experiment budget RUN --target-score 9", "experiment label RUN a=b"),
        *("experiment stop RUN", "experiment resume RUN"),
        *("proxy token add team --role viewer", "proxy token list"),
        *("run task --join", "run task --new --from RUN"),
        "proxy backup all.zip",
        RUN=[name],
        task=["task", "--metric=score", *_BRIEFLY],
    )


def _library(client: Client, name: str, best: str) -> Ways:
    every = functools.partial(client.list_programs, name, page_size=1000)
    return {
        "`get_summary`": lambda: client.get_summary(name),
        "`get_program`": lambda: client.get_program(best),
        "`list_programs`, by nickname": lambda: next(every(nickname=nickname(best))),
        "`list_programs`, a page by one metric": lambda: next(every(order_by="score desc")),
        "`list_programs`, a page by two": lambda: next(every(order_by="score desc, speed")),
        "`list_programs`, those in a rare state": lambda: list(every(state="GENERATING")),
        "`list_programs`, all without source": lambda: drain(every(omit_content=True)),
        "`list_programs`, all": lambda: drain(every()),
        "`list_best_programs`, a page": lambda: next(
            client.list_best_programs(name, page_size=1000)
        ),
        "`ae_grpc.history`, as one list": lambda: ae_grpc.history(client, name),
        "`list_ancestors`, all": lambda: drain(client.list_ancestors(best, page_size=1000)),
        "`choose_origin`": lambda: client.choose_origin(name),
        "`compare_experiments`": lambda: client.compare_experiments([name, name]),
        "`list_attempts`, a page": lambda: next(client.list_attempts(name, page_size=1000)),
        "`list_attempts`, one program's": lambda: list(client.list_attempts(name, best)),
        "`summarize_attempts`": lambda: client.summarize_attempts(name),
    }


def _analysis(client: Client, name: str) -> Ways:
    return {
        "`get_progress`": lambda: client.get_progress(name, sample_size=2000),
        "`list_pareto_front`": lambda: list(client.list_pareto_front(name)),
        "`summarize_failures`": lambda: client.summarize_failures(name),
        "`search_programs`, in vain": lambda: drain(client.search_programs(name, "no such text")),
    }


def _records(client: Client, name: str) -> Ways:
    count = client.get_summary(name).evaluated_count
    return {
        "`list_experiments`": lambda: list(client.list_experiments(SessionName.within(name))),
        "`list_submissions`, a page": lambda: next(client.list_submissions(name, page_size=1000)),
        "`list_audit_entries`, a page": lambda: next(
            client.list_audit_entries(include_results=True)
        ),
        "`watch_experiment`, every result": lambda: drain(
            itertools.islice(client.watch_experiment(name), count)
        ),
    }


def _stubs(endpoint: Endpoint, name: str, best: str) -> Ways:
    stub, metadata = AlphaEvolveServiceStub(endpoint.open()), endpoint.metadata
    get = pb.GetAlphaEvolveProgramRequest(name=best)
    page = pb.ListAlphaEvolveProgramsRequest(parent=name, page_size=1000)
    return {
        "gRPC: a program": lambda: stub.GetAlphaEvolveProgram(get, metadata=metadata),
        "gRPC: a page": lambda: stub.ListAlphaEvolvePrograms(page, metadata=metadata),
    }


def _rest(rest: Callable[..., Any], name: str, best: str) -> Ways:
    page = f"{name}/alphaEvolvePrograms?pageSize=1000"
    return {
        "REST: a program": lambda: rest(best),
        "REST: a page": lambda: rest(page),
        "REST: a page by one metric": lambda: rest(f"{page}&orderBy=score desc"),
    }


def _steering(client: Client, name: str) -> Ways:
    token = pb.Token(id="brief", role=pb.Role.ROLE_VIEWER)
    budget = pb.Budget(max_without_gain=MAX_PROGRAMS)

    def stop_and_resume() -> None:
        client.stop_experiment(name)
        client.wait(client.resume_experiment(name))

    def create_and_revoke() -> None:
        client.rotate_token(client.create_token(token).id)
        client.revoke_token(token.id)

    return {
        "`set_budget`, with the longest patience and then none": lambda: [
            client.set_budget(name, each) for each in (budget, pb.Budget())
        ],
        "`set_labels`": lambda: client.set_labels(name, {"team": "a"}),
        "`stop_experiment`, `resume_experiment`": stop_and_resume,
        "Create, rotate and revoke a token": create_and_revoke,
    }


def _work(here: Bench, client: Client, rest: Callable[..., Any], name: str) -> Ways:
    """Each takes one candidate and scores it."""

    def lease_and_record() -> None:
        (one,) = client.lease_programs(name).programs
        result = pb.Result(program=one.name, lock_token=one.lock_token, evaluation=_SCORES)
        client.record_evaluations(name, [result])

    def through_grpc() -> None:
        (one,) = client.acquire_programs(name)
        submission = pb.AlphaEvolveProgramEvaluationSubmission(
            program=one.name, lock_token=one.lock_token, evaluation=_SCORES
        )
        client.submit_evaluations(name, [submission])

    def as_submitted(program: str, token: str) -> object:
        return {"program": program, "lockToken": token, "evaluation": MessageToDict(_SCORES)}

    def through_rest() -> None:
        (one,) = rest(f"{name}:acquirePrograms", {})["programs"]
        submissions = [as_submitted(one["name"], one["lockToken"])]
        rest(f"{name}:submitProgramsEvaluations", {"evaluationSubmissions": submissions})

    def through_commands() -> None:
        (one,) = json.loads(here.run(AE, "--json", "program", "acquire", name))
        here.run(AE, "program", "submit", name, "--program", one["name"], "--score", 0.5)

    (taken,) = client.lease_programs(name, lease_duration=600).programs
    again = pb.Result(program=taken.name, lock_token=taken.lock_token, evaluation=_SCORES)
    return {
        "`record_evaluations`, a full batch": lambda: client.record_evaluations(
            name, [again] * MAX_BATCH
        ),
        "REST: a full batch": lambda: rest(
            f"{name}:submitProgramsEvaluations",
            {"evaluationSubmissions": [as_submitted(taken.name, taken.lock_token)] * MAX_BATCH},
        ),
        "`lease_programs`, `record_evaluations`": lease_and_record,
        "`acquire_programs`, `submit_evaluations`": through_grpc,
        "REST: acquire and submit": through_rest,
        "`ae program acquire`, `submit`": through_commands,
    }


def _task_commands(here: Bench) -> Ways:
    return _commands(
        here,
        *("init new", "config show", "config test", "engine list", "protos --export protos"),
        *("check task", "program evaluate --program-dir task"),
        "run task --concurrency 4",
        *("results verify --task-dir task", "results apply --task-dir task"),
        *("experiment create", "proxy export", "proxy retry"),
    )


def _launching(client: Client, folder: Path) -> Ways:
    task = Task.load(folder)
    launched: list[pb.AlphaEvolveProgram] = []
    name = client.launch_experiment(task.config, task.seed, _SCORES, task_key="k").experiment
    (operation,) = client.list_operations(name)
    launched += client.lease_programs(name, lease_duration=600).programs

    def release_and_lease() -> None:
        client.release_lease(launched.pop())
        launched.extend(client.lease_programs(name).programs)

    def create_and_delete() -> None:
        session = client.create_session(EngineName.within(name)).name
        experiment = client.create_experiment(session, task.config).name
        client.create_program(experiment, task.seed, _SCORES)
        client.delete_session(session)

    return {
        "`Task.load`": lambda: Task.load(folder),
        "`launch_experiment`": lambda: client.launch_experiment(task.config, task.seed, _SCORES),
        "Create a session, an experiment and a seed, and delete them": create_and_delete,
        "`begin_launch`, and `wait`": lambda: client.wait(
            client.begin_launch(task.config, task.seed, _SCORES)
        ),
        "`find_launch`": lambda: client.find_launch("k"),
        "`get_operation`": lambda: client.get_operation(operation.name),
        "`wait_operation`": lambda: client.wait_operation(operation.name),
        "`list_operations`": lambda: list(client.list_operations(name)),
        "`renew_lease`": lambda: client.renew_lease(launched[0]),
        "`release_lease`, `lease_programs`": release_and_lease,
    }
