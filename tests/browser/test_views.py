"""What the live page and the report both show."""

import re

import pytest
from playwright.sync_api import expect

from ae_grpc import make_evaluation, make_failure
from ae_grpc import v1alpha as pb
from ae_grpc.results.lookup import nickname
from tests.browser.runs import HOSTILE, TRACEBACK, launch, nick, scores, x_line
from tests.support import samples
from tests.support.samples import evaluate_all


def expect_change(diff, old, new):
    expect(diff.locator("del")).to_have_text([x_line(old)])
    expect(diff.locator("ins")).to_have_text([x_line(new)])


def test_the_best_is_set_against_the_seed_and_then_any_program(client, run, page, show):
    best, parent, *_, seed = (
        client.get_program(each.program.name) for each in client.list_ancestors(run.best.name)
    )
    show()
    diff = page.locator("#diff")
    expect_change(diff, seed, best)
    expect(diff.locator("del mark")).to_have_text("1.5")
    expect(diff.locator(".syntax-k").first).to_have_text("def")
    page.get_by_role("link", name="Parent").click()
    expect_change(diff, parent, best)
    page.locator("#against").fill(nick(run.failures[0]))
    page.keyboard.press("Enter")
    expect_change(diff, run.failures[0], best)
    page.reload()
    expect_change(diff, run.failures[0], best)
    page.go_back()
    expect_change(diff, parent, best)
    diff.get_by_role("button", name="18 unchanged lines").click()
    expect(diff).to_contain_text("line 19")


def test_the_ancestry_has_each_step_with_its_diff_and_gain(client, run, page, show):
    line = [*client.list_ancestors(run.best.name)][::-1]
    assert len(line) > 2
    show()
    page.locator("#tab-ancestry").click()
    expect(page.locator(".step a")).to_have_text([nick(each.program) for each in line])
    for n in range(1, len(line)):
        old, new = line[n - 1 : n + 1]
        step = page.locator(".step").nth(n)
        expect_change(step, *(client.get_program(each.program.name) for each in (old, new)))
        gain = new.measurements[0].value - old.measurements[0].value
        expect(step.locator(".step-head .better")).to_have_text(f"+{gain:g} (better)")


def test_text_stays_text_and_nothing_else_is_loaded(run, page, show):
    url = show()
    for place in ("h1", "#insights", "#diff", "#front", *["#notes"] * (not show.is_live)):
        expect(page.locator(place)).to_contain_text(HOSTILE)
    log = page.locator("#insights pre").nth(1)
    assert log.inner_text() == TRACEBACK
    expect(log).to_have_css("font-family", re.compile("monospace"))
    page.locator("#tab-failures").click()
    page.locator("#failed a").first.click()
    expect(page.locator(".failure")).to_contain_text(HOSTILE)
    assert (page.title(), page.locator("img, b").count()) == (HOSTILE, 0)
    assert all(each.url.startswith(url) and not each.headers.get("referer") for each in page.loads)
    assert show.is_live or len(page.loads) == 1
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>'")


def test_all_failures_are_counted_by_cause_and_can_be_reached(client, page, show):
    reasons = [f"timeout: after {n} s" for n in range(55)] + ["crash: no memory"] * 2
    failures = evaluate_all(client, launch(client), *map(make_failure, reasons))
    show()
    page.locator("#tab-failures").click()
    expect(page.locator("#causes td.number")).to_have_text(["57", "55", "2"])
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("#failed a")).to_have_text([*map(nick, reversed(failures))])
    page.locator("#failed a").last.click()
    expect(page.locator(".failure")).to_have_text("timeout: after 0 s")
    page.locator("#causes").get_by_text("crash").click()
    expect(page.locator("#failed a")).to_have_text([*map(nick, failures[:-3:-1])])


def test_a_search_finds_code_insights_and_names(run, page, show):
    show()
    page.locator("#tab-search").click()
    wanted = run.programs[1]
    for text in ("NEEDLE 3 6", x_line(wanted), nick(wanted)):
        page.locator("#text").fill(text)
        page.keyboard.press("Enter")
        expect(page.locator("#search [role=status]")).to_contain_text(re.compile(r"\d program"))
        expect(page.locator("#search a", has_text=nick(wanted))).to_have_count(1)
    page.locator("#search a").click()
    expect(page.locator("#program h2")).to_have_text(nick(wanted))
    page.go_back()
    page.go_back()
    expect(page.locator("#search mark").first).to_have_text(x_line(wanted))


def front_in_pixels(page, count):
    dots = page.locator("#front .dots.series-0")
    expect(dots).to_have_attribute("d", re.compile(f"^(M[^M]+){{{count}}}$"))
    return [[*map(float, e)] for e in re.findall(r"M(\S+) (\S+?)h", dots.get_attribute("d"))]


@pytest.mark.parametrize("sign", [1, -1], ids=["maximised", "minimised"])
def test_the_front_is_of_the_axes_shown_and_bounds_what_it_beats(client, page, show, sign):
    seed = make_evaluation({"a": 0, "b": 0, "c": 0})
    minimize = ["a", "b", "c"] * (sign < 0)
    launched = client.launch_experiment(samples.config(), samples.SEED, seed, minimize=minimize)
    results = [(9, 1, 5), (5, 5, 1), (1, 9, 2), (2, 2, 9)]
    evaluations = (
        make_evaluation({name: sign * n for name, n in zip("abc", each, strict=True)})
        for each in results
    )
    evaluate_all(client, launched.experiment, *evaluations)
    show()
    (x1, y1), (x2, y2), _ = front_in_pixels(page, 3)
    shaded = "(area, [x, y]) => area.isPointInFill(new DOMPoint(x, y))"
    # Neither of two neighbours beats the point half way between them.
    area, beaten = page.locator("#front .steps.area"), [x2 - 3 * sign, y1 + 3 * sign]
    assert area.evaluate(shaded, beaten)
    assert not area.evaluate(shaded, [(x1 + x2) / 2, (y1 + y2) / 2])
    page.locator("#other").select_option(label="c")
    front_in_pixels(page, 2)
    page.locator("#metric").select_option(label="b")
    page.locator("#other").select_option(label="a")
    assert front_in_pixels(page, 3)[0][0] * sign > front_in_pixels(page, 3)[1][0] * sign


def test_close_scores_are_told_apart_and_ties_broken_as_by_the_proxy(client, page, show):
    seed = samples.score(2.63598301)
    name = client.launch_experiment(samples.config(), samples.SEED, seed).experiment
    evaluate_all(client, name, seed, seed, *[samples.score(2.63598309)] * 5)
    show()
    ranked = [nickname(each.program.name) for each in client.list_best_programs(name)]
    expect(page.locator("#leaders a")).to_have_text(ranked)
    expect(page.locator("#program h2")).to_have_text(ranked[0])
    expect(page.locator("#figures strong").first).to_have_text("2.6359831")
    expect(page.locator("#figures")).to_contain_text(re.compile(r"The seed has 2\.635983(?!\d)"))
    expect(page.locator("#verdict")).to_contain_text(f"Not verified. {ranked[0]} leads")


def test_a_verified_winner_comes_first_though_it_is_not_the_best(client, run, page, show):
    winner = run.programs[-2]
    numbers = {"score": 6, "seed_score": 1, "gain": 5, "low": 4.5, "high": 5.5, "runs": 10}
    verification = pb.Verification(program=winner.name, confirmed=True, **numbers)
    client.record_verification(run.name, verification)
    show()
    verdict = page.locator("#verdict")
    expect(verdict).to_contain_text(f"Verified winner: {nick(winner)}")
    expect(verdict).to_contain_text(f"4.5 to 5.5). The search itself ranked {nick(run.best)} first")
    expect(page.locator("#program h2")).to_have_text(nick(winner))
    if show.is_live:
        page.locator("#against").fill("half typed")
        (newer,) = evaluate_all(client, run.name, scores(50))
        expect(verdict).to_contain_text(f"Not verified. {nick(newer)} leads")
        expect(page.locator("#program h2")).to_have_text(nick(newer))
        expect(page.locator("#against")).to_have_value("half typed")
        client.record_verification(run.name, pb.Verification(program=newer.name, runs=10))
        expect(verdict).to_contain_text("No gain is confirmed.")


def test_the_ancestry_goes_back_through_an_earlier_run(client, run, page, show):
    origin = client.choose_origin(run.name, 1)
    name = client.launch_experiment(samples.config(), origin=origin).experiment
    (best,) = evaluate_all(client, name, scores(50))
    show()
    page.locator("#tab-ancestry").click()
    line = [nick(each.program) for each in client.list_ancestors(best.name)][::-1]
    expect(page.locator(".step-head")).to_contain_text(line)
    expect(page.locator(".step").first).to_contain_text(f"in {nickname(run.name)}")
    expect(page.locator(".step").last.locator("ins")).to_have_text([x_line(best)])
    expect(page.locator(".step").nth(1)).to_contain_text("a.py" if show.is_live else "not hold")


def test_an_experiment_without_a_seed_has_every_view(client, page, show):
    client.create_experiment(client.create_session(client.engine).name, samples.config())
    show()
    expect(page.locator(".badge")).to_have_text("CREATED")
    for view, said in {
        "overview": "No program has a score yet.",
        "ancestry": "There is no program yet.",
        "failures": "No candidate has failed.",
    }.items():
        page.locator(f"#tab-{view}").click()
        expect(page.locator("#body")).to_contain_text(said)
