"""Limits on a run, stopping it, and its exit status."""

import json

import pytest
from aiohttp import web

from ae_grpc.run.preflight import seed_doubt
from ae_grpc.task.settings import Settings
from tests.support import samples
from tests.support.loop import eventually
from tests.support.model import rewrite

QUICK = ("--protection", "tamper-checked", "--verify-seconds", 0)


def test_a_target_stops_google_and_the_same_command_goes_on_with_a_higher_one(
    ae, task, proxy, use_proxy
):
    use_proxy(proxy)
    command = "--project", "my-project", "run", task, *QUICK, "--minimize", "score"
    run = ae.json(*command, "--max-programs", 1000, "--target-score", 1.2)
    assert (run["state"], run["stopped_at"]) == ("RUNNING", "the score 1.2")
    assert "maxPrograms (1000)" in ae.stderr
    assert "$19.98 to $999.00" in ae.stderr
    assert "STOPPED" in ae("--project", "my-project", "experiment", "list")
    again = ae.json(*command, "--max-programs", 1000)
    assert again["total_evaluated"] == run["total_evaluated"]
    further = ae.json(*command, "--max-programs", 1000, "--target-score", run["best_score"] - 0.01)
    assert further["experiment"] == run["experiment"]
    assert further["best_score"] < run["best_score"]
    ae(*command, "--target-score", 0, status=1)  # Or a forgotten option would buy a second run.
    assert "--join" in ae.stderr


def test_limits_and_prices_in_the_settings_can_be_raised_there(ae, task, model):
    options = *QUICK, "--model-url", model.url, "--model", "m", "--max-programs", 1000
    options += ("--no-tuning",)
    settings = "[budget]\nmax_tokens = {}\nprices = {{ input = 1e4, output = 1e5 }}"
    (task / "experiment.toml").write_text(settings.format(3000))
    run = ae.json("run", task, *options)
    assert (run["state"], run["stopped_at"]) == ("COMPLETED", "3,000 tokens")
    assert 0 < run["tokens"] == 110 * run["total_evaluated"] <= 3000
    assert run["cost"] == pytest.approx(2 * run["total_evaluated"])
    (task / "experiment.toml").write_text(settings.format(4000))
    further = ae.json("run", task, *options)
    assert further["experiment"] == run["experiment"]
    assert run["tokens"] < further["tokens"] <= 4000
    (task / "experiment.toml").write_text(settings.format(3000))
    ae("experiment", "budget", "--max-tokens", 5000, "--price-input", 0)
    last = ae.json("run", task, *options)
    assert further["tokens"] < last["tokens"] <= 5000
    assert last["cost"] == pytest.approx(last["total_evaluated"])
    (task / "experiment.toml").write_text(settings.format(0))
    assert "more than 0" in ae.json("run", task, status=1)["error"]["message"]


def test_on_a_joining_worker_a_target_bounds_that_worker_alone(ae, task):
    name = ae.json("experiment", "create", "--max-programs", 1000)["name"]
    ae("experiment", "start", name, "--program-dir", task, "--max-wall-time", "2h")
    run = ae.json("experiment", "run", name, "--task-dir", task, *QUICK, "--target-score", 1.6)
    assert (run["state"], run["best_score"] >= 1.6) == ("RUNNING", True)
    assert ae.json("experiment", "budget")["budget"] == {"maxWallTime": "7200s"}


def test_a_stop_cancels_an_attached_run_which_can_then_go_on_or_be_deleted(ae, task):
    samples.write_task(task, "time.sleep(1000 * (x != 1.5))")
    running = ae.start("--json", "run", task, "--protection", "tamper-checked")
    assert any("Launched" in line for line in running.stderr)
    eventually(lambda: ae.json("proxy", "status")["leases"])
    (stopped,) = ae.json("experiment", "stop", "--all", "--yes")
    assert json.loads(ae.finish(running))["stopped_at"] == "a request"
    assert not ae.json("proxy", "status")["leases"]
    assert "is RUNNING" in ae("experiment", "resume", stopped["nickname"])
    ae("experiment", "stop", stopped["nickname"])
    ae("experiment", "delete", stopped["nickname"], "--yes")


def test_the_same_command_resumes_a_run_that_its_model_has_failed(ae, task, model):
    model.script += [rewrite("x = 2"), lambda: web.Response(status=404)]
    command = "run", task, *QUICK, "--model-url", model.url, "--model", "m", "--max-programs", 4
    command += ("--no-tuning",)
    failed = ae.json(*command, status=1)
    run = ae.json(*command)
    assert (run["experiment"], run["total_evaluated"]) == (failed["experiment"], 3)


def test_a_run_in_which_nothing_succeeded_fails_and_counts_causes_across_a_rejoin(ae, task):
    samples.write_task(task, "assert x == 1.5")
    ae("run", task, *QUICK, "--max-programs", 6, "--max-iterations", 2, status=1)
    ae("run", task, *QUICK, "--max-programs", 7, status=1)
    assert "with another config." in ae.stderr
    assert ae.json("run", task, *QUICK, "--max-programs", 6, status=1)["failures"] == {"crash": 5}
    assert "No candidate succeeded" in ae.stderr


def test_a_seed_that_seems_to_have_failed_is_launched_only_when_told(ae, task):
    samples.write_task(task, "result = {'fitness': -1e9, 'compile_success': 0}")
    ae("run", task, *QUICK, "--max-programs", 2, status=1)
    assert "fitness = -1e+09, compile_success = 0" in ae.stderr
    assert ae.json("experiment", "list") == []
    ae("run", task, *QUICK, "--max-programs", 2, "--yes", "--timeout", 3600)
    assert "lock on a slow candidate may end first" in ae.stderr


@pytest.mark.parametrize(
    ("scores", "minimize", "doubted"),
    [
        ({"a": -1e9}, [], True),
        ({"a": 999999.0}, ["a"], True),
        ({"a": 0.5, "runs_successfully": 0}, [], True),
        ({"a": 1e9}, [], False),
        ({"a": -2_345_678_901.0}, [], False),
        ({"a": 0, "invalid": 0, "valid": 1}, [], False),
    ],
)
def test_what_looks_like_a_failed_seed(scores, minimize, doubted):
    assert bool(seed_doubt(scores, Settings(minimize=minimize))) == doubted
