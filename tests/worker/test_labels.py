"""Workers as services: by labels, and with nothing but a worker's token."""

import asyncio
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import ae_grpc
from ae_grpc import Client, Error, Limits, LocalEvaluator, Task, Worker, make_evaluation, nickname
from ae_grpc import v1alpha as pb
from ae_grpc.errors import NotFoundError
from tests.support import loop, samples
from tests.support.evaluating import Evaluating
from tests.support.google import PROJECT
from tests.support.loop import eventually
from tests.support.samples import SEED, config, score

POOL = {"task": "x"}
PROTECTION = "--protection", "tamper-checked"


@pytest.fixture
def secret(client):
    return client.create_token(pb.Token(id="pool", role=pb.Role.ROLE_WORKER)).secret


@pytest.fixture
def serve(proxy, secret):
    """Starts a worker with a worker's token, and returns its notices."""
    said, tasks = [], []

    async def run(evaluator, **options):
        async with ae_grpc.AsyncClient(replace(proxy.endpoint, token=secret)) as client:
            await Worker(client, POOL, evaluator, notify=said.append, **options).run()

    def start(evaluator, **options):
        tasks.append(loop.call(asyncio.create_task, run(evaluator, **options)))
        return said

    yield start
    for each in tasks:
        assert loop.call(each.cancel), each.exception()
        loop.run(asyncio.wait([each]))


def launch(client, programs=4, seed=SEED, scores=None, labels=POOL, **options):
    given = config(programs), seed, scores or score(1)
    return client.launch_experiment(*given, labels=labels, **options).experiment


def counts(client, *names):
    return [client.get_summary(each).evaluated_count for each in names]


def test_each_experiment_has_its_own_scoring_and_records(client, serve):
    confirmed = []

    class Steady:
        async def evaluate(self, program):
            return score(1 if program.name == "seed" else 5)

        async def confirm(self, program, claim):
            confirmed.append(program.name.partition("/alphaEvolvePrograms")[0])
            return claim

    first, lower = launch(client), launch(client, minimize=["fitness"])
    unlabelled = launch(client, labels={"task": "y"})
    other_metric = launch(client, scores=make_evaluation({"speed": 1}))
    said = serve(Steady(), workers=1)
    eventually(lambda: counts(client, first, lower) == [3, 3])
    later = launch(client)
    eventually(lambda: counts(client, later) == [3])
    assert confirmed == [first, later]
    assert counts(client, unlabelled, other_metric) == [0, 0]
    (refusal,) = (each for each in said if each.startswith("Not serving"))
    assert nickname(other_metric) in refusal
    assert "speed" in refusal


def test_one_that_it_refuses_takes_no_slot_from_the_others(client, serve):
    together = asyncio.Barrier(4)

    async def evaluate(program):
        if program.name != "seed":
            await together.wait()
        return score(1)

    launch(client, 20, scores=make_evaluation({"speed": 1}))
    said = serve(Evaluating(evaluate), workers=4)
    eventually(lambda: said)
    name = launch(client, 9)
    eventually(lambda: counts(client, name) == [8])


def test_what_outlasts_the_drain_goes_back(proxy, client):
    async def run():
        async def evaluate(program):
            if program.name != "seed":
                working.cancel()
                await asyncio.Event().wait()
            return score(1)

        async with ae_grpc.AsyncClient(proxy.endpoint) as twin:
            worker = Worker(twin, POOL, Evaluating(evaluate), workers=1, drain_seconds=0.1)
            await asyncio.wait([working := asyncio.create_task(worker.run())])
        return working.cancelled()

    name = launch(client)
    assert asyncio.run(run())
    assert (counts(client, name), list(client.list_leases())) == ([0], [])


def test_stopping_or_deleting_one_ends_only_its_evaluations(start_proxy):
    client, running, go = start_proxy("local").client, set(), threading.Event()

    async def evaluate(program):
        if program.name != "seed":
            running.add(program.name)
            try:
                while not go.is_set():  # noqa: ASYNC110 (it is set on another thread)
                    await asyncio.sleep(0.01)
            finally:
                running.remove(program.name)
        return score(1)

    stopped, deleted, kept = (launch(client, 2) for _ in range(3))
    options = {"workers": 4, "lease_duration": 1.5, "max_candidates": 3}
    with ThreadPoolExecutor() as pool:
        working = pool.submit(ae_grpc.serve, client, POOL, Evaluating(evaluate), **options)
        eventually(lambda: len(running) == 3)
        client.stop_experiment(stopped)
        eventually(lambda: not any(each.startswith(stopped) for each in [*running]))
        client.stop_experiment(deleted)
        client.delete_experiment(deleted)
        go.set()
        working.result(20)
    eventually(lambda: counts(client, stopped, kept) == [0, 1])
    with pytest.raises(NotFoundError):
        client.get_summary(deleted)


def test_each_experiment_keeps_its_own_protection_and_another_seed_is_refused(client, serve, task):
    samples.write_task(task, "result = {'fitness': 1}")
    separated = {}

    class Noting(LocalEvaluator):
        async def attempt(self, program, mode, timeout=None):
            if program.name != "seed":
                separated[program.name.partition("/alphaEvolvePrograms")[0]] = mode.separated
            return await super().attempt(program, mode, timeout)

    apart, beside = (
        launch(client, 2, evaluation_setup=pb.EvaluationSetup(protection=each))
        for each in ("separated", "tamper-checked")
    )
    text = f"{samples.SEED_TEXT}y = 2\n"
    other = launch(client, seed={"files": [{"path": "initial_program.py", "content": text}]})
    with Noting(Task.load(task)) as evaluator:
        said = serve(evaluator, workers=1)
        eventually(lambda: counts(client, apart, beside) == [1, 1])
        eventually(lambda: any(f"Not serving {nickname(other)}" in each for each in said))
    assert separated == {apart: True, beside: False}


def test_the_command_serves_its_own_version_of_a_task_and_drains(
    ae, proxy, use_proxy, secret, task, tmp_path, monkeypatch
):
    client, shared = use_proxy(proxy).client, tmp_path / "shared"
    shared.mkdir()
    samples.write_task(
        task, f"while x != 1.5 and not os.path.exists('{shared}/go'): time.sleep(.01)"
    )
    copy = shutil.copytree(task, tmp_path / "copy")
    changed = samples.write_task(tmp_path / "changed", "result['score'] *= 2")

    options = "--project", PROJECT, "run", "--label", "task=x", "--no-probe", *PROTECTION
    ae(*options, changed, "--max-iterations", 1, "--verify-seconds", 0)
    (other,) = (each.name for each in client.list_known_experiments(labels=POOL))
    limits, launched = Limits(protection="tamper-checked"), ae_grpc.Goals(score=0)
    run = ae_grpc.run_task(
        task,
        project=PROJECT,
        labels=POOL,
        limits=limits,
        goals=launched,
        probe=False,
        verify_seconds=0,
    )
    name = run.summary.experiment.name

    monkeypatch.setenv("AE_PROXY_TOKEN", secret)
    pool = "worker", copy, "--label", "task=x", "--allow-read", shared, "--workers", 2, *PROTECTION
    worker = ae.start(*pool)
    said = sorted(worker.stderr.readline() for _ in range(3))
    assert said[0].startswith(f"Not serving {nickname(other)}")
    assert "another evaluator" in said[0]
    assert said[1] == f"Serving {nickname(name)}.\n"
    worker.terminate()
    (shared / "go").touch()
    ae.finish(worker)
    eventually(lambda: counts(client, name)[0])
    assert (counts(client, other), list(client.list_leases())) == ([1], [])

    worker = ae.start(*pool, "--any-version")
    eventually(lambda: counts(client, other) > [1])
    worker.terminate()
    ae.finish(worker)
    assert "another evaluator" in ae.stderr
    assert "1.5 here, but 3.0 in the experiment" in ae.stderr


def test_a_worker_by_name_needs_no_more_than_a_workers_token(
    ae, proxy, use_proxy, google, secret, task, monkeypatch
):
    client = use_proxy(proxy).client
    samples.write_task(task, "result = {'fitness': x}")
    name = samples.launch(client, 6, idle_timeout={"seconds": 600})
    samples.evaluate_all(client, name, score(99), ae_grpc.make_failure("crash"))
    google.skew += 601
    monkeypatch.setenv("AE_PROXY_TOKEN", secret)
    worker = ae.start("experiment", "run", name, "--task-dir", task, *PROTECTION)
    assert any("someone else to resume" in line for line in worker.stderr)
    client.wait(client.resume_experiment(name))
    shown = ae.finish(worker)
    assert "5 candidates evaluated, 1 failed" in shown
    assert "Best fitness: 99.0" in shown
    assert "EVOLVE-BLOCK" not in shown


@pytest.mark.parametrize(
    ("labels", "options", "said"),
    [({}, {}, "at least one"), ({"A": "b"}, {}, "valid label"), (POOL, {"resume": True}, "resume")],
)
def test_what_makes_no_sense_with_labels_is_refused(proxy, labels, options, said):
    with Client(proxy.endpoint) as client, pytest.raises(Error, match=said):
        ae_grpc.serve(client, labels, Evaluating(print), **options)
