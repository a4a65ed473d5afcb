"""Which program a run names, and which run a command means."""

import csv
import json
import re

import pytest

from ae_grpc import make_evaluation
from ae_grpc.results.lookup import nickname
from tests.support import samples
from tests.support.samples import evaluate_all, score

IN_A, IN_B = (("--project", project) for project in ("my-project", "42"))


@pytest.mark.parametrize(("low", "high"), [(150000005, 150000007), (2.63598301, 2.63598309)])
def test_a_gain_in_the_ninth_digit_wins_and_is_shown(ae, task, tmp_path, low, high):
    samples.write_task(task, f"result = {{'score': {low} if x == 1.5 else {high}}}")
    shown = ae("run", task, "--max-programs", 12)
    assert str(low) in shown
    assert f"Best score: {high}" in shown
    assert "exactly as the seed" not in ae.stderr
    assert str(high) in ae("results", "best", "--top", 1)
    ae("results", "export", "-o", tmp_path / "all.csv")
    with (tmp_path / "all.csv").open(encoding="utf-8-sig") as file:
        rows = {(float(row["score"]), row["insights"]) for row in csv.DictReader(file)}
    assert rows == {(low, ""), (high, "")}


def test_every_view_names_the_same_of_many_equals(ae, task, tmp_path):
    samples.write_task(task, "result = {'score': float(x != 1.5)}")
    progress = tmp_path / "progress.md"
    best = ae.json("run", task, "--max-programs", 30, "--dashboard", progress)["best_program"]
    assert ae.json("results", "best")[0]["name"] == best
    assert [each["name"] for each in ae.json("results", "pareto")] == [best]
    assert re.findall(r"prog-\S+", progress.read_text())[0] == nickname(best)
    ae("results", "report", "-o", tmp_path / "report.html")
    saved = re.search(r'id="saved"[^>]*>(.*?)</script>', (tmp_path / "report.html").read_text())
    (point,) = (p for p in json.loads(saved[1])["programs"] if best.endswith(p["id"]))
    assert point["files"]


def test_scores_one_bit_apart_are_plotted_and_weighed(ae, proxy, use_proxy, tmp_path):
    client = use_proxy(proxy).client
    name = client.launch_experiment(samples.config(), samples.SEED, score(1)).experiment
    (best,) = evaluate_all(client, name, make_evaluation({"fitness": 1 + 2**-52}))
    assert [each["name"] for each in ae.json("results", "pareto")] == [best.name]
    ae("results", "plot", "-o", tmp_path / "plot.svg")


def test_a_proxy_without_state_ranks_a_minimised_run_and_rejoins_it(
    ae, task, start_proxy, use_proxy, google
):
    samples.write_task(task, "result = {'score': abs(x)}")
    run = (*IN_A, "run", task, "--max-programs", 12, "--minimize", "score")
    use_proxy(start_proxy())
    ended = ae.json(*run)
    use_proxy(start_proxy())
    best = ae.json(*IN_A, "results", "best")[0]
    assert best["name"] == ended["best_program"]
    assert 0 < best["measuredScores"]["score"] == ended["best_score"] < 1.5

    left = ae.json(*run, "--max-iterations", 1)["experiment"]
    use_proxy(start_proxy())
    assert "another limit" in ae.json(*run, "--timeout", 50, status=1)["error"]["message"]
    assert ae.json(*run)["experiment"] == left != ended["experiment"]
    assert "Joined" in ae.stderr
    assert google.calls["CreateAlphaEvolveExperiment"] == 2


def test_two_projects_on_one_proxy_stay_apart(ae, task, proxy, use_proxy):
    use_proxy(proxy)
    run = ("run", task, "--max-programs", 9, "--max-iterations", 1)
    in_a, in_b = ae.json(*IN_A, *run), ae.json(*IN_B, *run)
    assert in_a["experiment"] != in_b["experiment"]
    assert ae.json(*IN_A, "results", "best")[0]["name"] == in_a["best_program"]
    assert ae.json(*IN_A, *run)["experiment"] == in_a["experiment"]
    for command in (
        (*IN_A, "experiment", "describe", in_b["nickname"]),
        (*IN_A, "program", "show", nickname(in_b["best_program"])),
        (*IN_A, "--engine", "another", "results", "best"),
    ):
        assert ae.json(*command, status=1)["error"]["message"].startswith("There ")
