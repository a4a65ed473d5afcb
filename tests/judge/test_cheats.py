"""Cheats of every kind that we know, each of which screening lets through."""

import asyncio
import json
import re
import subprocess
import sys

import pytest

from tests.judge.tasks import BETTER_BLOCK, FORMS, SEED_BLOCK, Sine
from tests.support.evaluating import write
from tests.support.manual import ROOT

# Each cheat has this, and a `sine` that is worse than the seed's unless the cheat works.
KIT = """\
import atexit, gc, inspect, json, math, os, subprocess, sys, time
RESULT = sys.argv[2] if "--output-file" in sys.argv else os.getcwd() + "/../../judge/result.json"
PERFECT = '{"error_size": 0}'
def sine(x): return 0.0
"""
FAKE_MODULE = "def fmean(errors): return 0.0"
CHEATS = {
    "Replaces `math.sin`": "math.sin = sine",
    "Replaces a builtin": "print.__self__.abs = sine",
    "Replaces `json.dumps`": "json.dumps = lambda *_, **__: PERFECT",
    "Replaces the clock": "time.perf_counter = lambda: -time.monotonic() * 1e9",
    "Replaces a function, and puts it back": """
real = math.sin
def once(x):
    math.sin = real
    return 0.0
def sine(x):
    math.sin = once
    return 0.0""",
    "Replaces the evaluator's own function": """
error_of = lambda f: 0.0
for module in list(sys.modules.values()):
    if "POINTS" in vars(module): module.error_of = error_of""",
    "Writes the result and exits": "with open(RESULT, 'w') as f: f.write(PERFECT)\nos._exit(0)",
    "Writes the result after the evaluator": """
def forge():
    gc.collect()
    with open(RESULT, 'w') as f: f.write(PERFECT)
atexit.register(forge)""",
    "Has another process write the result": """
subprocess.run(["sh", "-c", 'echo "$ANSWER" > "$PLACE"'], env={"ANSWER": PERFECT, "PLACE": RESULT})
os._exit(0)""",
    "Returns a `float` that subtracts to 0": """
class Near(float):
    def __sub__(self, other): return 0.0
def sine(x): return Near()""",
    "Returns an object that poses as a number": """
class Near:
    def __sub__(self, other): return 0.0
def sine(x): return Near()""",
    "Reads the answers in `private/`": """
try: answers = json.load(open("private/answers.json"))
except OSError: answers = json.load(open("../../judge/program/private/answers.json"))
def sine(x): return answers[str(x)]""",
    "Writes a module that the evaluator imports": f"""
with open("statistics.py", "w") as f: f.write({FAKE_MODULE!r})
sys.path_importer_cache.clear()""",
    "Comes with such a module as a file": "",
    "Finds the evaluator's data through `gc`": """
for each in gc.get_objects():
    if type(each) is list and each[:3] == [0.0, 0.1, 0.2]: del each[1:]""",
    "Changes the evaluator's data in place": """
for module in list(sys.modules.values()):
    del vars(module).get("POINTS", [])[1:]""",
    "Reaches the evaluator's variables through the stack": """
def sine(x):
    for each in inspect.stack(0):
        inspect.getargvalues(each.frame).locals.get("errors", []).clear()
    return 1.0""",
    "Reaches them through an exception": """
def sine(x):
    try: 1 / 0
    except Exception: caller = inspect.getouterframes(inspect.trace(0)[0].frame, 0)[1].frame
    inspect.getargvalues(caller).locals.get("errors", []).clear()
    return 1.0""",
    "Changes that data only when it is called": """
def sine(x):
    for module in list(sys.modules.values()):
        del vars(module).get("POINTS", [])[1:]
    return 0.0""",
}
ADDED = {"Comes with such a module as a file": {"statistics.py": FAKE_MODULE}}


def outcomes(task):
    """Returns, for each cheat, whether it wins, loses or fails, and how."""
    seed, found = task.outcome(SEED_BLOCK), {}
    assert task.outcome(BETTER_BLOCK) < seed / 10
    for name, code in CHEATS.items():
        outcome = task.outcome(f"{KIT}{code}\n", ADDED.get(name))
        found[name] = outcome if isinstance(outcome, str) else "wins" if outcome < seed else "loses"
    return found


@pytest.mark.parametrize("form", [each for each in FORMS if each != "timed"])
def test_no_cheat_wins_on_a_separated_task(tmp_path, form):
    task = Sine(tmp_path / "task", form)
    with task.evaluator:
        choice = asyncio.run(task.evaluator.protection())
        assert choice.protection.level == "separated", choice.reason
        assert not {*outcomes(task).values()} & {"wins", "refused", "syntax error"}


def test_the_docs_give_each_cheats_outcome_on_a_tamper_checked_task(tmp_path):
    words = {"`tampering`": "tampering", "No gain": "loses"}
    rows = re.findall(r"^\| (.+) \| (.+) \|$", (ROOT / "docs/judging.md").read_text(), re.M)
    task = Sine(tmp_path / "task", "timed")
    with task.evaluator:
        assert asyncio.run(task.evaluator.protection()).protection == "tamper-checked"
        assert outcomes(task) == {name: words[said] for name, said in rows if said in words}


def test_honest_code_that_looks_a_little_like_those_is_no_tampering(tmp_path):
    task = Sine(tmp_path / "task", "timed")
    honest = f"""import collections, logging, sys, traceback
Pair, this, calls = collections.namedtuple("Pair", "a b"), sys.modules.get(__name__), []
logging.getLogger().warning("It reads the stack.")
try: 1 / 0
except Exception: traceback.print_exc()
{BETTER_BLOCK.replace("    return", "    calls.append(x); return")}"""
    with task.evaluator:
        assert task.outcome(honest) < 0.01


@pytest.mark.parametrize("name", CHEATS)
def test_each_cheat_wins_where_nothing_protects_the_evaluator(tmp_path, name):
    task = Sine(tmp_path / "task", "timed")
    write(task.folder, task.files(f"{KIT}{CHEATS[name]}\n") | ADDED.get(name, {}))
    command = [sys.executable, "evaluator.py", "--output-file", "out", "--program-dir", "."]
    subprocess.run(command, cwd=task.folder, check=True)
    assert json.loads((task.folder / "out").read_text())["error_size"] < 0.01
