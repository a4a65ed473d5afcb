"""A task's large files stay as they were when the run began."""

import asyncio
import gc
import math
import tempfile

import pytest

from ae_grpc import Limits, LocalEvaluator, Task, failure_of, scores_of
from ae_grpc.errors import TaskError
from ae_grpc.evaluation import snapshot
from tests.support.evaluating import evaluate, program, scores, write

LARGE = "1" * (2 << 20)


def by_rename(file):
    file.with_name("new").write_text("2" * len(LARGE))
    file.with_name("new").replace(file)


def in_place(file):
    file.write_text("2")


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def readings(task, path, save):
    """Returns what a candidate reads after the save, in a warm slot and in a new one."""
    reader, found = program(f"x = int(open({path!r}).read(1))"), []
    with LocalEvaluator(Task.load(task), Limits(protection="separated")) as local:
        asyncio.run(local.evaluate(reader))
        save(task / path)
        for _ in range(2):
            found += scores_of(asyncio.run(local.evaluate(reader))).values()
            local.restart()
    return found


@pytest.mark.parametrize("save", [by_rename, in_place])
@pytest.mark.parametrize("path", ["table.csv", "data/deep/a.csv"])
def test_a_data_file_that_is_saved_again_is_read_as_it_was(task, path, save):
    write(task, dict.fromkeys(["table.csv", "data/deep/a.csv", "data/b", "data/c"], LARGE))
    assert readings(task, path, save) == [1, 1]


def test_a_huge_file_is_not_copied_and_still_outlasts_a_rename(task, temporary, monkeypatch):
    monkeypatch.setattr(snapshot, "MAX_BYTES", 1 << 20)
    write(task, {"table.csv": LARGE})

    def save(file):
        (kept,) = temporary.glob("ae-data-*/table.csv")
        assert kept.samefile(file)
        by_rename(file)

    assert readings(task, "table.csv", save) == [1, 1]


@pytest.mark.parametrize(("limit", "save"), [("MAX_BYTES", in_place), ("MAX_FILES", by_rename)])
def test_a_change_to_data_that_is_not_copied_gives_no_score(task, monkeypatch, limit, save):
    monkeypatch.setattr(snapshot, limit, 0)
    monkeypatch.setattr(snapshot, "_SHARE_FOR_CHECKS", math.inf)
    write(task, {"table.csv": LARGE})
    with pytest.raises(TaskError, match=r"table\.csv has changed"):
        readings(task, "table.csv", save)


def test_a_cache_within_a_large_folder_still_lasts(task):
    write(task, {"data/a": LARGE * 3, "data/cache/b": "old"})
    scores(task, "open('data/cache/b', 'w').write('new')", allow_write=[task / "data/cache"])
    assert (task / "data/cache/b").read_text() == "new"


@pytest.mark.parametrize("protection", ["separated", "tamper-checked"])
def test_the_copy_of_large_answers_is_closed_to_the_candidate(task, temporary, protection):
    write(task, {"private/answers": LARGE, "table.csv": LARGE})
    code = "import os; open(os.path.dirname(os.readlink('table.csv')) + '/private/answers')"
    assert failure_of(evaluate(task, code, protection=protection))
    assert scores(task, code.replace("private/answers", "table.csv"), protection=protection)


def test_no_copy_is_left_behind_even_by_a_worker_that_was_killed(task, temporary):
    write(task, {"table.csv": LARGE})
    write(temporary, {"ae-data-abandoned/table.csv": ""})
    evaluators = [LocalEvaluator(Task.load(task)) for _ in range(2)]
    assert len(list(temporary.iterdir())) == len(evaluators)
    evaluators.clear()
    gc.collect()
    assert not list(temporary.iterdir())
