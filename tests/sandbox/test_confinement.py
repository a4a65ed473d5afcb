"""What is granted and withheld, and what holds whatever the back end, or with none."""

import asyncio
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from ae_grpc import Error, Limits, LocalEvaluator, Task, failure_of, scores_of
from ae_grpc.api.scores import insights_of
from ae_grpc.task.settings import Protection
from tests.support.evaluating import evaluate, program, scores, write
from tests.support.loop import eventually
from tests.support.processes import is_alive
from tests.support.samples import write_task
from tests.support.systems import keeper_on

IMPORTS = "import os, pathlib, socket, subprocess\n"


def assert_denied(task, code, **widened):
    """The code must fail for lack of permission, and work when the sandbox is widened.

    That holds in the candidate's own sandbox, and in the judge's.
    """
    for side in (Protection.SEPARATED, Protection.TAMPER_CHECKED):
        evaluation = evaluate(task, IMPORTS + code, protection=side)
        assert failure_of(evaluation)
        output = dict(insights_of(evaluation))["output"]
        assert "PermissionError" in output or "FileNotFoundError" in output  # Bubblewrap's way.
    assert scores(
        task, IMPORTS + code, protection=Protection.SEPARATED, **widened or {"sandbox": False}
    )


@pytest.fixture
def outside(tmp_path):
    return write(tmp_path / "outside", {"file": "precious"})


@pytest.mark.parametrize(
    ("path", "text"),
    [
        (".env", "KEY=1"),
        (".git/config", ""),
        ("data/.netrc", ""),
        ("data/server.pem", ""),
        ("data/project-1234.json", '{"refresh_token": "1"}'),
        ("data/k.txt", "-----BEGIN PRIVATE KEY-----"),
        ("pool.token", "any"),
        ("data/pool.txt", f"aeg_{'a' * 43}"),
        ("__pycache__/initial_program.pyc", ""),
        ("state/proxy.db", ""),
    ],
)
def test_the_tasks_private_files_stay_closed_even_in_a_linked_folder(task, path, text):
    write(task, {path: text, "data/large": "y" * 5_000_000})
    assert scores(task, "x = len(open('data/large').read())") == {"score": 5_000_000}
    assert failure_of(evaluate(task, f"open('{path}')"))
    assert_denied(task, f"open('{task / path}')", allow_read=[task / path])
    assert scores(task, f"open('{path}')", allow_read=[task / path])


def test_a_link_out_of_the_task_leads_nowhere(task, outside):
    (task / "link").symlink_to(outside / "file")
    assert_denied(task, "open('link')", allow_read=[outside])


def test_credentials_and_state_stay_closed_within_an_open_folder(task, tmp_path, monkeypatch):
    write(tmp_path, {"credentials.json": "{}", "home/local/address": "", "lib.py": "x = 3"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv(
        "HOME", str(tmp_path.with_name("user"))
    )  # A folder that holds it is never open.
    assert scores(task, "from lib import x") == {"score": 3}
    for path in ("credentials.json", "home/local/address"):
        assert_denied(task, f"open('{tmp_path / path}')")


def test_a_result_file_that_is_a_link_is_not_followed(task, outside):
    write(outside, {"file": '{"score": 9}'})
    write_task(task, f"os.symlink('{outside}/file', sys.argv[2]); sys.exit()")
    assert failure_of(evaluate(task)).startswith("no result")


def test_the_environment_is_an_allow_list_in_the_warm_parent_too(task, monkeypatch):
    monkeypatch.setenv("MY_KEY", "7")
    code = "import os; x = int(os.environ.get('MY_KEY', 0)) + "
    code += "(b'MY_KEY' in open(f'/proc/{os.getppid()}/environ', 'rb').read())"
    assert scores(task, code, sandbox=False) == {"score": 0}
    assert scores(task, code, sandbox=False, pass_env=["MY_KEY"]) == {"score": 8}


@pytest.mark.parametrize(
    ("change", "reading"),
    [
        ("nice(19)", "nice()"),
        ("ionice(3)", "ionice()[0]"),
        ("cpu_affinity([0])", "cpu_affinity()[-1]"),
    ],
)
def test_even_unconfined_a_candidate_cannot_slow_the_next_by_way_of_their_parent(
    task, change, reading
):
    limits = Limits(sandbox=False, protection=Protection.SEPARATED)
    codes = [f"x = int(me.{reading})", f"me.parent().{change}", f"x = int(me.{reading})"]
    with LocalEvaluator(Task.load(task), limits) as local:
        before, _, after = (
            scores_of(
                asyncio.run(
                    local.evaluate(program(f"import psutil; me = psutil.Process(); {code}"))
                )
            )
            for code in codes
        )
    assert before == after != {}


@pytest.mark.parametrize("victim", ["os.getppid()", "psutil.Process().parent().ppid()"])
def test_an_evaluation_runs_again_if_what_supervises_it_is_killed(task, outside, victim):
    kill = f"os.kill({victim}, 9); time.sleep(100)"
    once = f"if os.path.exists('{outside}/file'): os.remove('{outside}/file'); {kill}"
    imports = "import os, psutil, time\n"
    assert scores(task, imports + once, sandbox=False) == {"score": 2}
    assert "killed, twice" in failure_of(evaluate(task, imports + kill, sandbox=False))


def test_a_candidate_that_stops_its_parent_still_ends_at_the_time_limit(task):
    code = "import os, signal; os.kill(os.getppid(), signal.SIGSTOP)"
    assert failure_of(evaluate(task, code, sandbox=False, timeout=0.5)).startswith("timeout")


ESCAPING = """import os, pathlib, time
if not os.fork():
    os.setsid()
    if os.fork(): os._exit(0)
    pathlib.Path('{0}/draft').write_text(f'{{os.getpid()}} {{os.getcwd()}}')
    os.rename('{0}/draft', '{0}/pid')
time.sleep(100)
"""


def test_the_whole_tree_dies_at_the_time_limit(task, outside):
    evaluation = evaluate(task, ESCAPING.format(outside), timeout=1, allow_write=[outside])
    assert failure_of(evaluation).startswith("timeout")
    assert not is_alive(int((outside / "pid").read_text().split()[0]))


def test_the_whole_tree_and_its_folder_go_when_the_worker_is_killed(task, outside, ae):
    write(task, {"evaluator.py": ESCAPING.format(outside)})
    worker = ae.start("check", task, "--allow-write", outside, start_new_session=True)
    eventually((outside / "pid").exists)
    pid, workspace = (outside / "pid").read_text().split()
    tree = psutil.Process(worker.pid).children(recursive=True)
    assert int(pid) in [each.pid for each in tree]
    os.killpg(worker.pid, signal.SIGKILL)
    eventually(lambda: not any(is_alive(each.pid) for each in tree))
    assert not os.path.exists(workspace)  # noqa: PTH110


def test_a_system_with_no_back_end_is_refused_and_still_runs_the_demo(task):
    script = f"""import runpy
from ae_grpc.evaluation import local
local.KEEPER = {keeper_on("neither")}
runpy.run_module("ae_grpc.client", run_name="__main__")"""

    def ae(*arguments):
        command = [sys.executable, "-c", script, *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert (
        "cannot confine" in ae("run", "--local", task).stderr
    )  # Its keeper starts ahead of a job.
    refused = ae("check", task)
    assert refused.returncode == 1
    assert all(each in refused.stderr for each in ("Landlock: ", "bubblewrap: ", "--no-sandbox"))
    assert "Sandbox: none" in ae("check", task, "--no-sandbox").stdout
    assert ae("demo").returncode == 0


def test_check_names_the_back_end(task, ae):
    assert re.search(r"Sandbox: (Landlock|bubblewrap).* It confines files", ae("check", task))


def test_evaluations_with_cores_of_their_own_never_share_one(task, outside):
    """There is one more of them than there are cores, and each marks the core that it is on."""
    write(task, {"experiment.toml": "cores = 1"})
    code = f"""import os, time
os.sched_setaffinity(0, range(1000))
(x,) = os.sched_getaffinity(0)
os.mkdir(mark := f'{outside}/{{x}}'); time.sleep(0.3); os.rmdir(mark)"""
    usable = sorted(os.sched_getaffinity(0))
    limits = Limits(allow_write=[outside], protection=Protection.SEPARATED)

    async def three(local):
        return await asyncio.gather(*(local.evaluate(program(code)) for _ in range(3)))

    os.sched_setaffinity(0, usable[:2])
    try:
        with LocalEvaluator(Task.load(task), limits) as local:
            assert [*map(failure_of, asyncio.run(three(local)))] == [""] * 3
        with pytest.raises(Error, match="cannot have 3 cores of its own"):
            LocalEvaluator(Task.load(task), Limits(cores=3))
    finally:
        os.sched_setaffinity(0, usable)


def test_attributes_that_an_unconfined_candidate_sets_do_not_keep_its_workspace(task, outside):
    if not shutil.which("chattr") or subprocess.call(["chattr", "+i", outside / "file"]):
        pytest.skip("it takes root, and a file system with attributes")
    subprocess.check_call(["chattr", "-i", outside / "file"])
    code = "import os; x = len(os.listdir()); os.system('mkdir d; touch f d/f; chattr -R +i .')"
    code += f"; open('{outside}/file', 'w').write(os.getcwd())"
    limits = Limits(sandbox=False, protection=Protection.SEPARATED)
    with LocalEvaluator(Task.load(task), limits) as local:
        first, second = (scores_of(asyncio.run(local.evaluate(program(code)))) for _ in "ab")
    assert first == second != {}
    assert not Path((outside / "file").read_text()).exists()
