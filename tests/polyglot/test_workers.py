"""The example workers, as processes, once `make examples` has built them."""

import math
import os
import signal
import subprocess
import sys
import time
from collections import Counter

import pytest

from ae_grpc import Task, make_evaluation, scores_of
from ae_grpc import v1alpha as pb
from ae_grpc.api.fields import ExperimentState
from tests.support import proxies, samples
from tests.support.loop import eventually
from tests.support.manual import ROOT

EXAMPLES = ROOT / "examples"
COMMANDS = {
    "go": ["./worker"],
    "node": ["node", "dist/worker.js"],
    "java": ["java", "-cp", "target/classes:target/dependency/*", "Worker"],
    "python": [sys.executable, "worker.py"],
}
each_language = pytest.mark.parametrize("language", COMMANDS)
# It has a loop of its own. test_conformance.py covers the helpers that the others use.
java_only = pytest.mark.parametrize("language", ["java"])


class Team:
    """One experiment on one proxy, and workers that have its token and nothing of Google's."""

    def __init__(self, proxy, candidates, main="score", **ranking):
        self.proxy, self.client, self.workers = proxy, proxy.client, {}
        task = Task.load(EXAMPLES / "task", max_programs=candidates + 1, concurrency=8)
        seed_scores = make_evaluation({main: 1.5 - math.pi})
        launch = self.client.launch_experiment(task.config, task.seed, seed_scores, **ranking)
        self.name = launch.experiment

    def start(self, language, token=proxies.TOKEN, **options):
        env = {"PATH": os.environ["PATH"], "AE_PROXY_TOKEN": token, "AE_PROXY_TLS": "0"}
        self.workers[language] = subprocess.Popen(
            [*COMMANDS[language], self.name],
            cwd=EXAMPLES / language,
            env=env | {"AE_PROXY": self.proxy.endpoint.address},
            **options,
        )
        return self.workers[language]

    def holders(self):
        """Returns the language of each leased candidate's worker."""
        leases = self.client.list_leases()
        return {
            each.program: each.worker if each.worker in COMMANDS else "python" for each in leases
        }

    def freeze_holding(self, language):
        """Stops a worker at a moment when it has a lease, and returns the candidate."""

        def probe():
            self.workers[language].send_signal(signal.SIGCONT)
            held = eventually(lambda: [n for n, who in self.holders().items() if who == language])
            self.workers[language].send_signal(signal.SIGSTOP)
            return held[0] if held[0] in self.holders() else None

        return eventually(probe)


@pytest.fixture
def team(tmp_path, google, cleanup):
    teams = []

    def make(candidates, lease_seconds=30, **ranking):
        flags = "--lease-seconds", str(lease_seconds)
        proxy = cleanup(proxies.Process(tmp_path / "s", google.url, *flags))
        teams.append(Team(proxy, candidates, **ranking))
        return teams[-1]

    yield make
    for worker in (worker for each in teams for worker in each.workers.values()):
        worker.kill()
        worker.wait()


def test_four_languages_share_an_experiment_and_one_is_killed(team, google):
    team, holders = team(candidates=100, lease_seconds=3), {}
    for language in COMMANDS:
        team.start(language)

    def scorers():
        holders.update(team.holders())
        return Counter(holders.get(each.program) for each in list(google.accepted))

    eventually(lambda: all(scorers()[language] for language in COMMANDS), timeout=60)
    orphan = team.freeze_holding("go")
    team.workers.pop("go").kill()
    eventually(lambda: scorers().total() == 100, timeout=90)

    assert [worker.wait(30) for worker in team.workers.values()] == [0, 0, 0]
    assert team.client.get_experiment(team.name).state == ExperimentState.COMPLETED
    assert len({each.program for each in google.accepted}) == len(google.accepted) == 100
    assert holders[orphan] != "go"
    for program in google.programs(team.name)[:-1]:
        distance = abs(samples.x_of(program.content) - math.pi)
        assert scores_of(program.evaluation) == {"score": -distance}


@each_language
def test_a_worker_prints_the_best_of_a_minimising_run_as_it_measured_it(team, google, language):
    team = team(candidates=3, minimize=["score"])
    printed, _ = team.start(language, stdout=subprocess.PIPE, text=True).communicate(timeout=40)
    scores = {
        each.name: -abs(samples.x_of(each.content) - math.pi) for each in google.programs(team.name)
    }
    name, score = printed.split()
    assert float(score) == scores[name] == min(scores.values())


@pytest.mark.parametrize("language", ["go", "node", "java"])  # Ours notices it by itself.
def test_a_worker_that_misspells_the_metric_is_told_so_and_uses_no_budget(team, google, language):
    worker = team(candidates=20, main="scores").start(language, stderr=subprocess.PIPE, text=True)
    assert any("sends 'score', but the main metric is 'scores'" in line for line in worker.stderr)
    assert (len(google.lock_tokens), google.accepted) == (1, [])


@java_only
def test_a_worker_renews_its_lease(team, language):
    team = team(candidates=100, lease_seconds=1)
    team.start(language)
    seen = {}

    def renewed():
        leases = list(team.client.list_leases())
        return any(seen.setdefault(e.program, e.expire_time) != e.expire_time for e in leases)

    assert eventually(renewed, timeout=40)


@java_only
def test_a_worker_keeps_its_result_through_a_restart_of_the_proxy(team, google, language):
    team = team(candidates=3)
    worker = team.start(language)
    team.freeze_holding(language)
    team.proxy.kill()
    worker.send_signal(signal.SIGCONT)
    team.proxy.start()
    assert worker.wait(25) == 0  # Sooner than an abandoned lease would run out.
    assert len(google.accepted) == 3


@each_language
def test_a_worker_that_is_told_to_stop_leaves_no_lease(team, google, language):
    team = team(candidates=100)
    worker = team.start(language)
    eventually(lambda: google.accepted and team.holders())
    time.sleep(0.2)  # Into the evaluation.
    worker.terminate()
    worker.wait(20)
    assert not team.holders()


@java_only
def test_a_worker_with_the_wrong_token_fails(team, language):
    assert team(candidates=1).start(language, token="wrong").wait(30) == 1


@java_only
def test_a_stop_ends_a_worker_and_leaves_no_lease(team, language):
    team = team(candidates=100, lease_seconds=1)
    worker = team.start(language)
    eventually(team.holders, timeout=40)
    team.client.stop_experiment(team.name)
    assert worker.wait(20) == 0
    assert not team.holders()


@pytest.mark.parametrize(
    ("reason", "budget"),
    [
        ("TOKENS", {"max_tokens": 2500}),
        ("COST", {"max_cost": 2, "prices": {"input": 1, "candidate": 0.5}}),
        ("WALL_TIME", {"max_wall_time": {"seconds": 2}}),
        ("TARGET_SCORE", {"target_score": -0.5}),
        ("NO_GAIN", {"max_without_gain": 3}),
    ],
)
def test_each_limit_holds_for_a_go_worker_with_nobody_attached(
    tmp_path, cleanup, model, reason, budget
):
    flags = "--model-url", model.url, "--model", "m"
    proxy = cleanup(proxies.Process(tmp_path / "s", "local", *flags))
    team = Team(proxy, candidates=1000, budget=pb.Budget(**budget))
    assert team.start("go").wait(40) == 0
    summary = proxy.client.get_summary(team.name)
    assert pb.Stop.Reason.Name(summary.experiment.stop.reason) == f"REASON_{reason}"
    assert 0 < summary.evaluated_count + summary.pending_count < 30
    assert summary.spending.tokens <= budget.get("max_tokens", math.inf)
    assert summary.spending.cost <= budget.get("max_cost", math.inf)
