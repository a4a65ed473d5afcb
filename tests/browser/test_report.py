"""What only the report does, and the diff that it must be able to make alone."""

import random
from importlib.resources import files

from playwright.sync_api import expect

import ae_grpc
from ae_grpc import make_failure
from tests.browser.runs import launch, nick, scores, x_line
from tests.support.samples import evaluate_all


def test_a_large_run_keeps_what_matters_and_says_so(client, page, tmp_path, monkeypatch):
    monkeypatch.setattr("ae_grpc.dashboard.report._MOST_PROGRAMS", 10)
    name = launch(client)
    failures = evaluate_all(client, name, *[make_failure("crash: boom")] * 12)
    (best,) = evaluate_all(client, name, scores(2))
    ae_grpc.write_report(client, name, tmp_path / "report.html")
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("#contents")).to_contain_text("It holds 5 of the 14 programs")
    expect(page.locator("#diff ins")).to_have_text([x_line(best)])
    page.locator("#tab-failures").click()
    expect(page.locator("#causes td.number")).to_have_text(["12", "12"])
    expect(page.locator("#failed a")).to_have_text([*map(nick, failures[:-4:-1])])
    page.goto(f"{page.url}&program={failures[0].name.rpartition('/')[2]}")
    expect(page.locator("#program")).to_contain_text("This report does not hold that program.")


def longest_common(old, new):
    row = [0] * (len(new) + 1)
    for each in old:
        above = row[:]
        for n, other in enumerate(new):
            row[n + 1] = above[n] + 1 if each == other else max(row[n], above[n + 1])
    return row[-1]


def test_a_diff_is_whole_and_as_short_as_can_be(page):
    chance = random.Random(1)
    cases = [[chance.choices("abc", k=chance.randrange(12)) for _ in "ab"] for _ in range(300)]
    source = (files("ae_grpc.dashboard") / "static/diff.js").read_text().replace("export ", "")
    found = page.evaluate(f"(cases) => {{{source}; return cases.map((e) => align(...e));}}", cases)
    for (old, new), pairs in zip(cases, found, strict=True):
        assert [a for a, _ in pairs if a >= 0] == [*range(len(old))]
        assert [b for _, b in pairs if b >= 0] == [*range(len(new))]
        same = [old[a] == new[b] for a, b in pairs if min(a, b) >= 0]
        assert same == [True] * longest_common(old, new)
