"""Which changes keep an unfinished run from being rejoined."""

import os

import pytest

from ae_grpc import Task, connect, make_evaluation
from ae_grpc import v1alpha as pb
from ae_grpc.results.lookup import task_key
from ae_grpc.task.fingerprint import Fingerprint
from tests.support import samples

ONE_STEP = ("--max-programs", 9, "--max-iterations", 1)
# What that release stored for the task in the test that uses this.
RELEASED_VERSION = (
    "12d58e10b0ac5ef1 7ba245570c32f597 30ecd90512d2f2fb 3ab190cc1597fea3 dc9f40f7a913636c"
)


def fingerprint(task, outputs=()):
    return Fingerprint.take(Task.load(task), "", pb.EvaluationSetup(), outputs)


def write(path, text="new"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_an_edited_helper_stops_the_same_command_and_is_named(ae, task):
    write(task / "helper.py", "BONUS = 0")
    first = ae.json("run", task, *ONE_STEP)["experiment"]
    write(task / "helper.py", "BONUS = 1")
    error = ae.json("run", task, *ONE_STEP, status=1)["error"]
    assert error["message"].endswith("another set of files. Written since it began: helper.py.")
    assert "--new" in error["remedy"]
    assert ae.json("run", task, *ONE_STEP, "--join")["experiment"] == first
    assert ae.json("run", task, *ONE_STEP, "--new")["experiment"] != first


def test_what_a_run_leaves_in_the_task_does_not_stop_the_same_command(ae, task):
    def run():
        with (task / "output.txt").open("a") as output:
            ae.finish(ae.start("run", task, *ONE_STEP, stdout=output))

    run()
    write(task / "run.log")
    ae("results", "report", "-o", task / "experiment_report.html")
    run()
    assert "Joined" in ae.stderr


def test_a_run_that_the_first_release_began_is_rejoined(ae, tmp_path):
    write(tmp_path / "old/initial_program.py", samples.SEED_TEXT)
    write(tmp_path / "old/evaluator.py", "def evaluate(path):\n    return {'score': 1}\n")
    task = Task.load(tmp_path / "old", max_programs=9)
    with connect() as client:
        launch = client.launch_experiment(
            task.config,
            task.seed,
            make_evaluation({"score": 1}),
            task_key=task_key(client, task.folder),
            task_version=RELEASED_VERSION,
        )
    assert ae.json("run", task.folder, *ONE_STEP)["experiment"] == launch.experiment


@pytest.mark.parametrize("path", ["lib/deep/helper.py", "data/a.log", "private/answers.json"])
def test_any_file_that_is_added_changed_or_removed_counts(task, path):
    without = fingerprint(task).text
    write(task / path, "# 1")
    before = fingerprint(task)
    assert before.differences(without) == ["set of files"]
    write(task / path, "# 1")
    assert fingerprint(task).text == before.text
    write(task / path, "# 2")
    assert fingerprint(task).differences(before.text) == ["set of files"]


def test_a_linked_file_counts_by_its_content(task, tmp_path):
    (task / "helper.py").symlink_to(tmp_path / "shared.py")
    dangling = fingerprint(task).text
    write(tmp_path / "shared.py", "a = 1")
    first = fingerprint(task).text
    write(tmp_path / "shared.py", "a = 2")
    assert len({dangling, first, fingerprint(task).text}) == 3


@pytest.mark.parametrize("writable", ["cache", "."])
def test_what_may_be_written_does_not_count_but_source_beside_it_does(task, writable):
    outputs = [task / writable]
    before = fingerprint(task, outputs).text
    write(task / "cache/kernels/a.bin")
    assert fingerprint(task, outputs).text == before
    write(task / "helper.py")
    assert fingerprint(task, outputs).text != before


def test_a_huge_file_goes_by_its_size_and_time(task):
    with (task / "weights.bin").open("wb") as file:
        file.truncate(1 << 40)  # Reading it would take hours.
    before = fingerprint(task).text
    os.utime(task / "weights.bin", (1, 1))
    assert fingerprint(task).differences(before) == ["set of files"]
