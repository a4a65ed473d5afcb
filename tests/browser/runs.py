"""Runs to look at, with markup wherever a user or a model can put text."""

from types import SimpleNamespace

from ae_grpc import make_evaluation, make_failure
from ae_grpc import v1alpha as pb
from ae_grpc.results.lookup import nickname
from tests.support import samples
from tests.support.samples import evaluate_all

HOSTILE = "</script><img src=x onerror=document.title='run'><b>a[i]</b>"
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 2\n    x = 1 / 0\n' + "=" * 200
FILLER = "".join(f"def f{n}(): return 'line {n}'\n" for n in range(20))
SEED = pb.AlphaEvolveProgramContent(
    files=[{"path": "a.py", "content": f"# {HOSTILE}\n{samples.SEED_TEXT}{FILLER}"}]
)


def scores(first, second=0, third=0):
    insights = [(HOSTILE, HOSTILE), ("log", TRACEBACK), ("note", f"needle {first} {second}")]
    return make_evaluation({"a": first, HOSTILE: second, "c": third}, insights)


def launch(client, title=HOSTILE, **options):
    config = samples.config(200, concurrency=1)
    config.title = title
    return client.launch_experiment(config, SEED, scores(1, 1, 1), **options).experiment


def a_run(client):
    """Each of six candidates beats the last, and two more fail."""
    name = launch(client)
    programs = evaluate_all(client, name, *(scores(n, 9 - n, n) for n in range(2, 8)))
    failures = evaluate_all(client, name, *[make_failure(f"crash: {HOSTILE}\n{TRACEBACK}")] * 2)
    return SimpleNamespace(name=name, programs=programs, best=programs[-1], failures=failures)


def nick(program):
    return nickname(program.name)


def x_line(program):
    return next(e for e in program.content.files[0].content.splitlines() if e.startswith("x ="))
