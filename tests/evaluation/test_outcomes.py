"""One candidate in a real process."""

import asyncio
import json
import os

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ae_grpc import Limits, LocalEvaluator, Task, failure_of, scores_of
from ae_grpc.api.scores import insights_of
from ae_grpc.evaluation.result_file import read_report
from ae_grpc.evaluation.screening import objection
from tests.support.evaluating import evaluate, program, write
from tests.support.loop import eventually
from tests.support.processes import is_alive
from tests.support.samples import SEED_TEXT, write_task


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            "import os, signal; os.kill(os.getpid(), signal.SIGSEGV)",
            "crash: killed by a signal (Segm",
        ),
        ("import sys; sys.exit(0)", "no result: the evaluator exited with status 0"),
        ("x = bytearray(10**13)", "memory"),
        ("1 / 0", "crash: the evaluator exited with status 1"),
        ("x = float('nan')", "bad score: score is nan"),
        ("x = -float('inf')", "bad score: score is -inf"),
        ("x = 1e39", "bad score: score is inf as a 32-bit float"),
        ("x = 10 ** 400", "bad score: score is inf"),
        ("x = None", "bad score: score is null"),
        ("x = True", "bad score: score is true"),
        ("x = 'fast'", 'bad score: score is "fast"'),
        ("x = [1, 2]", "bad score: score is [1.0, 2.0]"),
        ("x = -1e12", "failed: the evaluator gave score the penalty"),
        ("import sys; open(sys.argv[2], 'w').write('{\"sco'); sys.exit()", "tampering"),
    ],
)
def test_a_failure_says_why(task, code, reason):
    evaluation = evaluate(task, code)
    assert failure_of(evaluation).startswith(reason)
    assert scores_of(evaluation) == {}


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("while True: pass", "timeout: no result after 2 s"),
        ("y = []\nwhile True: y.append(b'y' * 2**20)", "memory: it used more than 200 MiB"),
        (
            "import os, time\nos.fork(); os.fork(); y = b'y' * 80 * 2**20; time.sleep(99)",
            "memory: it used more than 200 MiB",
        ),
        ("open('y', 'wb').write(bytes(2 * 2**20))", "file size"),
        ("import os; os.makedirs('a/b'); os.chmod('a', 0); os.abort()", "crash"),
        ("import os\nfor _ in range(1500): os.mkdir('a'); os.chdir('a')\nos.abort()", "crash"),
    ],
)
@pytest.mark.parametrize("sandbox", [True, False])
def test_a_candidate_past_a_limit_is_killed_and_the_next_one_runs(task, code, reason, sandbox):
    timeout = 2 if reason.startswith("timeout") else 30  # A busy machine is slow to give memory.
    limits = Limits(timeout=timeout, memory_mb=200, file_mb=1, sandbox=sandbox)
    with LocalEvaluator(Task.load(task), limits) as local:
        assert failure_of(asyncio.run(local.evaluate(program(code)))).startswith(reason)
        clean = program("import os; x = len(os.listdir())")
        assert scores_of(asyncio.run(local.evaluate(clean))) == {"score": 3}


@pytest.mark.parametrize("writes", [True, False])
def test_a_library_gets_its_bytecode_as_in_the_worker_and_a_candidate_writes_none(
    task, tmp_path, monkeypatch, writes
):
    write(tmp_path, {"lib/preloaded.py": ""})
    write(task, {"evaluator.py": "import preloaded\n" + (task / "evaluator.py").read_text()})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "lib"))
    monkeypatch.setattr("sys.dont_write_bytecode", not writes)
    code = """import os, sys
assert sys.dont_write_bytecode and os.environ["PYTHONDONTWRITEBYTECODE"]
assert "LD_BIND_NOW" not in os.environ"""
    assert not failure_of(evaluate(task, code, sandbox=False))
    assert (tmp_path / "lib/__pycache__").exists() == writes


def test_an_evaluator_that_has_warmed_up_uses_those_processes_and_ends_them(task):
    before = {*psutil.Process().children()}
    with LocalEvaluator(Task.load(task)) as local:
        local.warm_up()
        (keeper,) = {*psutil.Process().children()} - before
        eventually(lambda: len(keeper.children(recursive=True)) >= 3)
        assert scores_of(asyncio.run(local.evaluate(program()))) == {"score": 2}
        assert {*psutil.Process().children()} - before == {keeper}
    assert not is_alive(keeper.pid)


def test_workers_share_the_cores(task):
    threads = program("import os; x = int(os.environ['OPENBLAS_NUM_THREADS'])")
    cores = len(os.sched_getaffinity(0))
    for workers, each in ((1, cores), (6 * cores, 1)):
        with LocalEvaluator(Task.load(task), workers=workers) as local:
            assert scores_of(asyncio.run(local.evaluate(threads))) == {"score": each}


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("y = eval('1')", "refused: initial_program.py adds eval"),
        (
            "y = \uff45xec; getattr(x, 'a'); getattr(x, 'b')",
            "refused: initial_program.py adds exec, getattr",
        ),
        ("from builtins import print", "refused: initial_program.py adds builtins"),
        ("().__class__.__base__.__subclasses__()", "refused"),
        ("def (", "syntax error: initial_program.py: invalid syntax (line 2)"),
        ("y = " + "-" * 100_000 + "1", "syntax error"),
        ("import re; re.compile('eval')  # exec\ngetattr(x, 'real')", ""),
    ],
    ids=range(7),
)
def test_a_candidate_may_use_only_the_tricks_that_the_seed_does(task, code, reason):
    (task / "initial_program.py").write_text(SEED_TEXT + "getattr(x, 'imag')\n")
    failure = failure_of(evaluate(task, code, screen=True))
    assert failure.startswith(reason) if reason else not failure


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("b = 2", "b = 3", ""),
        ("b = 2", "b = eval", "refused: a.py adds eval"),
        ("b = 2", "b = (", "syntax error: a.py: "),
        ("b = 2", "b = 2 2", "syntax error: a.py: invalid syntax (line 4)"),
        ("b = 2", "else:\n    b = 2", ""),
        ("b = 2", "    b = exec", "refused: a.py adds exec"),
        ("b = 2\ngetattr(a, 'real')", "getattr(a, 'imag')\nb = 2", ""),
        ("b = 2", "# coding: utf-7\nb = 1 +ACM-eval", "refused: a.py adds eval"),
        ("a = 1", "# coding: utf-7\na = 1", "refused: a.py adds exec"),
        ("d = ev", "d = eval", "refused: a.py adds eval"),
        ("'''\neval\n'''", "1\neval\n", "refused: a.py adds eval"),
    ],
)
def test_a_change_is_screened_as_it_reads_among_the_statements_that_stay(old, new, reason):
    seed = (
        "a = 1\nif a:\n    pass\nb = 2\ngetattr(a, 'real')\ns = '''\neval\n'''\n#+AAo-exec\nd = ev"
    )
    texts = seed.replace(old, new), seed
    found = objection(*(program(files={"a.py": each}).content for each in texts))
    assert found.startswith(reason) if reason else not found


def test_a_background_process_neither_delays_the_score_nor_survives(task):
    code = "import subprocess; x = subprocess.Popen(['sleep', '1000'], start_new_session=True).pid"
    pid = int(scores_of(evaluate(task, code))["score"])
    assert not is_alive(pid)


def test_only_the_end_of_long_output_is_kept(task):
    flood = "import sys\nfor _ in range(200): sys.stdout.write('y' * 2**20)\nsys.stdout.flush()\n"
    assert scores_of(evaluate(task, flood)) == {"score": 2}
    ((_, output),) = insights_of(evaluate(task, flood + "raise KeyError('the cause')"))
    assert output.endswith("KeyError: 'the cause'")
    assert len(output) <= 2000


def test_the_evaluator_imports_the_candidate_and_finds_its_neighbours(task):
    (task / "data").mkdir()
    (task / "data" / "large.bin").write_bytes(bytes(2_000_000))
    (task / "helper.py").write_text("from initial_program import x")
    write_task(
        task, "import helper\nresult = {'score': helper.x + os.path.getsize('data/large.bin')}"
    )
    assert scores_of(evaluate(task)) == {"score": 2_000_002}


def test_a_candidate_works_on_a_copy_that_is_removed(task):
    write_task(task, "result['insights'] = [{'label': 'at', 'text': os.getcwd()}]")
    ((_, workspace),) = insights_of(
        evaluate(task, "open('problem_description.md', 'w').write('no')")
    )
    assert (task / "problem_description.md").read_text() == "Make x large.\n"
    assert not os.path.exists(workspace)  # noqa: PTH110


def test_a_candidate_gets_no_secrets_from_the_environment_or_dotfiles(task, monkeypatch):
    monkeypatch.setenv("AE_PROXY_TOKEN", "secret")
    (task / ".env").write_text("KEY=secret")
    code = "import os; seen = [*os.environ, *os.listdir()]\n"
    code += "x = sum(name.startswith(('AE_', 'GOOGLE_', '.env')) for name in seen)"
    assert scores_of(evaluate(task, code)) == {"score": 0}


@pytest.mark.parametrize(
    "paths",
    [
        [],
        ["../x"],
        ["/x"],
        ["a/../../x"],
        ["evaluator.py"],
        ["evaluator.py/x"],
        ["a", "a/b"],
        ["é" * 200],
    ],
)
def test_files_that_cannot_be_laid_out_are_a_failure(task, paths):
    evaluation = evaluate(task, files=dict.fromkeys(paths, SEED_TEXT))
    assert failure_of(evaluation).startswith("bad files")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_metric_and_insight_is_kept(encoding):
    scores = [{"metric": name, "score": n} for n, name in enumerate(["a", "é", "c"])]
    report = {"scores": scores, "insights": [{"label": "l", "text": "one\r\ntwo\x1b[0m"}]}
    evaluation = read_report(json.dumps(report, ensure_ascii=False).encode(encoding))
    assert scores_of(evaluation) == {"a": 0, "é": 1, "c": 2}
    assert insights_of(evaluation) == [("l", "one\ntwo\\x1b[0m")]


keys = st.sampled_from(["score", "scores", "metric", "insights", "label", "text"])
documents = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=12) | st.dictionaries(keys, inner),
)


@given(st.dictionaries(keys, documents))
def test_any_report_gives_real_scores_or_a_reason(document):
    evaluation = read_report(json.dumps(document).encode())
    assert bool(scores_of(evaluation)) != bool(failure_of(evaluation))
    assert len(evaluation.insights.insights) <= 10


@pytest.mark.parametrize(
    ("report", "reason"),
    [
        ({"score": 9, "error": "wrong answer"}, "failed: wrong answer"),
        ({"scores": [{"metric": "a", "score": 9}], "error": "wrong"}, "failed: wrong"),
        ({"a": 9, "insights": {"error": "wrong"}}, "failed: wrong"),
        ({"score": 9, "artifacts": {"error": "wrong"}}, "failed: wrong"),
        ({"score": 9, "error": ""}, ""),
        ({"score": 9, "error": None}, ""),
        ({"error": 0.5}, ""),
    ],
)
def test_a_reported_error_is_a_failure_whatever_the_score(report, reason):
    assert failure_of(read_report(json.dumps(report).encode())) == reason
