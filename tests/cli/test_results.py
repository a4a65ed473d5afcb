"""Showing and exporting an experiment's programs."""

import csv
import json
from xml.etree import ElementTree

import pytest

from ae_grpc import Task, make_evaluation, make_failure
from tests.support import faults
from tests.support.samples import evaluate_all, launch, score

HOSTILE = "=1+1 a[i] [/tmp/x] </script> \x1b[2J"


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


def test_a_csv_has_a_column_for_a_metric_that_the_seed_lacks(ae, proxy, use_proxy, tmp_path):
    client = use_proxy(proxy).client
    name = launch(client, max_programs=3)
    evaluate_all(client, name, score(1), make_evaluation({"fitness": 2, "size": 7}))
    ae("results", "export", "-o", tmp_path / "all.csv")
    with (tmp_path / "all.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["size"] for row in csv.DictReader(file)] == ["", "", "7.0"]


def test_a_terminal_is_shown_text_and_a_plot_is_a_png(ae, finished, tmp_path):
    best = ae.json("results", "pareto", finished)[0]["nickname"]
    for shown in (ae("results", "failed"), ae("program", "show", best, "--insights", "--code")):
        assert HOSTILE.replace("\x1b", "\\x1b") in shown
    ae("results", "plot", "-o", tmp_path / "a.png", "--title", r"$\broken")
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_a_plain_install_plots_svg_and_names_the_extra_for_png(ae, finished, tmp_path, monkeypatch):
    (tmp_path / "vl_convert.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    ae("results", "plot", "-o", tmp_path / "a.svg", "--title", "<script>&\x1b")
    assert "<script>&\\x1b" in ElementTree.parse(tmp_path / "a.svg").getroot().itertext()
    ae("results", "plot", "-o", tmp_path / "a.pdf", status=1)
    assert ".[plot]" in ae.stderr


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


def test_showing_the_best_imports_nothing_slow_that_it_does_not_need(ae, finished, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    ae("results", "best", finished, "--metric", "fitness")
    imported = {line.rpartition("|")[2].strip() for line in ae.stderr.splitlines()}
    assert "grpc" in imported
    assert not imported & {
        "pydantic",
        "rich",
        "filelock",
        "ae_grpc.evaluation",
        "ae_grpc.task.folder",
    }
    ae("results", "best", finished, "--top", 0, status=2)
