"""One candidate in a real process."""

import asyncio
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ae_grpc import ScriptEvaluator, Task, failure_of, scores_of
from ae_grpc import v1alpha as pb
from ae_grpc.evaluation.report import read_report
from ae_grpc.scores import insights_of
from tests.support.loop import eventually
from tests.support.processes import is_alive
from tests.support.samples import SEED_TEXT, write_task


def evaluate(task, code="", *, files=None, timeout=60):
    files = {"initial_program.py": f"x = 2\n{code}"} if files is None else files
    program = pb.AlphaEvolveProgramContent(
        files=[{"path": p, "content": c} for p, c in files.items()]
    )
    return asyncio.run(ScriptEvaluator(Task.load(task), timeout=timeout).evaluate(program))


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            "import os, signal; os.kill(os.getpid(), signal.SIGSEGV)",
            "crash: killed by a signal (Segm",
        ),
        ("import sys; sys.exit(0)", "no result: the evaluator exited with status 0"),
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
        ("import sys; open(sys.argv[2], 'w').write('{\"sco'); sys.exit()", "bad result"),
    ],
)
def test_a_failure_says_why(task, code, reason):
    evaluation = evaluate(task, code)
    assert failure_of(evaluation).startswith(reason)
    assert scores_of(evaluation) == {}


def test_an_endless_loop_is_killed(task):
    assert (
        failure_of(evaluate(task, "while True: pass", timeout=0.5))
        == "timeout: no result after 0.5 s"
    )


def test_a_background_process_neither_delays_the_score_nor_survives(task):
    code = "import subprocess; x = subprocess.Popen(['sleep', '1000']).pid"
    pid = int(scores_of(evaluate(task, code))["score"])
    eventually(lambda: not is_alive(pid))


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
