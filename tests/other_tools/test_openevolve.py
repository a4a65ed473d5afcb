"""Folders made for OpenEvolve."""

import os
import pickle
import pty
import re

import pytest

from ae_grpc import Task
from ae_grpc.api.rules import DEFAULT_PROBLEM
from ae_grpc.api.scores import insights_of
from ae_grpc.errors import TaskError
from tests.support.evaluating import evaluate, scores, write
from tests.support.samples import SEED_TEXT

KEY = "sk-in-the-file"
EVALUATOR = """\
import runpy
def evaluate_stage1(path): return {"combined_score": runpy.run_path(path)["x"]}
def evaluate_stage2(path, factor=1): return {"combined_score": runpy.run_path(path)["x"] * factor}
def evaluate(path, factor=1): return {"combined_score": -factor}
"""
CONFIG = f"""\
max_iterations: 5000
llm:
  api_base: URL
  api_key: {KEY}
  primary_model: small
  primary_model_weight: 0.8
  secondary_model: large
  temperature: 0.5
  top_p: 0.9
prompt:
  system_message: |
    Make x lärge, between
    # EVOLVE-BLOCK-START
    and its end.
database:
  num_islands: 3
evaluator:
  timeout: 20
  cascade_thresholds: [1e0]
  evaluator_args: {{factor: 10}}
"""


@pytest.fixture
def folder(tmp_path):
    files = {"initial_program.py": SEED_TEXT, "evaluator.py": EVALUATOR, "config.yaml": CONFIG}
    return write(tmp_path / "task", files)


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        ("config.yaml", {}),
        ("config.yaml", {"newline": "\r"}),
        ("Config.YML", {"encoding": "utf-8-sig", "newline": "\r\n"}),
    ],
)
def test_the_config_is_used_and_what_is_not_is_listed(folder, name, saved):
    (folder / "config.yaml").unlink()
    (folder / name).write_text(CONFIG, **saved)
    task = Task.load(folder)
    assert task.config.problem_description.startswith("Make x lärge, between\n# EVOLVE")
    assert task.settings.timeout == 40  # For two stages.
    assert f"Not used from {name}: max_iterations, llm.top_p, database." in task.notices
    assert [each.path for each in task.seed.files] == ["initial_program.py"]
    assert task.folder_model().models == [
        {"name": "small", "weight": 0.8, "temperature": 0.5},
        {"name": "large", "weight": 0.2, "temperature": 0.5},
    ]
    assert KEY.encode() not in pickle.dumps(task)


def test_the_tasks_own_settings_and_the_command_line_come_first(folder):
    write(folder, {"experiment.toml": "timeout = 7", "problem_description.md": "Ours."})
    task = Task.load(folder)
    assert (task.config.problem_description, task.settings.timeout) == ("Ours.", 7)
    assert re.search("Not used.*prompt, .*evaluator.timeout", task.notices[1])
    slow = evaluate(folder, "import time; time.sleep(60)", timeout=0.3, protection="separated")
    assert "no result after 0.3 s" in str(slow)


def test_its_timeout_and_arguments_reach_the_evaluator(folder):
    assert scores(folder) == {"combined_score": 20}
    write(folder, {"config.yaml": "evaluator:\n  timeout: 0.3\n  cascade_evaluation: false"})
    write(folder, {"evaluator.py": "import time\ndef evaluate(path): time.sleep(60)"})
    assert "no result after 0.3 s" in str(evaluate(folder, timeout=None, protection="separated"))


def test_a_task_can_go_without_the_file_and_the_stages(folder):
    write(folder, {"experiment.toml": 'openevolve_config = ""\ncascade = false'})
    task = Task.load(folder)
    assert (task.config.problem_description, task.notices) == (DEFAULT_PROBLEM, ())
    assert len(task.essence()["evaluator"]) == 5  # What a run from before cascades has stored.
    assert scores(folder) == {"combined_score": -1}


def test_a_config_with_another_name_is_pointed_out_and_can_be_chosen(folder):
    (folder / "config.yaml").unlink()
    task = Task.load(write(folder, {"configs/a.yaml": CONFIG.replace(KEY, "")}))
    assert 'openevolve_config = "configs/a.yaml"' in task.notices[0]
    assert len(task.seed.files) == 1
    write(folder, {"experiment.toml": 'openevolve_config = "configs/a.yaml"'})
    assert Task.load(folder).settings.timeout == 40


def test_a_config_of_the_tasks_own_is_left_alone(task):
    assert not Task.load(write(task, {"config.yaml": "evaluator: {timeout: 1}"})).settings.timeout
    seed = SEED_TEXT.replace("x = 1.5", "llm: {temperature: 0.5}")
    loaded = Task.load(write(task, {"config.yaml": seed, "evaluator.py": "evaluate = max"}))
    assert ([each.path for each in loaded.seed.files][1:], loaded.notices) == (["config.yaml"], ())


@pytest.mark.parametrize(
    ("prompt", "problem", "context"),
    [
        ("{system_message: ours, template_dir: templates}", "From a template.", ""),
        ("{system_message: answers, template_dir: private}", DEFAULT_PROBLEM, ""),
        ("{system_message: outside, template_dir: ..}", DEFAULT_PROBLEM, ""),
        ("{system_message: system_message}", DEFAULT_PROBLEM, ""),
        (f"{{system_message: {'ab ' * 2000}}}", DEFAULT_PROBLEM, ("ab " * 2000).strip()),
    ],
    ids=range(5),
)
def test_a_prompt_may_be_long_or_a_template_within_the_task(folder, prompt, problem, context):
    names = ("templates/ours.txt", "private/answers.txt", "../outside.txt")
    write(folder, {"config.yaml": f"prompt: {prompt}"} | dict.fromkeys(names, "From a template."))
    config = Task.load(folder).config
    assert (config.problem_description, config.generation_settings.context) == (problem, context)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"llm:\n  api_key: {KEY}: [", "line 2 is not valid YAML"),
        ("evaluator: {timeout: soon}", "evaluator.timeout must be a duration"),
        ("evaluator: {cascade_thresholds: 0.5}", "cascade_thresholds must be a list of numbers"),
        ("evaluator: {}\nprompt: Hello", "prompt must be a mapping"),
        (f"llm: {{models: [{{api_key: {KEY}}}]}}", "each model needs a name"),
        ("llm: !!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
def test_a_mistake_is_named_without_the_key(folder, text, message):
    with pytest.raises(TaskError, match=message) as caught:
        Task.load(write(folder, {"config.yaml": text}))
    assert KEY not in str(caught.value)


@pytest.mark.parametrize("protection", ["separated", "tamper-checked"])
def test_no_key_is_in_the_sandbox_but_the_other_settings_are(folder, protection, monkeypatch):
    monkeypatch.setenv("THE_KEY", KEY)
    others = {
        "configs/alias.yml": f"mine: &k {KEY}\nllm: {{models: [{{api_key: *k}}]}}",
        "old.yaml": f"llm:\n  # api_key: {KEY}\n  api_key: ${{THE_KEY}}",
        "broken.yaml": f"llm: [\n  api_key: {KEY}",
    }
    evaluator = """import runpy
def evaluate(path, factor): return {"score": 1, "seen": runpy.run_path(path)["seen"]}"""
    write(folder, others | {"evaluator.py": evaluator})
    code = f"""import glob, os
seen = os.environ.get("THE_KEY", "")
for name in (n for top in (".", "{folder}") for n in glob.glob(top + "/**/*.y*ml", recursive=True)):
    try: seen += open(name).read()
    except OSError: pass"""
    seen = dict(insights_of(evaluate(folder, code, protection=protection)))["seen"]
    assert "num_islands: 3" in seen
    assert KEY not in seen


def test_the_user_can_open_the_config_as_it_is(folder):
    evaluator = "def evaluate(p, factor): return {'score': 1, 'seen': open('config.yaml').read()}"
    write(folder, {"evaluator.py": evaluator})
    opened = evaluate(folder, allow_read=[folder / "config.yaml"], protection="separated")
    assert insights_of(opened) == [("seen", CONFIG)]


def test_a_config_with_a_key_cannot_be_listed_in_the_seed(folder):
    with pytest.raises(TaskError, match="credential"):
        Task.load(write(folder, {"experiment.toml": "files = ['config.yaml']"}))


class TestTheFoldersModel:
    @pytest.fixture(autouse=True)
    def _set_up(self, folder, model, ae, monkeypatch):
        write(folder, {"config.yaml": CONFIG.replace("URL", model.url)})
        monkeypatch.setenv("OPENAI_API_KEY", "not-for-it")
        self.command = "run", folder, "--max-programs", 3, "--protection", "separated"

    def answer(self, ae, answer, *options):
        ours, theirs = pty.openpty()
        os.write(ours, answer.encode())
        try:
            ae.finish(ae.start(*self.command, *options, stdin=theirs))
        finally:
            os.close(ours)
            os.close(theirs)

    def test_it_is_used_once_a_person_agrees(self, ae, model):
        self.answer(ae, "y\n")
        assert re.search(f"{model.url}.* the key in config.yaml", ae.stderr)
        assert model.keys == {f"Bearer {KEY}"}
        assert {each["model"] for each in model.requests} <= {"small", "large"}
        assert "Make x lärge" in model.prompts[0]
        assert KEY not in f"{model.requests}{ae.stdout}{ae.stderr}"

    def test_a_variable_is_named_and_the_command_line_names_the_model(
        self, ae, model, folder, monkeypatch
    ):
        monkeypatch.setenv("THE_KEY", "from-the-variable")
        write(folder, {"config.yaml": CONFIG.replace("URL", model.url).replace(KEY, "${THE_KEY}")})
        self.answer(ae, "y\n", "--model", "mine")
        assert "the key in your variable THE_KEY" in ae.stderr
        assert (model.keys, model.requests[0]["model"]) == ({"Bearer from-the-variable"}, "mine")

    @pytest.mark.parametrize(("answer", "options"), [("\n", []), ("y\n", ["--yes"]), ("", [])])
    def test_otherwise_it_gets_nothing(self, ae, model, answer, options):
        self.answer(ae, answer, *options) if answer else ae(*self.command)
        assert "with the generator built-in" in ae.stderr
        assert not model.requests

    def test_the_users_own_endpoint_gets_the_models_names_and_not_the_key(self, ae, model):
        ae(*self.command, "--model-url", model.url)
        assert model.keys == {None}
        assert {each["model"] for each in model.requests} <= {"small", "large"}

    @pytest.mark.parametrize("by_variable", [False, True])
    def test_the_users_models_file_is_not_replaced(
        self, ae, model, tmp_path, monkeypatch, by_variable
    ):
        (file := tmp_path / "models.toml").write_text(f"[[models]]\nname='mine'\nurl='{model.url}'")
        if by_variable:
            monkeypatch.setenv("AE_MODELS_FILE", str(file))
        self.answer(ae, "y\n", *[] if by_variable else ["--models-file", file])
        assert "names the endpoint" not in ae.stderr
        assert (model.keys, {each["model"] for each in model.requests}) == ({None}, {"mine"})

    def test_a_shared_proxy_gets_neither(self, ae, model, proxy, use_proxy):
        use_proxy(proxy)
        ae("--project", "p", *self.command)
        assert "The model in config.yaml is not used" in ae.stderr
        assert "Google may refuse" not in ae.stderr
        assert not model.requests


def test_the_stages_hold_for_verify_and_a_change_to_them_is_noticed(folder, ae):
    write(folder, {"holdout.py": EVALUATOR.replace("-factor", "len(open(path).read())")})
    command = "run", folder, "--max-programs", 30, "--holdout", "holdout.py", "--random-seed", 1
    run = ae.json(*command, "--max-iterations", 10)
    assert run["best_score"] > run["seed_score"] == 15
    assert "believes a number" in ae.stderr
    assert "15" in ae("results", "verify", run["experiment"], "--task-dir", folder)
    write(folder, {"experiment.toml": "cascade = [2]"})
    ae(*command, status=1)
    assert "with another evaluator" in ae.stderr
