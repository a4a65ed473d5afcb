"""Every try at writing a candidate is kept, and shown."""

import pytest
import requests

from ae_grpc import errors, make_failure
from ae_grpc import v1alpha as pb
from ae_grpc.api.generation import Generation
from tests.support import samples
from tests.support.model import rewrite
from tests.support.samples import evaluate_all, lease, score

Outcome = pb.Attempt.Outcome


@pytest.fixture
def run(start_proxy, use_proxy, model, no_tuning):
    proxy = use_proxy(start_proxy("local", {"generation": Generation(model.url, "m")}))
    model.script = ["No.\x1b[2J", rewrite("x = 7")]
    budget = pb.Budget(prices={"input": 1e4, "output": 1e5})
    config = samples.config(5, 1)
    name = proxy.client.launch_experiment(config, samples.SEED, score(-5), budget=budget).experiment
    first, *_ = evaluate_all(proxy.client, name, score(1), score(0), make_failure("crash: boom"))
    lease(proxy.client, name)
    return proxy, name, first


def test_each_is_kept_with_its_prompt_cost_and_outcome(run, model):
    proxy, name, first = run
    proxy.restart()
    attempts = [*proxy.client.list_attempts(name, page_size=2)]
    assert [Outcome.Name(each.outcome) for each in attempts] == [
        f"OUTCOME_{each}" for each in ("UNUSABLE", "GAIN", "NO_GAIN", "FAILED", "PENDING")
    ]
    sent = [[{"role": m.role, "content": m.content} for m in each.prompt] for each in attempts]
    assert sent == [each["messages"] for each in model.requests]
    assert [*proxy.client.list_attempts(name, first.name)] == attempts[:2]
    useless = attempts[0]
    assert (useless.reply, useless.parent_program) == ("No.\x1b[2J", first.parent_programs[0])
    assert useless.problem in attempts[1].prompt[-1].content
    assert (useless.generator, useless.input_tokens, useless.cost) == ("m", 100, pytest.approx(2))
    assert not any(e.prompt or e.reply for e in proxy.client.list_attempts(name, omit_text=True))
    with pytest.raises(errors.NotFoundError):
        proxy.client.summarize_attempts(name + "1")


def test_the_table_adds_them_up(run, ae):
    proxy, name, _ = run
    (record,) = proxy.client.summarize_attempts(name)
    counts = record.attempt_count, record.unusable_count, record.failed_count, record.gain_count
    assert (counts, record.gain, record.cost) == ((5, 1, 1, 1), 6, pytest.approx(10))
    row = ae("results", "models").splitlines()[-1]
    assert row.split()[:8] == ["m", "5", "1", "1", "1", "6", "550", "10.00"]


def test_program_show_and_the_dashboard_give_the_prompts_as_text(run, ae):
    _, _, first = run
    brief, full = ae("program", "show", first.name), ae("program", "show", first.name, "--prompts")
    assert brief.count("100 + 10 tokens, cost 2.00") == 2
    assert ("Make x large." in brief, "Make x large." in full) == (False, True)
    assert "I will try x = 7." in full
    assert "\x1b" not in full
    url = ae.start("dashboard").stdout.readline().strip()
    shown = requests.get(f"{url}api/attempts?program={first.name.rpartition('/')[2]}").json()
    assert "unusable" in shown[0]["headline"]
    assert shown[1]["transcript"][-1] == ["reply", rewrite("x = 7")]
