"""Verifying, applying and exporting, and stopping at a goal."""

import asyncio
import csv
import itertools
import json
import random
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ae_grpc import Task, make_evaluation, make_failure
from ae_grpc import v1alpha as pb
from ae_grpc.errors import Error
from ae_grpc.results.applying import plan_change
from ae_grpc.results.history import pareto_front
from ae_grpc.results.verifying import verify
from tests.support import faults, samples
from tests.support.evaluating import write
from tests.support.samples import SEED, SEED_TEXT, evaluate_all, launch, score

HOSTILE = "=1+1 a[i] [/tmp/x] </script> \x1b[2J"
TWO_FILES = """import runpy
def evaluate(path):
    x, y = (runpy.run_path(name)["x"] for name in (path, "my lib/é.py"))
    return {"score": -abs(x - 2) - abs(y - 1)}
"""


def verdicts(measure, leaders=1):
    class Measuring:
        async def evaluate(self, program):
            return make_evaluation({"seconds": measure(program.name)})

    programs = [pb.AlphaEvolveProgram(name=name) for name in ["seed", *map(str, range(leaders))]]
    metric = pb.Scoring.Metric(name="seconds", minimize=True)
    return asyncio.run(verify(Measuring(), programs[0], programs[1:], metric, 5, lambda n: None))


def test_a_gain_of_three_percent_that_is_only_drift_is_no_gain():
    clock = itertools.count()
    found = verdicts(lambda name: 1 - 0.03 * next(clock) / 40, leaders=3)
    assert not any(each.confirmed for each in found)


def test_an_interval_holds_the_true_gain_as_often_as_it_says():
    random.seed(1)
    found = [
        verdicts(lambda n: random.gauss(1 if n == "seed" else 0.9, 0.02))[0] for _ in range(400)
    ]
    assert all(each.confirmed for each in found)
    assert 370 <= sum(each.low <= 0.1 <= each.high for each in found) <= 390


def test_verify_tells_a_lucky_score_from_a_real_gain(ae, task):
    real = ae.json("run", task, "--max-programs", 30)
    checked = ae.json("results", "verify", real["nickname"], "--task-dir", task)
    assert (checked["gain"], checked["winner"]) == (True, real["best_program"])
    assert checked["programs"][0]["low"] == pytest.approx(real["best_score"] - 1.5, rel=1e-5)
    write(task, {"flat.py": "def evaluate(p): return {'score': 1}"})
    assert "no gain" in ae("results", "verify", "--evaluator", task / "flat.py")


@pytest.mark.parametrize("saved", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
@pytest.mark.parametrize("by_git", [False, True])
def test_applying_the_winner_and_evaluating_gives_its_score(ae, tmp_path, saved, by_git):
    task = write(tmp_path / "my tâsk", {"evaluator.py": TWO_FILES, "my lib/é.py": ""})
    for name in ("initial_program.py", "my lib/é.py"):
        (task / name).write_text(f"# Größe\n{SEED_TEXT}# No last newline", **saved)
    before = (task / "initial_program.py").read_bytes()
    run = ae.json("run", task, "--max-programs", 60, "--random-seed", 1)
    if by_git:
        patch = tmp_path / "winner.patch"
        with patch.open("wb") as file:
            ae.finish(ae.start("results", "apply", "--task-dir", task, "--patch", stdout=file))
        subprocess.run(["git", "apply", patch], cwd=task, check=True)
    else:
        assert len(ae.json("results", "apply", "--task-dir", task)["files"]) == 2
    assert ae.json("program", "evaluate", "--program-dir", task)["score"] == run["best_score"]
    old, new = before.split(b"\n"), (task / "initial_program.py").read_bytes().split(b"\n")
    assert (new[:2], new[3:], new[2].endswith(b"\r")) == (old[:2], old[3:], bool(saved))
    assert ae.json("results", "apply", "--task-dir", task)["files"] == []


def test_apply_refuses_source_that_has_changed(ae, task):
    ae("run", task, "--max-programs", 30)
    write(task, {"initial_program.py": SEED_TEXT + "mine = 1\n"})
    ae("results", "apply", "--task-dir", task, status=1)
    assert "has changed since the seed" in ae.stderr
    assert (task / "initial_program.py").read_text().startswith(SEED_TEXT)


@pytest.mark.parametrize("path", ["../x", ".git/hooks/pre-commit", "link/x", "evaluator.py"])
def test_a_winner_cannot_write_where_it_likes(task, tmp_path, path):
    (task / "link").symlink_to(tmp_path)
    winner = pb.AlphaEvolveProgramContent(files=[*SEED.files, {"path": path, "content": "x"}])
    with pytest.raises(Error):
        plan_change(task, SEED, winner)


@given(
    st.integers(1, 3).flatmap(lambda n: st.lists(st.tuples(*[st.integers(0, 3)] * n), min_size=1))
)
def test_the_front_is_what_nothing_else_beats(points):
    metrics = "abc"[: len(points[0])]
    evaluations = [make_evaluation(dict(zip(metrics, each, strict=True))) for each in points]
    front = pareto_front([pb.AlphaEvolveProgram(evaluation=e) for e in evaluations], metrics)
    unbeaten = {p for p in points if not any(q != p and all(map(int.__ge__, q, p)) for q in points)}
    assert [tuple(s.score for s in p.evaluation.scores.scores) for p in front] == sorted(
        unbeaten, reverse=True
    )


@pytest.fixture
def finished(proxy, use_proxy):
    client = use_proxy(proxy).client
    name = launch(client, max_programs=3)
    evaluate_all(client, name, score(-2, [("", HOSTILE)]), make_failure(HOSTILE))
    return name


def test_exports_hold_every_program_and_a_spreadsheet_sees_text(ae, finished, tmp_path):
    for name in ("all.CSV", "all.jsonl", "all"):
        assert ae.json("results", "export", finished, "-o", tmp_path / name)["programs"] == 3
        ae("results", "export", finished, "-o", tmp_path / name, status=1)
    with (tmp_path / "all.CSV").open(encoding="utf-8-sig", newline="") as file:
        seed, good, bad = csv.DictReader(file)
    assert (seed["fitness"], good["fitness"], bad["fitness"]) == ("-5.0", "-2.0", "")
    assert good["insights"][:5] == bad["failure"][:5] == "'=1+1"
    lines = [json.loads(line) for line in (tmp_path / "all.jsonl").read_text().splitlines()]
    assert sorted((tmp_path / "all").glob("*/initial_program.py")) == sorted(
        tmp_path / "all" / each["name"].rpartition("/")[2] / "initial_program.py" for each in lines
    )
    assert lines[1]["evaluation"]["insights"]["insights"][0]["text"] == HOSTILE


def test_a_terminal_is_shown_text_and_a_plot_is_a_png(ae, finished, tmp_path):
    best = ae.json("results", "pareto", finished)[0]["nickname"]
    for shown in (ae("results", "failed"), ae("program", "show", best, "--insights", "--code")):
        assert HOSTILE.replace("\x1b", "\\x1b") in shown
    ae("results", "plot", "-o", tmp_path / "a.png", "--title", r"$\broken")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_target_score_stops_the_work_and_warns_of_googles_billing(
    ae, task, proxy, use_proxy, google
):
    use_proxy(proxy)
    google.always("GetAlphaEvolveExperiment", faults.edit(lambda body: body.pop("generator")))
    options = "--minimize", "score", "--target-score", 1.2, "--max-programs", 1000
    run = ae.json("--project", "my-project", "run", task, *options)
    assert (run["state"], run["best_score"] <= 1.2) == ("RUNNING", True)
    assert "up to maxPrograms (1000)" in ae.stderr
    assert not list(proxy.client.list_leases())


def test_a_token_limit_stops_the_work(ae, task, model):
    samples.write_task(task, "time.sleep(0.1)")
    options = "--model-url", model.url, "--model", "m", "--max-programs", 1000, "--max-tokens", 500
    run = ae.json("run", task, *options)
    assert (run["state"], run["stopped_at"][-6:]) == ("RUNNING", "tokens")
    assert run["tokens"] == 110 * len(model.requests) >= 500


def test_an_export_within_the_task_does_not_join_its_seed(ae, task):
    ae("run", task, "--max-programs", 3)
    ae("results", "export", "-o", task / "saved")
    assert len(Task.load(task).seed.files) == 1


def test_parents_come_first_when_googles_times_tie(ae, client, start_proxy, use_proxy, google):
    def tied(body):
        for each in body["alphaEvolvePrograms"]:
            each["createTime"] = "2026-01-01T00:00:00Z"

    name = launch(client, concurrency=1)
    evaluate_all(client, name, *map(score, range(8)))
    google.always("ListAlphaEvolvePrograms", faults.edit(tied))
    use_proxy(start_proxy())
    seen = set()
    for each in ae.json("results", "history", name):
        assert seen.issuperset(each.get("parentPrograms", [])[:1])
        seen.add(each["name"])
    assert len(seen) == 9
