"""How a run ends: its gain measured again, its holdout, and `verify` as the run evaluated."""

import json
import signal
from dataclasses import replace

import pytest

import ae_grpc
from ae_grpc import Limits, Task
from ae_grpc import v1alpha as pb
from ae_grpc.run.setup import setup_of, stored_limits
from ae_grpc.task.evaluators import find_evaluator
from tests.support import samples
from tests.support.evaluating import write

SMALL = "--max-programs", 12, "--random-seed", 1
# Each evaluation takes the next number from a file, so that the noise is the same every time.
COUNTED = """
    counter = pathlib.Path({folder!r}, "count")
    with counter.open("a") as file:
        file.write(".")
    n = counter.stat().st_size
"""


def scorer(expression):
    return (
        "import runpy\ndef evaluate(path):\n"
        f"    x = runpy.run_path(path)['x']\n    return {expression}\n"
    )


@pytest.fixture
def counted(tmp_path, task, ae):
    """Gives the task an evaluator that knows `n`, the number of its call."""
    (folder := tmp_path / "counter").mkdir()
    ae.extra = ["--allow-write", folder]
    head = COUNTED.format(folder=str(folder))
    return lambda body: samples.write_task(task, f"{head}    {body}") and folder / "count"


def test_a_machine_that_warms_up_gives_a_best_score_but_no_gain(ae, task, counted):
    counted("result = {'score': n}")
    shown = ae("run", task, *SMALL)
    assert "no measurable gain (95% interval" in shown.splitlines()[-1]
    assert "+x = " not in shown
    assert "evaluations, in about" in ae.stderr


def test_a_real_gain_under_noise_is_reported_as_measured_afresh(ae, task, counted):
    counted("result = {'score': 10 * (x != 1.5) + n * n % 7 / 10}")
    run = ae.json("run", task, *SMALL)
    assert (run["gain"], run["finalist"]["runs"]) == (True, 10)
    assert run["finalist"]["program"] == run["winner"]
    assert 9 < run["finalist"]["low"] <= run["finalist"]["high"] < 11


def test_an_interrupt_while_measuring_again_still_reports_the_run(ae, task, counted, tmp_path):
    ended = tmp_path / "counter" / "ended"
    counted(f"time.sleep(60 * os.path.exists({str(ended)!r})); result = {{'score': n}}")
    running = ae.start("--json", "run", task, *SMALL)
    assert any("The results are kept" in line for line in running.stderr)
    ended.touch()
    running.send_signal(signal.SIGINT)
    run = json.loads(ae.finish(running, 130))
    assert (run["total_evaluated"], run["gain"], run["winner"]) == (11, None, None)
    assert run["best_score"] > run["seed_score"]
    assert "interrupted" in run["doubt"]


def test_without_time_to_measure_the_best_is_called_unconfirmed(ae, task):
    shown = ae("run", task, *SMALL, "--verify-seconds", 0)
    assert "This is unconfirmed" in shown
    assert "ae results verify exp-" in shown


def test_a_winner_that_overfits_is_shown_up_by_the_holdout_here_and_in_verify(ae, task):
    write(task, {"private/holdout.py": scorer("{'score': -x, 'size': 1}")})
    run = ae.json("run", task, *SMALL, "--holdout", "private/holdout.py")
    held_out = run["holdout"]
    assert (run["gain"], held_out["gain"], held_out["program"]) == (True, False, run["winner"])
    assert held_out["scores"] == {"score": pytest.approx(-run["best_score"]), "size": 1}
    assert all(len(p["evaluation"]["scores"]["scores"]) == 1 for p in ae.json("results", "history"))
    last = ae("results", "verify", "--task-dir", task).splitlines()[-1]
    assert last.startswith("On the holdout")
    assert "and the seed -1.5: no measurable gain, but a loss of" in last
    assert ae.json("results", "verify", "--task-dir", task, "--holdout", "")["holdout"] is None


def test_a_holdout_that_fails_on_the_winner_loses_nothing(ae, task):
    write(task, {"private/h.py": scorer("{'score': 1 / (x == 1.5)}")})
    write(task, {"experiment.toml": "holdout = 'private/h.py'"})
    shown = ae("run", task, *SMALL)
    assert "from the seed's 1.5" in shown
    assert "The holdout gave no result: the winner failed (crash" in shown


@pytest.mark.parametrize("name", ["private/missing.py", "private/broken.py"])
def test_a_holdout_that_is_no_use_stops_the_run_before_it_costs(
    ae, task, proxy, use_proxy, google, name
):
    use_proxy(proxy)
    write(task, {"private/broken.py": scorer("None")})
    error = ae.json("--project", "my-project", "run", task, "--holdout", name, status=1)["error"]
    assert "holdout" in error["message"]
    assert not google.calls["CreateSession"]


def test_evolve_concludes_as_the_command_does(task):
    write(task, {"private/h.py": scorer("{'other': 2 * x}")})
    write(task, {"experiment.toml": "holdout = 'private/h.py'"})
    loaded = Task.load(task, max_programs=30)
    with ae_grpc.connect() as client, ae_grpc.LocalEvaluator(loaded) as evaluator:
        found = ae_grpc.evolve(client, loaded, evaluator)
    assert (found.comparison.gain, found.winner.name) == (True, found.best.name)
    assert found.holdout.scores == {"other": pytest.approx(2 * found.score_of(found.best))}
    assert found.summary.evaluation_setup.holdout == "private/h.py"


def test_verify_evaluates_as_the_run_did_unless_told_otherwise(ae, task, tmp_path):
    other = samples.write_task(tmp_path / "elsewhere") / "evaluator.py"
    source = other.read_text().replace("parser.parse_args()", "parser.parse_known_args()[0]")
    other.write_text(source.replace('{"score": x}', '{"score": x * float(sys.argv[-1])}'))
    (task / "evaluator.py").unlink()
    ae("run", task, *SMALL, "--evaluator", other, "--extra-evaluator-args", "10")

    def seed_score(*options):
        return ae.json("results", "verify", "--task-dir", task, *options)["finalist"]["seed_score"]

    assert seed_score() == 15
    assert seed_score("--extra-evaluator-args", "2") == 3
    write(task, {"plain.py": scorer("{'score': x}")})
    assert seed_score("--evaluator", "plain.py") == 1.5


def test_verify_keeps_the_runs_limits_and_asks_for_its_access_again(ae, task, monkeypatch):
    monkeypatch.setenv("KEY", "1")
    body = "import resource; os.environ['KEY']; mb = resource.getrlimit(resource.RLIMIT_FSIZE)[0]"
    samples.write_task(task, f"{body}\nresult = {{'score': x * (mb >> 20)}}")
    ae("run", task, *SMALL, "--file-mb", 2, "--pass-env", "KEY")
    verify = "results", "verify", "--task-dir", task
    assert "--pass-env" in ae.json(*verify, status=1)["error"]["remedy"]
    assert ae.json(*verify, "--pass-env", "KEY")["finalist"]["seed_score"] == 3
    assert ae.json(*verify, "--pass-env", "KEY", "--file-mb", 4)["finalist"]["seed_score"] == 6


def test_a_worker_that_joins_and_verify_keep_to_the_runs_cores(ae, task):
    samples.write_task(task, "result = {'fitness': x, 'cores': len(os.sched_getaffinity(0))}")
    name = ae.json("experiment", "create", "--max-programs", 3)["name"]
    options = "--protection", "tamper-checked"
    ae("experiment", "start", name, "--program-dir", task, "--cores", 1, *options)
    ae("experiment", "run", name, "--task-dir", task, "--verify-seconds", 0)
    assert {each["measuredScores"]["cores"] for each in ae.json("results", "best")} == {1}
    samples.write_task(task, "result = {'fitness': len(os.sched_getaffinity(0))}")
    assert (
        ae.json("results", "verify", name, "--task-dir", task, "--top", 1)["finalist"]["score"] == 1
    )


def test_what_a_shared_proxy_names_stays_within_the_task_and_the_sandbox(
    ae, task, tmp_path, proxy, use_proxy
):
    def launched(**setup):
        name = client.launch_experiment(
            samples.config(2), samples.SEED, samples.score(1), evaluation_setup=setup
        ).experiment
        samples.evaluate_all(client, name, samples.score(2))
        return "results", "verify", name, "--task-dir", task

    client = use_proxy(proxy).client
    write(task, {"other.py": scorer("{'fitness': 7}"), ".env": "KEY=1"})
    write(tmp_path, {"outside/far.py": scorer("{'fitness': 8}")})
    verify = launched(evaluator="other.py")
    assert ae.json(*verify)["finalist"]["seed_score"] == 7
    assert "--evaluator=other.py" in ae.json(*verify, "--no-sandbox", status=1)["error"]["remedy"]
    assert ae.json(*verify, "--no-sandbox", "--evaluator=other.py")["gain"] is False
    for setup in ({"evaluator": "../outside/far.py"}, {"holdout": "cat .env"}):
        assert "shared proxy" in ae.json(*launched(**setup), status=1)["error"]["message"]


@pytest.mark.parametrize(
    "name",
    [
        *("evaluator.py", "open evolve.py", "open evolve.py:evaluate", "pkg.mod:f", "json:loads"),
        *("my run.sh", "sh 'my run.sh' --fast", "pkg/mod.py:f"),
    ],
)
def test_a_stored_evaluator_reads_back_as_the_same(task, name):
    write(task, {"open evolve.py": scorer("{}"), "pkg/mod.py": "", "my run.sh": "#!/bin/sh"})
    loaded = Task.load(task, evaluator=name)
    assert find_evaluator(loaded.folder, setup_of(loaded, Limits()).evaluator) == loaded.evaluator


def test_limits_are_stored_without_access_and_bad_ones_are_dropped(task):
    limits = Limits(timeout=1.5, memory_mb=99, file_mb=3, threads=2, screen=False)
    limits = replace(limits, cores=1, disk_mb=7, processes=9)
    wide = replace(limits, sandbox=False, allow_network=True, pass_env=["KEY=secret"])
    assert stored_limits(setup_of(Task.load(task), wide)) == limits
    bad = pb.EvaluationSetup(timeout={"seconds": -1}, memory_mb=-1, file_mb=2**62, threads=-1)
    bad.cores = bad.disk_mb = bad.max_processes = -1
    assert stored_limits(bad) == Limits()


def test_a_launch_in_steps_stores_its_setup_and_a_worker_checks_the_holdout(ae, task):
    write(task, {"other.py": scorer("{'score': 10 * x}"), "private/h.py": scorer("{'score': x}")})
    name = ae.json("experiment", "create", "--max-programs", 4)["name"]
    ae("experiment", "start", name, "--program-dir", task, "--evaluator", "other.py")
    serve = "experiment", "run", name, "--task-dir", task, "--evaluator", "other.py"
    assert "holdout" in ae.json(*serve, "--holdout", "missing.py", status=1)["error"]["message"]
    assert ae.json(*serve, "--holdout", "private/h.py")["total_evaluated"] == 3
    assert ae.json("results", "verify", name, "--task-dir", task)["finalist"]["seed_score"] == 15
