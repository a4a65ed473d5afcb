"""What only the live page does."""

import re

from playwright.sync_api import expect

import ae_grpc
from ae_grpc import v1alpha as pb
from ae_grpc.api.generation import Generation
from ae_grpc.api.tokens import ROLES
from ae_grpc.client.private_proxy import PrivateProxy
from ae_grpc.results.lookup import nickname
from tests.browser.runs import HOSTILE, launch, nick, scores, x_line
from tests.support import faults, samples
from tests.support.model import rewrite
from tests.support.samples import evaluate_all, lease, record


def dashboard(ae, *arguments):
    return ae.start("dashboard", *arguments).stdout.readline().strip()


def test_a_viewer_lists_compares_and_links_to_experiments(ae, proxy, use_proxy, page, monkeypatch):
    client = use_proxy(proxy).client
    token = client.create_token(pb.Token(id="viewer", role=ROLES["viewer"]))
    monkeypatch.setenv("AE_PROXY_TOKEN", token.secret)
    page.goto(dashboard(ae))
    expect(page.locator("#experiments")).to_contain_text("There are no experiments yet.")
    first = launch(client, "First", budget=pb.Budget(prices={"candidate": 2}))
    (ours,) = evaluate_all(client, first, scores(2))
    second = launch(client, "Second")
    *_, theirs = evaluate_all(client, second, scores(3), scores(4))
    rows = page.locator("#experiments tbody tr")
    expect(rows).to_have_text([re.compile(r"Second.*4a\+300%"), re.compile(r"First.*\+100%.*\.00")])
    for each in (first, second):
        page.get_by_label(f"Compare {nickname(each)}").check()
    page.get_by_role("link", name="Compare 2 runs").click()
    expect(page.locator("#overlay .steps")).to_have_count(2)
    expect(page.locator("#differences")).to_contain_text("titleFirstSecond")
    for label, axis in (("By tokens", "Tokens"), ("By time", "Seconds")):
        page.locator("#by").select_option(label=label)
        expect(page.locator("#overlay")).to_contain_text(axis)
    page.reload()
    expect(page.locator("#overlay")).to_contain_text("Seconds")
    page.locator("#overlay").focus()
    page.keyboard.press("End")
    page.keyboard.press("Enter")
    expect(page.locator("#program h2")).to_have_text(nick(theirs))
    page.locator("#against").fill(nick(ours))
    page.keyboard.press("Enter")
    expect(page.locator("#program .choices [aria-current]")).to_have_text(nick(ours))
    other = page.context.new_page()
    other.goto(page.url)
    expect(other.locator("#diff del")).to_have_text([x_line(ours)])
    page.go_back()
    page.go_back()
    expect(page.locator("h1")).to_have_text("Comparison")


def test_the_state_says_what_holds_a_run_up(proxy, client, google, serve, page):
    name = launch(client, budget=pb.Budget(max_tokens=10**6))
    page.goto(serve(proxy))
    state, notices = page.locator(".badge"), page.locator("#notices")
    expect(state).to_have_text("NO WORKERS")
    expect(page.locator("#figures")).to_contain_text("199 of 199 left")
    expect(page.locator("#figures")).to_contain_text("of 1,000,000 left")
    (program,) = lease(client, name, worker="the-worker")
    expect(state).to_have_text("RUNNING")
    expect(page.locator("#leases")).to_contain_text("the-worker")
    google.always("*", faults.refuse(503, "UNAVAILABLE", "Out of order."))
    record(client, program, scores(2))
    expect(state).to_have_text("HELD UP")
    expect(notices).to_contain_text("Out of order.")
    expect(page.locator("#undelivered")).to_contain_text("pending")
    google.heal()
    expect(page.locator("#program h2")).to_have_text(nick(program))
    client.stop_experiment(name)
    expect(state).to_have_text("STOPPED")
    expect(notices).to_contain_text("Stopped on request.")
    expect(page.locator("#undelivered")).to_have_count(0)


def test_it_recovers_when_the_proxy_comes_back(ae, proxy, use_proxy, run, page):
    use_proxy(proxy).stop()
    page.goto(dashboard(ae))
    expect(page.locator("#trouble")).to_contain_text("cannot be reached")
    proxy.start()
    expect(page.locator("#program h2")).to_have_text(nick(run.best))
    expect(page.locator("#trouble")).to_be_hidden()
    proxy.stop()
    expect(page.locator(".badge")).to_have_text("UNKNOWN")
    page.locator("#leaders").get_by_text(nick(run.programs[0])).click()
    expect(page.locator("#program")).to_contain_text("cannot be reached")
    proxy.start()
    expect(page.locator("#program h2")).to_have_text(nick(run.programs[0]))


def test_seven_tabs_update_and_ask_little_while_nothing_is_new(proxy, client, run, serve, page):
    url, tabs = serve(proxy), [page, *(page.context.new_page() for _ in range(6))]
    for each in tabs:
        each.goto(url)
    page.locator("#leaders a").last.focus()
    focused = page.evaluate("document.activeElement.textContent")
    (program,) = evaluate_all(client, run.name, scores(50))
    for each in tabs:
        expect(each.locator("#program h2")).to_have_text(nick(program))
        expect(each.locator("#leaders a").first).to_have_text(nick(program))
    assert page.evaluate("document.activeElement.textContent") == focused
    client.stop_experiment(run.name)
    expect(page.locator(".badge")).to_have_text("STOPPED")
    for _ in range(10):
        page.loads.clear()
        for _ in range(2):
            page.wait_for_event("request")
        if all("api/status" in each.url for each in page.loads):
            return
    raise AssertionError(f"It keeps asking for {page.loads}.")


def test_an_open_page_lets_a_run_with_a_model_start(ae, page, task, model):
    with ae_grpc.connect() as client:
        samples.launch(client)
    page.goto(dashboard(ae))
    expect(page.locator("h1")).to_have_text("Sample")
    assert PrivateProxy("local").stop()
    expect(page.locator("#trouble")).to_contain_text("cannot be reached")
    assert not PrivateProxy("local").folder.is_in_use()
    ae("experiment", "list")  # This starts one without a model, which the page then calls.
    expect(page.locator("#trouble")).to_be_hidden()
    ae("run", task, "--max-programs", 2, "--model-url", model.url, "--model", "tiny")
    page.get_by_role("link", name="All experiments").click()
    expect(page.locator("#experiments .badge").first).to_have_text("COMPLETED")


def test_a_model_has_its_row_and_a_program_its_prompt(page, start_proxy, serve, model, no_tuning):
    proxy = start_proxy("local", {"generation": Generation(model.url, "tiny")})
    model.script = [f"{HOSTILE}\n{rewrite('x = 7')}"]
    evaluate_all(proxy.client, samples.launch(proxy.client, concurrency=1), samples.score(1))
    page.goto(serve(proxy))
    expect(page.locator("#models tbody")).to_contain_text("tiny")
    page.locator(".attempt summary").click()
    expect(page.locator(".attempt")).to_contain_text("Make x large.")
    expect(page.locator(".attempt pre").last).to_contain_text(HOSTILE)
    assert page.locator("img, b").count() == 0
