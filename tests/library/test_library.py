"""The library does what the commands do: in a script, in a running loop and under asyncio."""

import asyncio
import inspect
import signal
import subprocess
import sys

import pytest

import ae_grpc
from ae_grpc import AsyncClient, Client, Limits, LocalEvaluator, Task, aio
from ae_grpc.errors import ClosedError
from tests.support import samples
from tests.support.evaluating import Evaluating, evaluate, program, write
from tests.support.google import PROJECT
from tests.support.loop import eventually

LIMITS = Limits(protection="tamper-checked", timeout=60)


async def one(program):
    return samples.score(1)


def test_every_function_has_both_forms_and_its_help():
    for name in aio.__all__:
        if inspect.isfunction(function := getattr(aio, name)):
            assert inspect.iscoroutinefunction(function)
            assert not inspect.iscoroutinefunction(getattr(ae_grpc, name))
            assert getattr(ae_grpc, name).__doc__ == function.__doc__ != None  # noqa: E711


def test_a_task_goes_from_its_check_to_an_applied_result(task, tmp_path):
    assert "error" not in {each.level for each in ae_grpc.check_task(task, LIMITS)}
    options = {"limits": LIMITS, "minimize": ["score"], "generation": ae_grpc.Generation(seed=1)}
    first = ae_grpc.run_task(task, max_programs=12, **options)
    name = ae_grpc.nickname(first.summary.experiment.name)
    assert first.score_of(first.winner) < 1.5
    second = asyncio.run(aio.run_task(str(task), max_programs=3, origin=name, **options))
    assert second.seed.content.files == first.best.content.files
    assert repr(first).startswith(f"<Conclusion of {name}: score 1.5 to ")

    with ae_grpc.connect(generation=None) as client:
        best = ae_grpc.best_programs(client, name, top=2)
        assert (len(best), best.scores_of(best[0])) == (2, {"score": first.score_of(first.best)})
        assert "+x = " in ae_grpc.diff_program(client, best[0].name, seed=True).text
        assert ae_grpc.export_results(client, name, f"{tmp_path}/all.csv") == 12
        ae_grpc.write_report(client, name, f"{tmp_path}/report.html")
        assert name in (tmp_path / "report.html").read_text()
        runs = ae_grpc.compare_runs(client, [name, second.summary]).runs
        assert [each.summary.evaluated_count for each in runs] == [11, 2]
        assert ae_grpc.verify_run(client, task, name, top=1, rounds=3).comparison.gain > 0
        ae_grpc.apply_result(client, task, name)
        assert Task.load(task).seed.files == first.best.content.files
        with pytest.raises(ae_grpc.Error, match="name is empty"):
            ae_grpc.delete_run(client, "")
        ae_grpc.delete_run(client, name)
        assert len(ae_grpc.list_runs(client)) == 1


def test_a_misspelt_option_launches_nothing(task, tmp_path):
    with pytest.raises(TypeError, match="bugdet"):
        ae_grpc.run_task(task, bugdet=None)
    assert not (tmp_path / "home").exists()


def test_blocking_calls_work_inside_a_running_loop(proxy, use_proxy, google, task):
    client, evaluator = use_proxy(proxy).client, Evaluating(one)

    async def cell():
        loaded = Task.load(task, max_programs=3)
        assert ae_grpc.score_seed(loaded, evaluator) == samples.score(1)
        ae_grpc.serve(client, samples.launch(client, 3), evaluator)
        ae_grpc.evolve(client=client, task=loaded, evaluator=evaluator)
        ae_grpc.run_task(loaded, project=PROJECT, limits=LIMITS, verify_seconds=0)
        with pytest.raises(ae_grpc.Error, match="no experiment"):
            ae_grpc.stop_runs(client, "exp-no-such")

    asyncio.run(cell())
    assert len(google.accepted) == 6


CELL = """
import asyncio, sys, ae_grpc
def cell():
    try:
        limits = ae_grpc.Limits(protection="tamper-checked")
        ae_grpc.run_task(sys.argv[1], project=sys.argv[2], limits=limits, probe=False)
    except KeyboardInterrupt:
        print("interrupted", flush=True)
        sys.stdin.read()
async def in_a_loop():
    cell()
"""


@pytest.mark.parametrize("start", ["cell()", "asyncio.run(in_a_loop())"])
def test_ctrl_c_gives_the_candidates_back_before_it_is_raised(proxy, use_proxy, task, start):
    client = use_proxy(proxy).client
    samples.write_task(task, "time.sleep(0 if x == 1.5 else 600)")
    command = [sys.executable, "-c", CELL + start, task, PROJECT]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            eventually(lambda: list(client.list_leases()), 60)
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == "interrupted\n"
            assert not list(client.list_leases())
            assert process.communicate() == ("", "")
        finally:
            process.kill()


def test_a_closed_client_says_so(proxy):
    name = samples.launch(proxy.client, concurrency=1)
    with Client(proxy.endpoint) as client:
        watch = client.watch_experiment(name)
        next(watch)
    for call in (
        client.get_proxy_status,
        lambda: list(watch),
        lambda: next(client.list_leases()),
        lambda: next(client.watch_experiment(name)),
        lambda: ae_grpc.serve(client, name, Evaluating(one)),
        lambda: ae_grpc.history(client),
    ):
        with pytest.raises(ClosedError, match="closed"):
            call()


def test_a_closed_async_client_says_so_to_waiting_calls_too(proxy):
    name = samples.launch(proxy.client, concurrency=1)
    samples.lease(proxy.client, name)

    async def drain(events):
        return [each async for each in events]

    async def run():
        async with AsyncClient(proxy.endpoint) as client:
            worker = ae_grpc.Worker(client, name, Evaluating(one))
            calls = client.lease_programs(name), drain(client.watch_experiment(name)), worker.run()
            waiting = [*map(asyncio.create_task, calls)]
            await client.get_proxy_status()
        later = client.get_proxy_status(), drain(client.list_leases())
        return await asyncio.gather(*waiting, *later, return_exceptions=True)

    assert [*map(type, asyncio.run(run()))] == [ClosedError] * 5


def test_a_closed_evaluator_or_candidate_says_so(task):
    with LocalEvaluator(Task.load(task), LIMITS) as evaluator:
        pass
    with pytest.raises(ClosedError):
        asyncio.run(evaluator.evaluate(program()))
    closing = "from ae_grpc import Candidate\ndef evaluate(program_path):\n"
    write(task, {"evaluator.py": f"{closing} with Candidate() as c: pass\n c.get('x')"})
    assert "had closed" in ae_grpc.failure_of(evaluate(task, protection="separated"))
