"""Use by keyboard, on a phone and in the dark."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.runs import launch, nick

AXE = Path(__file__).with_name("node_modules") / "axe-core/axe.min.js"
FINDINGS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
  .filter(({ impact }) => ["serious", "critical"].includes(impact))
  .flatMap(({ id, nodes }) => nodes.map((node) => `${id}: ${node.html} ${node.failureSummary}`))"""


def check(page, ready):
    expect(page.locator(ready).first).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url
    assert page.evaluate(FINDINGS) == []


@pytest.mark.parametrize(("width", "scheme"), [(1400, "light"), (375, "dark")])
def test_every_view_fits_and_has_no_serious_finding(client, request, page, show, width, scheme):
    launch(client, "Another")
    request.getfixturevalue("run")
    page.set_viewport_size({"width": width, "height": 800})
    page.emulate_media(color_scheme=scheme)
    show()
    page.evaluate(AXE.read_text())
    check(page, "#front .dots")
    page.locator("#tab-ancestry").click()
    check(page, ".step .diff")
    page.locator("#tab-failures").click()
    page.locator("#failed a").first.click()
    expect(page.locator("#program h2")).to_be_in_viewport()
    check(page, ".failure")
    page.locator("#tab-search").click()
    page.locator("#text").fill("needle")
    page.keyboard.press("Enter")
    check(page, "#search mark")
    if show.is_live:
        page.get_by_role("link", name="All experiments").click()
        for n in range(2):
            page.get_by_role("checkbox").nth(n).check()
        check(page, "a.button")
        page.locator("a.button").click()
        check(page, "#overlay .dots")


def test_the_keyboard_reaches_a_chart_and_its_programs(run, page, show):
    show()
    expect(page.locator("#scores")).to_be_visible()
    for _ in range(20):
        if page.evaluate("document.activeElement.id") != "scores":
            page.keyboard.press("Tab")
    for key in ("Home", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#scores .tip")).to_contain_text(nick(run.programs[1]))
    page.keyboard.press("Enter")
    expect(page.locator("#program h2")).to_have_text(nick(run.programs[1]))
    expect(page.locator("#scores")).to_be_focused()


def test_a_pointer_chooses_a_program_and_zooms(run, page, show):
    show()
    line = page.locator("#scores .dots.series-0")
    whole = line.get_attribute("d")
    x, y = map(float, whole.split("M")[2].removesuffix("h0").split())
    page.locator("#scores").click(position={"x": x, "y": y})
    expect(page.locator("#program h2")).to_have_text(nick(run.programs[0]))
    box = page.locator("#scores").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 300, box["y"] + 150)
    page.mouse.up()
    expect(line).not_to_have_attribute("d", whole)
    page.locator("#scores").press("a")
    expect(line).to_have_attribute("d", whole)
